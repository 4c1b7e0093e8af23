"""A row group as tasks: each takes some rows, and runs all the stages on one row before the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from qcc.ir.expr import ONE, ZERO, Expr, cdiv, const, maximum, minimum, where
from qcc.ir.tensor import Stage, Tensor
from qcc.ir.traverse import walk
from qcc.passes.access import is_dot
from qcc.passes.fuse import RowGroup
from qcc.passes.lower.emitter import Emitter, quote
from qcc.passes.lower.lanes import Span, rebind
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.placement import Placement, element_of
from qcc.passes.lower.rows.bundles import Bundle, each_bundle, each_size, find_bundle
from qcc.passes.lower.rows.large_results import large_results
from qcc.passes.lower.rows.overwriting import overwritten_by
from qcc.passes.lower.rows.row_loops import PIECE_ALIGNMENT, in_pieces, lower_rows, lower_stage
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

# Rows of different lengths are dealt out in smaller tasks.
_FINER_IF_RAGGED = 4
# Where no dot makes a chain of them, a core runs about so many of the counted operations at once.
_SIDE_BY_SIDE = 4
_ROW_START = 32  # vector operations that take as long as setting up a row's loops


class _Division(NamedTuple):
    """Tasks take shares of the rows, in multiples of `grain`, and `pieces` of the next axis."""

    workers: Expr
    rows: Expr
    grain: Expr
    shares: Expr
    pieces: Expr
    piece_length: Expr


def lower_row_group(emitter: Emitter, group: RowGroup) -> None:
    shared, cut = group.stages[0].axes[: group.depth], group.cut_axis
    stages = [
        stage.map(partial(rebind, values=dict(zip(stage.axes, shared, strict=False))))
        for stage in group.stages
    ]
    bundle = None if "bundles" in emitter.disabled else find_bundle(stages, shared)
    private = {
        tensor: [tensor.capacity(axis) for axis in range(tensor.rank) if axis not in positions]
        for tensor, positions in group.private.items()
    }
    sizes = [*shared, *([] if cut is None else [cut]), *(size for own in private.values() for size in own)]
    with planning(emitter, sizes), emitter.tersely():
        held = [const(bundle.heights[0])] if bundle else []
        lengths = {
            t: held + [emitter.symbol(f"{t.name}_length", size) for size in own] for t, own in private.items()
        }
        longest = next((own[-1] for t, own in lengths.items() if t.shape and t.shape[-1].free), None)
        division = _divide(emitter, group, bundle, longest)
        scratch: dict[Tensor, Scratch] = {}
        for t, own in lengths.items():
            spent = None if bundle else overwritten_by(t, stages, group.private)
            if spent and not scratch[spent].is_local:
                emitter.features.add("scratch overwritten")
                scratch[t] = scratch[spent]
            else:
                scratch[t] = Scratch.claim(emitter, t.name, element_of(t.type), own, division.workers)

    name, count = stages[-1].target.name, division.shares * division.pieces
    with (
        emitter.when(division.rows > 0),
        tasks(emitter, name, count, division.workers) as task,
        large_results(emitter, stages),
    ):
        for tensor, positions in group.private.items():
            dense = iter(emitter.dense_strides(lengths[tensor]))
            fixed = dict.fromkeys(positions, ZERO) | ({positions[-1]: next(dense)} if bundle else {})
            strides = tuple(fixed[axis] if axis in fixed else next(dense) for axis in range(tensor.rank))
            buffer, start = scratch[tensor].buffer, scratch[tensor].start(emitter, task)
            emitter.placements[tensor] = Placement(buffer, buffer.element, strides, start)
        spans = {}
        if cut is not None:
            length, end = division.piece_length, maximum(cut.hi, 0)
            first = emitter.symbol("first", minimum(task.number % division.pieces * length, end))
            spans[cut.attr] = Span(first, emitter.symbol("end", minimum(first + length, end)))
        with _each_line(emitter, shared, _share(emitter, division, task.number // division.pieces)) as rows:
            if bundle:
                _lower_bundles(emitter, group, stages, bundle, rows, spans)
            else:
                lower_rows(emitter, group, stages, rows, spans)


def _divide(emitter: Emitter, group: RowGroup, bundle: Bundle | None, longest: Expr | None) -> _Division:
    """`longest` is the length of the longest of the ragged rows, if that is at hand."""
    cut, simplify = group.cut_axis, emitter.facts.simplify
    rows = emitter.symbol("rows", count_points(emitter, group.stages[0].axes[: group.depth]))
    alignment = PIECE_ALIGNMENT if group.depth == len(group.stages[0].axes) - 1 else 1
    most_pieces = ONE if cut is None else maximum(cdiv(maximum(cut.hi, 0), alignment), 1)
    work = sum((_work_of(emitter, stage, longest) for stage in group.stages), ZERO)
    work = work // bundle.heights[0] if bundle else work
    work = work + rows * (_ROW_START * emitter.machine.lanes)
    workers = count_workers(emitter, work, simplify(rows * most_pieces))
    wanted = wanted_tasks(workers)
    if any(stage.target.rows for stage in group.stages):
        wanted = where(workers > 1, wanted * _FINER_IF_RAGGED, 1)
    grain = emitter.symbol("grain", maximum(minimum(bundle.grain, rows // workers), 1), 1) if bundle else ONE
    shares = emitter.symbol("shares", maximum(minimum(simplify(cdiv(rows, grain)), wanted), 1), lowest=1)
    if cut is None:
        return _Division(workers, rows, grain, shares, ONE, ONE)
    pieces = emitter.symbol("pieces", minimum(wanted // shares, most_pieces), 1)
    return _Division(
        workers, rows, grain, shares, pieces, emitter.symbol("piece", cdiv(most_pieces, pieces) * alignment)
    )


def _work_of(emitter: Emitter, stage: Stage, longest: Expr | None) -> Expr:
    work = stage_work(emitter, stage, longest)
    return work if any(map(is_dot, walk(stage.value))) else work // _SIDE_BY_SIDE


def _share(emitter: Emitter, division: _Division, number: Expr) -> Span:
    simplify, grain = emitter.facts.simplify, division.grain

    def start(name: str, share: Expr) -> Expr:
        row = maximum(simplify(cdiv(division.rows, grain) * share), 0) // division.shares
        return emitter.symbol(name, row if grain is ONE else minimum(row * grain, division.rows))

    return Span(start("first_row", number), start("end_row", number + 1))


@contextmanager
def _each_line(emitter: Emitter, shared: Sequence[Expr], rows: Span) -> Iterator[Span]:
    """Gives the spans of the last shared axis. Only the axes outside it are found by dividing."""
    if len(shared) <= 1:
        yield rows
        return
    length = emitter.symbol(f"{shared[-1].name}_length", shared[-1].hi, lowest=1)
    with emitter.steps("outer", rows.lo // length, cdiv(rows.hi, length)) as outer:
        bind_flat(emitter, shared[:-1], outer)
        start = outer * length
        yield Span(maximum(rows.lo - start, 0), minimum(rows.hi - start, length))


def _lower_bundles(
    emitter: Emitter,
    group: RowGroup,
    stages: Sequence[Stage],
    bundle: Bundle,
    line: Span,
    spans: Mapping[object, Span],
) -> None:
    with each_bundle(emitter, bundle, line) as rows:
        for tensor, positions in group.private.items():
            place = emitter.placements[tensor]
            emitter.placements[tensor] = replace(
                place, base=place.base - rows.lo * place.strides[positions[-1]]
            )
        for stage in stages:
            if stage not in bundle.keys:
                with emitter.loop(bundle.row, rows):
                    lower_stage(emitter, group, stage, spans)
                continue
            quote(emitter, stage.origin)
            for store in each_size(emitter, bundle, stage, rows):
                lower_nest(emitter, in_pieces(emitter, store), stage.axes[group.depth :], spans)
