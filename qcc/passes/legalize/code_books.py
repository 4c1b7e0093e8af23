"""Encode an `f32` as the nearest entry of a code book, and put a code together from its bytes."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from qcc.ir.expr import Expr, const, where
from qcc.ir.facts import Range
from qcc.ir.machine import Machine
from qcc.ir.types import F32, I32, TableType
from qcc.passes.legalize.primitives import least_above, lookup, shift_right, shift_right_unsigned, unless_nan


def lowest_codes(type_: TableType) -> dict[float, int]:
    """Return the lowest code of each value but NaN."""
    return {value: code for code, value in reversed(list(enumerate(type_.values))) if not math.isnan(value)}


def nan_code(type_: TableType) -> int | None:
    return next((code for code, value in enumerate(type_.values) if math.isnan(value)), None)


def joined_bytes(words: Sequence[Expr], start: Expr, count: int) -> Expr:
    """Return a code below `count`, whose low byte is at bit `start` of one word, and the rest of a second."""
    low, *high = (shift_right_unsigned(word, start) for word in words)
    return low & 255 | (high[0] & (count - 1) >> 8) << 8 if high else low & count - 1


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
    nan = nan_code(type_)
    if nan is None:
        nan = codes[bisect_right(thresholds, 0)]
    return unless_nan(value, position, nan) if known.nan else position


@lru_cache(maxsize=64)
def _book(type_: TableType) -> tuple[list[int], list[float]]:
    """Return the codes in the order of their values, and the least `f32` that goes to each but the first."""
    entries = sorted(entry for entry in lowest_codes(type_).items() if math.isfinite(entry[0]))
    thresholds = [
        least_above((Fraction(low) + Fraction(high)) / 2, inclusive=high_code < low_code)
        for (low, low_code), (high, high_code) in pairwise(entries)
    ]
    return [code for _, code in entries], thresholds
