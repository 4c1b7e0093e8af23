"""Vectors as an index: an expression is a vector if it uses the lane."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from qcc.ir.expr import ZERO, Expr, Kind, cdiv, const, index, maximum, minimum
from qcc.ir.polynomial import sort_key
from qcc.ir.traverse import substitute
from qcc.ir.types import I64

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

LANE = index("lane", 0, 1).attr
_LONG_LOOP = 16  # vectors


class Span(NamedTuple):
    """The part of an index's range that a loop covers. Analyses go on seeing the whole range."""

    lo: Expr
    hi: Expr


class Step(NamedTuple):
    """The body of one vector loop."""

    positions: list[Expr]  # the index's value in each vector
    lane: Expr
    is_tail: bool
    counter: Expr
    span: Span  # of the counter


def lane_index(count: Expr) -> Expr:
    """The lane of a vector whose first `count` lanes are active."""
    return Expr(Kind.INDEX, I64, (ZERO, count), LANE)


def lane_of(node: Expr) -> Expr | None:
    lanes = [free for free in node.free if free.attr is LANE]
    return min(lanes, key=sort_key) if len(lanes) > 1 else lanes[0] if lanes else None


def uses(node: Expr, over: Expr) -> bool:
    return any([free.attr is over.attr for free in node.free])


def rebind(node: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """`substitute`, which also finds an index whose bounds have been rewritten."""
    by_identity = {over.attr: value for over, value in values.items()}
    found = {free: by_identity[free.attr] for free in node.free if free.attr in by_identity}
    return substitute(node, found) if found else node


def is_long(emitter: Emitter, axis: Expr) -> bool:
    """Whether a loop over `axis` may repay a longer body, or some steps to get going."""
    return bool(emitter.facts.range(axis.hi).hi >= _LONG_LOOP * emitter.machine.lanes)


def vector_loops(
    emitter: Emitter, over: Expr, unroll: int = 1, span: Span | None = None, overrun: int = 0
) -> Iterator[Step]:
    """A loop of `unroll` whole vectors at a time, and one for the rest. Each is open while it is given.

    A span starts on a whole step, and ends on one or with the index. The first loop goes on for
    `overrun` steps past its counter's span.
    """
    lanes, simplify = emitter.machine.lanes, emitter.facts.simplify
    extent, chunk = simplify(maximum(over.hi - over.lo, 0)), lanes * unroll
    whole = index(
        f"{over.name}_step", 0, ZERO if emitter.is_terse and not span else simplify(extent // chunk)
    )
    if not emitter.is_empty(whole):
        steps = Span(span.lo // chunk, span.hi // chunk) if span else Span(whole.lo, whole.hi)
        with emitter.loop(whole, Span(steps.lo, steps.hi + overrun) if overrun else steps):
            lane = lane_index(const(lanes))
            positions = [over.lo + whole * chunk + lanes * part + lane for part in range(unroll)]
            yield Step(positions, lane, False, whole, steps)
    rest = index(f"{over.name}_tail", simplify(whole.hi * unroll), simplify(cdiv(extent, lanes)))
    if not emitter.is_empty(rest):
        steps = Span(span.hi // chunk * unroll, cdiv(span.hi, lanes)) if span else Span(rest.lo, rest.hi)
        with emitter.loop(rest, steps):
            lane = lane_index(simplify(minimum(extent - rest * lanes, lanes)))
            yield Step([over.lo + rest * lanes + lane], lane, True, rest, steps)
