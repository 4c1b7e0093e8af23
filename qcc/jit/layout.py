"""How an array is handed to a kernel: in place if it can be, else through a copy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qcc.ir.errors import ArgumentError
from qcc.ir.storage import Array
from qcc.ir.tensor import Role, Tensor

_OVERLAP_EFFORT = 1_000_000


class Placed(NamedTuple):
    array: Array  # with `*T` as one axis
    unit_axis: int | None
    is_copy: bool


def has_packed_star(tensor: Tensor) -> bool:
    """Tells whether `*T` is itself the packed axis, so that the last of its axes counts bytes."""
    return tensor.starred and tensor.type.is_packed and tensor.rank == 1


def flat_shape(tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Gives the shape with `*T` as one axis."""
    if not tensor.starred:
        return shape if tensor.rank else ()
    leading = len(shape) - tensor.rank + 1
    return (math.prod(shape[:leading]), *shape[leading:])


def unit_axis(array: Array) -> int | None:
    """Finds the axis of stride 1. It is the last whenever sizes allow, so that no size needs a new kernel."""
    if array.ndim and (array.size == 0 or array.shape[-1] == 1):
        return array.ndim - 1
    axes = reversed(range(array.ndim))
    return next(
        (axis for axis in axes if array.strides[axis] == array.itemsize and array.shape[axis] > 1), None
    )


def place(tensor: Tensor, array: Array, must_copy: bool = False, plain: bool = False) -> Placed:
    """Gives the array or a copy, as a kernel can take it. With `plain`, the last axis gets stride 1."""
    shape = flat_shape(tensor, array.shape)
    plain = plain or tensor.type.is_packed
    if not must_copy and _is_readable(array) and _collapses(tensor, array):
        flat = array.reshape(shape)
        unit = unit_axis(flat)
        if _can_run(tensor, flat, unit, plain):
            return Placed(flat, unit, False)
    flat = _copy(array, keep_broadcasts=not tensor.is_output).reshape(shape)
    if not _can_run(tensor, flat, unit_axis(flat), plain):
        flat = flat.copy()
    return Placed(flat, unit_axis(flat), True)


def _is_readable(array: Array) -> bool:
    offsets = (stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1)
    return array.dtype.isnative and math.gcd(array.ctypes.data, *offsets) % array.itemsize == 0


def _collapses(tensor: Tensor, array: Array) -> bool:
    leading = array.ndim - tensor.rank + 1 if tensor.starred and array.size else 0
    axes = [(array.strides[axis], size) for axis, size in enumerate(array.shape[:leading]) if size > 1]
    return all(outer == inner * size for (outer, _), (inner, size) in itertools.pairwise(axes))


def _can_run(tensor: Tensor, flat: Array, unit: int | None, plain: bool) -> bool:
    if not flat.ndim or unit == flat.ndim - 1:
        return True
    is_one_value = all(
        stride == 0 or size == 1 for stride, size in zip(flat.strides, flat.shape, strict=True)
    )
    return not plain and (unit is not None or tensor.role is Role.INOUT or is_one_value)


def native_dtype(array: Array) -> np.dtype[Any]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder()


def _copy(array: Array, keep_broadcasts: bool) -> Array:
    dtype = native_dtype(array)
    if not keep_broadcasts or all(array.strides):
        return array.astype(dtype, order="C")
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return np.broadcast_to(distinct.astype(dtype, order="C"), array.shape)


def overlap(first: Array, second: Array) -> bool:
    """Tells whether two arrays share a byte. Strides too tangled to tell count as shared."""
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def overlaps_itself(array: Array) -> bool:
    if array.flags.forc or not array.size:
        return False
    # Two elements that meet can be moved along together, until one has the index 0 where they first differ.
    for _ in range(array.ndim):
        if overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def check_outputs(outputs: Mapping[str, Array]) -> None:
    for name, array in outputs.items():
        if overlaps_itself(array):
            raise ArgumentError(f"the output {name} overlaps itself; pass a copy")
        if not array.flags.writeable:
            raise ArgumentError(f"the output {name} is read-only; pass a writable array")
    for first, second in itertools.combinations(outputs, 2):
        if overlap(outputs[first], outputs[second]):
            raise ArgumentError(f"the outputs {first} and {second} overlap; pass separate arrays")
