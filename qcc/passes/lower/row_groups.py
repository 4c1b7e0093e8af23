"""A row group as tasks: each takes some rows, and runs all the stages on one row before the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, cdiv, maximum, minimum
from qcc.ir.tensor import Origin, Role, Stage, Tensor
from qcc.ir.traverse import loads
from qcc.passes.fuse import RowGroup
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, rebind
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.placement import Placement, element_of
from qcc.passes.lower.threads import (
    Scratch,
    bind_flat,
    count_points,
    count_workers,
    planning,
    stage_work,
    tasks,
    wanted_tasks,
)
from qcc.passes.lower.writes import Store

# A piece of a vector axis is whole unrolled steps, and whole bytes of a packed type.
_PIECE_ALIGNMENT = 64


def quote(emitter: Emitter, origin: Origin) -> None:
    if origin.text:
        emitter.emit(loops.Comment(origin.text.strip()))


def lower_row_group(emitter: Emitter, group: RowGroup) -> None:
    shared, cut = group.stages[0].axes[: group.depth], group.cut_axis
    private = {
        tensor: [tensor.capacity(axis) for axis in range(tensor.rank) if axis not in positions]
        for tensor, positions in group.private.items()
    }
    sizes = [*shared, *([] if cut is None else [cut]), *(size for own in private.values() for size in own)]
    with planning(emitter, sizes):
        rows = emitter.symbol("rows", count_points(emitter, shared))
        grain = _PIECE_ALIGNMENT if group.depth == len(group.stages[0].axes) - 1 else 1
        most_pieces = ONE if cut is None else maximum(cdiv(maximum(cut.hi, 0), grain), 1)
        work = sum((stage_work(emitter, stage) for stage in group.stages), ZERO)
        workers = count_workers(emitter, work, emitter.facts.simplify(rows * most_pieces))
        wanted = wanted_tasks(workers)
        row_tasks = emitter.symbol("row_tasks", maximum(minimum(rows, wanted), 1), lowest=1)
        pieces = (
            ONE if cut is None else emitter.symbol("pieces", minimum(wanted // row_tasks, most_pieces), 1)
        )
        lengths = {
            t: [emitter.symbol(f"{t.name}_length", size) for size in own] for t, own in private.items()
        }
        scratch = {
            t: Scratch.claim(emitter, t.name, element_of(t.type), own, workers) for t, own in lengths.items()
        }

    name = group.stages[-1].target.name
    with emitter.when(rows > 0), tasks(emitter, name, row_tasks * pieces, workers) as task:
        for tensor, positions in group.private.items():
            dense = iter(emitter.dense_strides(lengths[tensor]))
            strides = tuple(ZERO if axis in positions else next(dense) for axis in range(tensor.rank))
            buffer, start = scratch[tensor].buffer, scratch[tensor].start(emitter, task)
            emitter.placements[tensor] = Placement(buffer, buffer.element, strides, start)
        spans = {}
        if cut is not None:
            length = emitter.symbol("piece", cdiv(most_pieces, pieces) * grain)
            first = emitter.symbol("first", minimum(task.number % pieces * length, maximum(cut.hi, 0)))
            spans[cut.attr] = Span(first, emitter.symbol("end", minimum(first + length, maximum(cut.hi, 0))))
        share = task.number // pieces
        bounds = (emitter.symbol("row", rows * (share + more) // row_tasks) for more in (0, 1))
        with _each_row(emitter, shared, Span(*bounds)):
            for stage in group.stages:
                _lower_stage(emitter, group, stage, spans)


@contextmanager
def _each_row(emitter: Emitter, shared: Sequence[Expr], rows: Span) -> Iterator[None]:
    """Only the outer axes are found by dividing."""
    if not shared:
        yield
    elif len(shared) == 1:
        with emitter.loop(shared[0], rows):
            yield
    else:
        length = emitter.symbol(f"{shared[-1].name}_length", shared[-1].hi, lowest=1)
        with emitter.steps("outer", rows.lo // length, cdiv(rows.hi, length)) as outer:
            bind_flat(emitter, shared[:-1], outer)
            start = outer * length
            with emitter.loop(
                shared[-1], Span(maximum(rows.lo - start, 0), minimum(rows.hi - start, length))
            ):
                yield


def _lower_stage(emitter: Emitter, group: RowGroup, stage: Stage, spans: Mapping[object, Span]) -> None:
    shared = dict(zip(stage.axes[: group.depth], group.stages[0].axes, strict=False))
    stage = stage.map(lambda node: rebind(node, shared))
    prefetched = _prefetched(emitter, group, stage)
    ordinary = {tensor: emitter.placements[tensor] for tensor in prefetched}
    for tensor, ahead in prefetched.items():
        emitter.placements[tensor] = replace(ordinary[tensor], ahead=ahead)
    with emitter.in_order():
        quote(emitter, stage.origin)
        lower_nest(emitter, Store.of(stage), stage.axes[group.depth :], spans)
    emitter.placements.update(ordinary)


def _prefetched(emitter: Emitter, group: RowGroup, stage: Stage) -> dict[Tensor, Expr]:
    """Memory would idle while a row is read again, so the last stage to read it fetches the next."""
    found: dict[Tensor, Expr] = {}
    if not group.depth or "prefetch" in emitter.disabled:
        return found
    for node in loads(stage.value):
        readers = [other.target for other in group.stages if node.tensor in other.reads]
        if node.tensor.role is Role.INPUT and len(readers) > 1 and readers[-1] is stage.target:
            line = emitter.placement(node.tensor).offset(node.args).linear_in(stage.axes[group.depth - 1])
            if line is not None and line[0].terms and not any(atom.free for atom in line[0].atoms):
                found[node.tensor] = line[0].to_expr()
    return found
