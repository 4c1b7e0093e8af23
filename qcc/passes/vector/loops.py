"""The loops of a vectorized index: whole steps and a masked tail, software pipelined, or within blocks."""

from collections.abc import Callable
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, cdiv, const, equal, index, maximum, minimum, where
from qcc.ir.nest import Span, Vectorization, symbol
from qcc.ir.traverse import rebind, replace
from qcc.ir.types import F32
from qcc.passes.vector.interleaving import interleave
from qcc.passes.vector.lanes import lane_index, lane_of
from qcc.passes.vector.values import Values


class Vector(NamedTuple):
    """One vector of a step. `place` puts an expression of the loop's index into its lanes."""

    position: Expr
    lane: Expr
    place: Callable[[Expr], Expr]


class Step(NamedTuple):
    """The vectors that one iteration takes."""

    vectors: list[Vector]
    is_tail: bool = False
    counter: Expr | None = None


Body = Callable[[Step], None]
_At = Callable[[Expr], Step]


def vector_loops(values: Values, over: Expr, span: Span | None, plan: Vectorization, body: Body) -> None:
    """Emit the loops over `over`, and have `body` fill each. The caller has tested for an empty one."""
    if plan.block is not None:
        _within_blocks(values, over, span or Span(over.lo, over.hi), plan, body)
        return
    lanes, simplify = values.machine.lanes, values.facts.simplify
    extent, width = simplify(maximum(over.hi - over.lo, 0)), lanes * plan.unroll

    def vector(start: Expr, lane: Expr) -> Vector:
        position = over.lo + start + lane
        return Vector(position, lane, lambda node: values.at(node, over, position))

    def whole_step(counter: Expr) -> Step:
        starts = [counter * width + lanes * part for part in range(plan.unroll)]
        return Step([vector(start, lane_index(const(lanes))) for start in starts], counter=counter)

    whole_steps = ZERO if plan.is_masked and not span else simplify(extent // width)
    whole = values.index(over, "_step", ZERO, whole_steps)
    steps = Span(span.lo // width, span.hi // width) if span else Span(whole.lo, whole.hi)
    if whole.hi is ONE and not span:
        body(whole_step(ZERO))
    elif plan.distance:
        _pipelined(values, whole, steps, plan, whole_step, body)
    elif not values.is_empty(whole):
        with values.loop(whole, steps):
            body(whole_step(whole))
    rest = values.index(over, "_tail", simplify(whole.hi * plan.unroll), simplify(cdiv(extent, lanes)))
    tail = span and Span(span.hi // width * plan.unroll, cdiv(span.hi, lanes))
    if not values.is_empty(rest) and (count := plan.tail_unroll) > 1:
        first, end = tail or (rest.lo, rest.hi)
        turn = index(rest.name, 0, maximum(end - first + (count - 2), 0) // count)  # may leave one vector
        with values.loop(turn):
            vectors = []
            for part in range(count):  # the last vector is repeated to fill the step
                own = index(rest.name, rest.lo, rest.hi)
                values.bind(own, minimum(first + turn * count + part, end - 1))
                lane = lane_index(simplify(minimum(extent - own * lanes, lanes)))
                vectors.append(vector(own * lanes, lane))
            body(Step(vectors, is_tail=True))
        tail = Span(first + turn.hi * count, end)
    if not values.is_empty(rest):
        with values.loop(rest, tail):
            lane = lane_index(simplify(minimum(extent - rest * lanes, lanes)))
            body(Step([vector(rest * lanes, lane)], is_tail=True))


def _pipelined(values: Values, counter: Expr, steps: Span, plan: Vectorization, at: _At, body: Body) -> None:
    """Emit a loop `distance` steps longer. Each iteration finishes an earlier step and starts its own."""
    early, distance, width = plan.early, plan.distance, plan.unroll
    assert early is not None

    def own_step(number: Expr) -> tuple[Step, list[Expr]]:
        own = index(counter.name, counter.lo, counter.hi)
        values.bind(own, number)
        step = at(own)
        return step, [vector.place(early) for vector in step.vectors]

    first, end = values.expr(steps.lo), values.expr(steps.hi)
    held = [values.let("ahead", const(0, F32), True, mutable=True) for _ in range(distance * width)]
    with values.loop(counter, Span(steps.lo, steps.hi + distance)):
        now = values.expr(counter)
        with values.nested(lambda block: loops.If(first + distance <= now, block)):
            step, parts = own_step(counter - distance)
            for part, oldest in zip(parts, held, strict=False):
                if lane_of(part) is not None:
                    values.remember(part, values.let("started", oldest.expr, is_vector=True))
            body(step)
        for older, newer in zip(held, held[width:], strict=False):
            values.assign(older, newer.expr)
        with values.nested(lambda block: loops.If(now < end, block)):
            _, parts = own_step(counter)
            interleave(values, parts if plan.interleaves else ())
            for newest, part in zip(held[-width:], parts, strict=True):
                values.assign(newest, values.expr(part))


def _within_blocks(values: Values, over: Expr, span: Span, plan: Vectorization, body: Body) -> None:
    """Emit a loop whose vectors cross no block, so that `k // size` is the same in all their lanes.

    The last vector is repeated to fill its step. With a size of zero, quotient and remainder stay zero.
    """
    size, lanes = plan.block, values.machine.lanes
    assert size is not None

    def vector(start: Expr, block: Expr, within: Expr, lane: Expr) -> Vector:
        parts = {over // size: block, over % size: within + lane}
        return Vector(start + lane, lane, lambda node: rebind(replace(node, parts), {over: start + lane}))

    names = [over.name + suffix for suffix in ("", "_block", "_within")]
    firsts = zip(names, (span.lo, span.lo // size, span.lo % size), strict=True)
    cursors = {name: values.let(f"next_{name}", values.expr(first), mutable=True) for name, first in firsts}
    last_block = values.named("last_block", maximum(span.hi - 1, 0) // size)
    blocks_ahead = values.named("blocks_ahead", cdiv(const(plan.unroll * lanes), maximum(size, 1)))
    goes_on = cursors[over.name].expr < values.expr(span.hi)
    with values.nested(lambda block: loops.While(goes_on, block)), values.in_order():
        at = [values.define(symbol(name), values.let(name, cursor.expr)) for name, cursor in cursors.items()]
        vectors = []
        for _ in range(plan.unroll):
            start, block, within = at
            room = minimum(minimum(size - within, span.hi - start), lanes)
            length = values.named("length", maximum(room, 1), lowest=1)
            vectors.append(vector(start, block, within, lane_index(length)))
            if plan.prefetches_blocks:
                values.next_blocks[block] = minimum(block + blocks_ahead, last_block)
            end = within + length
            after = start + length, where(equal(end, size), block + 1, block), where(end < size, end, 0)
            moved = (where(after[0] < span.hi, *pair) for pair in zip(after, at, strict=True))
            at = list(map(values.named, names, moved))
        body(Step(vectors))
        for cursor, value in zip(cursors.values(), after, strict=True):
            values.assign(cursor, values.expr(value))
