"""The set of values that an expression may take."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from qcc.ir.types import F32, FloatType, IntType, TableType, Type

# The step of zero, which every power of two divides.
LARGEST_STEP = 1 << 128


class Range(NamedTuple):
    """Every value but NaN lies in `lo..=hi`: ints for an integer type, floats otherwise.

    `step` is a power of two that divides every finite value, or 0. A range that holds 0 holds -0 too.
    """

    lo: Any
    hi: Any
    step: Any = 0
    nan: bool = False

    @property
    def magnitude(self) -> Any:
        return max(-self.lo, self.hi)

    @property
    def is_point(self) -> bool:
        return bool(self.lo == self.hi) and not self.nan

    @property
    def is_finite(self) -> bool:
        return bool(self.magnitude < math.inf) and not self.nan

    def holds(self, value: float) -> bool:
        return bool(self.lo <= value <= self.hi)

    def within(self, lo: float, hi: float) -> bool:
        return bool(lo <= self.lo and self.hi <= hi) and not self.nan

    def fits(self, type_: IntType) -> bool:
        return self.within(type_.min, type_.max)

    def union(self, other: Range) -> Range:
        step = min(self.step, other.step)
        return Range(min(self.lo, other.lo), max(self.hi, other.hi), step, self.nan or other.nan)

    def meet(self, other: Range) -> Range:
        """Intersect two ranges. If nothing is left the code is dead, and any range will do."""
        lo, hi = max(self.lo, other.lo), min(self.hi, other.hi)
        return Range(lo, max(lo, hi), max(self.step, other.step), self.nan and other.nan)


def step_of(value: float) -> Any:
    """Return the largest power of two that divides a finite number."""
    numerator, denominator = value.as_integer_ratio()
    if denominator > 1:
        return 1 / denominator
    return min(numerator & -numerator, LARGEST_STEP) or LARGEST_STEP


def range_of_values(values: Iterable[Any]) -> Range:
    """Return the smallest range that holds some numbers, of which there is at least one."""
    distinct = set(values)
    numbers = [value for value in distinct if value == value]
    step = min([step_of(value) for value in numbers if math.isfinite(value)], default=LARGEST_STEP)
    return Range(min(numbers, default=0.0), max(numbers, default=0.0), step, len(numbers) < len(distinct))


@lru_cache(maxsize=256)
def type_range(type_: Type) -> Range:
    if isinstance(type_, IntType):
        return Range(type_.min, type_.max, 1)
    if isinstance(type_, TableType):
        return range_of_values(type_.values)
    assert isinstance(type_, FloatType)
    hi = math.inf if type_.special == "ieee" else type_.max
    step = 0 if type_ == F32 else smallest_step(type_)
    return Range(-hi if type_.signed else type_.min, hi, step, type_.special != "none")


def smallest_step(type_: FloatType) -> float:
    return math.ldexp(1, type_.signed - type_.bias - type_.man)


def to_f32(value: float) -> float:
    """Return the nearest `f32`."""
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)
