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
from qcc.passes.lower.next_rows import Prefetches
from qcc.passes.lower.overlap import overlapped_steps
from qcc.passes.lower.reductions import PARTIAL_SUMS, LaneTotals, goes_along_lanes
from qcc.passes.lower.writes import Store

# In vectors. A float sum takes one for each few partial sums, and the other stages are repeated as often.
_LONGEST_STEP = 4

Run = Sequence[Stage]


def find_runs(emitter: Emitter, stages: Sequence[Stage], depth: int) -> Sequence[Run]:
    """A run of several stages is pointwise ones, and then perhaps one that reduces the row."""
    runs: list[list[Stage]] = []
    for stage in stages:
        if runs and _can_follow(emitter, stage, runs[-1], depth):
            runs[-1].append(stage)
        else:
            runs.append([stage])
    return runs


def can_start_early(emitter: Emitter, runs: Sequence[Run], group: RowGroup) -> bool:
    """Whether the last run's loop can take in the first run of the next row, which overwrites scratch."""
    if len(runs) < 2 or not emitter.disabled.isdisjoint({"stagger", "sweeps", "vectorise"}):
        return False
    first, last = runs[0], runs[-1]
    if not all(_fills_row(emitter, stage, group.depth) for stage in last) or last[0].axes[-1].hi.free:
        return False
    column, rows = last[0].axes[-1], {tensor for tensor in group.private if tensor.rank > group.depth}
    return (
        len(first[-1].axes) == group.depth
        and all(_fits_loop(emitter, stage, column, set(), group.depth) for stage in first)
        and all(_fits_loop(emitter, stage, column, rows, group.depth) for stage in last)
    )


def _can_follow(emitter: Emitter, stage: Stage, run: Run, depth: int) -> bool:
    if not emitter.disabled.isdisjoint({"sweeps", "vectorise"}) or not _fills_row(emitter, run[-1], depth):
        return False
    written = {other.target for other in run}
    return not written.isdisjoint(stage.reads) and _fits_loop(emitter, stage, run[0].axes[-1], written, depth)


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
    """The work of a run in a loop over `axis`, which is by default that of its first stage."""

    def __init__(
        self, emitter: Emitter, run: Run, depth: int, soon: Prefetches, axis: Expr | None = None
    ) -> None:
        self._emitter, self.axis = emitter, run[0].axes[-1] if axis is None else axis
        self.stores = [
            Store.of(stage)
            ._replace(wanted_soon=soon.get(stage, ()))
            .map(partial(rebind, values={stage.axes[-1]: self.axis}))
            for stage in run
            if len(stage.axes) > depth
        ]
        self._reducing = None if len(self.stores) == len(run) else run[-1]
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
