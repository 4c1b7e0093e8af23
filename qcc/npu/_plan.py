"""What an operator's rules make of a kind of call: its results' types and shapes, and how to compute them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qcc.npu._dtypes import FP4, INT4, INT32, DType, name_of
from qcc.npu._operand import Given, Operand
from qcc.npu._views import Shape, Tensor, as_dtype, in_torch


class Result(NamedTuple):
    """A tensor to come. A length of None depends on the arguments' values."""

    shape: tuple[Any, ...]
    type: DType

    def empty(self, like: Tensor) -> Tensor:
        if isinstance(like, np.ndarray):
            return np.empty(self.shape, self.type.storage)
        return like.new_empty(self.shape, dtype=in_torch(self.type.storage))

    def zeros(self, like: Tensor) -> Tensor:
        if isinstance(like, np.ndarray):
            return np.zeros(self.shape, self.type.storage)
        return like.new_zeros(self.shape, dtype=in_torch(self.type.storage))

    def fit(self, tensor: Tensor) -> Tensor:
        """Views the bytes of an op's result in this shape and type."""
        if name_of(tensor.dtype) != name_of(self.type.storage):
            tensor = self.empty(tensor) if 0 in self.shape else as_dtype(self.type.storage)(tensor)
        return tensor if tensor.shape == self.shape else tensor.reshape(self.shape)


def like(x: Operand, dtype: DType | None = None) -> Result:
    return Result(x.shape, dtype or x.type)


def blocks(length: int, size: int) -> int:
    return (length + size - 1) // size


def quantized(x: Operand, target: DType, shape: Shape | None = None) -> Result:
    """Values of x's shape, or of `shape`, as upstream carries them: 4-bit rows fill whole words."""
    shape = x.shape if shape is None else shape
    per_word = 8 if target is INT4 else 2 if target in FP4 else 1
    if per_word == 1:
        return Result(shape, target)
    if shape[-1] % per_word:
        raise x.bad_shape(f"such that the result's last axis is a multiple of {per_word} for {target}")
    return Result((*shape[:-1], shape[-1] // per_word), INT32 if target is INT4 else target)


class Plan(NamedTuple):
    """If an operator only works in place, `results` describes the argument that it updates."""

    results: Result | tuple[Result | None, ...] | list[Result]
    run: Callable[[Given], Any]
