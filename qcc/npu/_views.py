"""Views that work alike on torch tensors and NumPy arrays, and the crossing between the two."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

Tensor = Any  # a torch tensor or a NumPy array
Tensors = Any  # a tuple of them
Array = npt.NDArray[Any]
Shape = tuple[int, ...]
View = Callable[[Tensor], Tensor]


def as_dtype(dtype: np.dtype[Any]) -> View:
    """The same bytes. A change of width changes the last axis."""
    in_torch = getattr(sys.modules.get("torch"), dtype.name, None)
    return lambda tensor: tensor.view(dtype if isinstance(tensor, np.ndarray) else in_torch)


def repeated(length: int) -> View:
    """A single value as a row."""

    def view(one: Tensor) -> Tensor:
        if isinstance(one, np.ndarray):
            return np.ndarray((length,), one.dtype, one, strides=(0,))
        return one.as_strided((length,), (0,))

    return view


def packed_bytes(words: Tensor) -> Tensor:
    """Words of 4-bit values as the bytes that kernels take."""
    if isinstance(words, np.ndarray):
        return (words if words.strides[-1] == words.itemsize else np.ascontiguousarray(words)).view(np.uint8)
    torch = sys.modules["torch"]
    if words.stride(-1) != 1:
        words = words.clone(memory_format=torch.contiguous_format)
    return words.view(torch.uint8)


def from_torch(tensor: Tensor) -> Array:
    """The memory of `tensor`, as integers of its width."""
    torch = sys.modules["torch"]
    array: Array = tensor.detach().view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy()
    return array


def to_torch(array: Array) -> Tensor:
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def copy_of(value: Tensor) -> Tensor:
    """A copy for an in-place form to work on. What is no tensor is left for that form to refuse."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.detach().clone() if hasattr(value, "clone") else value
