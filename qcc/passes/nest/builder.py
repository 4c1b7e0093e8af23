"""Append statements to a nest, and claim the memory of its tensors and its workers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from functools import reduce as fold
from math import prod
from typing import NamedTuple

from qcc.ir import loops, nest, traverse
from qcc.ir.analysis.existence import guarded
from qcc.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    Kind,
    as_expr,
    cast,
    cdiv,
    const,
    index,
    load,
    maximum,
    minimum,
    reduce,
    where,
)
from qcc.ir.facts import Facts
from qcc.ir.loops import Buffer
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.nest import LARGEST_SIZE, Compound, Span, Statement, View, element_of, symbol, view_of
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Loop, Origin, Tensor
from qcc.ir.types import F32, I32, I64, Type
from qcc.passes.access import dense_strides

_LARGEST_LOCAL = 1024  # bytes
# A core prefetches past the end of its scratch, and would take the next worker's lines from under it.
_GAP_BYTES = 8192
_SAME_SET_LINES = 16


class Scratch(NamedTuple):
    """Memory of which each worker has its own `size` elements."""

    buffer: Buffer
    size: Expr
    is_local: bool


class Builder:
    """Builds one function. What `planning` is given goes before open loops and writes to outputs."""

    def __init__(self, lanes: int, slots: Mapping[Tensor, int]) -> None:
        self.lanes, self.slots, self.facts = lanes, slots, Facts()
        self.block: list[Statement] = []
        self.views: dict[Tensor, View] = {}
        self.planned: list[Statement] | None = None  # where planning goes, unless that is here
        self.capacities: Mapping[Expr, Expr] = {}  # what planning takes the sizes of open tiles to be
        self.wanted = TRUE  # memory is claimed only if this holds
        self.worker: tuple[Expr, Expr] | None = None  # inside a task: its worker, and how many there are
        self._loops: tuple[Loop, ...] = ()  # the open loops whose memory is claimed ahead, in `_claims`
        self._claims: list[Statement] = []
        self._lets: dict[Expr, Expr] = {}  # what the symbols in those loops stand for

    def emit(self, *statements: Statement) -> None:
        self.block += statements
        for let in statements if self._loops else ():
            if isinstance(let, nest.Let):
                self._lets[let.symbol] = self._spelled_out(let.value)

    def quote(self, *origins: Origin) -> None:
        self.emit(*(loops.Comment(origin.text.strip()) for origin in origins if origin.text))

    @contextmanager
    def inside(self, *statements: Compound) -> Iterator[None]:
        """Emit `statements`, each in the one before, with what is emitted meanwhile as the innermost body."""
        with self.setting(block=(body := list[Statement]())):
            yield
        for statement in reversed(statements):
            body = [replace(statement, body=tuple(body))]
        self.emit(*body)

    @contextmanager
    def setting(self, **fields: object) -> Iterator[None]:
        """Give some of the builder's own fields other values for a while."""
        saved = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        yield
        vars(self).update(saved)

    @contextmanager
    def planning(self) -> Iterator[None]:
        with self.setting(block=(own := list[Statement]())):
            yield
        at_capacity = partial(traverse.replace, replacements=self.capacities)
        target = self.block if self.planned is None else self.planned
        target += nest.mapped(tuple(own), at_capacity) if self.capacities else own

    @contextmanager
    def rounds(self, loop: Loop, facts: Facts, resizes: bool) -> Iterator[None]:
        """Emit `loop`. Each round plans for its own sizes, in the memory that the largest round needs."""
        claims = self._claims if self._loops else self.block if self.planned is None else self.planned
        over, opened = index(loop.index.name, loop.lo, loop.hi), () if resizes else (*self._loops, loop)
        with (
            self.inside(nest.If(loop.lo < loop.hi)),
            self.setting(_loops=opened, _claims=claims, planned=None, facts=facts, views=dict(self.views)),
        ):
            self.emit(nest.Assume(facts, is_local=True))
            with self._on_stack(loop.targets), self.inside(nest.For(over)):
                self.emit(nest.Bind(loop.index, over))
                yield

    @contextmanager
    def _on_stack(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Move the scalars among `tensors` to the stack, so that the C compiler keeps them in registers."""
        scalars = [tensor for tensor in tensors if not tensor.rank and tensor.type in (F32, I32, I64)]
        homes = {tensor: (self.view(tensor), self.local(tensor.name, tensor.type)) for tensor in scalars}
        for tensor, (_, copy) in homes.items():
            self.emit(nest.Store(copy, (), load(tensor)))
            self.place(tensor, self.view(copy))
        yield
        for tensor, (home, copy) in homes.items():
            self.place(tensor, home)
            self.emit(nest.Store(tensor, (), load(copy)))

    def _spelled_out(self, size: Expr) -> Expr:
        return traverse.replace(traverse.replace(size, self.capacities), self._lets)

    @contextmanager
    def _ahead_of_loops(self, *products: Sequence[Expr]) -> Iterator[list[Expr]]:
        """Emit before the open loops, and give the most that each product of sizes is in any round."""
        peaks = []
        for sizes in products:
            peak = self._spelled_out(self.facts.simplify(fold(_saturating_product, sizes)))
            for loop in () if peak.kind is Kind.CONST else reversed(self._loops):
                over = index(loop.index.name, loop.lo, loop.hi)
                own = traverse.replace(peak, {loop.index: over})
                peak = where(loop.lo < loop.hi, peak, 0) if own is peak else reduce("max", over, own)
            peaks.append(Facts().simplify(maximum(traverse.rewrite(peak, guarded), 0)))
        with self.setting(block=self._claims, _loops=(), worker=None, facts=Facts()):
            yield [self.let("peak", peak) for peak in peaks]

    def let(self, name: str, value: Expr, lowest: int = 0) -> Expr:
        if value.kind is Kind.CONST:
            return value
        self.emit(nest.Let(named := symbol(name, lowest), value))
        return named

    def signed(self, name: str, value: Expr) -> Expr:
        return self.let(name, value, -LARGEST_SIZE)

    def part(self, name: str, start: Expr, size: Expr, total: Expr) -> Span:
        """Name the `size` numbers from `start` on, or as many as are below `total`."""
        first = self.let(f"first_{name}", start)
        return Span(first, self.let(f"end_{name}", minimum(first + size, total)))

    @contextmanager
    def counting(self, name: str, lo: Expr | int, hi: Expr | int) -> Iterator[Expr]:
        """Emit a loop over numbers that are not negative."""
        with self.inside(nest.For(counter := index(name, 0, LARGEST_SIZE), Span(as_expr(lo), as_expr(hi)))):
            yield counter

    def unflatten(self, axes: Sequence[Expr], position: Expr) -> dict[Expr, Expr]:
        """Return the values that `axes` have at `position` in their row-major order."""
        values = {}
        for axis in reversed(axes[1:]):
            length = self.let(f"{axis.name}_length", axis.hi - axis.lo, lowest=1)
            values[axis], position = axis.lo + position % length, position // length
        values |= {axis: axis.lo + position for axis in axes[:1]}
        return {axis: self.facts.simplify(value) for axis, value in values.items()}

    def bind_flat(self, axes: Sequence[Expr], position: Expr) -> None:
        self.emit(*(nest.Bind(axis, value) for axis, value in self.unflatten(axes, position).items()))

    def view(self, tensor: Tensor) -> View:
        return view_of(tensor, self.views)

    def offset(self, node: Expr) -> Expr:
        return self.view(node.tensor).offset(node.args).to_expr()

    def prefetch(self, node: Expr) -> loops.Prefetch:
        return loops.Prefetch(self.view(node.tensor).buffer, self.offset(node))

    def place(self, tensor: Tensor, view: View) -> None:
        self.views[tensor] = view
        self.emit(nest.Place(tensor, view))

    def dense(self, tensor: Tensor) -> tuple[View, list[Expr]]:
        """Return a view of a new buffer with room for `tensor`, and the lengths of its axes."""
        buffer = Buffer(tensor.name, element_of(tensor.type))
        capacities = [tensor.capacity(axis) for axis in range(tensor.rank)]
        if self._loops and tensor.rank > 1:
            # Rounds come back to the same columns, which must not all fall into one set of a cache.
            line = CACHE_LINE_BITS // buffer.element.bits
            capacities[-1] += where(capacities[-1] % (_SAME_SET_LINES * line) < 1, line, 0)
        sizes = [self.let(f"{tensor.name}_length", self.facts.simplify(capacity)) for capacity in capacities]
        return View(buffer, buffer.element, dense_strides(sizes)), sizes

    def allocate(self, tensor: Tensor) -> None:
        """Give `tensor` memory, unless it has some. Inside a task, each worker has its own."""
        if tensor in self.views:
            return
        with self.planning():
            view, sizes = self.dense(tensor)
            scratch = self.worker and self.scratch(tensor.name, view.element, sizes or [ONE], ONE)
            if not scratch:
                self.claim(view.buffer, sizes or [ONE], self.slots.get(tensor))
        # A short tile is dense too, since a GEMM steps through all the row axes of its A with one stride.
        for axis in range(1, tensor.rank - 1):
            if not self.capacities.keys().isdisjoint(traverse.walk(length := tensor.capacity(axis))):
                sizes[axis] = self.let(f"{tensor.name}_length", self.facts.simplify(length))
                view = replace(view, strides=dense_strides(sizes))
        view = replace(view, buffer=scratch.buffer, base=self.start(scratch)) if scratch else view
        self.place(tensor, view)

    def claim(self, buffer: Buffer, sizes: Sequence[Expr], slot: int | None = None) -> None:
        if self._loops:
            with self._ahead_of_loops(sizes) as peaks:
                return self.claim(buffer, peaks, slot)
        first = sizes[0] if self.wanted is TRUE else where(self.wanted, sizes[0], 0)
        self.emit(loops.Allocate(buffer, (first, *sizes[1:]), slot))

    def scratch(self, name: str, element: Type, sizes: Sequence[Expr], workers: Expr) -> Scratch:
        """Claim `sizes` elements for each of `workers`, or of the workers whose task is open."""
        buffer, line = Buffer(name, element), CACHE_LINE_BITS // element.bits
        workers = self.worker[1] if self.worker else workers
        if self._loops:
            with self._ahead_of_loops(sizes or [ONE], [workers]) as (size, workers):
                return self.scratch(name, element, [size], workers)
        if any(size.kind is not Kind.CONST for size in sizes):
            gap = cdiv(const(_GAP_BYTES * 8 // element.bits), maximum(prod(sizes[1:], start=ONE), 1))
            sizes = [sizes[0] + where(workers > 1, gap, 0), *sizes[1:]]
        size = Polynomial.of(prod(sizes, start=ONE)).to_expr()
        if size.kind is Kind.CONST and 0 <= size.value * element.bits <= _LARGEST_LOCAL * 8:
            return Scratch(buffer, size, is_local=True)
        # The sizes are given one by one, so that an overflow is seen.
        self.claim(buffer, (workers, *sizes[:-1], cdiv(sizes[-1], line) * line))
        return Scratch(buffer, self.let(f"{name}_size", cdiv(size, line) * line), is_local=False)

    def start(self, scratch: Scratch) -> Expr:
        """Return where this worker's part of `scratch` begins. It is called once in a task."""
        if scratch.is_local:
            self.emit(loops.Local(scratch.buffer, scratch.size.value))
            return ZERO
        start = self.worker[0] * scratch.size if self.worker else ZERO
        return self.let(f"{scratch.buffer.name}_start", start)

    def local(self, name: str, type_: Type, *shape: int) -> Tensor:
        """Return a small tensor on the stack."""
        tensor, buffer = Tensor(name, type_, tuple(map(const, shape))), Buffer(name, type_)
        self.emit(loops.Local(buffer, prod(shape)))
        self.place(tensor, View(buffer, type_, dense_strides(tensor.shape)))
        return tensor

    @contextmanager
    def tasks(self, name: str, count: Expr, workers: Expr) -> Iterator[Expr]:
        """Emit a parallel loop, and give its task's number. With one worker, tasks run in order."""
        if self.worker or workers is ONE:
            with self.counting("task", 0, count) as task, self.inside(nest.Outline(name)):
                yield task
            return
        loop = nest.Parallel(name, task := symbol("task"), worker := symbol("worker"), count, workers)
        with self.inside(loop), self.setting(worker=(worker, workers)):
            yield task


def _saturating_product(a: Expr, b: Expr) -> Expr:
    return where(cast(F32, a) * cast(F32, b) < float(LARGEST_SIZE), a * b, LARGEST_SIZE)
