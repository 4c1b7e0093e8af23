"""Stages that go along the same row share one loop, so that one's arithmetic hides another's waits."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from qcc.ir.expr import ZERO, Expr
from qcc.ir.tensor import Stage, Tensor
from qcc.ir.traverse import loads
from qcc.ir.types import F32
from qcc.passes.access import outer_reductions
from qcc.passes.fuse import RowGroup
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.joins import joined_vectors, write_step
from qcc.passes.lower.lanes import Step, is_long, rebind
from qcc.passes.lower.overlap import overlapped_steps
from qcc.passes.lower.reductions import PARTIAL_SUMS, LaneTotals, goes_along_lanes
from qcc.passes.lower.rows.next_rows import Prefetches
from qcc.passes.lower.writes import Store

# In vectors. A float sum takes one for each few partial sums, and the other stages are repeated as often.
_LONGEST_STEP = 4

Team = Sequence[Stage]


def find_teams(emitter: Emitter, stages: Sequence[Stage], depth: int) -> Sequence[Team]:
    """A team of several stages is pointwise ones, and then perhaps one that reduces the row."""
    teams: list[list[Stage]] = []
    for stage in stages:
        if teams and _can_follow(emitter, stage, teams[-1], depth):
            teams[-1].append(stage)
        else:
            teams.append([stage])
    return teams


def can_start_early(emitter: Emitter, teams: Sequence[Team], group: RowGroup) -> bool:
    """Whether the last team's loop can take in the first team of the next row, which overwrites scratch."""
    if len(teams) < 2 or not emitter.disabled.isdisjoint({"stagger", "sweeps", "vectorise"}):
        return False
    first, last = teams[0], teams[-1]
    if not all(_fills_row(emitter, stage, group.depth) for stage in last) or last[0].axes[-1].hi.free:
        return False
    column, rows = last[0].axes[-1], {tensor for tensor in group.private if tensor.rank > group.depth}
    return (
        len(first[-1].axes) == group.depth
        and all(_fits_loop(emitter, stage, column, set(), group.depth) for stage in first)
        and all(_fits_loop(emitter, stage, column, rows, group.depth) for stage in last)
    )


def _can_follow(emitter: Emitter, stage: Stage, team: Team, depth: int) -> bool:
    if not emitter.disabled.isdisjoint({"sweeps", "vectorise"}) or not _fills_row(emitter, team[-1], depth):
        return False
    written = {other.target for other in team}
    return not written.isdisjoint(stage.reads) and _fits_loop(
        emitter, stage, team[0].axes[-1], written, depth
    )


def _fits_loop(
    emitter: Emitter, stage: Stage, column: Expr, changing: Collection[Tensor], depth: int
) -> bool:
    """Whether a loop over `column` can do the stage, reading only the current element of `changing`."""

    def keeps_pace(value: Expr, over: Expr) -> bool:
        own = [node for node in loads(value) if node.tensor in changing]
        return over.args == column.args and all(node.args == (*stage.axes[:depth], over) for node in own)

    def can_ride(node: Expr) -> bool:
        is_short = node.type != F32 or _LONGEST_STEP * emitter.machine.lanes >= PARTIAL_SUMS
        is_flat = not outer_reductions(*node.args[1:])
        return is_short and is_flat and keeps_pace(node, node.args[0]) and goes_along_lanes(emitter, node)

    if _fills_row(emitter, stage, depth):
        return keeps_pace(stage.value, stage.axes[-1])
    nodes = emitter.pending_reductions([stage.value]) if len(stage.axes) == depth else []
    return bool(nodes) and not stage.is_scatter and all(map(can_ride, nodes))


def _fills_row(emitter: Emitter, stage: Stage, depth: int) -> bool:
    if len(stage.axes) != depth + 1 or stage.is_scatter or stage.target.type.is_packed:
        return False
    is_pointwise = stage.subscripts == stage.axes and not outer_reductions(stage.value)
    return is_pointwise and stage.axes[-1].lo is ZERO and is_long(emitter, stage.axes[-1])


class Sweep:
    """The work of a team in a loop over `axis`, which is by default that of its first stage."""

    def __init__(
        self, emitter: Emitter, team: Team, depth: int, soon: Prefetches, axis: Expr | None = None
    ) -> None:
        self._emitter, self.axis = emitter, team[0].axes[-1] if axis is None else axis
        self.stores = [
            Store.of(stage)
            ._replace(wanted_soon=soon.get(stage, ()))
            .map(partial(rebind, values={stage.axes[-1]: self.axis}))
            for stage in team
            if len(stage.axes) > depth
        ]
        self._reducing = None if len(self.stores) == len(team) else team[-1]
        self._totals = self._reducing and LaneTotals(
            emitter, emitter.pending_reductions([self._reducing.value])
        )

    @property
    def unroll(self) -> int:
        joined = (joined_vectors(self._emitter, store, self.axis) for store in self.stores)
        return max([self._totals.chains if self._totals else 1, *joined])

    def advance(self, step: Step) -> None:
        with ExitStack() as after_writes:
            for store in self.stores:
                write_step(self._emitter, store, self.axis, step)
                after_writes.enter_context(self._emitter.in_order())
            if self._totals:
                self._totals.add(step)

    def finish(self) -> Stage | None:
        """The stage that is still to be written, whose reductions are now known in this scope."""
        if self._totals:
            for node, value in zip(self._totals.nodes, self._totals.across(), strict=True):
                self._emitter.remember(node, value)
        return self._reducing


def sweep_steps(emitter: Emitter, leader: Sweep, *others: Sweep) -> Iterator[Step]:
    unroll = max(sweep.unroll for sweep in (leader, *others))
    with emitter.unless_empty(leader.axis):
        yield from overlapped_steps(emitter, leader.stores[0], leader.axis, unroll)
