"""Index ranges. A statement is first built on stand-ins for its indices, and then they get their bounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from qcc.frontend.arithmetic import ceiling_quotient, combine
from qcc.frontend.builder import Builder
from qcc.frontend.flattening import OUTER_DOT, flatten_dot
from qcc.frontend.source import Span
from qcc.ir.errors import CompileError
from qcc.ir.expr import ZERO, Expr, Kind, index
from qcc.ir.recursion import recursive
from qcc.ir.traverse import substitute, walk
from qcc.ir.types import I64

RangeKind = Literal["inferred", "given", "block"]
_COUNT = "?count"


class _Binder(NamedTuple):
    kind: RangeKind
    span: Span
    hint: str | None


class _Extent(NamedTuple):
    """A size that an index could range over, and where it comes from."""

    size: Expr
    span: Span
    source: str


def trip_count(over: Expr) -> Expr:
    """Return a stand-in for the number of values that an index takes."""
    return Expr(Kind.DIM, I64, (over,), _COUNT)


def _age(over: Expr) -> int:
    """Of two indices that are in scope together, the outer is the older."""
    return int(over.attr[1])


class Indices:
    """The indices of one statement, and the places of its loads."""

    def __init__(self, builder: Builder) -> None:
        self.places: dict[Expr, Span] = {}
        self._builder = builder
        self._binders: dict[Expr, _Binder] = {}
        self._uses: defaultdict[Expr, list[tuple[Expr, int]]] = defaultdict(list)
        self._blocks: defaultdict[Expr, list[Expr]] = defaultdict(list)
        self._axis_sizes: dict[Expr, Expr] = {}
        self._done: dict[Expr, Expr] = {}

    def add(
        self, name: str, span: Span, kind: RangeKind, operands: Sequence[Expr] = (), hint: str | None = None
    ) -> Expr:
        """Return a new index's stand-in. `operands` are its bounds, or a block's number and size."""
        over = index(name, *(operands or (ZERO, ZERO)))
        self._binders[over] = _Binder(kind, span, hint)
        return over

    def resolve(self, *roots: Expr) -> list[Expr]:
        """Return `roots` with their true indices. The first axis met gives an index its range."""
        if not self._binders:
            return list(roots)
        for node in walk(*roots):
            if node.kind is Kind.LOAD:
                for axis, subscript in enumerate(node.args):
                    if subscript.kind is Kind.INDEX:
                        self._uses[subscript].append((node, axis))
            elif node.kind is Kind.INDEX and self._binders[node].kind == "block":
                self._blocks[node.args[0]].append(node)
        return [self._rebuild(root) for root in roots]

    def refuse_constant_misses(self, *roots: Expr) -> None:
        """Raise for a constant subscript out of range, unless a condition may keep it from being used."""
        nodes = list(roots)
        seen = set(nodes)
        for node in nodes:
            if node.kind is Kind.LOAD:
                self._check_constant_subscripts(node)
            operands = node.args[:1] if node.kind is Kind.WHERE else node.args
            nodes += [operand for operand in dict.fromkeys(operands) if operand not in seen]
            seen.update(operands)

    def _check_constant_subscripts(self, access: Expr) -> None:
        for axis, (subscript, size) in enumerate(zip(access.args, access.tensor.shape, strict=True)):
            if subscript.kind is not Kind.CONST:
                continue
            if subscript.value < 0 or (size.kind is Kind.CONST and subscript.value >= size.value):
                hint = "subscripts start at 0, and negative ones do not wrap"
                message = f"the subscript {subscript} is out of range: axis {axis} has the size {size}"
                raise self.places[access].error(message, hint)

    def _rebuild(self, root: Expr) -> Expr:
        done = self._done
        for node in walk(root, enter=lambda node: node not in done and node.kind is not Kind.INDEX):
            if node in done:
                continue
            if node.kind is Kind.INDEX:
                done[node] = node.with_args(self._bounds(node))
            elif node.kind is Kind.DIM and node.args:
                done[node] = _count(done[node.args[0]])
            elif node.kind is Kind.REDUCE and node.attr == OUTER_DOT:
                done[node] = flatten_dot(node.with_args(tuple([done[arg] for arg in node.args])), _count)
            elif node.kind is Kind.WHERE and node.args[0].kind is Kind.CONST:
                done[node] = done[node.args[1 if node.args[0].value else 2]]
            else:
                done[node] = node.with_args(tuple([done[arg] for arg in node.args]))
        return done[root]

    @recursive
    def _bounds(self, over: Expr) -> tuple[Expr, Expr]:
        kind = self._binders[over].kind
        if kind == "inferred":
            return ZERO, self._agreed(over, [*self._extents(over, over)] or self._block_counts(over))
        first, second = self._rebuild(over.args[0]), self._rebuild(over.args[1])
        if kind == "given":
            # A ragged axis's own length makes the subscript plainly in range.
            stored = (extent.size for extent in self._extents(over, over) if extent.size.kind is Kind.LOAD)
            return first, next((size for size in stored if self._builder.are_equal(size, second)), second)
        start = combine(Kind.MUL, first, second)
        return start, combine(Kind.MIN, combine(Kind.ADD, start, second), self._axis_size(over, over))

    def _axis_size(self, block: Expr, outer: Expr) -> Expr:
        if block not in self._axis_sizes:
            self._axis_sizes[block] = self._agreed(block, list(self._extents(block, outer)))
        return self._axis_sizes[block]

    def _block_counts(self, number: Expr) -> list[_Extent]:
        counts = []
        for block in self._blocks[number]:
            if all(_age(free) < _age(number) for free in block.args[1].free):
                size = ceiling_quotient(self._axis_size(block, number), self._rebuild(block.args[1]))
                counts.append(_Extent(size, self._binders[block].span, f"the blocks of {block.name}"))
        return counts

    def _extents(self, over: Expr, outer: Expr) -> Iterator[_Extent]:
        """Yield the axes where `over` stands alone, but for rows that indices from `outer` inward pick."""
        for access, axis in self._uses[over]:
            tensor = access.tensor
            size = tensor.shape[axis]
            rows = {row: e for row, e in zip(tensor.rows, access.args, strict=False) if row in size.free}
            if all(_age(free) < _age(outer) for subscript in rows.values() for free in subscript.free):
                if rows:
                    size = substitute(size, {row: self._rebuild(e) for row, e in rows.items()})
                span = self.places[access]
                yield _Extent(size, span, span.text[:60])

    def _agreed(self, over: Expr, extents: Sequence[_Extent]) -> Expr:
        if not extents:
            kind, span, hint = self._binders[over]
            name = over.name
            hint = hint or f"give its range, as in {name} in 0..N"
            problem = "it has no axis to take blocks of" if kind == "block" else "its range is unknown"
            raise span.error(f"the index {name} never stands alone as a subscript, so {problem}", hint)
        for extent in {extent.size: extent for extent in extents}.values():
            self._need_equal(over, extents[0], extent)
        return extents[0].size

    def _need_equal(self, over: Expr, first: _Extent, other: _Extent) -> None:
        def error() -> CompileError:
            a, b = (shown(self._builder.spelled_out(extent.size)) for extent in (first, other))
            give = f"give the range, as in {over.name} in 0..{a}"
            is_requirable = not (
                first.size.free or other.size.free or first.size.kind is other.size.kind is Kind.CONST
            )
            return other.span.error(
                f"the index {over.name} ranges over {b} here, but over {a} in {first.source}",
                f"add require {a} == {b}, or {give}" if is_requirable else give,
            )

        self._builder.need_equal(first.size, other.size, error)


def shown(size: Expr) -> str:
    text = repr(size)
    return text if len(text) <= 80 else f"{text[:80]}..."


def _count(over: Expr) -> Expr:
    if over.lo is ZERO and over.hi.kind is Kind.DIM:
        return over.hi
    return combine(Kind.MAX, over.hi if over.lo is ZERO else combine(Kind.SUB, over.hi, over.lo), ZERO)
