"""The stretches of rows that choose the same columns, such as the rows of one expert."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from qcc.ir import loops
from qcc.ir.expr import TRUE, ZERO, Expr, equal, minimum, where
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span
from qcc.passes.lower.threads import bind_flat


@contextmanager
def each_run(
    emitter: Emitter, axes: Sequence[Expr], keys: Mapping[Expr, Expr], rows: Span, longest: Expr | None = None
) -> Iterator[Span]:
    """A loop over the runs in `rows`, cut to `longest`, in which the keys have their values."""
    if not keys:
        yield rows
        return
    cursor, end = emitter.let("cursor", emitter.expr(rows.lo), mutable=True), emitter.expr(rows.hi)

    def snapshot(name: str) -> Expr:
        return emitter.symbol_of(name, emitter.let(name, cursor.expr))

    with emitter.nested(lambda body: loops.While(cursor.expr < end, body)), emitter.in_order():
        first = snapshot("first")
        chosen = {key: emitter.let(key.name, ZERO, mutable=True) for key in keys}
        with emitter.in_order():
            bind_flat(emitter, axes, first)
            for key, value in keys.items():
                emitter.assign(chosen[key], emitter.expr(value))
        for key, variable in chosen.items():
            emitter.bind(key, emitter.symbol_of(key.name, variable))

        is_same = emitter.let("is_same", TRUE, mutable=True)
        last = end if longest is None else emitter.expr(minimum(first + longest, rows.hi))
        with (
            emitter.nested(lambda body: loops.While(is_same.expr & (cursor.expr < last), body)),
            emitter.in_order(),
        ):
            bind_flat(emitter, axes, snapshot("row"))
            for key, value in keys.items():
                emitter.assign(is_same, is_same.expr & emitter.expr(equal(key, value)))
            emitter.assign(cursor, where(is_same.expr, cursor.expr + 1, cursor.expr))
        yield Span(first, snapshot("end"))
