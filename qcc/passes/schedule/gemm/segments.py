"""Sort a GEMM's rows by the key that chooses their B, so that an expert's tokens make one segment."""

from dataclasses import replace
from math import prod

from qcc.ir.expr import ONE, Kind, index, load, reduce
from qcc.ir.tensor import Op, Stage, Statement
from qcc.ir.traverse import substitute, tensors_read, walk
from qcc.passes.access import materialize, unflattened
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Roles
from qcc.passes.tensor.ranks import lower_ranks


def sort_rows(context: Context, op: Op, stage: Stage, roles: Roles) -> tuple[list[Statement], Stage] | None:
    """Return the statements that find the order, and the stage with one axis over its rows in that order."""
    keys = [
        key for key in roles.keys.values() if key.free and key.free <= set(roles.rows) and tensors_read(key)
    ]
    if not keys or stage.is_scatter or not context.allows("sort-rows"):
        return None
    sources = [own.value for own in op.stages if own.target in tensors_read(keys[0])]
    if any(node.kind is Kind.REDUCE and node.attr == "sum" for node in walk(keys[0], *sources)):
        return None  # a count of the groups that end before a row rises with that row
    count = context.facts.simplify(prod((axis.hi for axis in roles.rows), start=ONE))
    row, other = index("row", 0, count), index("row", 0, count)
    ranked = reduce("argmin", other, substitute(keys[0], unflattened(roles.rows, other)), row)
    order, _ = materialize(f"{stage.target.name}_order", ranked, [row], stage)
    place = unflattened(roles.rows, load(order.target, row))
    axes = (row, *(axis for axis in stage.axes if axis not in roles.rows))
    moved = replace(stage, axes=axes).map(lambda part: substitute(part, place))
    return list(lower_ranks(op.with_body([order])).body), moved
