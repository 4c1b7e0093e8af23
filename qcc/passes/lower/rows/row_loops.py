"""The loop over a task's rows.

A row's first loop waits for memory and its last for arithmetic, so where it can, the last also does the
first one of the next row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from qcc.ir.expr import Expr, index
from qcc.ir.tensor import Stage
from qcc.passes.fuse import RowGroup
from qcc.passes.lower.emitter import Emitter, quote
from qcc.passes.lower.lanes import Span, rebind
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.rows.next_rows import Prefetches, next_rows
from qcc.passes.lower.rows.sweeps import Sweep, Team, can_start_early, find_teams, sweep_steps
from qcc.passes.lower.writes import Store

# A piece of a vector axis is whole unrolled steps, and whole bytes of a packed type.
PIECE_ALIGNMENT = 64

Spans = Mapping[object, Span]


def lower_rows(emitter: Emitter, group: RowGroup, stages: Sequence[Stage], rows: Span, spans: Spans) -> None:
    """`stages` are those of the group, with the same indices for the axes that they share."""
    teams = find_teams(emitter, stages, group.depth)
    if can_start_early(emitter, teams, group):
        _lower_staggered(emitter, group, teams, rows)
        return
    with emitter.loop(stages[0].axes[group.depth - 1], rows) if group.depth else nullcontext():
        soon = next_rows(emitter, teams, group.depth)
        for team in teams:
            _lower_team(emitter, group, team, spans, soon)


def _lower_staggered(emitter: Emitter, group: RowGroup, teams: Sequence[Team], rows: Span) -> None:
    emitter.features.add("staggered rows")
    first, *middle, last = teams
    row = first[0].axes[group.depth - 1]

    def first_team_of(number: Expr) -> Team:
        own = index(row.name, row.lo, row.hi)
        emitter.bind(own, number)
        return [stage.map(partial(rebind, values={row: own})) for stage in first]

    with emitter.when(rows.lo < rows.hi):
        _lower_team(emitter, group, first_team_of(rows.lo), {}, {})
    with emitter.loop(row, rows):
        soon = next_rows(emitter, teams, group.depth, is_staggered=True)
        for team in middle:
            _lower_team(emitter, group, team, {}, soon)
        with emitter.in_order():
            for stage in last:
                quote(emitter, stage.origin)
            ending = Sweep(emitter, last, group.depth, soon)
            starting = Sweep(emitter, first_team_of(row + 1), group.depth, {}, ending.axis)
            has_next = row + 1 < rows.hi
            for step in sweep_steps(emitter, ending, starting):
                ending.advance(step)
                with emitter.when(has_next), _scratch_renamed(emitter, group):
                    starting.advance(step)
            with emitter.when(has_next):
                _finish(emitter, group, starting)


@contextmanager
def _scratch_renamed(emitter: Emitter, group: RowGroup) -> Iterator[None]:
    """With new names for its offsets, no read of the next row's scratch is taken for one of this row's."""
    places = {tensor: emitter.placements[tensor] for tensor in group.private}
    for tensor, place in places.items():
        start = emitter.let(f"{tensor.name}_start", emitter.expr(place.base))
        emitter.placements[tensor] = replace(place, base=emitter.symbol_of("start", start))
    yield
    emitter.placements.update(places)


def _lower_team(emitter: Emitter, group: RowGroup, team: Team, spans: Spans, soon: Prefetches) -> None:
    if len(team) == 1:
        lower_stage(emitter, group, team[0], spans, soon.get(team[0], ()))
        return
    emitter.features.add("shared sweep")
    with emitter.in_order():
        sweep = Sweep(emitter, team, group.depth, soon)
        for stage in team[: len(sweep.stores)]:
            quote(emitter, stage.origin)
        for step in sweep_steps(emitter, sweep):
            sweep.advance(step)
        _finish(emitter, group, sweep)


def _finish(emitter: Emitter, group: RowGroup, sweep: Sweep) -> None:
    if (stage := sweep.finish()) is not None:
        lower_stage(emitter, group, stage, {})


def lower_stage(
    emitter: Emitter, group: RowGroup, stage: Stage, spans: Spans, soon: tuple[Expr, ...] = ()
) -> None:
    with emitter.in_order():
        quote(emitter, stage.origin)
        store = Store.of(stage)._replace(is_streamed=True, wanted_soon=soon)
        lower_nest(emitter, in_pieces(emitter, store), stage.axes[group.depth :], spans)


def in_pieces(emitter: Emitter, store: Store) -> Store:
    return store._replace(aligned_vectors=PIECE_ALIGNMENT // emitter.machine.lanes)
