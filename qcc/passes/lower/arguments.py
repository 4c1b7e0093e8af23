"""The start of an entry: finding its tensors and sizes, and checking them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from qcc.ir import loops
from qcc.ir.expr import ONE, TRUE, Expr, Kind, dim, equal, unary
from qcc.ir.loops import Buffer, Failure, Setting, setting
from qcc.ir.tensor import Tensor
from qcc.ir.types import U8
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.placement import Placement, bytes_of, element_of


def fail_unless(emitter: Emitter, condition: Expr, failure: Failure, failures: list[Failure]) -> None:
    if condition is TRUE:
        return
    if failure not in failures:
        failures.append(failure)
    with emitter.when(unary(Kind.NOT, condition)):
        emitter.emit(loops.Fail(failures.index(failure) + 1))


def actual_shape(tensor: Tensor) -> tuple[Expr, ...]:
    """The sizes that an argument came with, whatever it is declared with."""
    return tuple(dim(f"{tensor.name}.{axis}") for axis in range(tensor.rank))


def read_shape(emitter: Emitter, tensor: Tensor, sizes: Sequence[Expr]) -> None:
    """`sizes` are of the loop IR. A dimension gets its value where it first stands alone."""
    for declared, actual, size in zip(tensor.shape, actual_shape(tensor), sizes, strict=True):
        if declared.kind is Kind.DIM and declared.attr not in emitter.dims:
            emitter.dims[actual.attr] = emitter.dims[declared.attr] = emitter.let(declared.name, size)
        elif size.kind is Kind.SETTING:
            emitter.dims[actual.attr] = emitter.constant(size)
        else:
            emitter.dims[actual.attr] = emitter.let(f"{tensor.name}_size", size)


def check_shape(emitter: Emitter, tensor: Tensor, failures: list[Failure], axes: Sequence[int]) -> None:
    condition = TRUE
    for axis in axes:
        declared, actual = tensor.shape[axis], actual_shape(tensor)[axis]
        if declared.kind is not Kind.DIM or emitter.dims[declared.attr] is not emitter.dims[actual.attr]:
            condition = equal(actual, declared) if condition is TRUE else condition & equal(actual, declared)
    message = f"{tensor.name} does not have the shape [{', '.join(map(repr, tensor.shape))}]"
    fail_unless(emitter, condition, Failure("argument", message), failures)


def place_argument(emitter: Emitter, tensor: Tensor, slot: int) -> None:
    unit = emitter.unit_axes.get(tensor, tensor.rank - 1)
    strides = [ONE if axis == unit else setting(Setting("stride", slot, axis)) for axis in range(tensor.rank)]
    emitter.emit(loops.Argument(place_foreign(emitter, tensor, tuple(strides)), slot))
    read_shape(emitter, tensor, [setting(Setting("shape", slot, axis)) for axis in range(tensor.rank)])


def place_foreign(emitter: Emitter, tensor: Tensor, strides: tuple[Expr, ...]) -> Buffer:
    """A new buffer for `tensor`, whose elements are as they cross the API."""
    buffer = Buffer(tensor.name, U8 if tensor.type.is_packed else element_of(tensor.type))
    place = Placement(buffer, buffer.element, strides)
    if tensor.type.is_packed:
        memory = bytes_of(tensor)
        emitter.placements[memory], place = place, replace(place, bytes=memory)
    emitter.placements[tensor] = replace(place, is_foreign=True)
    return buffer
