"""From an `f32` to the code of a type that is given by its values."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from qcc.ir.expr import CastMode, Expr, const, equal, maximum, minimum, where
from qcc.ir.facts import Range
from qcc.ir.machine import Machine
from qcc.ir.types import F32, I32, TableType
from qcc.passes.expand.primitives import (
    EXPONENT,
    MAGNITUDE,
    MANTISSA_BITS,
    as_bits,
    bits_of,
    least_above,
    lookup,
    shift_right,
    unless_nan,
)


def _codes(type_: TableType) -> dict[float, int]:
    """The lowest code of each value but NaN."""
    return {value: code for code, value in reversed(list(enumerate(type_.values))) if not math.isnan(value)}


def _nan_code(type_: TableType) -> int | None:
    return next((code for code, value in enumerate(type_.values) if math.isnan(value)), None)


def encode_code_book(type_: TableType, value: Expr, known: Range, machine: Machine) -> Expr:
    """Count the thresholds that `value` reaches, by a binary search with a table for each level."""
    codes, thresholds = _book(type_)
    levels = len(thresholds).bit_length()
    padded = thresholds + [math.nan] * ((1 << levels) - 1 - len(thresholds))
    position = const(0, I32)
    for level in reversed(range(levels)):
        step = 1 << level
        # Leaving out the entries that a level cannot reach costs a shift, but may save a gather.
        skip = 0 if len(padded) <= machine.lanes and level < levels - 1 else level + 1
        entries = padded[step - 1 :: 1 << skip]
        threshold = lookup(f"{type_.name}_thresholds", F32, entries, shift_right(position, skip))
        position = where(threshold <= value, step if level == levels - 1 else position | step, position)
    if codes != list(range(len(codes))):
        position = lookup(f"{type_.name}_codes", I32, codes + [0] * ((1 << levels) - len(codes)), position)
    nan = _nan_code(type_)
    if nan is None:
        nan = codes[bisect_right(thresholds, 0)]
    return unless_nan(value, position, nan) if known.nan else position


@lru_cache(maxsize=64)
def _book(type_: TableType) -> tuple[list[int], list[float]]:
    """The codes in the order of their values, and the least `f32` that goes to each but the first."""
    entries = sorted(entry for entry in _codes(type_).items() if math.isfinite(entry[0]))
    thresholds = [
        least_above((Fraction(low) + Fraction(high)) / 2, inclusive=high_code < low_code)
        for (low, low_code), (high, high_code) in pairwise(entries)
    ]
    return [code for _, code in entries], thresholds


class _Grid(NamedTuple):
    """The magnitudes of a float table, and cells of `f32` bits so fine that no rounding splits one."""

    magnitudes: list[float]  # from zero to the first that overflows
    shift: int  # from bits to cells
    first: int  # a cell below half of the smallest magnitude
    last: int  # the cell of the first magnitude that overflows


@lru_cache(maxsize=64)
def _grid(type_: TableType) -> _Grid:
    finite = sorted(value for value in _codes(type_) if 0 <= value < math.inf)
    gap = finite[-1] - finite[-2]
    magnitudes = [*finite, finite[-1] + (2 * gap if math.frexp(finite[-1])[0] == 0.5 else gap)]
    edges = [bits_of(edge) for low, high in pairwise(magnitudes) for edge in ((low + high) / 2, high)]
    shift = min(MANTISSA_BITS, *((edge & -edge).bit_length() - 1 for edge in edges))
    return _Grid(magnitudes, shift, (edges[0] >> shift) - 1, edges[-1] >> shift)


def encode_float_table(type_: TableType, value: Expr, mode: CastMode, known: Range) -> Expr:
    """Look the code up by the sign, the exponent and the top of the mantissa. Ties go away from zero."""
    grid, bits = _grid(type_), as_bits(value)
    size, negative = bits & MAGNITUDE, bits < 0
    is_directed = mode.rounding in ("floor", "ceil")
    clamped = minimum(maximum(size, grid.first << grid.shift), grid.last << grid.shift)
    if is_directed:
        rest = const((1 << grid.shift) - 1, I32)
        clamped += where(negative, rest, 0) if mode.rounding == "floor" else where(negative, 0, rest)
    start = where(negative, const(grid.last + 1 - 2 * grid.first, I32), -grid.first)
    word = lookup(f"{type_.name}_codes", I32, _cell_codes(type_, mode), (clamped >> grid.shift) + start)
    codes = _codes(type_)
    if is_directed:
        word = where(equal(size, 0), codes[0], word)
    if not mode.saturate and mode.rounding not in ("even", "away"):
        above, below = (_overflow_code(type_, sign) for sign in (1, -1))
        word = where(equal(size, EXPONENT), where(negative, const(below, I32), above), word)
    nan = _nan_code(type_)
    return unless_nan(value, word, codes[0] if nan is None else nan) if known.nan else word


def _overflow_code(type_: TableType, sign: int) -> int:
    codes, nan = _codes(type_), _nan_code(type_)
    return codes.get(sign * math.inf, codes[sign * type_.max] if nan is None else nan)


@lru_cache(maxsize=64)
def _cell_codes(type_: TableType, mode: CastMode) -> list[int]:
    """The code for the start of each cell, positive and then negative."""
    grid, codes = _grid(type_), _codes(type_)
    magnitudes = grid.magnitudes
    ties = [(low + high) / 2 for low, high in pairwise(magnitudes)]

    def encode(sign: int, size: float) -> int:
        if mode.rounding in ("even", "away"):
            rank = bisect_right(ties, size)
        elif mode.rounding == ("ceil" if sign > 0 else "floor"):
            rank = bisect_left(magnitudes, size)
        else:
            rank = bisect_right(magnitudes, min(size, type_.max)) - 1
        if magnitudes[rank] > type_.max and not mode.saturate:
            return _overflow_code(type_, sign)
        return codes[sign * min(magnitudes[rank], type_.max)]

    cells = range(grid.first, grid.last + 1)
    return [encode(sign, F32.decode(cell << grid.shift)) for sign in (1, -1) for cell in cells]
