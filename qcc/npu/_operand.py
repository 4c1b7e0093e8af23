"""Tensor arguments, and the rules for their types and shapes."""

import copy
import math
import operator
import sys
from collections.abc import Sequence

import numpy as np

from qcc.npu._dtypes import BYTE_WIDE, INT4, INT32, NIBBLES, DType, dtype_argument, name_of, stored_type
from qcc.npu._errors import either, invalid
from qcc.npu._views import Array, Shape, Tensor, View, as_dtype, from_torch, packed_bytes, repeated, to_torch


def _check_torch_tensor(name: str, value: Tensor) -> None:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        raise invalid(name, "a tensor or a NumPy array", "None" if value is None else type(value).__name__)
    if not value.is_cpu or value.layout is not torch.strided:
        raise invalid(name, "a dense tensor on the CPU", f"a {value.layout} tensor on {value.device}")
    if value.is_neg():
        raise invalid(name, "a plain tensor", "one that is negated lazily; call resolve_neg()")


class Operand:
    """A tensor argument whose type is one of `allowed`, or a view of one.

    Views are only written down, so that a later call can take the same ones of other tensors.
    """

    __slots__ = ("_stored", "_views", "name", "shape", "type", "value")

    def __init__(self, name: str, value: Tensor, allowed: Sequence[DType], context: str = "") -> None:
        if not isinstance(value, np.ndarray):
            _check_torch_tensor(name, value)
        dtype = stored_type(value.dtype)
        if dtype is None or dtype not in allowed:
            raise invalid(f"the dtype of {name}", either(allowed) + context, name_of(value.dtype))
        self.name, self.value = name, value
        self.type = self._stored = dtype
        self.shape: Shape = tuple(value.shape)
        self._views: tuple[View, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def per_element(self) -> int:
        """How many values an element holds."""
        return 2 * self._stored.storage.itemsize if self.type in NIBBLES else 1

    @property
    def _storage(self) -> np.dtype[np.generic]:
        """4-bit values keep the width of the words that hold them."""
        return (self._stored if self.per_element > 2 else self.type).storage

    @property
    def views(self) -> tuple[View, ...]:
        """What turns the caller's tensor into this."""
        if name_of(self.value.dtype) == name_of(self._storage):
            return self._views
        return as_dtype(self._storage), *self._views

    @property
    def array(self) -> Array:
        array = np.asarray(self.value) if isinstance(self.value, np.ndarray) else from_torch(self.value)
        array = array.view(self._storage)
        for view in self._views:
            array = view(array)
        return array

    def result(self, array: Array) -> Tensor:
        """`array` as the same kind of tensor as this argument."""
        return array if isinstance(self.value, np.ndarray) else to_torch(array)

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

    def _viewed(self, view: View, shape: Shape) -> "Operand":
        viewed = copy.copy(self)
        viewed._views, viewed.shape = (*self._views, view), shape
        return viewed

    def entry(self, index: int) -> "Operand":
        """One of the first axis."""
        entry = self._viewed(operator.itemgetter((index, ...)), self.shape[1:])
        entry.name = f"{self.name}[{index}]"
        return entry

    def rows(self, start: int, stop: int) -> "Operand":
        if stop - start == self.shape[0]:
            return self
        return self._viewed(operator.itemgetter(slice(start, stop)), (stop - start, *self.shape[1:]))

    def reshaped(self, *shape: int) -> "Operand":
        return self if shape == self.shape else self._viewed(operator.methodcaller("reshape", shape), shape)

    def swapped(self, first: int, second: int) -> "Operand":
        shape = list(self.shape)
        shape[first], shape[second] = shape[second], shape[first]
        return self._viewed(operator.methodcaller("swapaxes", first, second), tuple(shape))

    def vector(self, length: int) -> "Operand":
        """The values in a row of `length`; a single one is repeated."""
        is_whole = math.prod(self.shape) == length
        return self.reshaped(length) if is_whole else self._viewed(repeated(length), (length,))

    def in_bytes(self) -> "Operand":
        """As a kernel takes the type: words of 4-bit values become bytes."""
        if self.per_element <= 2:
            return self
        return self._viewed(packed_bytes, (*self.shape[:-1], self.shape[-1] * self.per_element // 2))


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
    carriers = BYTE_WIDE if dtype in BYTE_WIDE else (dtype,)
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


def check_packable(x: Operand, target: DType, length: int) -> None:
    """Rows of 4-bit results must fill their words."""
    multiple = 8 if target is INT4 else 2 if target in NIBBLES else 1
    if length % multiple:
        raise x.bad_shape(f"such that the result's last axis is a multiple of {multiple} for {target}")


def as_carried(y: Array, target: DType) -> Array:
    """A kernel's result in the dtype that upstream carries it in."""
    return y.view(np.int32) if target is INT4 else y
