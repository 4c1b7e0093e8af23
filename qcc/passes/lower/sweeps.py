"""Stages that go along the same row share one loop, so that one's arithmetic hides another's waits."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from qcc.ir.expr import ZERO, Expr
from qcc.ir.tensor import Stage
from qcc.ir.traverse import loads
from qcc.passes.access import outer_reductions
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.joins import joined_vectors, write_step
from qcc.passes.lower.lanes import is_long, rebind
from qcc.passes.lower.overlap import overlapped_steps
from qcc.passes.lower.reductions import LaneTotals, goes_along_lanes
from qcc.passes.lower.writes import Store


def find_sweeps(emitter: Emitter, stages: Sequence[Stage], depth: int) -> list[list[Stage]]:
    """The stages in runs. A run of several is pointwise ones, and then perhaps one that reduces the row."""
    runs: list[list[Stage]] = []
    for stage in stages:
        if runs and _can_follow(emitter, stage, runs[-1], depth):
            runs[-1].append(stage)
        else:
            runs.append([stage])
    return runs


def _can_follow(emitter: Emitter, stage: Stage, run: Sequence[Stage], depth: int) -> bool:
    if "sweeps" in emitter.disabled or "vectorise" in emitter.disabled or stage.is_scatter:
        return False
    if not _fills_row(emitter, run[-1], depth) or all(other.target not in stage.reads for other in run):
        return False
    if _fills_row(emitter, stage, depth):
        return _keeps_pace(stage.value, stage.axes[-1], run)
    nodes = emitter.pending_reductions([stage.value]) if len(stage.axes) == depth else []
    return bool(nodes) and all(_can_ride(emitter, node, run) for node in nodes)


def _can_ride(emitter: Emitter, node: Expr, run: Sequence[Stage]) -> bool:
    is_flat = not outer_reductions(*node.args[1:])
    return is_flat and _keeps_pace(node, node.args[0], run) and goes_along_lanes(emitter, node)


def _fills_row(emitter: Emitter, stage: Stage, depth: int) -> bool:
    if len(stage.axes) != depth + 1 or stage.is_scatter or stage.target.type.is_packed:
        return False
    is_pointwise = stage.subscripts == stage.axes and not outer_reductions(stage.value)
    return is_pointwise and stage.axes[-1].lo is ZERO and is_long(emitter, stage.axes[-1])


def _keeps_pace(value: Expr, over: Expr, run: Sequence[Stage]) -> bool:
    """Whether `over` spans the row of `run`, and `value` reads only the element that was just written."""
    *rows, column = run[0].axes
    written = {stage.target for stage in run}
    own = [node for node in loads(value) if node.tensor in written]
    return over.args == column.args and all(node.args == (*rows, over) for node in own)


def lower_sweep(emitter: Emitter, stores: Sequence[Store], reducing: Stage | None) -> None:
    """Afterwards the reductions of `reducing` are known in this scope."""
    emitter.features.add("shared sweep")
    axis = stores[0].subscripts[-1]
    stores = [store.map(partial(rebind, values={store.subscripts[-1]: axis})) for store in stores]
    totals = LaneTotals(emitter, emitter.pending_reductions([reducing.value])) if reducing else None
    unroll = max(totals.chains if totals else 1, *(joined_vectors(emitter, store, axis) for store in stores))
    with emitter.unless_empty(axis):
        for step in overlapped_steps(emitter, stores[0], axis, unroll):
            with ExitStack() as after_writes:
                for store in stores:
                    write_step(emitter, store, axis, step)
                    after_writes.enter_context(emitter.in_order())
                if totals:
                    totals.add(step)
    if totals:
        for node, value in zip(totals.nodes, totals.across(), strict=True):
            emitter.remember(node, value)
