"""`exp` and its kin, as branch-free sequences of IR operations that the interpreter and the kernels share.

Their results are frozen: a change here must keep every bit, which `scripts/exhaustive.py` checks. Polynomials
are minimax in units of the result's last place, and list their lowest term first. A NaN always reaches the
result through arithmetic, so nothing depends on its bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

from qcc.ir.expr import (
    Expr,
    Kind,
    as_expr,
    bitcast,
    cast,
    const,
    equal,
    fma,
    load,
    maximum,
    minimum,
    unary,
    where,
)
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import F32, I32, I64

# (e^r - 1) / r for |r| <= ln(2) / 2, and (2^r - 1) / r for |r| <= 1/2.
_EXP = (0.99999946, 0.49999145, 0.16668174, 0.041898515, 0.008262623)
_EXP2 = (0.6931468, 0.24022238, 0.05550896, 0.009671722, 0.0013224565)
# (e^-r - 1) / r, a term longer, since a division follows.
_SIGMOID = (-1.0, 0.49999994, -0.16666521, 0.04166826, -0.008368665, 0.0013821175)
# (log(1 + f) - f) / f^2 and log2(1 + f) / f - f32(log2(e)), for 1 + f within a factor sqrt(2) of 1.
_LOG = (-0.49999985, 0.33333874, -0.25002137, 0.19965404, -0.16565454, 0.14880668, -0.1432123, 0.08844647)
_LOG2 = (
    *(-1.2085126e-08, -0.72134733, 0.48091015, -0.3607056, 0.28791803),
    *(-0.23889758, 0.21572696, -0.20762034, 0.12612787),
)
# In x^2: (tanh(x) / x - 1) / x^2 below 3/4; then erf(x) / x - 1, (sin(x) / x - 1) / x^2 and
# (cos(x) - 1) / x^2 below 1.
_TANH = (-0.333331, 0.13327008, -0.053417, 0.019722868, -0.0048124013)
_ERF = (0.12837912, -0.37612322, 0.112801455, -0.026710276, 0.004916276, -0.00056259235)
_SIN = (-0.16666616, 0.008330253, -0.00019312238)
_COS = (-0.49999997, 0.041666407, -0.0013881886, 2.405641e-05)
# log2(1 - erf(x)) from 1 to 4.
_ERF_TAIL = (-0.0038544764, -1.6121229, -0.944228, -0.12787211, 0.021320349, -0.0016597145)

_LN2 = math.log(2)
_TWO_OVER_PI = Fraction(0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163AB, 1 << 224)
_ROUNDER = 1.5 * 2**23  # a sum with this is rounded to an integer, which its low bits then hold
_EXP_ROUNDER = _ROUNDER + 2 * 127
_SIGN = 0x80000000

# From `value` and a whole number `n` to `value * 2^n`; to +0, whatever `value` is, if `n` is below -150.
Scale = Callable[[Expr, Expr], Expr]


def define(name: str, operand: Expr, scale: Scale | None = None) -> Expr:
    """Build the function `name` of an `f32`. A target may have a quicker way to `scale` by a power of two."""
    if name in ("exp", "exp2"):
        return (_exp if name == "exp" else _exp2)(operand, scale)
    return _FUNCTIONS[name](operand)


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    result = const(coefficients[-1], F32)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _tail(number: float) -> float:
    """Return what rounding to `f32` takes from `number`."""
    return float(number - const(number, F32).value)


def _clamp(x: Expr, lo: float, hi: float) -> Expr:
    return minimum(maximum(x, lo), hi)


def _with_sign(magnitude: Expr, sign: Expr) -> Expr:
    """Negate where the top bit of the word `sign` is set."""
    return bitcast(F32, bitcast(I32, magnitude) ^ sign & _SIGN)


def _power_of_two(rounded: Expr) -> Expr:
    """Return the float whose exponent field is the integer in a sum with `_ROUNDER`."""
    return bitcast(F32, bitcast(I32, rounded) << 23)


def _scaled(value: Expr, rounded: Expr, scale: Scale | None) -> Expr:
    """Return `value * 2^n`, rounded once, where `rounded` is `n + _EXP_ROUNDER`.

    Two factors reach the subnormals and infinity. At the lowest `n` they are zero, so nothing underflows.
    """
    if scale:
        return scale(value, rounded - _EXP_ROUNDER)
    bits = bitcast(I32, rounded)
    half = bits << 22 & 0x7F800000
    return value * bitcast(F32, half) * bitcast(F32, (bits << 23) - half)


def _exp(x: Expr, scale: Scale | None) -> Expr:
    x = minimum(x, 89) if scale else _clamp(x, -176, 89)
    rounded = fma(x, 1 / _LN2, _EXP_ROUNDER)
    n = rounded - _EXP_ROUNDER
    r = fma(n, -_tail(_LN2), fma(n, -_LN2, x))
    return _scaled(_polynomial((1, *_EXP), r), rounded, scale)


def one_plus_exp(x: Expr) -> Expr:
    """Compute `1 + exp(x)`. No subnormal can show in that sum, so one FMA both scales and adds.

    The factors are `2^(n - 1)` and twice the polynomial, since `2^n` may overflow.
    """
    sign, x = (-1, x.args[0]) if x.kind is Kind.NEG else (1, x)
    x = _clamp(x, *sorted((-20 * sign, 89 * sign)))
    rounded = fma(x, sign / _LN2, _ROUNDER + 126)
    n = rounded - (_ROUNDER + 126)
    r = fma(n, -sign * _tail(_LN2), fma(n, -sign * _LN2, x))
    doubled = [2 * term * sign**power for power, term in enumerate((1, *_EXP))]
    return fma(_polynomial(doubled, r), _power_of_two(rounded), 1)


def _exp2(x: Expr, scale: Scale | None) -> Expr:
    x = minimum(x, 128) if scale else _clamp(x, -254, 128)
    rounded = x + _EXP_ROUNDER
    return _scaled(_polynomial((1, *_EXP2), x - (rounded - _EXP_ROUNDER)), rounded, scale)


def _sigmoid(x: Expr) -> Expr:
    """Compute `2^n / (2^n + e^-r)` for `x = n ln(2) + r`, with both sides times 2^32 to keep `2^n` normal."""
    lift, rounder = 2.0**32, _ROUNDER + 127 + 32
    x = _clamp(x, -110, 20)
    rounded = fma(x, 1 / _LN2, rounder)
    n = rounded - rounder
    r = fma(n, -_tail(_LN2), fma(n, -_LN2, x))
    power = _power_of_two(rounded)
    return power / (fma(_polynomial([term * lift for term in _SIGMOID], r), r, power) + lift)


def _tanh(x: Expr) -> Expr:
    """Compute tanh, which away from zero is `1 - 1 / (e^2x / 2 + 1/2)`."""
    size = minimum(unary(Kind.ABS, x), 10)
    square = size * size
    near = fma(_polynomial(_TANH, square) * square, size, size)
    rounded = fma(size, 2 / _LN2, _ROUNDER + 126)
    r = fma(rounded - (_ROUNDER + 126), -_LN2 / 2, size)
    growth = _polynomial([term * 2**power for power, term in enumerate((1, *_EXP))], r)
    far = 1 - 1 / fma(growth, _power_of_two(rounded), 0.5)
    return _with_sign(where(size < 0.75, near, far), bitcast(I32, x))


def _erf(x: Expr) -> Expr:
    size = minimum(unary(Kind.ABS, x), 4)
    near = fma(_polynomial(_ERF, size * size), size, size)
    exponent = _polynomial(_ERF_TAIL, size)
    rounded = exponent + (_ROUNDER + 127)
    negated = _polynomial([-term for term in (1, *_EXP2)], exponent - (rounded - (_ROUNDER + 127)))
    far = fma(negated, _power_of_two(rounded), 1)
    return _with_sign(where(size < 1, near, far), bitcast(I32, x))


def _logarithm(x: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Return `combine(n, f)` for `x = 2^n (1 + f)`, where that is finite."""
    is_tiny = x < 2.0**-126
    bits = bitcast(I32, where(is_tiny, x * 2.0**23, x))
    above = bits - const(math.sqrt(0.5), F32).attr
    n = cast(F32, above >> 23)
    result = combine(where(is_tiny, n - 23, n), bitcast(F32, bits - (above & 0xFF800000)) - 1)
    invalid = where(equal(x, 0), as_expr(-math.inf, F32), math.nan)
    return where(x > 0, where(x < math.inf, result, math.inf), invalid)


def _log(x: Expr) -> Expr:
    return _logarithm(x, lambda n, f: fma(n, _LN2, fma(_polynomial(_LOG, f) * f, f, f)))


def _log2(x: Expr) -> Expr:
    return _logarithm(x, lambda n, f: fma(f, 1 / _LN2, _polynomial(_LOG2, f) * f) + n)


@cache
def _turn_tables() -> list[Tensor]:
    """Row `j` is `2^(8j - 23) * 2 / pi` modulo 4, in units of 2^-30, as an integer and three floats."""
    rows = []
    for j in range(16):
        rest = _TWO_OVER_PI * 2 ** (8 * j + 7)
        row = [const(round(rest), I32)]
        rest -= round(rest)
        for _ in range(3):
            row.append(const(float(rest), F32))
            rest -= Fraction(row[-1].value)
        rows.append(row)
    return [
        Tensor(f"quarter_turns_{number}", data[0].type, (const(16),), Role.CONSTANT, data=data)
        for number, data in enumerate(zip(*rows, strict=True))
    ]


def _quarter_turns(size: Expr) -> tuple[Expr, Expr]:
    """Return `q` modulo 4, in a word's top two bits, and `r`, for a `size = q pi / 2 + r` of at least 1.

    This is Payne and Hanek's reduction: the bits of `2 / pi` that give whole turns are never multiplied.
    """
    bits = bitcast(I32, size)
    exponent = (bits >> 23) - 127
    whole = (bits & 0x7FFFFF | 0x800000) << (exponent & 7)
    top, high, middle, low = (load(table, cast(I64, exponent >> 3 & 15)) for table in _turn_tables())
    factor = cast(F32, whole)
    carry = unary(Kind.ROUND, factor * high)
    turns = whole * top + cast(I32, carry)
    # What is left of a quarter turn is `coarse + fine`. Only the last step of `fine` rounds.
    left = turns << 2 >> 2
    rounded = left + 64 & -128
    coarse = cast(F32, rounded)
    fine = fma(factor, middle, cast(F32, left - rounded) + fma(factor, high, -carry))
    unit = math.pi / 2**31
    small = fma(factor * low, unit, (coarse + fine) * _tail(unit))
    return turns - left, fma(coarse, unit, fma(fine, unit, small))


def _sinusoid(x: Expr, is_cosine: bool) -> Expr:
    size = unary(Kind.ABS, x)
    quadrant, r = _quarter_turns(size)
    quadrant, r = where(size < 1, 0, quadrant), where(size < 1, size, r)
    square = r * r
    sine = fma(_polynomial(_SIN, square) * square, r, r)
    cosine = _polynomial((1, *_COS), square)
    quadrant = quadrant + (1 << 30) if is_cosine else quadrant ^ bitcast(I32, x) & _SIGN
    result = _with_sign(where(equal(quadrant & 1 << 30, 0), sine, cosine), quadrant)
    return where(size < math.inf, result, math.nan)


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "log": _log,
    "log2": _log2,
    "tanh": _tanh,
    "erf": _erf,
    "sigmoid": _sigmoid,
    "sin": lambda x: _sinusoid(x, is_cosine=False),
    "cos": lambda x: _sinusoid(x, is_cosine=True),
}
NAMES = ("exp", "exp2", *_FUNCTIONS)
