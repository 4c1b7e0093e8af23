"""A long chain of dependent operations is cut in two, and its first half runs some vectors ahead.

A CPU holds only so many waiting operations, so with the whole chain in one step its units would idle.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from qcc.ir import loops
from qcc.ir.expr import TRUE, Expr, Kind, const, index
from qcc.ir.types import F32
from qcc.passes.access import outer_nodes
from qcc.passes.legalize.arithmetic import expand_sum
from qcc.passes.lower.abreast import lower_abreast, vectors_abreast
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, Step, is_long, lane_of, rebind, uses, vector_loops
from qcc.passes.lower.writes import Store

_SLOW = {Kind.DIV: 12, Kind.SQRT: 16, Kind.ELEMENTARY: 36}  # in cycles
_ROUNDING, _QUICK = 14, 3
_HELD_EIGHTHS = 3  # of the registers


def overlapped_steps(
    emitter: Emitter, store: Store, axis: Expr, unroll: int, span: Span | None = None
) -> Iterator[Step]:
    """Like `vector_loops`, but in a whole step the first half of the store's value may be known already."""
    cut, unroll = _find_cut(emitter, store, axis), max(unroll, vectors_abreast(emitter, store.value, axis))
    room = max(emitter.machine.registers * _HELD_EIGHTHS // 8 // unroll, 1)
    distance = 0 if cut is None else min(emitter.machine.steps_ahead, room)
    for step in vector_loops(emitter, axis, unroll, span, overrun=distance):
        if cut is None or step.is_tail:
            yield step
        else:
            yield from _earlier_step(emitter, cut, axis, step, distance)


def _find_cut(emitter: Emitter, store: Store, axis: Expr) -> Expr | None:
    if not emitter.machine.steps_ahead or "overlap" in emitter.disabled or not is_long(emitter, axis):
        return None
    if store.is_scatter or store.condition is not TRUE:
        return None
    ready: dict[Expr, int] = {}
    for node in outer_nodes(store.value):
        if uses(node, axis):
            ready[node] = _latency(node) + max([ready.get(arg, 0) for arg in node.args], default=0)
    cuts = [node for node in ready if node.kind in _SLOW and node.type == F32 and node is not store.value]
    cuts = [_whole_of(node, ready) for node in cuts]
    return min(reversed(cuts), key=lambda node: abs(2 * ready[node] - ready[store.value]), default=None)


def _whole_of(node: Expr, nodes: Collection[Expr]) -> Expr:
    """A function may be expanded together with the sum that it is in."""
    sums = (other for other in nodes if other.kind is Kind.ADD and node in other.args)
    return next((other for other in sums if expand_sum(other) is not other), node)


def _latency(node: Expr) -> int:
    is_rounding = node.kind is Kind.CAST and node.args[0].type == F32
    return _ROUNDING if is_rounding else _SLOW.get(node.kind, _QUICK)


def _earlier_step(emitter: Emitter, cut: Expr, axis: Expr, step: Step, distance: int) -> Iterator[Step]:
    """The body of a loop that overruns by `distance`: it gives an earlier step to finish, and starts this."""
    emitter.features.add("overlapped steps")
    counter, now, width = step.counter, emitter.expr(step.counter), len(step.positions)
    first, end = emitter.expr(step.span.lo), emitter.expr(step.span.hi)
    with emitter.back_in(emitter.outer_scope):
        held = [emitter.let("ahead", const(0, F32), True, mutable=True) for _ in range(distance * width)]

    def own_step(number: Expr) -> tuple[Step, list[Expr]]:
        own = index(counter.name, counter.lo, counter.hi)
        emitter.bind(own, number)
        positions = [rebind(position, {counter: own}) for position in step.positions]
        cuts = [emitter.facts.simplify(rebind(cut, {axis: position})) for position in positions]
        return step._replace(positions=positions, counter=own), cuts

    with emitter.nested(lambda body: loops.If(first + distance <= now, body)):
        earlier, cuts = own_step(counter - distance)
        for started, oldest in zip(cuts, held, strict=False):
            if lane_of(started) is not None:
                emitter.remember(started, emitter.let("started", oldest.expr, is_vector=True))
        yield earlier
    for older, newer in zip(held, held[width:], strict=False):
        emitter.assign(older, newer.expr)
    with emitter.nested(lambda body: loops.If(now < end, body)):
        _, cuts = own_step(counter)
        lower_abreast(emitter, cuts)
        for newest, starting in zip(held[-width:], cuts, strict=True):
            emitter.assign(newest, emitter.expr(starting))
