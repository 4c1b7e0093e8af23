"""The loops around one store. The innermost is vectorised, and whole blocks get a loop of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from math import gcd

from qcc.ir.expr import Expr, Kind, index, maximum, minimum
from qcc.ir.polynomial import Polynomial
from qcc.ir.traverse import BINDERS, walk
from qcc.passes.access import divisors_of, holds_vectors, is_dot, outer_reductions
from qcc.passes.lower.blocks import vectors_in_blocks
from qcc.passes.lower.division import spare_divisions
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.joins import joined_vectors, write_step
from qcc.passes.lower.lanes import Span, rebind, uses, vector_loops
from qcc.passes.lower.overlap import overlapped_steps
from qcc.passes.lower.writes import Store, write_all

# Independent chains that hide the latency of a serial reduction.
_JAMMED_VECTORS = 4


def lower_nest(
    emitter: Emitter, store: Store, axes: Sequence[Expr], spans: Mapping[object, Span] = {}
) -> None:
    """`spans` narrows some of the axes, by their `attr`."""
    if not axes:
        _write_rows(emitter, [store], [None])
        return
    axis, inner, span = axes[0], axes[1:], spans.get(axes[0].attr)
    with emitter.unless_empty(axis, span):
        if (whole := _whole_blocks(emitter, store, axis, inner)) is None:
            _lower_axis(emitter, store, axis, inner, span, spans)
            return
        emitter.features.add("whole blocks")
        last = index(axis.name, whole.hi, axis.hi)
        whole_span = span and Span(minimum(span.lo, whole.hi), minimum(span.hi, whole.hi))
        last_span = span and Span(maximum(span.lo, whole.hi), span.hi)
        for part, part_span in ((whole, whole_span), (last, last_span)):
            if not emitter.is_empty(part):
                with emitter.unless_empty(part, part_span):
                    moved, moved_inner = _moved(emitter, store, inner, axis, part)
                    _lower_axis(emitter, moved, part, moved_inner, part_span, spans, is_scalar=part is last)


def _moved(
    emitter: Emitter, store: Store, inner: Sequence[Expr], axis: Expr, position: Expr
) -> tuple[Store, list[Expr]]:
    def move(node: Expr) -> Expr:
        return emitter.facts.simplify(rebind(node, {axis: position}))

    return store.map(move), list(map(move, inner))


def _lower_axis(
    emitter: Emitter,
    store: Store,
    axis: Expr,
    inner: Sequence[Expr],
    span: Span | None,
    spans: Mapping[object, Span],
    is_scalar: bool = False,
) -> None:
    is_single = emitter.facts.range(axis.hi - axis.lo).hi <= 1
    if inner or is_scalar or is_single or "vectorise" in emitter.disabled:
        with emitter.loop(axis, span):
            lower_nest(emitter, store, inner, spans)
        return
    if store.is_streamed and not outer_reductions(store.value):
        for step in overlapped_steps(emitter, store, axis, joined_vectors(emitter, store, axis), span):
            write_step(emitter, store, axis, step)
        return
    is_serial = any(is_dot(node) and uses(node, axis) for node in outer_reductions(store.value))
    unroll = _jammed_vectors(emitter, len(store.rows)) if is_serial else store.unroll
    if is_serial and (size := _block_size(emitter, store, axis)) is not None:
        with vectors_in_blocks(emitter, axis, span or Span(axis.lo, axis.hi), size, unroll) as vectors:
            _write_rows(emitter, [store.map(each.place) for each in vectors], [each.lane for each in vectors])
        return
    if is_serial and span:
        unroll = gcd(unroll, store.aligned_vectors)
    for step in vector_loops(emitter, axis, unroll, span):
        stores = [store.at(emitter, axis, position) for position in step.positions]
        spare_divisions(emitter, [part.value for part in stores], step)
        _write_rows(emitter, stores, [step.lane] * len(stores))


def _block_size(emitter: Emitter, store: Store, axis: Expr) -> Expr | None:
    if store.is_scatter or store.target.type.is_packed:
        return None
    sizes = (size for size in divisors_of(axis, store.value) if holds_vectors(size, emitter.facts))
    return next((size for size in sizes if not any(uses(size, row) for row in store.rows[0])), None)


def _jammed_vectors(emitter: Emitter, rows: int) -> int:
    return (
        _JAMMED_VECTORS if 2 * rows * _JAMMED_VECTORS <= emitter.machine.registers else _JAMMED_VECTORS // 2
    )


def _write_rows(emitter: Emitter, stores: Sequence[Store], lanes: Sequence[Expr | None]) -> None:
    rows = stores[0].rows
    copies = [store.map(partial(rebind, values=row)) for store in stores for row in rows]
    write_all(emitter, copies, [lane for lane in lanes for _ in rows])


def _whole_blocks(emitter: Emitter, store: Store, axis: Expr, inner: Sequence[Expr]) -> Expr | None:
    """The first part of `axis`, if it counts blocks and an innermost loop has a fixed length in that part."""
    if (
        axis.hi.kind is not Kind.FLOORDIV
        or axis.hi.args[1].kind is not Kind.CONST
        or "peel" in emitter.disabled
    ):
        return None
    padded, size = axis.hi.args
    if size.value < 2 or Polynomial.of(padded).constant < size.value - 1:
        return None
    simplify = emitter.facts.simplify
    whole = index(axis.name, axis.lo, simplify(maximum(padded - (size.value - 1), 0) // size))
    innermost = [*inner[-1:], *(node.args[0] for node in walk(store.value) if node.kind in BINDERS)]
    lengths = [simplify(over.hi - over.lo) for over in innermost]
    fixed = (simplify(rebind(length, {axis: whole})) for length in lengths if uses(length, axis))
    return whole if any(length.kind is Kind.CONST for length in fixed) else None
