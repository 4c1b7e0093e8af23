"""Schedule fused stages as a `Group` whose points are rows: its tasks, scratch, segments and stores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, const, equal, maximum, minimum, where
from qcc.ir.loops import Setting, setting
from qcc.ir.nest import Store
from qcc.ir.tensor import Role, Stage, Tensor
from qcc.ir.traverse import loads, rebind, walk
from qcc.ir.types import I64
from qcc.passes.access import count_points, is_dot, outer_reductions
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.fuse import Fusion
from qcc.passes.schedule.fused_loops import plan_row
from qcc.passes.schedule.nests import plan_stage
from qcc.passes.schedule.record import Group, Scratch, Segment, Tasks
from qcc.passes.schedule.tasks import Sizes, stage_work, wanted_tasks

FINER_IF_RAGGED = 4  # rows of different lengths are dealt out in smaller tasks
# Where no dot makes a chain of them, a core runs about so many of the counted operations at once.
_ISSUE_WIDTH = 4
_ROW_START = 32  # vector operations that take as long as setting up a row's loops
# A row may end in part of a line, which is slow to store non-temporally. So it must be long beside L1.
_LONG_ROW_SHARE = 64


def plan_group(context: Context, fusion: Fusion) -> Group:
    shared, depth, sizes = fusion.stages[0].axes[: fusion.depth], fusion.depth, Sizes()
    stages = [s.map(partial(rebind, values=dict(zip(s.axes, shared, strict=False)))) for s in fusion.stages]
    keys = _segment_keys(stages, shared) if context.allows("unroll-and-jam") else {}
    segment, grain = _segment(context, keys, shared[-1]) if keys else (None, ONE)
    storage = {}
    for tensor, positions in fusion.private.items():
        lengths = [tensor.capacity(axis) for axis in range(tensor.rank) if axis not in positions]
        named = tuple(sizes.name(f"{tensor.name}_length", length) for length in lengths)
        storage[tensor] = Scratch(positions, named, None if segment else _overwritten(stages, tensor, fusion))
    longest = next((own.lengths[-1] for t, own in storage.items() if t.shape and t.shape[-1].free), None)
    lengths_alone = tuple(sizes)
    tasks = _divide(context, fusion, sizes, longest, grain, segment.heights[0] if segment else 1)
    if segment:
        jammed = {stage: (shared[-1], segment.heights[0]) for stage in keys}
        nests = [replace(plan_stage(context, s, depth, *jammed.get(s, ())), keys=keys.get(s)) for s in stages]
        is_pipelined = False
    else:
        nests, is_pipelined = plan_row(context, stages, depth, fusion.private)
    read = {tensor for stage in stages for tensor in stage.reads}
    members = [replace(n, stores=tuple(_nontemporal(context, s, read) for s in n.stores)) for n in nests]
    if context.is_in_loop and tasks.workers is ONE:  # a round may be too short to repay a call
        return Group(shared, members, lengths_alone, None, storage, segment, is_pipelined)
    return Group(shared, members, sizes, tasks, storage, segment, is_pipelined)


def _overwritten(stages: Sequence[Stage], tensor: Tensor, fusion: Fusion) -> Tensor | None:
    """Return a row whose last use is to compute `tensor` pointwise. In place, fewer rows must fit L1."""
    (at, stage), *others = [(at, stage) for at, stage in enumerate(stages) if stage.target is tensor]
    along_row = [own for own in stages if len(own.axes) > fusion.depth]
    is_pointwise = stage.subscripts == stage.axes and not outer_reductions(stage.value)
    if others or stage.is_scatter or not is_pointwise or stage not in along_row:
        return None
    reads = [(own, node) for own in along_row for node in loads(*own.expressions)]
    for row in (t for t in stage.reads if fusion.private.get(t) == fusion.private[tensor]):
        is_live = any(row in later.reads or row is later.target for later in stages[at + 1 :])
        keeps_pace = all(node.args == own.axes for own, node in reads if node.tensor is row)
        if (row.type, row.shape) == (tensor.type, tensor.shape) and keeps_pace and not is_live:
            return row
    return None


def _divide(context: Context, fusion: Fusion, sizes: Sizes, most: Expr | None, grain: Expr, mr: int) -> Tasks:
    """Divide the rows among tasks. `most` is the length of the longest ragged row, if that is at hand."""
    cut, simplify, axes = fusion.cut_axis, context.facts.simplify, fusion.stages[0].axes
    rows = sizes.name("rows", count_points(axes[: fusion.depth], context.facts))
    # A piece of a vector axis is whole unrolled steps, and whole bytes of a packed type.
    step = max(context.tuning.column_vectors * context.machine.lanes, 64)
    alignment = step if fusion.depth == len(axes) - 1 else 1
    most_pieces = ONE if cut is None else maximum(cdiv(maximum(cut.hi, 0), alignment), 1)
    works = [(stage_work(context, s, most), any(map(is_dot, walk(s.value)))) for s in fusion.stages]
    work = sum((own if has_dot else own // _ISSUE_WIDTH for own, has_dot in works), ZERO) // mr
    work += rows * (_ROW_START * context.machine.lanes)
    workers = sizes.workers(context, work, simplify(rows * most_pieces))
    wanted = wanted_tasks(context, workers)
    if any(stage.target.rows for stage in fusion.stages):
        wanted = where(workers > 1, wanted * FINER_IF_RAGGED, 1)
    grain = grain if grain is ONE else sizes.name("grain", maximum(minimum(grain, rows // workers), 1), 1)
    shares = (
        ONE if workers is ONE else sizes.name("shares", maximum(minimum(cdiv(rows, grain), wanted), 1), 1)
    )
    if cut is None:
        return Tasks(workers, shares, grain)
    pieces = sizes.name("pieces", minimum(wanted // shares, most_pieces), 1)
    length = sizes.name("piece", cdiv(most_pieces, pieces) * alignment)
    return Tasks(workers, shares, grain, cut, pieces, length)


def _nontemporal(context: Context, store: Store, read: set[Tensor]) -> Store:
    """Have a result that no cache can hold stored straight to memory, which spares reading its old lines."""
    target, factor = store.target, context.tuning.nontemporal_l2s
    is_plain = target.role is Role.RESULT and target.rank and not (store.is_scatter or target.type.is_packed)
    if not is_plain or target in read or not factor or not context.allows("nontemporal"):
        return store
    size = prod(target.shape[:-1], start=target.shape[-1] * -(-target.type.bits // 8))
    is_long = target.shape[-1] * _LONG_ROW_SHARE >= setting(Setting("l1_bytes"))
    return replace(store, nontemporal=is_long & (size >= setting(Setting("l2_bytes")) * factor))


def _segment_keys(stages: Sequence[Stage], shared: Sequence[Expr]) -> dict[Stage, tuple[Expr, ...]]:
    """Find the stages whose dots read the same elements in neighbouring rows, and what those rows agree in.

    Attention's heads are such rows: those with equal `h // share` read the same keys and values.
    """
    written, found = {stage.target for stage in stages}, {}
    for stage in stages if shared else ():
        inner, row = stage.axes[len(shared) :], shared[-1]
        if not inner or stage.is_scatter or any(row in axis.free for axis in inner):
            continue
        dots = [n for n in outer_reductions(stage.value) if is_dot(n) and row in n.free - n.args[0].free]
        for node in (node for dot in dots for node in loads(dot) if {inner[-1], dot.args[0]} <= node.free):
            keys = _keys(node, shared)
            if keys is not None and written.isdisjoint(part.tensor for part in loads(*keys)):
                found[stage] = keys
            elif any({row, dots[0].args[0]} <= part.free for part in loads(*node.args)):
                found.setdefault(stage, ())  # nothing is shared, but the chains hide each other's latency
    return found


def _keys(node: Expr, shared: Sequence[Expr]) -> tuple[Expr, ...] | None:
    """Return the parts through which `node` depends on the row, if they may well be equal for neighbours."""
    row = shared[-1]

    def is_mixed(part: Expr) -> bool:
        return row in part.free and not part.free.issubset(shared)

    keys = tuple(part for part in walk(node, enter=is_mixed) if row in part.free and not is_mixed(part))
    for key in keys:
        steps = (part for part in walk(key) if part.kind in (Kind.FLOORDIV, Kind.SHR, Kind.LOAD))
        if key.type != I64 or not any(row in part.free for part in steps):
            return None
    return keys


def _segment(context: Context, by_stage: Mapping[Stage, Sequence[Expr]], row: Expr) -> tuple[Segment, Expr]:
    """Return the segment, and a number of rows at whose multiples tasks are likely to cut no segment."""
    keys = tuple(dict.fromkeys(key for own in by_stage.values() for key in own))
    most = context.tuning.jammed_rows
    divisors = (key.args[1] for key in keys if key.kind is Kind.FLOORDIV and key.args[0] is row)
    length = next((size for size in divisors if not size.free and not loads(size)), None) if keys else row.hi
    if length is None:
        return Segment(keys, (most, 1)), const(most)
    heights: tuple[int, ...] = (most, 1)
    if length.kind is Kind.CONST and length.value > 0:
        heights = (-(-length.value // -(-length.value // most)),)
    return Segment(keys, heights), where(equal(length % heights[0], 0), heights[0], maximum(length, 1))
