"""Encode an `f32` as a tapered float, which a table gives since its mantissa's length varies.

Such a table has a sign bit, one zero, infinities and a NaN. Between two powers of two its values are evenly
spaced, and have consecutive codes. Its ties go away from zero.
"""

import math
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from qcc.ir.expr import CastMode, Expr, const, equal, maximum, minimum, where
from qcc.ir.facts import Range
from qcc.ir.machine import Machine
from qcc.ir.types import F32, I32, TableType
from qcc.passes.legalize.code_books import lowest_codes, nan_code
from qcc.passes.legalize.primitives import (
    EXPONENT,
    MAGNITUDE,
    MANTISSA_BITS,
    as_bits,
    bits_of,
    lookup,
    permutes,
    select_bits,
    shift_right_unsigned,
    unless_nan,
)


def encode_tapered(type_: TableType, value: Expr, mode: CastMode, known: Range, machine: Machine) -> Expr:
    if mode.rounding in ("even", "away") and permutes(len(_binades(type_).shifts), machine):
        word = _by_binade(type_, as_bits(value), mode.saturate)
    else:
        word = _by_cell(type_, as_bits(value), mode)
    nan = nan_code(type_)
    assert nan is not None
    return unless_nan(value, word, nan) if known.nan else word


@lru_cache(maxsize=64)
def _magnitudes(type_: TableType) -> list[float]:
    """Return the magnitudes from zero to the first that overflows, where the next value would be."""
    finite = sorted(value for value in lowest_codes(type_) if 0 <= value < math.inf)
    gap = finite[-1] - finite[-2]
    return [*finite, finite[-1] + (2 * gap if math.frexp(finite[-1])[0] == 0.5 else gap)]


class _Binades(NamedTuple):
    """Gives the code of a value as `(bits >> shift) + base`, with a row for each exponent from `first`.

    The first row serves all lower exponents too.
    """

    first: int
    shifts: list[int]
    bases: list[int]


@lru_cache(maxsize=64)
def _binades(type_: TableType) -> _Binades:
    codes, sizes, rows = lowest_codes(type_), _magnitudes(type_)[1:], []
    assert codes[math.inf] == codes[type_.max] + 1
    for _, members in groupby(sizes, lambda size: bits_of(size) >> MANTISSA_BITS):
        power, *others = members
        shift = MANTISSA_BITS - len(others).bit_length()
        rows.append((shift, codes[power] - (bits_of(power) >> shift)))
    repeats = next(position for position, row in enumerate(rows) if row != rows[0]) - 1
    shifts, bases = map(list, zip(*rows[repeats:], strict=True))
    return _Binades((bits_of(sizes[0]) >> MANTISSA_BITS) + repeats, shifts, bases)


def _by_binade(type_: TableType, bits: Expr, saturate: bool) -> Expr:
    """Add half of the last place, and shift that place down. The sum may lie in the next binade."""
    magnitudes, (first, shifts, bases) = _magnitudes(type_), _binades(type_)

    def row(name: str, entries: list[int], word: Expr) -> Expr:
        return lookup(f"{type_.name}_{name}", I32, entries, maximum((word >> MANTISSA_BITS) - first, 0))

    size, top = bits & MAGNITUDE, type_.max if saturate else magnitudes[-1]
    clamped = minimum(maximum(size, bits_of(magnitudes[1])), bits_of(top))
    rounded = clamped + row("halves", [1 << shift - 1 for shift in shifts], clamped)
    magnitude = shift_right_unsigned(rounded, row("shifts", shifts, rounded)) + row("bases", bases, rounded)
    word = select_bits((1 << type_.bits - 1) - 1, magnitude, shift_right_unsigned(bits, 32 - type_.bits))
    return where(size < bits_of(magnitudes[1] / 2), lowest_codes(type_)[0], word)


class _Cells(NamedTuple):
    """Divides the `f32` bit patterns into intervals so short that no rounding splits one."""

    shift: int  # from bits to cells
    first: int  # a cell below half of the smallest magnitude
    last: int  # the cell of the first magnitude that overflows


@lru_cache(maxsize=64)
def _cells(type_: TableType) -> _Cells:
    edges = [bits_of(edge) for low, high in pairwise(_magnitudes(type_)) for edge in ((low + high) / 2, high)]
    shift = min(MANTISSA_BITS, *((edge & -edge).bit_length() - 1 for edge in edges))
    return _Cells(shift, (edges[0] >> shift) - 1, edges[-1] >> shift)


def _by_cell(type_: TableType, bits: Expr, mode: CastMode) -> Expr:
    """Look the code up by the sign, the exponent and the top of the mantissa: one gather."""
    (shift, first, last), codes = _cells(type_), lowest_codes(type_)
    size, negative = bits & MAGNITUDE, bits < 0
    is_one_sided = mode.rounding in ("floor", "ceil")
    clamped = minimum(maximum(size, first << shift), last << shift)
    if is_one_sided:
        rest = const((1 << shift) - 1, I32)
        clamped += where(negative, rest, 0) if mode.rounding == "floor" else where(negative, 0, rest)
    start = where(negative, const(last + 1 - 2 * first, I32), -first)
    word = lookup(f"{type_.name}_codes", I32, _cell_codes(type_, mode), (clamped >> shift) + start)
    if is_one_sided:
        word = where(equal(size, 0), codes[0], word)
    if mode.saturate or mode.rounding in ("even", "away"):
        return word
    return where(equal(size, EXPONENT), where(negative, const(codes[-math.inf], I32), codes[math.inf]), word)


@lru_cache(maxsize=64)
def _cell_codes(type_: TableType, mode: CastMode) -> list[int]:
    """Return the code for the start of each cell, positive and then negative."""
    (shift, first, last), codes, magnitudes = _cells(type_), lowest_codes(type_), _magnitudes(type_)
    ties = [(low + high) / 2 for low, high in pairwise(magnitudes)]
    results = [*magnitudes[:-1], type_.max if mode.saturate else math.inf]

    def encode(sign: int, size: float) -> int:
        if mode.rounding in ("even", "away"):
            rank = bisect_right(ties, size)
        elif mode.rounding == ("ceil" if sign > 0 else "floor"):
            rank = bisect_left(magnitudes, size)
        else:
            rank = bisect_right(magnitudes, min(size, type_.max)) - 1
        return codes[sign * results[rank]]

    return [encode(sign, F32.decode(cell << shift)) for sign in (1, -1) for cell in range(first, last + 1)]
