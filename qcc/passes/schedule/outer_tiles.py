"""Run a whole op on one outer tile of M at a time, so that its temporaries stay small."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir.expr import ZERO, Expr, Kind, cdiv, index, maximum, minimum
from qcc.ir.tensor import Op, Role, Stage, Statement, Tensor
from qcc.ir.traverse import walk
from qcc.passes.access import bounds_read
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.record import Group, Phase, TileSize, Window
from qcc.passes.schedule.tasks import Sizes

_ROWS_WITHOUT_GRAIN = 40


def outer_tiles(context: Context, arguments: Sequence[Tensor], size: Expr, phases: Sequence[Phase]) -> Group:
    """Return the group that runs `phases` on each tile of the dimension `size`."""
    sizes, most = Sizes(), context.tuning.outer_rows if context.allows("grain") else _ROWS_WITHOUT_GRAIN
    total = sizes.name("all_rows", size)
    count = sizes.name("outer_tiles", maximum(cdiv(total, most), 1), lowest=1)
    length, tile = sizes.name("outer_rows", cdiv(total, count)), index(f"{size.name}_tile", 0, count)
    start = minimum(tile * length, total - length)
    windows = {
        tensor: Window(
            tensor, tuple(start if own is size else ZERO for own in tensor.shape), tuple(range(tensor.rank))
        )
        for tensor in arguments
        if size in tensor.shape
    }
    return Group(
        (tile,), tuple(phases), tuple(sizes), tile=(TileSize(size, length, length),), windows=windows
    )


def find_outer_dim(
    op: Op, run: Sequence[Statement], row_axes: Sequence[Expr], bound: frozenset[str]
) -> Expr | None:
    """Return the length of one of `row_axes`, if each row of the results needs only that row of the inputs.

    Tiles are equally long, so the last may repeat some rows, which must do no harm.
    """
    stages = [statement for statement in run if isinstance(statement, Stage)]
    if len(stages) < len(run) or any(stage.is_scatter and stage.target.is_output for stage in stages):
        return None
    if any(map(bounds_read, stages)):
        return None  # a later tile could run out of memory
    tensors = [*op.arguments, *(stage.target for stage in stages)]
    required = set(walk(*(check.condition for check in op.requires)))
    for size in (axis.hi for axis in row_axes):
        if (
            size.kind is Kind.DIM
            and size not in required
            and any(stage.target.role is Role.INTERMEDIATE for stage in stages)
            and all(_can_shift(tensor, size, bound) for tensor in tensors)
            and all(_keeps_to_its_row(stage, size) for stage in stages)
        ):
            return size
    return None


def _can_shift(tensor: Tensor, size: Expr, bound: frozenset[str]) -> bool:
    if size in tensor.shape and (tensor.type.is_packed or tensor.name in bound):
        return False
    return size not in walk(*(other for other in tensor.shape if other is not size))


def _keeps_to_its_row(stage: Stage, size: Expr) -> bool:
    """Return whether one axis is that long, subscripts all axes that long, and has no other use."""
    rows = [axis for axis in stage.axes if axis.hi is size and axis.lo is ZERO]
    if len(rows) != 1 or size not in stage.target.shape:
        return False
    pending = [*(axis for axis in stage.axes if axis is not rows[0]), stage.value, stage.condition]

    def are_right(tensor: Tensor, subscripts: Sequence[Expr]) -> bool:
        pairs = list(zip(tensor.shape, subscripts, strict=True))
        pending.extend(subscript for length, subscript in pairs if length is not size)
        return all(subscript is rows[0] for length, subscript in pairs if length is size)

    seen: set[Expr] = set()
    is_right = are_right(stage.target, stage.subscripts)
    while is_right and pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if node.kind is Kind.LOAD:
                is_right = are_right(node.tensor, node.args)
            else:
                is_right = node is not size
                pending += node.args
    return is_right
