"""Tensor arguments. Torch tensors are viewed as NumPy arrays, and results go back the same way."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from qcc.npu._dtypes import BY_NAME, INT4, INT32, NIBBLES, DType, dtype_argument, name_of
from qcc.npu._errors import either, invalid

Tensor = Any  # a torch tensor or a NumPy array
Array = npt.NDArray[Any]
Shape = tuple[int, ...]

_known: dict[object, DType | None] = {}


def _type_of(dtype: object) -> DType | None:
    try:
        return _known[dtype]
    except KeyError:
        return _known.setdefault(dtype, BY_NAME.get(name_of(dtype)))


def _check_torch_tensor(name: str, value: Any) -> None:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        raise invalid(name, "a tensor or a NumPy array", "None" if value is None else type(value).__name__)
    if not value.is_cpu or value.layout is not torch.strided:
        raise invalid(name, "a dense tensor on the CPU", f"a {value.layout} tensor on {value.device}")


def _from_torch(tensor: Any, dtype: DType) -> Array:
    if tensor.requires_grad:
        tensor = tensor.detach()
    if dtype.storage.isbuiltin != 1 or dtype in NIBBLES:
        torch = sys.modules["torch"]
        tensor = tensor.view(torch.uint8 if tensor.itemsize == 1 else torch.int16)
    array: Array = tensor.numpy()
    return array


def _to_torch(array: Array) -> Tensor:
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    codes = array.view(np.uint8 if array.itemsize == 1 else np.int16)
    return torch.from_numpy(codes).view(getattr(torch, array.dtype.name))


class Operand:
    """A tensor argument whose type is one of `allowed`, with its name for messages."""

    __slots__ = ("_stored", "name", "shape", "type", "value")

    def __init__(self, name: str, value: Tensor, allowed: Sequence[DType], context: str = "") -> None:
        if not isinstance(value, np.ndarray):
            _check_torch_tensor(name, value)
        dtype = _type_of(value.dtype)
        if dtype is None or dtype not in allowed:
            raise invalid(f"the dtype of {name}", either(allowed) + context, name_of(value.dtype))
        self.name, self.value = name, value
        self.type = self._stored = dtype
        self.shape: Shape = tuple(value.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> Array:
        """A view of the argument. One of 4-bit values keeps the width of the words that hold them."""
        is_array = isinstance(self.value, np.ndarray)
        array: Array = np.asarray(self.value) if is_array else _from_torch(self.value, self._stored)
        storage = self.type.storage
        return array if array.dtype == storage or array.itemsize != storage.itemsize else array.view(storage)

    @property
    def per_element(self) -> int:
        """How many values an element holds."""
        return 2 * self._stored.storage.itemsize if self.type in NIBBLES else 1

    def result(self, array: Array) -> Tensor:
        """`array` as the same kind of tensor as this argument."""
        return array if isinstance(self.value, np.ndarray) else _to_torch(array)

    def bad_shape(self, allowed: str) -> RuntimeError:
        return invalid(f"the shape of {self.name}", allowed, self.shape)

    def of_type(self, *allowed: DType, context: str = "") -> "Operand":
        if self.type not in allowed:
            raise invalid(f"the dtype of {self.name}", either(allowed) + context, self.type)
        return self

    def of_rank(self, least: int, most: int = 8) -> "Operand":
        if not least <= len(self.shape) <= most:
            raise self.bad_shape(f"of rank {least}" if least == most else f"of rank {least} to {most}")
        return self

    def of_shape(self, *allowed: Shape, context: str = "") -> "Operand":
        if self.shape not in allowed:
            raise self.bad_shape(either(allowed) + context)
        return self

    def not_empty(self) -> "Operand":
        if 0 in self.shape:
            raise self.bad_shape("without an axis of size 0")
        return self

    def part(self, index: int | slice) -> "Operand":
        """Some of the first axis."""
        part = copy.copy(self)
        part.value = self.array[index, ...]
        part.shape = part.value.shape
        if isinstance(index, int):
            part.name = f"{self.name}[{index}]"
        return part

    def vector(self, length: int) -> Array:
        """The values in a row of `length`; a single one is repeated."""
        row = self.array.reshape(-1)
        return row if row.size == length else np.broadcast_to(row, (length,))


def optional(name: str, value: Tensor | None, allowed: Sequence[DType], context: str = "") -> Operand | None:
    return None if value is None else Operand(name, value, allowed, context)


def reinterpreted(name: str, value: Tensor, allowed: Sequence[DType], keyword: str, code: object) -> Operand:
    """An argument whose bytes are read as the type that `keyword` names. Unnamed, int32 holds int4."""
    holds_int4 = (INT32,) if INT4 in allowed else ()
    if code is None:
        operand = Operand(name, value, (*allowed, *holds_int4), f" (see {keyword})")
        if holds_int4 and operand.type is INT32:
            operand.type = INT4
        return operand
    dtype = dtype_argument(keyword, code, (*allowed, *holds_int4))
    if holds_int4 and dtype is INT32:
        dtype = INT4
    carriers = [dtype]
    if dtype.storage.itemsize == 1:
        carriers = [other for other in BY_NAME.values() if other.storage.itemsize == 1]
    operand = Operand(
        name, value, (*carriers, INT32) if dtype is INT4 else carriers, f" to be read as {dtype}"
    )
    operand.type = dtype
    return operand


def operand_list(
    name: str, values: Sequence[Tensor] | None, allowed: Sequence[DType], code: object = None, least: int = 0
) -> list[Operand]:
    values = [] if values is None else values
    if not isinstance(values, list | tuple) or len(values) < least:
        given = "an empty one" if isinstance(values, list | tuple) else type(values).__name__
        raise invalid(name, "a list of tensors", given)
    return [
        reinterpreted(f"{name}[{i}]", value, allowed, f"{name}_dtype", code) for i, value in enumerate(values)
    ]


def packed_bytes(array: Array) -> Array:
    """Words of 4-bit values as the bytes that kernels take."""
    if array.itemsize > 1 and array.strides[-1] != array.itemsize:
        array = np.ascontiguousarray(array)
    return array.view(np.uint8)


def check_packable(x: Operand, target: DType, length: int) -> None:
    """Rows of 4-bit results must fill their words."""
    multiple = 8 if target is INT4 else 2 if target in NIBBLES else 1
    if length % multiple:
        raise x.bad_shape(f"such that the result's last axis is a multiple of {multiple} for {target}")


def as_carried(y: Array, target: DType) -> Array:
    """A kernel's result in the dtype that upstream carries it in."""
    return y.view(np.int32) if target is INT4 else y


def copy_of(value: Tensor) -> Tensor:
    """A copy for an in-place form to work on. What is no tensor is left for that form to refuse."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.detach().clone() if hasattr(value, "clone") else value
