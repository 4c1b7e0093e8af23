"""Ranges through casts and reinterpretations."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from qcc.ir.analysis.float_ranges import outward
from qcc.ir.analysis.range import Range, range_of_values, smallest_step, type_range
from qcc.ir.expr import CastMode
from qcc.ir.storage import decode, encode
from qcc.ir.types import BOOL, F32, FloatType, IntType, TableType, Type

_FEW_CODES = 256


@lru_cache(maxsize=4096)
def _cast_numbers(target: Type, mode: CastMode, spelling: str, numbers: tuple[Any, ...]) -> list[Any]:
    return list(decode(target, encode(target, np.array(numbers), *mode)).tolist())


def cast_numbers(target: Type, mode: CastMode, *numbers: Any) -> list[Any]:
    # The spelling keeps apart numbers that are equal, such as the two zeros.
    return _cast_numbers(target, mode, repr(numbers), numbers)


def keeps_value(source: Type, values: Range, target: Type, mode: CastMode) -> bool:
    """Return whether a cast keeps each of `values`: the same infinity, the same zero, a NaN for a NaN."""
    may_be_minus_zero = values.holds(0) and not isinstance(source, IntType)
    if isinstance(target, IntType):
        return values.fits(target) and values.step >= 1 and not may_be_minus_zero
    if not isinstance(target, FloatType) or not target.signed:
        return False
    if (values.nan and not type_range(target).nan) or (may_be_minus_zero and target.special == "fnuz"):
        return False
    keeps_infinity = target.special == "ieee" and not mode.saturate
    largest = values.magnitude
    if largest == math.inf and keeps_infinity:
        assert not isinstance(source, IntType)
        largest = source.max if isinstance(source, FloatType) else -math.inf if target == F32 else math.inf
    if largest > target.max:
        return False
    if target == F32 and not isinstance(source, IntType):
        return True
    if isinstance(source, FloatType) and source.man <= target.man:
        return bool(max(values.step, smallest_step(source)) >= smallest_step(target))
    return bool(values.step >= smallest_step(target) and largest <= values.step * (2 << target.man))


def cast_range(source: Type, values: Range, target: Type, mode: CastMode) -> Range:
    """Return the range of a cast, which is monotone where it gives a number."""
    is_integer = isinstance(target, IntType)
    if keeps_value(source, values, target, mode):
        number = int if is_integer else float
        return Range(number(values.lo), number(values.hi), values.step, values.nan)
    if target == BOOL:
        return Range(int(not values.holds(0)), int(not values.is_point or values.lo != 0), 1)
    if isinstance(target, IntType) and isinstance(source, IntType):
        lo, hi = (min(max(end, target.min), target.max) for end in (values.lo, values.hi))
        return Range(lo, hi, 1)
    if target == F32 and isinstance(source, IntType):
        return outward(values)
    whole = type_range(target)
    lo, hi = cast_numbers(target, mode, values.lo, values.hi)
    result = Range(
        lo if lo == lo else whole.lo, hi if hi == hi else whole.hi, whole.step, lo != lo or hi != hi
    )
    if values.nan:
        (image,) = cast_numbers(target, mode, math.nan)
        return result._replace(nan=True) if image != image else result.union(range_of_values([image]))
    return result


def code_range(source: Type, values: Range) -> Range | None:
    """Return the range of a narrow value's code; None if it may be any `i32`."""
    if isinstance(source, IntType):
        return values if values.hi < 1 << 31 else None
    return Range(0, (1 << source.bits) - 1, 1) if source.bits < 32 else None


def decoded_range(codes: Range, target: Type) -> Range | None:
    """Return the range of the values whose bits are the integers `codes`; None if it is the type's."""
    if isinstance(target, IntType):
        return codes if codes.fits(target) else None
    assert isinstance(target, FloatType | TableType)
    if not codes.within(0, (1 << target.bits) - 1):
        return None
    if codes.hi - codes.lo < _FEW_CODES:
        return range_of_values([target.decode(code) for code in range(codes.lo, codes.hi + 1, codes.step)])
    if isinstance(target, FloatType) and codes.hi <= target.max_code:
        return Range(target.decode(codes.lo), target.decode(codes.hi), type_range(target).step)
    return None
