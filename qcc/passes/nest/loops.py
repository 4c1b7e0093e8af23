"""Build the loops of a `Nest`, and the loop over segments of rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from qcc.ir import loops, nest
from qcc.ir.analysis.conditions import conjunction
from qcc.ir.expr import ONE, ZERO, Expr, const, equal, index, is_ranked, minimum, reduce, where
from qcc.ir.nest import Block, Span, symbol
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import rebind
from qcc.ir.types import I64
from qcc.passes.nest.builder import Builder
from qcc.passes.schedule.record import Nest

Spans = Mapping[Expr, Span]


def loop_body(builder: Builder, record: Nest) -> Block:
    hints = map(builder.prefetch, record.prefetches)
    return (*hints, *record.stores, *([nest.Accumulate(record.total.value)] if record.total else []))


def wrap(record: Nest, body: Block, spans: Mapping[Expr, Span] = {}) -> Block:
    """Return `body` inside the record's loops. `spans` narrows some of them."""
    by_identity = {axis.attr: span for axis, span in spans.items()}
    if (inner := record.transposed) is not None:
        body = (nest.For(inner, body=body),)
    for axis in reversed(record.axes):
        vector = record.vector if axis is record.axes[-1] else None
        body = (nest.For(axis, by_identity.get(axis.attr), vector, record.peels.get(axis), body),)
    return body


def emit_nest(builder: Builder, record: Nest, spans: Mapping[Expr, Span] = {}) -> None:
    builder.quote(*record.origins)
    if record.stores and is_ranked(record.stores[0].value):
        _emit_sort(builder, record, spans)
        return
    builder.emit(*wrap(record, loop_body(builder, record), spans), *([record.total] if record.total else []))


def _emit_sort(builder: Builder, record: Nest, spans: Mapping[Expr, Span]) -> None:
    """Emit a sort of each row of keys, which takes the place of the loop over ranks."""
    (store,), (*rows, rank) = record.stores, record.axes
    keys, view = store.target, builder.view(store.target)
    assert store.is_scatter and view.strides[-1] is ONE and all(axis.attr != rank.attr for axis in spans)
    builder.allocate(spare := Tensor(f"{keys.name}_spare", I64, (const(loops.SORT_ROOM), keys.capacity(-1))))
    start, room = view.offset((*store.subscripts[:-1], ZERO)).to_expr(), builder.view(spare)
    sort = loops.Sort(view.buffer, start, store.value.args[0].hi, rank.hi, room.buffer, room.base)
    builder.emit(*wrap(replace(record, axes=tuple(rows), vector=None), (sort,), spans))


@contextmanager
def segments(
    builder: Builder, axes: Sequence[Expr], keys: Sequence[Expr], rows: Span, longest: Expr
) -> Iterator[Span]:
    """Emit a loop over segments: up to `longest` neighbours in `rows`, of `axes`, with equal keys."""
    first, end = symbol("first"), symbol("end")
    with builder.inside(nest.While(first, rows, end)):
        last = minimum(first + longest, rows.hi)
        if keys:
            row = index("row", first + 1, last := builder.let("last", last))
            here, there = builder.unflatten(axes, first), builder.unflatten(axes, row)
            is_same = conjunction([equal(rebind(key, here), rebind(key, there)) for key in keys])
            last = minimum(reduce("min", row, where(is_same, last, row)), last)
        builder.emit(nest.Let(end, last))
        yield Span(first, end)
