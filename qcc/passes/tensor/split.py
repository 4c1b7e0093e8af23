"""Split an axis that appears as `k // size` or `k % size` into blocks, so that both become plain indices."""

from collections.abc import Collection
from dataclasses import replace

from qcc.ir.expr import Expr, Kind, cdiv, index, minimum
from qcc.ir.facts import Facts
from qcc.ir.tensor import Op, Stage, Statement
from qcc.ir.traverse import substitute, walk
from qcc.passes.access import has_serial_lanes, holds_vectors


def split_axes(op: Op, pinned: Collection[Statement] = ()) -> Op:
    facts = Facts(op)
    return op.map_stages(lambda stage: [_split_all(stage, facts)], pinned)


def _split_axis(stage: Stage, axis: Expr, size: Expr, facts: Facts) -> Stage:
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
                stage = _split_axis(stage, axis, size, facts)
                break
    return stage


def _is_left_to_vectors(stage: Stage, size: Expr, facts: Facts) -> bool:
    """Return whether vectors hold whole blocks, blocks whole vectors, or a dot's lanes are strip-mined."""
    is_simple = size.kind is Kind.CONST and (size.value & (size.value - 1) == 0 or size.value % 16 == 0)
    return is_simple or (has_serial_lanes(stage.value, stage.axes[-1]) and holds_vectors(size, facts))
