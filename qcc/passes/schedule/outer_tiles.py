"""Run a whole op on one outer tile of M at a time, so that its temporaries stay small."""

from collections.abc import Sequence
from math import prod

from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, const, index, load, maximum, minimum
from qcc.ir.tensor import Op, Stage, Statement, Tensor
from qcc.ir.traverse import walk
from qcc.passes.access import bounds_read, outer_reductions
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.record import Group, Phase, TileSize, Window, temporaries_of
from qcc.passes.schedule.tasks import Sizes
from qcc.passes.tensor.materialize import materialize_products, row_axes
from qcc.passes.tensor.specialize import Bound

_ROWS_WITHOUT_GRAIN = 40


def outer_tiles(context: Context, arguments: Sequence[Tensor], size: Expr, phases: Sequence[Phase]) -> Group:
    """Return the group that runs `phases` on each tile of the dimension `size`."""
    sizes, tuning = Sizes(), context.tuning
    held = [tensor for tensor in temporaries_of(*phases) if size in tensor.shape and not tensor.is_output]
    row = sum((prod((n for n in t.shape if n is not size and not n.free), start=ONE) for t in held), ONE)
    most = minimum(maximum(const(tuning.outer_elements) // maximum(row, 1), 1), tuning.outer_rows)
    most = most if context.allows("grain") else const(_ROWS_WITHOUT_GRAIN)
    total = sizes.name("all_rows", size)
    count = sizes.name("outer_tiles", maximum(cdiv(total, most), 1), lowest=1)
    length, tile = sizes.name("outer_rows", cdiv(total, count)), index(f"{size.name}_tile", 0, count)
    start = minimum(tile * length, total - length)
    starts = {tensor: tuple(start if own is size else ZERO for own in tensor.shape) for tensor in arguments}
    windows = {t: Window(t, at, tuple(range(t.rank))) for t, at in starts.items() if size in t.shape}
    return Group((tile,), phases, sizes, tile=(TileSize(size, length, length),), windows=windows)


def with_products(context: Context, op: Op) -> Op:
    """Materialize the products that are nested in searches, if outer tiles will keep them small."""
    own = materialize_products(op) if context.allows("materialize", "tile", "outer-tiles") else op
    known = {stage.target for stage in op.stages}
    if not (added := [stage for stage in own.stages if stage.target not in known]):
        return op
    is_bound = Bound(own, context.is_bound.names)
    run = [statement for statement in own.body if not is_bound.holds(statement)]
    products = [(stage, node) for stage in added for node in outer_reductions(stage.value)]
    rows = [axis for s, node in products for axis in s.axes if axis in row_axes(node, s.axes[-1])]
    return op if find_outer_dim(own, run, rows, is_bound.names) is None else own


def find_outer_dim(op: Op, run: Sequence[Statement], axes: list[Expr], bound: frozenset[str]) -> Expr | None:
    """Return the length of one of `axes`, if each row of the results needs only that row of the inputs.

    Tiles are equally long, so the last may repeat some rows, which must do no harm.
    """
    stages = [statement for statement in run if isinstance(statement, Stage)]
    if len(stages) < len(run) or any(stage.is_scatter and stage.target.is_output for stage in stages):
        return None
    if any(map(bounds_read, stages)) or all(stage.target.is_output for stage in stages):
        return None  # a later tile could run out of memory, or nothing would be gained
    tensors = [*op.arguments, *(stage.target for stage in stages)]
    required = set(walk(*(check.condition for check in op.requires)))
    for size in (axis.hi for axis in axes if axis.hi.kind is Kind.DIM and axis.hi not in required):
        is_fixed = any(size in t.shape and (t.type.is_packed or t.name in bound) for t in tensors)
        is_derived = size in walk(*(other for t in tensors for other in t.shape if other is not size))
        if not is_fixed and not is_derived and all(_is_by_row(stage, size) for stage in stages):
            return size
    return None


def _is_by_row(stage: Stage, size: Expr) -> bool:
    """Return whether one axis is that long, subscripts all axes that long, and has no other use."""
    rows = [axis for axis in stage.axes if axis.hi is size and axis.lo is ZERO]
    if len(rows) != 1 or size not in stage.target.shape:
        return False
    others = (axis for axis in stage.axes if axis is not rows[0])
    roots = load(stage.target, *stage.subscripts), stage.value, stage.condition, *others
    for node in walk(*roots, enter=lambda node: node is not rows[0]):
        lengths = node.tensor.shape if node.kind is Kind.LOAD else [None] * len(node.args)
        pairs = zip(lengths, node.args, strict=True)
        if node is size or any((length is size) != (at is rows[0]) for length, at in pairs):
            return False
    return rows[0] not in roots
