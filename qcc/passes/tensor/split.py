"""Split an axis that appears as `k // size` or `k % size` into blocks, so that both become plain indices."""

from collections.abc import Collection
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import ZERO, Expr, Kind, cdiv, index, minimum, reduce
from qcc.ir.facts import Facts
from qcc.ir.tensor import Op, Stage, Statement
from qcc.ir.traverse import loads, substitute, walk
from qcc.ir.types import I32
from qcc.passes.access import divisors_of, has_serial_lanes, holds_vectors, multiples_of, overlaps


def split_axes(op: Op, pinned: Collection[Statement] = ()) -> Op:
    facts = Facts(op)
    return op.map_stages(lambda stage: [_split_all(stage, facts)], pinned)


def split_axis(stage: Stage, axis: Expr, size: Expr, facts: Facts) -> Stage:
    """Strip-mine `axis` into a block number and a position in that block. The last block may be short."""
    block = index(f"{axis.name}_block", 0, cdiv(axis.hi, size))
    within = index(axis.name, 0, minimum(size, axis.hi - block * size))
    position = stage.axes.index(axis)
    split = replace(stage, axes=(*stage.axes[:position], block, within, *stage.axes[position + 1 :]))
    return split.map(lambda value: facts.simplify(substitute(value, {axis: block * size + within})))


def _split_all(stage: Stage, facts: Facts) -> Stage:
    if stage.is_scatter:
        return stage  # threads can only take the axes that stand alone on its left
    # Such a stage has much work per row, so its outer axes stay whole to be fused with its neighbours'.
    keeps_rows = any(axis.hi.free or has_serial_lanes(stage.value, axis) for axis in stage.axes[-1:])
    for position in reversed(range(len(stage.axes))[-1 if keeps_rows else 0 :]):
        axis = stage.axes[position]
        divisions = (node for node in walk(stage.value) if node.kind in (Kind.FLOORDIV, Kind.MOD))
        for size in (node.args[1] for node in divisions if node.args[0] is axis):
            is_free = position == len(stage.axes) - 1 and _is_left_to_vectors(stage, size, facts)
            if not is_free and not size.free and facts.proves(size > 0):
                stage = split_axis(stage, axis, size, facts)
                break
    return stage


def _is_left_to_vectors(stage: Stage, size: Expr, facts: Facts) -> bool:
    """Return whether vectors hold whole blocks, blocks whole vectors, or a dot's lanes are strip-mined."""
    is_simple = size.kind is Kind.CONST and (size.value & (size.value - 1) == 0 or size.value % 16 == 0)
    return is_simple or (has_serial_lanes(stage.value, stage.axes[-1]) and holds_vectors(size, facts))


def split_windows(value: Expr, facts: Facts) -> Expr:
    """Nest each integer dot whose index is a flattened window, so that its innermost loop is contiguous."""

    def rule(node: Expr) -> Expr:
        if node.attr != "dot" or node.type != I32 or (over := node.args[0]).lo is not ZERO:
            return node
        sizes = divisors_of(over, *(at for part in loads(node) for at in part.args if overlaps(at)))
        multiples = {size: multiples_of(size, [over.hi, *sizes], facts) for size in sizes}
        size = max(sizes, key=lambda own: len(multiples[own]), default=None)
        if size is None or over.hi not in multiples[size] or facts.range(size).lo < 0:
            return node
        block, within = index(f"{over.name}_block", 0, multiples[size][over.hi]), index(over.name, 0, size)
        parts = {over // other: block // times for other, times in multiples[size].items()}
        parts[over % size], place = within, {over: block * size + within}
        factors = (substitute(traverse.replace(factor, parts), place) for factor in node.args[1:])
        return reduce("sum", block, reduce("dot", within, *factors))

    return traverse.rewrite(value, rule)
