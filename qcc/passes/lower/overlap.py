"""A long chain of dependent operations is cut in two, and its first half runs some vectors ahead.

A CPU holds only so many waiting operations, so with the whole chain in one step its units would idle.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import TRUE, Expr, Kind, const, index
from qcc.ir.types import F32
from qcc.passes.access import outer_nodes, outer_reductions
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Step, lane_of, rebind, uses
from qcc.passes.lower.writes import Store, write_all

_SLOW = {Kind.DIV: 12, Kind.SQRT: 16, Kind.ELEMENTARY: 36}  # in cycles
_ROUNDING, _QUICK = 14, 3
_FEWEST_VECTORS = 16
_DISTANCES = {8: 2, 16: 3}  # by lanes; narrower vectors have not been seen to gain


class Overlap(NamedTuple):
    cut: Expr
    distance: int


def find_overlap(emitter: Emitter, store: Store, axis: Expr) -> Overlap | None:
    machine = emitter.machine
    is_long = store.is_streamed and emitter.facts.range(axis.hi).hi >= _FEWEST_VECTORS * machine.lanes
    if (
        not is_long
        or machine.lanes not in _DISTANCES
        or machine.divides_slowly
        or "overlap" in emitter.disabled
    ):
        return None
    if store.is_scatter or store.condition is not TRUE or outer_reductions(store.value):
        return None
    ready: dict[Expr, int] = {}
    for node in outer_nodes(store.value):
        if uses(node, axis):
            ready[node] = _latency(node) + max([ready.get(arg, 0) for arg in node.args], default=0)
    cuts = [node for node in ready if node.kind in _SLOW and node.type == F32 and node is not store.value]
    if not cuts:
        return None
    cut = min(reversed(cuts), key=lambda node: abs(2 * ready[node] - ready[store.value]))
    return Overlap(cut, _DISTANCES[machine.lanes])


def _latency(node: Expr) -> int:
    is_rounding = node.kind is Kind.CAST and node.args[0].type == F32
    return _ROUNDING if is_rounding else _SLOW.get(node.kind, _QUICK)


def write_overlapped(emitter: Emitter, store: Store, overlap: Overlap, axis: Expr, step: Step) -> None:
    """The body of a loop that overruns by the distance: it starts one vector, and finishes an earlier one."""
    emitter.features.add("overlapped steps")
    counter, now = step.counter, emitter.expr(step.counter)
    first, end = emitter.expr(step.span.lo), emitter.expr(step.span.hi)
    with emitter.back_in(emitter.outer_scope):
        held = [emitter.let("ahead", const(0, F32), True, mutable=True) for _ in range(overlap.distance)]
    early, late = (index(counter.name, counter.lo, counter.hi) for _ in range(2))

    def at(node: Expr, own: Expr) -> Expr:
        return emitter.facts.simplify(rebind(node, {axis: rebind(step.positions[0], {counter: own})}))

    with emitter.nested(lambda body: loops.If(first + overlap.distance <= now, body)):
        emitter.bind(late, counter - overlap.distance)
        if lane_of(started := at(overlap.cut, late)) is not None:
            emitter.remember(started, emitter.let("started", held[0].expr, is_vector=True))
        write_all(emitter, [store.map(lambda node: at(node, late))], [step.lane])
    for older, newer in pairwise(held):
        emitter.assign(older, newer.expr)
    with emitter.nested(lambda body: loops.If(now < end, body)):
        emitter.bind(early, counter)
        emitter.assign(held[-1], emitter.expr(at(overlap.cut, early)))
