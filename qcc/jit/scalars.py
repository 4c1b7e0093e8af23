"""Python's numbers, and arrays of one element, as the codes of scalar parameters."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from qcc.ir.errors import ArgumentError
from qcc.ir.storage import Array, encode, unpack
from qcc.ir.types import IntType, Type
from qcc.jit.arrays import family_of, read_array
from qcc.jit.locks import default_float_mode


def scalar_code(name: str, value: Any, type_: Type) -> Array:
    """Gives the code of `value` as a 0-d array. A value that already has the type keeps its bits."""
    with default_float_mode():
        if family_of(value):
            given = read_array(name, value)
            if given.array.size != 1:
                raise ArgumentError(f"{name} is a scalar, but this array has the shape {given.array.shape}")
            if given.type == type_ and not type_.is_packed and given.array.dtype.isnative:
                return unpack(type_, given.array.reshape(()).copy())
            value = given.typed.item()
        if not isinstance(value, numbers.Real):
            raise ArgumentError(f"{name} must be a real number, not {type(value).__name__}")
        if isinstance(type_, IntType):
            return encode(type_, np.int64(_whole(name, value, type_)))
        return encode(type_, _nearest_float(value))


def _nearest_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _whole(name: str, value: Any, type_: IntType) -> int:
    if value % 1 != 0:
        raise ArgumentError(f"{name} is {type_}, so it must be a whole number, not {value}")
    if not type_.min <= value <= type_.max:
        shown = value if abs(value) < 1e30 else "so large a number"
        raise ArgumentError(f"{name} is {type_}, so it must be from {type_.min} to {type_.max}, not {shown}")
    return int(value)
