"""Vectors that never cross the end of a block, so that `k // size` is the same in all their lanes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import Expr, cdiv, const, equal, maximum, minimum, where
from qcc.ir.traverse import replace
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, lane_index, rebind


class BlockVector(NamedTuple):
    """A vector of `axis` from `start`, which is at `within` in `block`."""

    axis: Expr
    size: Expr
    start: Expr
    block: Expr
    within: Expr
    lane: Expr

    def place(self, node: Expr) -> Expr:
        parts = {self.axis // self.size: self.block, self.axis % self.size: self.within + self.lane}
        return rebind(replace(node, parts), {self.axis: self.start + self.lane})


@contextmanager
def vectors_in_blocks(
    emitter: Emitter, axis: Expr, span: Span, size: Expr, count: int
) -> Iterator[list[BlockVector]]:
    """A loop that takes `count` vectors at a time. The last one is repeated to fill its step.

    With a `size` of zero both the quotient and the remainder stay zero.
    """
    emitter.features.add("vectors within blocks")
    lanes, names = emitter.machine.lanes, [axis.name + suffix for suffix in ("", "_block", "_within")]
    firsts = span.lo, span.lo // size, span.lo % size
    cursors = [
        emitter.let(f"next_{name}", emitter.expr(first), mutable=True)
        for name, first in zip(names, firsts, strict=True)
    ]
    last_block = emitter.symbol("last_block", maximum(span.hi - 1, 0) // size)
    blocks_ahead = emitter.symbol("blocks_ahead", cdiv(const(count * lanes), maximum(size, 1)))
    goes_on = cursors[0].expr < emitter.expr(span.hi)
    with emitter.nested(lambda body: loops.While(goes_on, body)), emitter.in_order():
        at = [
            emitter.symbol_of(name, emitter.let(name, cursor.expr))
            for name, cursor in zip(names, cursors, strict=True)
        ]
        vectors = []
        for _ in range(count):
            start, block, within = at
            length = emitter.symbol(
                "length", maximum(minimum(minimum(size - within, span.hi - start), lanes), 1), 1
            )
            vectors.append(BlockVector(axis, size, start, block, within, lane_index(length)))
            emitter.upcoming[block] = minimum(block + blocks_ahead, last_block)
            end = within + length
            after = start + length, where(equal(end, size), block + 1, block), where(end < size, end, 0)
            at = [
                emitter.symbol(name, where(after[0] < span.hi, new, old))
                for name, new, old in zip(names, after, at, strict=True)
            ]
        yield vectors
        for cursor, value in zip(cursors, after, strict=True):
            emitter.assign(cursor, emitter.expr(value))
