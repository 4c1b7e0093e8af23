"""How many threads a phase gets, and the room that each of them needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, const, maximum, minimum, where
from qcc.ir.loops import Buffer, Setting, Variable, setting
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Stage
from qcc.ir.traverse import BINDERS
from qcc.ir.types import I64, Type
from qcc.passes.access import outer_nodes, reads_data
from qcc.passes.lower.builder import Fence, Value
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span

# Vector operations that are worth waking a thread for: about ten microseconds of them.
_GRAIN = 24_000
_FEWEST_TASKS, _MOST_TASKS = 4, 32  # for each worker
_GRAINS_A_TASK = 4
_OPERATIONS = {Kind.LOAD: 2, Kind.DIV: 8, Kind.SQRT: 8, Kind.ELEMENTARY: 16, Kind.CAST: 2}
_FREE = (Kind.CONST, Kind.DIM, Kind.INDEX)
_LONGEST_KNOWN, _TYPICAL_LENGTH = 4096, 256
_LARGEST_LOCAL = 1024  # bytes
_GAP_BYTES = 8192


def stage_work(emitter: Emitter, stage: Stage, longest: Expr | None = None) -> Expr:
    """A rough count of operations on single elements. `longest` stands for the lengths that vary."""
    ragged = const(_TYPICAL_LENGTH) if longest is None else longest
    work = _work(emitter, (stage.value, stage.condition), ragged) + 2
    for axis in stage.axes:
        work = work * _length(emitter, axis, ragged)
    return work


@recursive
def _work(emitter: Emitter, roots: Sequence[Expr], ragged: Expr) -> Expr:
    nodes = list(outer_nodes(*roots))
    total = const(sum(_OPERATIONS.get(n.kind, 1) for n in nodes if n.kind not in _FREE and n.type != I64))
    for node in nodes:
        if node.kind in BINDERS:
            step = _work(emitter, node.args[1:], ragged) + 1
            total = total + _length(emitter, node.args[0], ragged) * step
    return total


def _length(emitter: Emitter, over: Expr, ragged: Expr) -> Expr:
    extent = emitter.facts.simplify(maximum(over.hi - over.lo, 0))
    if not extent.free and not reads_data(extent):
        return extent
    longest = emitter.facts.range(extent).hi
    return const(longest) if longest <= _LONGEST_KNOWN else ragged


@contextmanager
def planning(emitter: Emitter, sizes: Sequence[Expr]) -> Iterator[None]:
    """Claim memory before any output is written."""
    with emitter.back_in((emitter.before_outputs or emitter.scope) if reads_data(*sizes) else emitter.entry):
        yield


def count_grains(emitter: Emitter, work: Expr) -> Expr:
    return emitter.facts.simplify(work) // (_GRAIN * emitter.machine.lanes)


def count_workers(emitter: Emitter, work: Expr, most: Expr) -> Expr:
    """As many as there are threads, grains of `work` and `most`."""
    if "threads" in emitter.disabled or most is ONE:
        return ONE
    workers = minimum(setting(Setting("threads")), most)
    if "grain" not in emitter.disabled:
        workers = minimum(workers, count_grains(emitter, work))
    return emitter.symbol("workers", maximum(workers, 1), lowest=1)


def wanted_tasks(workers: Expr, grains: Expr = ZERO) -> Expr:
    """Several for each, so that a thread that is held up does not hold up the rest; more of long work."""
    if workers is ONE:
        return ONE
    count = minimum(maximum(grains // _GRAINS_A_TASK, workers * _FEWEST_TASKS), workers * _MOST_TASKS)
    return where(workers > 1, count, 1)


def part_of(emitter: Emitter, name: str, start: Expr, size: Expr, total: Expr) -> Span:
    """`size` numbers from `start` on, or as many as are below `total`."""
    first = emitter.symbol(f"first_{name}", start)
    return Span(first, emitter.symbol(f"end_{name}", minimum(first + size, total)))


class Task(NamedTuple):
    number: Expr
    worker: Expr


@contextmanager
def tasks(emitter: Emitter, name: str, count: Expr, workers: Expr) -> Iterator[Task]:
    task, worker = Variable("task", I64), Variable("worker", I64)
    amounts = emitter.expr(count), emitter.expr(workers)
    with emitter.nested(lambda body: loops.Parallel(name, task, worker, *amounts, body), Fence.EVERYTHING):
        yield Task(*(emitter.symbol_of(own.name, Value(own.expr, emitter.scope)) for own in (task, worker)))


class Scratch(NamedTuple):
    """Memory of which each worker has its own `size` elements."""

    buffer: Buffer
    size: Expr
    is_local: bool

    @staticmethod
    def claim(emitter: Emitter, name: str, element: Type, sizes: Sequence[Expr], workers: Expr) -> Scratch:
        buffer, line = Buffer(name, element), CACHE_LINE_BITS // element.bits
        sizes = _with_gap(emitter, sizes, element, workers)
        size = emitter.facts.simplify(prod(sizes, start=ONE))
        if size.kind is Kind.CONST and 0 <= size.value * element.bits <= _LARGEST_LOCAL * 8:
            return Scratch(buffer, size, is_local=True)
        # The sizes are given one by one, so that an overflow is seen.
        padded = [*sizes[:-1], cdiv(sizes[-1], line) * line]
        emitter.emit(loops.Allocate(buffer, tuple(map(emitter.expr, (workers, *padded)))))
        return Scratch(buffer, emitter.symbol(f"{name}_size", cdiv(size, line) * line), is_local=False)

    def start(self, emitter: Emitter, task: Task) -> Expr:
        """Where the worker's part begins. Called once in a task."""
        if self.is_local:
            emitter.emit(loops.Local(self.buffer, self.size.value))
            return ZERO
        return emitter.symbol(f"{self.buffer.name}_start", task.worker * self.size)

    def clear(self, emitter: Emitter, start: Expr) -> None:
        emitter.emit(loops.Clear(self.buffer, emitter.expr(start), emitter.expr(self.size)))


def _with_gap(emitter: Emitter, sizes: Sequence[Expr], element: Type, workers: Expr) -> Sequence[Expr]:
    """A core prefetches past the end of its scratch, and would take the next worker's lines from under it."""
    if all(size.kind is Kind.CONST for size in sizes):
        return sizes
    first, *rest = sizes
    gap = cdiv(const(_GAP_BYTES * 8 // element.bits), maximum(prod(rest, start=ONE), 1))
    return [first + where(workers > 1, emitter.facts.simplify(gap), 0), *rest]


def bind_flat(emitter: Emitter, axes: Sequence[Expr], position: Expr) -> None:
    """Give `axes` the values that they have at `position` in their row-major order."""
    for axis in reversed(axes[1:]):
        length = emitter.symbol(f"{axis.name}_length", axis.hi - axis.lo, lowest=1)
        emitter.bind(axis, emitter.facts.simplify(axis.lo + position % length))
        position = position // length
    if axes:
        emitter.bind(axes[0], emitter.facts.simplify(axes[0].lo + position))


def count_points(emitter: Emitter, axes: Sequence[Expr]) -> Expr:
    count = ONE
    for axis in axes:
        count = count * maximum(axis.hi - axis.lo, 0)
    return emitter.facts.simplify(count)
