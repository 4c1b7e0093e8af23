"""Give a reduction, a dot's factor or a block's scale a stage of its own, so that it is computed once."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import ZERO, Expr, Kind, cdiv, index
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Op, Role, Stage, Statement, Tensor
from qcc.ir.types import F32, FloatType
from qcc.passes.access import divisors_of, is_float_dot, materialize, outer_nodes, outer_reductions

_SHORTEST_BLOCK = 8


def hoist_reductions(op: Op) -> Op:
    body: list[Statement] = []
    for statement in op.body:
        body += hoist_from(statement) if isinstance(statement, Stage) else [statement]
    return op.with_body(body)


@recursive
def hoist_from(stage: Stage, staying: tuple[Expr, ...] = ()) -> list[Stage]:
    """The stages that replace `stage`, itself last. The reductions in `staying` are left whole."""

    def is_invariant(node: Expr) -> bool:
        return node.kind is Kind.REDUCE and node.free < set(stage.axes) and node not in staying

    if not outer_reductions(stage.value):
        return [stage]
    stages: list[Stage] = []
    stored: dict[Expr, Expr] = {}
    for node in traverse.walk(
        stage.value, enter=lambda node: not (is_invariant(node) or node in staying or node.kind is Kind.INDEX)
    ):
        if is_invariant(node):
            axes = [axis for axis in stage.axes if axis in node.free]
            hoisted, stored[node] = materialize(
                f"{stage.target.name}_{node.attr}{len(stored)}", node, axes, stage
            )
            stages += hoist_from(hoisted)
    return [*stages, replace(stage, value=traverse.replace(stage.value, stored))] if stored else [stage]


def hoist_factors(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Such a factor is then computed once, in vectors, and not one by one for each vector of the result."""
    body: list[Statement] = []
    for statement in op.body:
        if isinstance(statement, Stage) and statement not in pinned and statement.axes:
            stored: dict[Expr, Expr] = {}
            for dot in filter(is_float_dot, outer_reductions(statement.value)):
                axes = (*statement.axes[:-1], dot.args[0])
                for factor in dot.args[1:]:
                    if (
                        factor.free == set(axes)
                        and _is_storable(dot.args[0], axes)
                        and _is_arithmetic(factor)
                    ):
                        name = f"{statement.target.name}_factor{len(stored)}"
                        hoisted, stored[factor] = materialize(name, factor, axes, statement)
                        body.append(hoisted)
            if stored:
                statement = replace(statement, value=traverse.replace(statement.value, stored))
        body.append(statement)
    return op.with_body(body)


def hoist_scales(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """What a stage works out from each block's scale, just computed, is worked out in vectors of blocks."""
    body: list[Statement] = []
    for statement in op.body:
        previous = body[-1] if body else None
        if isinstance(statement, Stage) and isinstance(previous, Stage) and statement not in pinned:
            body += _with_scales_apart(statement, previous.target)
        else:
            body.append(statement)
    return op.with_body(body)


def _with_scales_apart(stage: Stage, scales: Tensor) -> list[Stage]:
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
    """Whether `node` is a bare exponent, whose reciprocal an `f32` holds exactly."""
    source = node.args[0].type if node.kind is Kind.CAST else None
    if not isinstance(source, FloatType) or source.signed or source.man:
        return False
    return source.min >= 2.0**-127 and source.max <= 2.0**127


def _times_reciprocal(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`value` and the scale that it then uses, if `divisor` is used for nothing but dividing."""
    users = [node for node in traverse.walk(value) if divisor in node.args]
    if not all(node.kind is Kind.DIV and node.args[0] is not divisor for node in users):
        return value, divisor
    reciprocal = 1.0 / divisor
    return traverse.rewrite(value, lambda n: n.args[0] * reciprocal if divisor in n.args else n), reciprocal


def _is_storable(over: Expr, axes: tuple[Expr, ...]) -> bool:
    """Whether the rows' lengths can be a shape, and the stage of a factor could share its reader's rows."""
    lengths = traverse.tensors_read(over.hi)
    return (
        len(axes) > 1
        and over.lo is ZERO
        and all(t.role is Role.INTERMEDIATE and t.type == over.type for t in lengths)
    )


def _is_arithmetic(factor: Expr) -> bool:
    return any(
        node.type == F32 and node.kind not in (Kind.LOAD, Kind.CAST, Kind.CONST)
        for node in outer_nodes(factor)
    )
