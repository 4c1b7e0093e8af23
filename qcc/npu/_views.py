"""Views that work alike on torch tensors and NumPy arrays."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from qcc.jit.arrays import read_array
from qcc.npu._errors import unimplemented

Tensor = Any  # a torch tensor or a NumPy array
Array = npt.NDArray[Any]
Shape = tuple[int, ...]
View = Callable[[Tensor], Tensor]


def in_torch(dtype: np.dtype[Any]) -> Any:
    """Gives torch's dtype of the same name, or None until torch is imported."""
    return getattr(sys.modules.get("torch"), dtype.name, None)


def as_dtype(dtype: np.dtype[Any]) -> View:
    """Views the same bytes as another dtype. A change of width changes the last axis."""
    torch_dtype = in_torch(dtype)
    return lambda tensor: tensor.view(dtype if isinstance(tensor, np.ndarray) else torch_dtype)


def broadcast(shape: Shape) -> View:
    def view(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, np.ndarray):
            return tensor.expand(shape)
        if tensor.size == 1:  # ten times as fast as broadcast_to
            return np.ndarray(shape, tensor.dtype, tensor, strides=(0,) * len(shape))
        return np.broadcast_to(tensor, shape)

    return view


def same_memory(name: str, shape: Shape) -> View:
    """Reshapes a tensor that is to be written, which must not be copied."""

    def view(tensor: Tensor) -> Tensor:
        viewed = tensor.reshape(shape)
        if isinstance(tensor, np.ndarray):
            is_view = np.may_share_memory(viewed, tensor)
        else:
            is_view = viewed.untyped_storage() is tensor.untyped_storage()
        if not (is_view or 0 in shape):
            raise unimplemented(f"an update of {name} with these strides; make it contiguous")
        return viewed

    return view


def is_dense(tensor: Tensor) -> bool:
    return bool(tensor.flags.c_contiguous if isinstance(tensor, np.ndarray) else tensor.is_contiguous())


def dense(tensor: Tensor) -> Tensor:
    return np.ascontiguousarray(tensor) if isinstance(tensor, np.ndarray) else tensor.contiguous()


def clear(tensor: Tensor) -> None:
    """Zeroes the bytes of a contiguous tensor. Not every type has a zero."""
    if len(tensor):
        packed_bytes(tensor)[...] = 0


def copy_of(tensor: Tensor) -> Tensor:
    if isinstance(tensor, np.ndarray):
        return tensor.copy()
    return tensor.detach().clone(memory_format=sys.modules["torch"].contiguous_format)


def packed_bytes(words: Tensor) -> Tensor:
    """Gives the bytes of each row, which is how kernels take 4-bit values."""
    if isinstance(words, np.ndarray):
        return (words if words.strides[-1] == words.itemsize else copy_of(words)).view(np.uint8)
    return (words if words.stride(-1) == 1 else copy_of(words)).view(sys.modules["torch"].uint8)


def as_array(name: str, tensor: Tensor, dtype: np.dtype[Any]) -> Array:
    """Views the memory of the argument `name`, which has this dtype."""
    return read_array(name, tensor).array.view(dtype)
