"""Running a scalar loop nest as its C would run, on flat bytes. Integer sums wrap.

The points of a vector loop or of a jam are evaluated at once, along a new first axis. What only says how to
run the nest, such as a prefetch, is passed over.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, MutableMapping, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np

from qcc.ir import loops, nest
from qcc.ir.expr import Expr
from qcc.ir.interpreter.arithmetic import Value, settled
from qcc.ir.interpreter.buffers import Buffers, NestError, Pointer
from qcc.ir.interpreter.flatten import Flattener
from qcc.ir.interpreter.memory import Fault, merged, only_where
from qcc.ir.interpreter.program import Program
from qcc.ir.loops import Buffer, Setting
from qcc.ir.machine import Machine
from qcc.ir.recursion import recursive
from qcc.ir.storage import Array, code_dtype

OUT_OF_MEMORY = -1
_LARGEST_ALLOCATION = 1 << 30
_POISONS = (0xA5, 0x5B, 0xFF, 0x7F)


class Descriptor(NamedTuple):
    """An argument. Its strides count elements, or the bytes of a packed type."""

    data: Pointer
    shape: Sequence[int]
    strides: Sequence[int]


class Context(NamedTuple):
    threads: int = 1
    l1_bytes: int = 1 << 15
    l2_bytes: int = 1 << 19
    seed: int = 0  # of the order of tasks, their workers, and what fresh memory holds


class OutOfSteps(Exception):
    """The interpreter has run as many statements as it was allowed."""


class _Return(Exception):
    """A function returns the status that this carries."""


class NestInterpreter:
    """Runs the functions of verified nests for `machine`, up to `steps` statements in all."""

    def __init__(self, machine: Machine, steps: float = math.inf) -> None:
        self.lanes, self.steps = machine.lanes, steps
        self.pointers: dict[Buffer, Pointer] = {}
        self._flattener = Flattener(machine, self.pointers, {})

    def call(
        self,
        body: nest.Block,
        context: Context,
        descriptors: Mapping[int, Descriptor],
        kept: MutableMapping[int, Pointer],
    ) -> int:
        """Run `prepare` or `run`, and return its status. Raise `NestError` if it leaves a buffer."""
        names: dict[Any, Value] = {
            str(Setting(field)): np.int64(getattr(context, field))
            for field in ("threads", "l1_bytes", "l2_bytes")
        }
        for slot, (_, shape, strides) in descriptors.items():
            for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
                names[str(Setting("shape", slot, axis))] = np.int64(size)
                names[str(Setting("stride", slot, axis))] = np.int64(stride)
        try:
            with np.errstate(all="ignore"):
                _Call(self, context, descriptors, kept).block(body, _Scope(names, self._flattener, ()))
        except _Return as returned:
            return int(returned.args[0])
        return 0


class _Scope(NamedTuple):
    names: dict[Any, Value]  # indices and dimensions, by their `attr`
    flattener: Flattener
    points: tuple[int, ...]  # the shape of what is evaluated at once, with the innermost loop first

    def inner(self, values: Mapping[Expr, int] = {}) -> _Scope:
        own = {name.attr: np.int64(value) for name, value in values.items()}
        return _Scope(self.names | own, self.flattener, self.points)

    def at_once(self, values: Mapping[Expr, Sequence[int]]) -> _Scope:
        shape = (len(next(iter(values.values()))), *(1,) * len(self.points))
        own = {name.attr: np.array(each, np.int64).reshape(shape) for name, each in values.items()}
        return _Scope(self.names | own, self.flattener, (shape[0], *self.points))

    def in_order(self, value: Value) -> Array:
        """Return a value for each point, flat and in the order of the loops."""
        result = np.empty(self.points[::-1], value.dtype)
        result.T[...] = value
        return result.reshape(-1)


class _Call:
    def __init__(
        self,
        interpreter: NestInterpreter,
        context: Context,
        descriptors: Mapping[int, Descriptor],
        kept: MutableMapping[int, Pointer],
    ) -> None:
        self._interpreter, self._descriptors, self._kept = interpreter, descriptors, kept
        self._threads, self._random = context.threads, Random(context.seed)
        self._memory = Buffers({}, sums_wrap=True, pointers=interpreter.pointers)

    @recursive
    def block(self, block: nest.Block, scope: _Scope) -> _Scope:
        """Run `block`, which may add to the names of `scope`. Return the scope at its end."""
        self._interpreter.steps -= len(block)
        if self._interpreter.steps < 0:
            raise OutOfSteps
        for statement in block:
            match statement:
                case nest.Let(name, value) | nest.Bind(name, value):
                    scope.names[name.attr] = np.int64(*self._numbers(scope, value))
                case nest.Place():
                    scope = scope._replace(flattener=scope.flattener.after(statement))
                case nest.Store() | nest.Reduce():
                    self._store(statement, scope)
                case _ if isinstance(statement, nest.Compound):
                    self._compound(statement, scope)
                case _:
                    self._on_buffers(statement, scope)
        return scope

    def _run(self, program: Program, scope: _Scope) -> tuple[list[Value], list[Fault]]:
        self._memory.dims = scope.names
        return program.run(self._memory, [scope.names[name.attr] for name in program.inputs])

    def _numbers(self, scope: _Scope, *roots: Expr) -> list[int]:
        values, faults = self._run(scope.flattener.program(roots), scope)
        self._memory.refuse(merged(faults))
        return list(map(int, values))

    def _store(self, statement: nest.Store | nest.Reduce, scope: _Scope) -> None:
        store, view, program = scope.flattener.store(statement)
        (condition, value, *place), (fault, *faults) = self._run(program, scope)
        self._memory.refuse(merged((fault, only_where(condition, merged(faults)))))
        chosen = scope.in_order(condition)
        codes, *place = (scope.in_order(part)[chosen] for part in (settled(store.value)(value), *place))
        self._memory.store(store, view, codes, *place)

    def _compound(self, statement: nest.Compound, scope: _Scope) -> None:
        body = statement.body
        match statement:
            case nest.For(over, span, vector):
                points = range(*self._numbers(scope, *span or over.args))
                if vector and points:
                    self._check_span(statement, points, scope)
                    self.block(body, scope.at_once({over: points}))
                else:
                    for point in points:
                        self.block(body, scope.inner({over: point}))
            case nest.Jam(copies):
                values = {name: self._numbers(scope, *(copy[name] for copy in copies)) for name in copies[0]}
                self.block(body, scope.at_once(values))
            case nest.While(first, span, following):
                cursor, end = self._numbers(scope, *span)
                while cursor < end:
                    (later,) = self._numbers(self.block(body, scope.inner({first: cursor})), following)
                    if later <= cursor:
                        raise NestError(f"the loop over {first.name} does not advance")
                    cursor = later
            case nest.If(condition):
                if self._numbers(scope, condition)[0]:
                    self.block(body, scope.inner())
            case nest.Parallel(name, task, worker):
                count, workers = self._numbers(scope, statement.count, statement.workers)
                if count > 0 and not 0 < workers <= self._threads:
                    raise NestError(f"the parallel loop {name} asks for {workers} workers")
                for number in self._random.sample(range(count), max(count, 0)):
                    self.block(body, scope.inner({task: number, worker: self._random.randrange(workers)}))
            case nest.Outline():
                self.block(body, scope.inner())

    def _check_span(self, loop: nest.For, points: range, scope: _Scope) -> None:
        if loop.span and loop.vector and loop.vector.block is None:
            (lo, hi), width = (
                self._numbers(scope, *loop.over.args),
                self._interpreter.lanes * loop.vector.unroll,
            )
            if lo or points.start % width or (points.stop % width and points.stop != hi):
                raise NestError(f"the span {points.start}..{points.stop} of {loop.over.name} cuts a step")

    def _on_buffers(self, statement: nest.Statement, scope: _Scope) -> None:
        memory, lanes = self._memory, self._interpreter.lanes
        match statement:
            case loops.Argument(buffer, slot, kept):
                if not kept and slot not in self._descriptors:
                    raise NestError(f"the argument {buffer.name} was not given")
                # What `prepare` did not allocate is a null pointer.
                null = Pointer(np.empty(0, np.uint8))
                memory.pointers[buffer] = self._kept.get(slot, null) if kept else self._descriptors[slot].data
            case loops.Allocate(buffer, sizes, kept_slot):
                self._allocate(buffer, self._numbers(scope, *sizes))
                if kept_slot is not None:
                    self._kept[kept_slot] = memory.pointers[buffer]
            case loops.Local(buffer, count):
                self._allocate(buffer, [count])
            case loops.Fail(status):
                raise _Return(status)
            case loops.Clear(buffer):
                offset, count = self._numbers(scope, statement.offset, statement.count)
                self._write_rows(buffer, offset, 0, np.zeros((1, count * buffer.element.bits // 8), np.uint8))
            case loops.Sort():
                self._sort(statement, scope)
            case loops.Transpose(target, _, _, source):
                to = self._numbers(scope, statement.target_offset, statement.target_stride)
                offset, stride = self._numbers(scope, statement.source_offset, statement.source_stride)
                words = self._read_rows(source, offset, stride, lanes, 4 * lanes).view(np.uint32)
                self._write_rows(target, to[0], to[1], words.T)
            case loops.PartialTranspose(target, source):
                sizes = statement.offset, statement.stride, statement.rows, statement.columns
                offset, stride, rows, columns = self._numbers(scope, *sizes)
                length, block = columns * source.element.bits // 8, np.zeros((lanes, 4 * lanes), np.uint8)
                block[:rows, :length] = self._read_rows(source, offset, stride, rows, length)
                self._write_rows(target, 0, lanes, block.view(code_dtype(target.element)).T)

    def _sort(self, sort: loops.Sort, scope: _Scope) -> None:
        offset, spare = self._numbers(scope, sort.offset, sort.spare_offset)
        length, count = self._numbers(scope, sort.length, sort.count)
        if count > max(length, 0):
            raise NestError(f"{sort.keys.name} has fewer keys than are selected")
        if count > 0:
            keys = self._read_rows(sort.keys, offset, 0, 1, 8 * length).view(np.int64)
            order, poison = np.argsort(keys, kind="stable"), np.iinfo(np.int64).min
            order[:, count:] = poison
            self._write_rows(sort.keys, offset, 0, order)
            self._write_rows(sort.spare, spare, 0, np.full((1, loops.SORT_ROOM * length), poison))

    def _allocate(self, buffer: Buffer, sizes: Sequence[int]) -> None:
        size = math.prod(sizes) * buffer.element.bits // 8
        if min(sizes) < 0 or size > _LARGEST_ALLOCATION:
            raise _Return(OUT_OF_MEMORY)
        self._memory.pointers[buffer] = Pointer(np.full(size, self._random.choice(_POISONS), np.uint8))

    def _read_rows(self, buffer: Buffer, offset: int, stride: int, count: int, length: int) -> Array:
        data, addresses = self._memory.rows(buffer, offset + stride * np.arange(count), length, "read")
        return np.ascontiguousarray(data[addresses])

    def _write_rows(self, buffer: Buffer, offset: int, stride: int, rows: Array) -> None:
        rows = np.ascontiguousarray(rows).view(np.uint8)
        data, addresses = self._memory.rows(
            buffer, offset + stride * np.arange(len(rows)), rows.shape[1], "write"
        )
        data[addresses] = rows
