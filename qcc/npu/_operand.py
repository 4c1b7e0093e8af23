"""Tensor arguments, and the rules for their types and shapes."""

import copy
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qcc.npu._dtypes import (
    BYTE_WIDE,
    E2M1,
    FLOAT32,
    INT4,
    INT32,
    NIBBLES,
    DType,
    dtype_argument,
    name_of,
    stored_type,
)
from qcc.npu._errors import either, invalid
from qcc.npu._views import Shape, Tensor, View, as_dtype, broadcast, dense, packed_bytes, same_memory

Given = dict[Any, Tensor]  # the arguments of one call by name, and the results of its steps so far
Reader = Callable[[Given], Tensor]

_flattened = operator.methodcaller("reshape", -1)


def is_tensor(value: object) -> bool:
    return isinstance(value, (np.ndarray, Operand, getattr(sys.modules.get("torch"), "Tensor", ())))


class Operand:
    """A tensor argument whose type is one of `allowed`, or a view of one.

    It holds the type and the shape, and not the tensor. Views are written down, to be taken at each call.
    One operator's rules may pass it to another's as a tensor.
    """

    __slots__ = ("_stored", "_stored_name", "_views", "name", "shape", "source", "type")

    def __init__(self, name: str, value: Tensor, allowed: Sequence[DType], context: str = "") -> None:
        if not is_tensor(value):
            given = "None" if value is None else type(value).__name__
            raise invalid(name, "a tensor or a NumPy array", given)
        self.source: Reader = operator.itemgetter(name.partition("[")[0])
        name = value.name if isinstance(value, Operand) else name
        dtype, self._stored_name = stored_type(value.dtype), name_of(value.dtype)
        if dtype is None or dtype not in allowed:
            raise invalid(f"the dtype of {name}", either(allowed) + context, self._stored_name)
        self.name: str = name
        self.type = self._stored = dtype
        self.shape: Shape = tuple(value.shape)
        self._views: tuple[View, ...] = ()

    @classmethod
    def computed(cls, source: Reader, shape: Shape, dtype: DType) -> "Operand":
        """Stands for what `source` makes in each call. 4-bit values and hifloat8 are just their bytes."""
        operand = cls("the result", np.empty(0, dtype.storage), (stored_type(dtype.storage) or dtype,))
        operand.source, operand.shape = source, shape
        return operand

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def per_element(self) -> int:
        """Counts the values that an element holds."""
        return 2 * self._stored.storage.itemsize if self.type in NIBBLES else 1

    @property
    def dtype(self) -> np.dtype[Any]:
        """Gives the dtype to read. 4-bit values keep the width of the words that hold them."""
        return (self._stored if self.per_element > 2 else self.type).storage

    def reader(self) -> Reader:
        """Gives the function that finds this in a call."""
        source, storage = self.source, self.dtype
        views = self._views if self._stored_name == storage.name else (as_dtype(storage), *self._views)

        def read(given: Given) -> Tensor:
            tensor = source(given)
            for view in views:
                tensor = view(tensor)
            return tensor

        return read if views else source

    def read_as(self, dtype: DType) -> "Operand":
        """Reads the same bits as another type. The argument must not have been viewed yet."""
        other = copy.copy(self)
        other.type = dtype
        other._stored = INT32 if self._stored is FLOAT32 and dtype is E2M1 else self._stored
        return other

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

    def viewed(self, view: View, shape: Shape) -> "Operand":
        viewed = copy.copy(self)
        viewed._views, viewed.shape = (*self._views, view), shape
        return viewed

    def one_entry(self) -> "Operand":
        """Stands for any entry of the first axis. Each call must be given such an entry."""
        entry = copy.copy(self)
        entry.name, entry.shape = f"{self.name}[expert]", self.shape[1:]
        return entry

    def first_listed(self) -> "Operand":
        """Reads the first entry of its list, and so needs no call to be given one in the list's place."""
        first = copy.copy(self)
        first.source = lambda given: self.source(given)[0]
        return first

    def rows(self, start: int, stop: int) -> "Operand":
        if stop - start == self.shape[0]:
            return self
        return self.viewed(operator.itemgetter(slice(start, stop)), (stop - start, *self.shape[1:]))

    def columns(self, start: int, stop: int) -> "Operand":
        return self.viewed(operator.itemgetter((..., slice(start, stop))), (*self.shape[:-1], stop - start))

    def dense(self) -> "Operand":
        return self.viewed(dense, self.shape)

    def matrix(self, axis: int = -1) -> "Operand":
        """Views the axes before `axis` as rows, and the others as columns."""
        return self.reshaped(math.prod(self.shape[:axis]), math.prod(self.shape[axis:]))

    def reshaped_in_place(self, *shape: int) -> "Operand":
        return self if shape == self.shape else self.viewed(same_memory(self.name, shape), shape)

    def arranged(self, axes: Sequence[object], wanted: Sequence[object]) -> "Operand":
        """Puts the axes, which have these labels, in the wanted order."""
        arranged, labels = self, list(axes)
        for position, label in enumerate(wanted):
            if (other := labels.index(label)) != position:
                arranged = arranged.swapped(position, other)
                labels[position], labels[other] = label, labels[position]
        return arranged

    def reshaped(self, *shape: int) -> "Operand":
        return self if shape == self.shape else self.viewed(operator.methodcaller("reshape", shape), shape)

    def swapped(self, first: int, second: int) -> "Operand":
        shape = list(self.shape)
        shape[first], shape[second] = shape[second], shape[first]
        return self.viewed(operator.methodcaller("swapaxes", first, second), tuple(shape))

    def spread(self, *shape: int) -> "Operand":
        return self if shape == self.shape else self.viewed(broadcast(shape), shape)

    def broadcast_to(self, other: "Operand") -> "Operand":
        if any(size != 1 and size != wanted for size, wanted in zip(self.shape, other.shape, strict=True)):
            raise self.bad_shape(f"one that broadcasts to that of {other.name}, {other.shape}")
        return self.spread(*other.shape)

    def vector(self, length: int) -> "Operand":
        """Views the values as a row of `length`; a single one is repeated."""
        row = self if self.rank == 1 else self.viewed(_flattened, (math.prod(self.shape),))
        return row.spread(length)

    def in_bytes(self) -> "Operand":
        """Views words of 4-bit values as bytes, which is how kernels take them."""
        if self.per_element <= 2:
            return self
        return self.viewed(packed_bytes, (*self.shape[:-1], self.shape[-1] * self.per_element // 2))


def optional(name: str, value: Tensor | None, allowed: Sequence[DType], context: str = "") -> Operand | None:
    return None if value is None else Operand(name, value, allowed, context)


def reinterpreted(name: str, value: Tensor, allowed: Sequence[DType], keyword: str, code: object) -> Operand:
    """Reads an argument's bytes as the type that `keyword` names. Unnamed, int32 holds int4."""
    holds_int4 = (INT32,) if INT4 in allowed else ()
    if code is None:
        operand = Operand(name, value, (*allowed, *holds_int4), f" (see {keyword})")
        return operand.read_as(INT4) if holds_int4 and operand.type is INT32 else operand
    dtype = dtype_argument(keyword, code, (*allowed, *holds_int4))
    if holds_int4 and dtype is INT32:
        dtype = INT4
    carriers = BYTE_WIDE if dtype in BYTE_WIDE else (dtype,)
    words = (INT32,) if dtype is INT4 else (FLOAT32,) if dtype is E2M1 and FLOAT32 in allowed else ()
    operand = Operand(name, value, (*carriers, *words), f" to be read as {dtype}")
    return operand.read_as(dtype)


def packed_weight(w: Operand) -> Operand:
    """Beside narrower activations, a float32 weight holds 8 e2m1 values in each word."""
    return w.read_as(E2M1) if w.type is FLOAT32 else w


def operand_list(
    name: str, values: Sequence[Tensor] | None, allowed: Sequence[DType], code: object = None, least: int = 0
) -> list[Operand]:
    """Checks a list of tensors. To read one of them, a call must be given it in the list's place."""
    values = [] if values is None else values
    if not isinstance(values, list | tuple) or len(values) < least:
        given = "an empty one" if isinstance(values, list | tuple) else type(values).__name__
        raise invalid(name, "a list of tensors", given)
    return [
        reinterpreted(f"{name}[{i}]", value, allowed, f"{name}_dtype", code) for i, value in enumerate(values)
    ]
