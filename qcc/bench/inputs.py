"""Ordinary arguments of given sizes. The fuzzer's are hard ones, which would time the rare paths."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from qcc.bench.sizes import value_of
from qcc.fuzz.inputs.indices import index_uses
from qcc.ir.errors import ArgumentError
from qcc.ir.interpreter import evaluate
from qcc.ir.storage import Array, code_dtype, encode
from qcc.ir.tensor import Op, Role, Tensor
from qcc.ir.types import IntType

_DISTINCT_VALUES = 65521  # a prime, so that rows differ


def ordinary_codes(op: Op, numbers: Mapping[str, int]) -> Iterator[dict[str, Array]]:
    """Yields the parameters' codes, each time with lower subscripts, should one be out of range."""
    random, uses = np.random.default_rng(0), index_uses(op)
    shapes = {tensor: tuple(value_of(size, numbers) for size in tensor.shape) for tensor in op.arguments}
    codes, lasts = {}, {}
    for tensor in op.params:
        shape = shapes[tensor]
        if min(shape, default=0) < 0:
            raise ArgumentError(f"{tensor.name} would have the shape {shape}; choose others with --size")
        if math.prod(shape) > 1 << 56:
            raise MemoryError(f"there is not enough memory for {tensor.name}, of shape {shape}")
        if tensor.name in numbers or not shape:
            codes[tensor.name] = np.full(shape, _scalar(tensor, numbers))
        elif tensor.name in uses:
            extents = [shapes[other][axis] for other, axis in uses[tensor.name].axes if other in shapes]
            lasts[tensor] = min(extents, default=max(map(max, filter(None, shapes.values())))) - 1
        else:
            codes[tensor.name] = np.resize(_values(random, tensor), shape)
    for shift in range(max(lasts.values(), default=0).bit_length() + 1):
        rising = {
            tensor.name: _rising(tensor, shapes[tensor], last >> shift) for tensor, last in lasts.items()
        }
        yield codes | rising


def _scalar(tensor: Tensor, numbers: Mapping[str, int]) -> Array:
    if tensor.name in numbers:
        number = numbers[tensor.name]
        if not (isinstance(tensor.type, IntType) and tensor.type.min <= number <= tensor.type.max):
            raise ArgumentError(f"{tensor.name} is {tensor.type}, so it cannot be {number}")
        return np.array(number, code_dtype(tensor.type))
    if tensor.default is not None:
        return np.array(evaluate(tensor.default, numbers, numbers), code_dtype(tensor.type))
    return encode(tensor.type, np.array(1))


def _values(random: np.random.Generator, tensor: Tensor) -> Array:
    if isinstance(tensor.type, IntType):
        lowest, highest = max(tensor.type.min, -128), min(tensor.type.max, 255)
        return encode(tensor.type, random.integers(lowest, highest, _DISTINCT_VALUES, endpoint=True))
    values = random.standard_normal(_DISTINCT_VALUES, np.float32)
    # A vector is usually a scale, which is neither negative nor tiny.
    is_scale = tensor.rank == 1 and tensor.role is Role.INPUT
    return encode(tensor.type, np.abs(values) + np.float32(0.5) if is_scale else values)


def _rising(tensor: Tensor, shape: tuple[int, ...], last: int) -> Array:
    """Gives values that rise evenly to `last`. They suit positions, offsets and a table's rows alike."""
    count = math.prod(shape)
    return encode(tensor.type, np.arange(1, count + 1) * max(last, 0) // max(count, 1)).reshape(shape)
