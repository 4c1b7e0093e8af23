"""Give a reduction, a dot's factor or a block's scale a stage of its own, so that it is computed once."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from qcc.ir import traverse
from qcc.ir.expr import ZERO, Expr, Kind, cdiv, index
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Op, Role, Stage, Statement, Tensor
from qcc.ir.types import F32, FloatType
from qcc.passes.access import (
    Stride,
    divisors_of,
    has_fixed_range,
    is_float_dot,
    materialize,
    outer_nodes,
    outer_reductions,
    stride_along,
)

_SHORTEST_BLOCK = 8


def hoist_reductions(op: Op) -> Op:
    return op.map_stages(hoist_from)


@recursive
def hoist_from(stage: Stage, staying: tuple[Expr, ...] = ()) -> list[Stage]:
    """Hoist loop-invariant reductions but those in `staying`. Return their stages, then `stage`."""

    def is_invariant(node: Expr) -> bool:
        return node.kind is Kind.REDUCE and node.free < set(stage.axes) and node not in staying

    def is_open(node: Expr) -> bool:
        return not (is_invariant(node) or node in staying or node.kind is Kind.INDEX)

    found = filter(is_invariant, traverse.walk(stage.value, enter=is_open))
    *ahead, stage = hoist_parts(stage, {node: [a for a in stage.axes if a in node.free] for node in found})
    return [*(part for own in ahead for part in hoist_from(own)), stage]


def hoist_parts(stage: Stage, parts: Mapping[Expr, Sequence[Expr]], kind: str = "factor") -> list[Stage]:
    """Return a stage for each part of `stage`, over the given axes, and then `stage`, which reads them."""
    stages, stored = list[Stage](), dict[Expr, Expr]()
    for node, axes in parts.items():
        name = f"{stage.target.name}_{node.attr if node.kind is Kind.REDUCE else kind}{len(stored)}"
        hoisted, stored[node] = materialize(name, node, axes, stage)
        stages.append(hoisted)
    return [*stages, replace(stage, value=traverse.replace(stage.value, stored))] if stored else [stage]


def hoist_factors(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Hoist a float dot's computed factor that all columns share, so that it is vectorized and done once."""
    return op.map_stages(_hoist_factors, pinned)


def _hoist_factors(stage: Stage) -> list[Stage]:
    parts: dict[Expr, Sequence[Expr]] = {}
    for dot in filter(is_float_dot, outer_reductions(stage.value)):
        axes = (*stage.axes[:-1], dot.args[0])
        if len(axes) > 1 and _is_storable(axes[-1]):
            parts |= {factor: axes for factor in dot.args[1:] if factor.free == {*axes} and _computes(factor)}
    return hoist_parts(stage, parts)


def hoist_gathers(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Gather once what every row would gather, such as a stencil's weights when their taps come last."""
    return op.map_stages(_hoist_gathers, pinned)


def _hoist_gathers(stage: Stage) -> list[Stage]:
    *rows, column = stage.axes or [ZERO]
    if not rows or stage.is_scatter or not has_fixed_range(column):
        return [stage]
    shared = (node for node in outer_nodes(stage.value) if node.kind is Kind.LOAD and node.free == {column})
    strided = (node for node in shared if stride_along(node.tensor, node.args, column, {}) is Stride.FAR)
    return hoist_parts(stage, {node: [column] for node in strided if not node.tensor.data})


def _is_storable(over: Expr) -> bool:
    """Return whether the range of `over` can be an axis of an intermediate."""
    lengths = traverse.tensors_read(over.hi)
    return over.lo is ZERO and all(t.role is Role.INTERMEDIATE and t.type == over.type for t in lengths)


def _computes(factor: Expr) -> bool:
    free_kinds = (Kind.LOAD, Kind.CAST, Kind.CONST)
    return any(node.type == F32 and node.kind not in free_kinds for node in outer_nodes(factor))


def hoist_scales(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Hoist arithmetic on a block scale that the previous stage stores, so that it is vectorized by block."""
    scales = {after: before.target for before, after in pairwise(op.body) if isinstance(before, Stage)}
    return op.map_stages(lambda s: _hoist_scales(s, scales[s]) if s in scales else [s], pinned)


def _hoist_scales(stage: Stage, scales: Tensor) -> list[Stage]:
    if len(stage.axes) < 2 or stage.is_scatter or stage.axes[-1].hi.free or stage.axes[-1].lo is not ZERO:
        return [stage]
    *rows, column = stage.axes
    for size in divisors_of(column, stage.value):
        if size.kind is not Kind.CONST or size.value < _SHORTEST_BLOCK or outer_reductions(stage.value):
            continue
        block = index(f"{column.name}_block", 0, cdiv(column.hi, size))
        value = traverse.replace(stage.value, {column // size: block})
        for node in traverse.walk(value, enter=lambda node: column in node.free):
            is_decoded = node.type == F32 and node.kind is not Kind.LOAD and node.free == {*rows, block}
            if is_decoded and scales in traverse.tensors_read(node):
                if _is_power_of_two(node):
                    value, node = _times_reciprocal(value, node)
                hoisted, stored = materialize(f"{scales.name}_value", node, [*rows, block], stage)
                value = traverse.substitute(traverse.replace(value, {node: stored}), {block: column // size})
                return [hoisted, replace(stage, value=value)]
    return [stage]


def _is_power_of_two(node: Expr) -> bool:
    """Return whether `node` is a bare exponent, whose reciprocal an `f32` holds exactly."""
    source = node.args[0].type if node.kind is Kind.CAST else None
    if not isinstance(source, FloatType) or source.signed or source.man:
        return False
    return source.min >= 2.0**-127 and source.max <= 2.0**127


def _times_reciprocal(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Multiply by the reciprocal if `divisor` only divides. Return the value and the scale that it uses."""
    users = [node for node in traverse.walk(value) if divisor in node.args]
    if not all(node.kind is Kind.DIV and node.args[0] is not divisor for node in users):
        return value, divisor
    reciprocal = 1.0 / divisor
    return traverse.rewrite(value, lambda n: n.args[0] * reciprocal if divisor in n.args else n), reciprocal
