"""Writing down a call that succeeded, as steps that repeat it for other arrays and numbers of its kinds."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import F32, I64, IntType, Type
from qcc.jit import dlpack
from qcc.jit.arrays import Given, Torch, allocate
from qcc.jit.call import Call, is_array
from qcc.jit.dispatch import MAX_REGISTERS, MAX_SLOTS, MAX_VALUES, NO_AXIS, Plan, Step, Steps
from qcc.jit.dtypes import item_bytes
from qcc.jit.entry import Entry, Kept
from qcc.jit.layout import Placed, has_packed_star
from qcc.jit.native import Context
from qcc.jit.sizes import Source, inputs_of, name_of

_ARITHMETIC = {
    kind: Step[kind.name]
    for kind in (Kind.ADD, Kind.SUB, Kind.MUL, Kind.FLOORDIV, Kind.MOD, Kind.MIN, Kind.MAX)
}


class Spelling(NamedTuple):
    """How a call was written. `held` are the arguments that the op itself supplies."""

    parameters: Sequence[str]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    held: Mapping[str, Any]


class _Unusual(Exception):
    """Such a call always goes the general way."""


def write_plan(
    call: Call,
    placed: Mapping[str, Placed],
    spelling: Spelling,
    entry: Entry,
    context: Context,
    kept: Kept | None,
) -> Plan | None:
    if any(place.is_copy for place in placed.values()) or len(call.op.arguments) > MAX_SLOTS:
        return None
    steps = Steps()
    try:
        _Writer(call, placed, steps).write(spelling)
    except _Unusual:
        return None
    steps.address((entry, context, kept))
    addresses = entry.address, context.address, kept.address if kept else 0
    return steps.finish(*addresses, len(spelling.args), len(spelling.kwargs))


class _Writer:
    def __init__(self, call: Call, placed: Mapping[str, Placed], steps: Steps) -> None:
        self._call = call
        self._placed = placed
        self._steps = steps
        self._sizes = call.sizes
        self._slots = {tensor.name: slot for slot, tensor in enumerate(call.op.arguments)}
        self._positions: dict[str, int] = {}  # of each argument among the values
        self._stars: dict[Expr, int] = {}
        self._registers: dict[Expr, int] = {}

    def write(self, spelling: Spelling) -> None:
        call = self._call
        self._locate_values(spelling)
        self._consult_torch()
        for tensor in call.op.params:
            if not is_array(tensor) and tensor.name not in call.known.names:
                self._read_scalar(tensor)
        for tensor in call.tensors:
            self._read_tensor(tensor)
        for tensor in call.op.arguments:
            self._check_sizes(tensor)
        self._steps.add(Step.APART)
        # Only now, since the steps before read a packed axis as bytes.
        for tensor in call.tensors:
            self._set_packed_length(tensor)
        for result in call.op.results:
            self._provide(result)
        if self._steps.registers > MAX_REGISTERS:
            raise _Unusual

    def _locate_values(self, spelling: Spelling) -> None:
        steps = self._steps
        values = [*zip(spelling.parameters, spelling.args, strict=False), *spelling.kwargs.items()]
        for position, name in enumerate(spelling.kwargs, len(spelling.args)):
            steps.add(Step.KEYWORD, position, steps.address(name))
        for name, value in spelling.held.items():
            steps.add(Step.HOLD, 0, steps.address(value))
            values.append((name, value))
        results = [result.name for result in self._call.op.results]
        passed = len(values)  # those that follow are results, of which one may be called out
        for position, (name, value) in enumerate(values):
            is_out = name == "out" and position < passed
            if is_out and type(value) is tuple:
                steps.add(Step.UNPACK, position, len(value))
                values += zip(results, value, strict=True)
            elif isinstance(value, list | tuple):
                raise _Unusual
            elif value is None or not (name in self._slots or is_out):
                steps.add(Step.SAME, position, steps.address(value))
            else:
                self._positions[results[0] if is_out else name] = position
        if len(values) > MAX_VALUES:
            raise _Unusual

    def _consult_torch(self) -> None:
        """Adds the steps that ask torch and tell it of writes, since DLPack describes only memory."""
        arrays = self._call.arrays
        tensors = [
            name for name in self._positions if name in arrays and isinstance(arrays[name].family, Torch)
        ]
        if not tensors:
            return
        from qcc.jit import torch_calls

        self._hand_over(tensors, Step.ASK, torch_calls.are_plain)
        if written := [t.name for t in self._call.tensors if t.is_output and t.name in tensors]:
            self._hand_over(written, Step.TELL, torch_calls.count_writes)

    def _hand_over(self, names: Sequence[str], step: Step, function: object) -> None:
        steps = self._steps
        for name in names:
            steps.add(Step.GATHER, self._positions[name], steps.address(type(self._call.values[name])))
        steps.add(step, 0, steps.address(function))

    def _read_scalar(self, tensor: Tensor) -> None:
        steps, slot, type_ = self._steps, self._slots[tensor.name], tensor.type
        if tensor.name not in self._positions:
            steps.add(Step.CELL, slot, self._bits(tensor))
            return
        position, value = self._positions[tensor.name], self._call.values[tensor.name]
        is_whole = type(value) in (int, bool) or isinstance(value, np.integer)
        if isinstance(type_, IntType) and is_whole:
            steps.add(Step.INTEGER, position, slot, steps.address(type(value)), False, type_.min, type_.max)
        elif type_ == F32 and (is_whole or type(value) in (float, np.float64, np.float32)):
            # An `f32` is read by widening it, which in the host's mode may take a subnormal for zero.
            steps.add(Step.REAL, position, slot, steps.address(type(value)), type(value) is np.float32)
        elif type(value) in (int, float) and value:  # 0.0 equals -0.0
            steps.add(Step.SAME, position, steps.address(value))
            steps.add(Step.CELL, slot, self._bits(tensor))
        elif (given := self._call.arrays.get(tensor.name)) and given.type == type_ and not type_.is_packed:
            steps.add(Step.ELEMENT, position, slot, *self._kind(given))
        else:
            raise _Unusual

    def _bits(self, tensor: Tensor) -> int:
        return int.from_bytes(self._sizes.scalars[tensor.name].tobytes(), "little")

    def _kind(self, given: Given) -> tuple[int, ...]:
        """Gives the words of an `array_kind`."""
        steps, array_class = self._steps, type(given.value)
        log_item_bytes = given.array.itemsize.bit_length() - 1
        if isinstance(given.value, np.ndarray) and given.value.dtype.isnative:
            return steps.address(array_class), 0, 0, steps.address(given.value.dtype), log_item_bytes
        torch = sys.modules.get("torch")
        if not torch or array_class not in (torch.Tensor, torch.nn.Parameter):
            raise _Unusual
        if given.dtype_name not in dlpack.CODES:
            raise _Unusual
        reader = dlpack.tensor_reader(array_class)
        exporter = 0 if reader else steps.address(torch.utils.dlpack.to_dlpack)  # before torch 2.10
        code, bits = dlpack.CODES[given.dtype_name]
        return steps.address(array_class), reader, exporter, code | bits << 8 | 1 << 16, log_item_bytes

    def _star(self, tensor: Tensor) -> int:
        if not tensor.starred:
            return NO_AXIS
        sharers = [t for t in self._call.op.arguments if t.starred and t.shape[0] is tensor.shape[0]]
        if any(sharer.name in self._call.known.names for sharer in sharers):
            raise _Unusual
        if tensor.shape[0] not in self._sizes.leading or any(map(has_packed_star, sharers)):
            return NO_AXIS  # so the plan takes only one leading axis
        return self._stars.setdefault(tensor.shape[0], self._slots[tensor.name])

    def _read_tensor(self, tensor: Tensor) -> None:
        unit_axis = self._placed[tensor.name].unit_axis
        self._steps.add(
            Step.TENSOR,
            self._positions[tensor.name],
            self._slots[tensor.name],
            *self._kind(self._call.arrays[tensor.name]),
            tensor.rank,
            self._star(tensor),
            NO_AXIS if unit_axis is None else unit_axis,
            tensor.is_output,
        )

    def _check_sizes(self, tensor: Tensor) -> None:
        steps, slot = self._steps, self._slots[tensor.name]
        if tensor.default is not None and not tensor.rank and tensor.name not in self._positions:
            self._pin(tensor.default)
        for axis, size in enumerate(tensor.shape):
            source = Source(tensor, axis)
            if tensor.name in self._call.known.names:
                steps.add(Step.EXPECT, self._length(size), self._constant(self._sizes.length(size)))
            elif tensor.name not in self._positions:
                self._length(size)
                if tensor.name in self._call.omitted:
                    steps.add(Step.RESIZE, slot, axis, self._length(size))
            elif size.kind is Kind.DIM and self._sizes.sources.get(size.name) == source:
                self._length(size)
            else:
                steps.add(Step.EXPECT, self._items(source), steps.compute(Step.SHAPE, slot, axis))

    def _set_packed_length(self, tensor: Tensor) -> None:
        if tensor.type.is_packed and tensor.rank:
            self._steps.add(
                Step.RESIZE, self._slots[tensor.name], tensor.rank - 1, self._length(tensor.shape[-1])
            )

    def _provide(self, result: Tensor) -> None:
        steps, slot, family = self._steps, self._slots[result.name], self._call.family
        if result.name in self._positions:
            steps.add(Step.GIVEN, self._positions[result.name])
            return
        for axis in range(result.rank):
            steps.add(Step.RESIZE, slot, axis, self._items(Source(result, axis)))
        kind = self._kind(allocate(result.name, family, result.type, (0,)))
        small, large, large_bytes = family.allocators(result.type)
        allocators = steps.address(small), steps.address(large), large_bytes // item_bytes(result.type)
        steps.add(Step.ALLOCATE, slot, *kind, result.rank, self._star(result), *allocators)
        self._set_packed_length(result)

    def _constant(self, value: int) -> int:
        return self._steps.compute(Step.CONSTANT, value)

    def _items(self, source: Source) -> int:
        """Gives the register of an axis's size at the API."""
        length = self._length(source.tensor.shape[source.axis])
        if source.per_item == 1:
            return length
        padded = self._steps.compute(Step.ADD, length, self._constant(source.per_item - 1))
        return self._steps.compute(Step.FLOORDIV, padded, self._constant(source.per_item))

    def _length(self, size: Expr) -> int:
        if size not in self._registers:
            self._registers[size] = self._compute(size)
        return self._registers[size]

    def _compute(self, size: Expr) -> int:
        if self._varies(size):
            if size.kind is Kind.DIM:
                source = self._sizes.sources[size.name]
                items = self._steps.compute(Step.SHAPE, self._slots[source.tensor.name], source.axis)
                length = self._steps.compute(Step.MUL, items, self._constant(source.per_item))
                if (factor := source.multiple[1]) == 1:
                    return length
                return self._steps.compute(Step.FLOORDIV, length, self._constant(factor))
            if size.kind is Kind.LOAD and size.tensor.role is not Role.CONSTANT:
                return self._scalar(size.tensor)
            if size.kind in _ARITHMETIC and size.type == I64:
                return self._steps.compute(_ARITHMETIC[size.kind], *[self._length(arg) for arg in size.args])
            if size.kind is Kind.CAST and _keeps_value(size.args[0].type, size.type):
                return self._length(size.args[0])
        self._pin(size)
        return self._constant(self._sizes.length(size))

    def _scalar(self, tensor: Tensor) -> int:
        type_ = tensor.type
        if not isinstance(type_, IntType) or type_.is_packed or tensor.role is not Role.INPUT:
            raise _Unusual
        log_item_bytes = item_bytes(type_).bit_length() - 1
        return self._steps.compute(Step.SCALAR, self._slots[tensor.name], log_item_bytes, type_.signed)

    def _varies(self, expr: Expr) -> bool:
        """Tells whether `expr` reads what the caller passes. A default does not: its inputs are pinned."""
        sources = self._sizes.sources
        names = [name_of(leaf) for leaf in inputs_of(expr)]
        return any(
            (sources[name].tensor.name if name in sources else name) in self._positions for name in names
        )

    def _pin(self, expr: Expr) -> None:
        """Makes the plan hold only while `expr` has the inputs that it has now."""
        for leaf in inputs_of(expr):
            if self._varies(leaf):
                self._steps.add(Step.EXPECT, self._length(leaf), self._constant(self._sizes.value(leaf)))


def _keeps_value(source: Type, target: Type) -> bool:
    if not (isinstance(source, IntType) and isinstance(target, IntType)):
        return False
    return target.min <= source.min and source.max <= target.max
