"""Tensor arguments, and the rules for their types and shapes."""

import copy
import math
import operator
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from qcc.npu._dtypes import BYTE_WIDE, INT4, INT32, NIBBLES, DType, dtype_argument, name_of, stored_type
from qcc.npu._errors import either, invalid
from qcc.npu._views import Shape, Tensor, View, as_dtype, broadcast, packed_bytes

Given = Mapping[str, Tensor]  # the arguments of one call, by name

_flattened = operator.methodcaller("reshape", -1)


def is_tensor(value: object) -> bool:
    return isinstance(value, (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", ())))


class Operand:
    """A tensor argument whose type is one of `allowed`, or a view of one.

    It holds the type and the shape, and not the tensor. Views are written down, to be taken at each call.
    """

    __slots__ = ("_stored", "_stored_name", "_views", "name", "parameter", "shape", "type")

    def __init__(self, name: str, value: Tensor, allowed: Sequence[DType], context: str = "") -> None:
        if not is_tensor(value):
            given = "None" if value is None else type(value).__name__
            raise invalid(name, "a tensor or a NumPy array", given)
        dtype, self._stored_name = stored_type(value.dtype), name_of(value.dtype)
        if dtype is None or dtype not in allowed:
            raise invalid(f"the dtype of {name}", either(allowed) + context, self._stored_name)
        self.name, self.parameter = name, name.partition("[")[0]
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
    def views(self) -> tuple[View, ...]:
        """What turns the caller's tensor into this."""
        # 4-bit values keep the width of the words that hold them.
        storage = (self._stored if self.per_element > 2 else self.type).storage
        return self._views if self._stored_name == storage.name else (as_dtype(storage), *self._views)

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

    def first_rows(self, count: int) -> "Operand":
        if count == self.shape[0]:
            return self
        return self.viewed(operator.itemgetter(slice(count)), (count, *self.shape[1:]))

    def reshaped(self, *shape: int) -> "Operand":
        return self if shape == self.shape else self.viewed(operator.methodcaller("reshape", shape), shape)

    def swapped(self, first: int, second: int) -> "Operand":
        shape = list(self.shape)
        shape[first], shape[second] = shape[second], shape[first]
        return self.viewed(operator.methodcaller("swapaxes", first, second), tuple(shape))

    def spread(self, *shape: int) -> "Operand":
        return self if shape == self.shape else self.viewed(broadcast(shape), shape)

    def vector(self, length: int) -> "Operand":
        """The values in a row of `length`; a single one is repeated."""
        row = self if self.rank == 1 else self.viewed(_flattened, (math.prod(self.shape),))
        return row.spread(length)

    def in_bytes(self) -> "Operand":
        """As a kernel takes the type: words of 4-bit values become bytes."""
        if self.per_element <= 2:
            return self
        return self.viewed(packed_bytes, (*self.shape[:-1], self.shape[-1] * self.per_element // 2))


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
    """Each operand has the list as its parameter, so a call must be given the right entry in its place."""
    values = [] if values is None else values
    if not isinstance(values, list | tuple) or len(values) < least:
        given = "an empty one" if isinstance(values, list | tuple) else type(values).__name__
        raise invalid(name, "a list of tensors", given)
    return [
        reinterpreted(f"{name}[{i}]", value, allowed, f"{name}_dtype", code) for i, value in enumerate(values)
    ]
