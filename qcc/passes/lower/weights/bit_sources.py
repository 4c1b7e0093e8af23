"""The memory that a leaf's bits come from, seen as a run of 32-bit words for each column."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    Kind,
    cdiv,
    code,
    const,
    equal,
    index,
    load,
    maximum,
    minimum,
    where,
)
from qcc.ir.loops import MemoryAccess
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import BINDERS, replace, walk
from qcc.ir.types import I32, U32, Type
from qcc.passes.contraction.plan import Nest
from qcc.passes.lower.contraction.streams import Stream
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, rebind, uses
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.weights.bit_origins import Array, Numbers, Tracer
from qcc.passes.lower.writes import Store

_WORDS_A_LINE = CACHE_LINE_BITS // 32


class Located(NamedTuple):
    """For each field, the first bit that a load reads, and whether that exists. If not, it reads zero."""

    bit: Numbers
    exists: Array | bool = True


class Chunk(NamedTuple):
    """`size` words, from `first` on, of the columns that exist in a panel of `width`."""

    columns: Span
    width: int
    first: Expr
    size: int

    def following(self, length: Expr) -> tuple[Expr, Expr]:
        """The first column and the first word of the next one, if each column has `length` words."""
        goes_on = self.first + self.size < length
        return self.columns.lo + where(goes_on, 0, self.width), where(goes_on, self.first + self.size, 0)

    def clear_from(self, emitter: Emitter, words: Tensor, end: Expr) -> None:
        """What the source lacks is zero."""
        place = emitter.placement(words)
        end = where(self.columns.hi - self.columns.lo < self.width, 0, end)
        start, count = place.base + end * place.strides[0], (self.size - end) * place.strides[0]
        emitter.emit(loops.Clear(place.buffer, emitter.expr(start), emitter.expr(count)))


@dataclass(frozen=True)
class OwnRows:
    """Each column has a row of `memory`, and the rows are transposed as they lie."""

    column: Expr
    memory: Tensor
    row: tuple[Expr, ...]  # the subscripts that name it
    sizes: tuple[int, ...]  # of the row's axes, but for the first
    element: Type

    def locate(self, node: Expr, tracer: Tracer) -> Located:
        tensor, (outer, *inner) = node.tensor, node.args[len(self.row) :]
        steps = [stride * self.element.bits for stride in self._dense_strides]
        if tensor is not self.memory:
            steps[-1] = tensor.type.bits
        start = tracer.numbers(outer)
        found = Located(Numbers(start.values * steps[0], start.slope * steps[0]))
        for subscript, size, step in zip(inner, tensor.shape[len(self.row) + 1 :], steps[1:], strict=True):
            at = tracer.fixed(subscript)
            exists = found.exists & (at >= 0) & (at < tracer.fixed(size))
            found = Located(Numbers(found.bit.values + at * step, found.bit.slope), exists)
        return found

    def fetch(self, emitter: Emitter, chunk: Chunk, words: Tensor) -> None:
        """Into `words`, which is [word, column]. What no square covers goes an element at a time."""
        source, target = emitter.placement(self.memory), emitter.placement(words)
        lanes, per_word, (first_column, end_column) = emitter.machine.lanes, self._per_word, chunk.columns
        first = chunk.first * per_word
        count = emitter.symbol("count", minimum(maximum(self._length - first, 0), chunk.size * per_word))
        chunk.clear_from(emitter, words, count // per_word)
        has_squares = self._is_dense(emitter) & (count >= lanes * per_word)
        square_words = emitter.symbol("square_words", where(has_squares, count // per_word, 0))
        vectors = emitter.symbol("vectors", (end_column - first_column) // lanes)
        with (
            emitter.steps("vector", 0, vectors) as vector,
            emitter.steps("square", 0, cdiv(square_words, lanes)) as square,
        ):
            word = minimum(square * lanes, square_words - lanes)  # the last one overlaps the one before
            to = emitter.expr(target.offset((word, vector * lanes)).to_expr()), target.strides[0]
            at = self._offset(emitter, first_column + vector * lanes) + first + word * per_word
            block = emitter.expr(at), emitter.expr(self._stride(emitter))
            emitter.emit(loops.Transpose(target.buffer, *to, source.buffer, *block))
        done, rest = square_words * per_word, vectors * lanes
        with (
            emitter.steps("column", where(done < count, 0, rest), end_column - first_column) as column,
            emitter.steps("element", where(column < rest, done, 0), count) as element,
        ):
            at = emitter.expr(self._offset(emitter, first_column + column, first + element))
            place = emitter.expr(target.offset((element // per_word, column)).to_expr() + element % per_word)
            value = loops.read(MemoryAccess(source.buffer, self.element, is_vector=False), at)
            emitter.emit(
                loops.Write(MemoryAccess(target.buffer, self.element, is_vector=False), place, value)
            )

    def after(self, emitter: Emitter, chunk: Chunk) -> Stream:
        column, word = chunk.following(cdiv(self._length, self._per_word))
        base = self._offset(emitter, column) + word * self._per_word
        lines = const(math.ceil(chunk.size / _WORDS_A_LINE) * chunk.width)
        line, buffer = const(_WORDS_A_LINE * self._per_word), emitter.placement(self.memory).buffer
        return Stream(buffer, base, lines, 0, line, chunk.width, self._stride(emitter))

    @property
    def _per_word(self) -> int:
        return 32 // self.element.bits

    @property
    def _dense_strides(self) -> list[int]:
        return [math.prod(self.sizes[axis:]) for axis in range(len(self.sizes) + 1)]

    @property
    def _length(self) -> Expr:
        return self.memory.shape[len(self.row)] * self._dense_strides[0]

    def _is_dense(self, emitter: Emitter) -> Expr:
        strides = emitter.placement(self.memory).strides[len(self.row) : -1]
        return reduce(Expr.__and__, map(equal, strides, self._dense_strides), TRUE)

    def _offset(self, emitter: Emitter, column: Expr, element: Expr | None = None) -> Expr:
        subscripts = [ZERO if element is None else element // stride for stride in self._dense_strides]
        if element is not None:
            subscripts[1:] = (at % size for at, size in zip(subscripts[1:], self.sizes, strict=True))
        row = (rebind(at, {self.column: column}) for at in self.row)
        return emitter.placement(self.memory).offset((*row, *subscripts)).to_expr()

    def _stride(self, emitter: Emitter) -> Expr:
        return Polynomial.of(self._offset(emitter, ONE) - self._offset(emitter, ZERO)).to_expr()


@dataclass(frozen=True)
class SharedRows:
    """The columns lie side by side. `word` is what a column has in the row that `read` names on `axis`."""

    column: Expr
    word: Expr
    read: Expr
    axis: int
    element: Type = I32

    def locate(self, node: Expr, tracer: Tracer) -> Located:
        row = tracer.numbers(self.read.args[self.axis])
        return Located(Numbers(row.values * 32, row.slope * 32))

    def fetch(self, emitter: Emitter, chunk: Chunk, words: Tensor) -> None:
        left = maximum(self.read.tensor.shape[self.axis] - chunk.first, 0)
        row = index("row", 0, emitter.symbol("count", minimum(left, chunk.size)))
        chunk.clear_from(emitter, words, row.hi)
        word = code(replace(self.word, {self.read: self._in_row(chunk.first + row)}))
        store = Store(
            words, (row, self.column % chunk.width), word, unroll=chunk.width // emitter.machine.lanes
        )
        lower_nest(emitter, store, (row, self.column), {self.column.attr: chunk.columns})

    def after(self, emitter: Emitter, chunk: Chunk) -> Stream:
        place = emitter.placement(self.read.tensor)
        column, row = chunk.following(self.read.tensor.shape[self.axis])
        base = rebind(place.offset(self._in_row(row).args).to_expr(), {self.column: column})
        across = max(chunk.width // _WORDS_A_LINE, 1) if self.word is self.read else 1
        lines, line = const(chunk.size * across), const(_WORDS_A_LINE)
        return Stream(place.buffer, base, lines, 0, place.strides[self.axis], across, line)

    def _in_row(self, row: Expr) -> Expr:
        return load(self.read.tensor, *self.read.args[: self.axis], row, *self.read.args[self.axis + 1 :])


Source = OwnRows | SharedRows


def find_source(emitter: Emitter, value: Expr, nest: Nest, column: Expr) -> tuple[Source, list[Expr]] | None:
    """The one source of `value`, and the nodes that read it."""
    reads = [node for node in walk(value, enter=_is_inside) if node.kind is Kind.LOAD]
    if len({node.tensor for node in reads}) != 1 or reads[0].tensor.rows or reads[0].tensor.data:
        return None
    tensor = reads[0].tensor
    moving = [axis for axis in range(tensor.rank) if any(_follows(node.args[axis], nest) for node in reads)]
    if not moving or emitter.placement(tensor).strides[-1] is not ONE:
        return None
    if not any(uses(subscript, column) for subscript in reads[0].args[moving[0] :]):
        own = _own_rows(emitter, reads, moving[0], column)
        return (own, reads) if own else None
    if (
        len(reads) > 1
        or len(moving) > 1
        or tensor.type not in (I32, U32)
        or uses(reads[0].args[moving[0]], column)
    ):
        return None
    if not _are_in_range(emitter, reads[0], set(range(tensor.rank)) - set(moving)):
        return None
    word = _own_part(reads[0], value, nest, column)
    return SharedRows(column, word, reads[0], moving[0]), [word]


def _own_rows(emitter: Emitter, reads: list[Expr], depth: int, column: Expr) -> OwnRows | None:
    tensor, row = reads[0].tensor, reads[0].args[:depth]
    place = emitter.placement(tensor)
    memory = place.bytes or tensor
    sizes = [emitter.facts.simplify(size) for size in memory.shape[depth + 1 :]]
    if any(node.args[:depth] != row for node in reads) or any(size.kind is not Kind.CONST for size in sizes):
        return None
    starts = [(Polynomial.of(at) - Polynomial.of(column)).to_expr() for at in row if uses(at, column)]
    if len(starts) != 1 or uses(starts[0], column) or not _are_in_range(emitter, reads[0], range(depth)):
        return None
    # The spare bits of a packed row would not read as zero.
    if place.element.bits > 32 or (place.bytes and any(node.attr.guarded for node in reads)):
        return None
    return OwnRows(column, memory, row, tuple(size.value for size in sizes), place.element)


def _own_part(word: Expr, value: Expr, nest: Nest, column: Expr) -> Expr:
    """`word`, or if columns share it, the shift that brings down this column's part."""
    for node in walk(value, enter=_is_inside):
        if node.kind is Kind.SHR and node.args[0] is word and not _follows(node.args[1], nest):
            return node if uses(node.args[1], column) else word
    return word


def _is_inside(node: Expr) -> bool:
    return node.kind not in (Kind.INDEX, Kind.LOAD, *BINDERS)


def _follows(node: Expr, nest: Nest) -> bool:
    return any(uses(node, over) for over in nest.indices)


def _are_in_range(emitter: Emitter, node: Expr, axes: Iterable[int]) -> bool:
    limits = ((node.args[axis], node.tensor.shape[axis]) for axis in axes)
    return all(emitter.facts.proves((at >= 0) & (at < size)) for at, size in limits)
