"""The range of an `f32` operation. Rounding is monotone, so it is enough to round the ends."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from qcc.ir.analysis.range import LARGEST_STEP, Range, step_of, to_f32
from qcc.ir.expr import Kind

_TINY = 2.0**-149
_ROUNDOFF = 2.0**-23
_EXACT_STEPS = 1 << 24

# `scripts/exhaustive.py` checks these.
ELEMENTARY_BOUNDS = {
    **dict.fromkeys(("exp", "exp2"), (0.0, math.inf)),
    **dict.fromkeys(("tanh", "erf", "sin", "cos"), (-1.0, 1.0)),
    "sigmoid": (0.0, 1.0),
}


def _rounded(r: Range) -> Range:
    step = min(r.step, LARGEST_STEP) if r.step >= _TINY else 0
    return Range(to_f32(r.lo), to_f32(r.hi), step, r.nan)


def outward(r: Range) -> Range:
    """Return a range of `f32`s that holds `r` however its values are rounded."""
    lo = r.lo if to_f32(r.lo) == r.lo else r.lo - abs(r.lo) * _ROUNDOFF - _TINY
    hi = r.hi if to_f32(r.hi) == r.hi else r.hi + abs(r.hi) * _ROUNDOFF + _TINY
    largest = 3.4028234663852886e38
    return _rounded(Range(min(float(lo), largest), max(float(hi), -largest), r.step, r.nan))


def _hull(corners: list[float], step: Any, nan: bool) -> Range:
    numbers = [corner for corner in corners if corner == corner]
    return Range(min(numbers, default=-math.inf), max(numbers, default=math.inf), step, nan)


def _add(a: Range, b: Range) -> Range:
    cancels = math.isnan(a.lo + b.hi) or math.isnan(a.hi + b.lo)
    corners = [x + y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return _hull(corners, min(a.step, b.step), a.nan or b.nan or cancels)


def _negate(a: Range) -> Range:
    return Range(-a.hi, -a.lo, a.step, a.nan)


def _absolute(a: Range) -> Range:
    return Range(max(0.0, a.lo, -a.hi), a.magnitude, a.step, a.nan)


def product(a: Range, b: Range, is_square: bool = False) -> Range:
    """Return the range of the exact product."""
    if is_square:
        size = _absolute(a)
        return Range(size.lo * size.lo, size.hi * size.hi, a.step * a.step, a.nan)
    invalid = (a.holds(0) and b.magnitude == math.inf) or (b.holds(0) and a.magnitude == math.inf)
    corners = [x * y if x and y else 0.0 for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return _hull(corners, a.step * b.step, a.nan or b.nan or invalid)


def _divide(a: Range, b: Range) -> Range:
    nan = a.nan or b.nan or (a.holds(0) and b.holds(0)) or a.magnitude == b.magnitude == math.inf
    if b.holds(0):
        return Range(-math.inf, math.inf, 0, nan)
    is_shift = b.is_point and b.is_finite and step_of(b.lo) == abs(b.lo)
    corners = [x / y if math.isfinite(y) else 0.0 for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return _hull(corners, a.step / abs(b.lo) if is_shift else 0, nan)


def _sqrt(a: Range) -> Range:
    return Range(math.sqrt(max(a.lo, 0)), math.sqrt(max(a.hi, 0)), 0, a.nan or a.lo < 0)


def _whole(rounding: Callable[[float], int]) -> Callable[[Range], Range]:
    def rule(a: Range) -> Range:
        lo, hi = (float(rounding(end)) if math.isfinite(end) else end for end in (a.lo, a.hi))
        return Range(lo, hi, max(a.step, 1), a.nan)

    return rule


_RULES: dict[Kind, Callable[..., Range]] = {
    Kind.ADD: _add,
    Kind.SUB: lambda a, b: _add(a, _negate(b)),
    Kind.DIV: _divide,
    Kind.NEG: _negate,
    Kind.ABS: _absolute,
    Kind.MIN: lambda a, b: a.union(b)._replace(hi=min(a.hi, b.hi)),
    Kind.MAX: lambda a, b: a.union(b)._replace(lo=max(a.lo, b.lo)),
    Kind.SQRT: _sqrt,
    Kind.FLOOR: _whole(math.floor),
    Kind.CEIL: _whole(math.ceil),
    Kind.ROUND: _whole(round),
}


def float_range(kind: Kind, operands: list[Range], is_square: bool) -> Range | None:
    """Return the range of the result, or None if `kind` is not arithmetic."""
    if kind is Kind.MUL:
        return _rounded(product(operands[0], operands[1], is_square))
    if kind is Kind.FMA:
        return outward(_add(product(operands[0], operands[1], is_square), operands[2]))
    return _rounded(_RULES[kind](*operands)) if kind in _RULES else None


def is_exact_sum(term: Range, count: int) -> bool:
    """Return whether up to `count` terms add up, in any order, with no rounding."""
    reach = term.magnitude * count
    return bool(term.is_finite and term.step >= _TINY and reach <= min(term.step * _EXACT_STEPS, 2.0**127))


def sum_range(term: Range, count: int) -> Range:
    """Return the range of a sum of up to `count` terms that starts at zero."""
    # A rounded addition moves a sum by less than twice the addend; the fold adds a few roundings more.
    slack = 1 if is_exact_sum(term, count) else 2.001
    lo, hi = min(term.lo, 0.0) * count * slack, max(term.hi, 0.0) * count * slack
    total = outward(Range(lo, hi, term.step)) if count else Range(0.0, 0.0, LARGEST_STEP)
    return total._replace(nan=term.nan or math.isnan(total.lo + total.hi))


def elementary_range(name: str, a: Range) -> Range | None:
    """Return bounds that hold for all operands, since the functions are not exactly monotone."""
    if name not in ELEMENTARY_BOUNDS:
        return None
    is_invalid = name in ("sin", "cos") and a.magnitude == math.inf
    return Range(*ELEMENTARY_BOUNDS[name], 0, a.nan or is_invalid)
