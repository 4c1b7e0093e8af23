"""Legalize float minimum and maximum, shifts and integer division, which are defined for every operand."""

from qcc.ir.elementary import one_plus_exp
from qcc.ir.expr import Expr, Kind, cast, const, convert, equal, maximum, unary, unequal, where
from qcc.ir.facts import Facts
from qcc.ir.types import F32, I32
from qcc.passes.legalize.primitives import (
    absolute,
    as_bits,
    as_float,
    greater,
    has_clear_sign,
    lesser,
    shift_right,
)


def legalize_min_max(e: Expr, facts: Facts) -> Expr:
    """Legalize an `f32` MIN or MAX, which propagates NaN and orders -0 below +0."""
    a, b = e.args
    is_max = e.kind is Kind.MAX
    pick = greater if is_max else lesser
    ordered = [(first, second) for first, second in ((b, a), (a, b)) if not facts.range(first).nan]
    zeros_meet = all(facts.range(side).lo <= 0 <= facts.range(side).hi for side in e.args)
    for first, second in ordered:
        # A tie gives `second`, which is wrong only if `first` is the zero that should win.
        if not zeros_meet or has_clear_sign(second if is_max else first, facts):
            return pick(first, second)
    for first, second in ordered:
        if is_max and has_clear_sign(first, facts):
            return absolute(pick(first, second))
    if is_max and a.kind is Kind.ABS and b.kind is Kind.ABS:
        return as_float(maximum(as_bits(a), as_bits(b)))
    # The two orders differ only for zeros of both signs and for a NaN, which survives an OR.
    one, other = as_bits(pick(a, b)), as_bits(pick(b, a))
    if not is_max:
        return as_float(one | other)
    if len(ordered) == 2:
        return as_float(one & other)
    return as_float(one | other) - as_float(one ^ other)


def legalize_sum(e: Expr) -> Expr:
    """Rewrite `1 + exp(x)`, which logistic functions have, into a form that is shorter than `exp` alone."""
    for one, other in (e.args, e.args[::-1]):
        if one is const(1, F32) and other.kind is Kind.ELEMENTARY and other.attr == "exp":
            return one_plus_exp(other.args[0])
    return e


def legalize_shift(e: Expr, facts: Facts) -> Expr:
    """Take the count modulo the width, unless it is in range."""
    value, count = e.args
    if facts.range(count).within(0, e.type.bits - 1):
        return e
    if count.kind is Kind.CONST:
        return e.with_args((value, const(count.value % e.type.bits, e.type)))
    return e.with_args((value, count & e.type.bits - 1))


def legalize_division(e: Expr, facts: Facts) -> Expr:
    """Legalize FLOORDIV or MOD, which round down and give 0 for a zero divisor."""
    left, right = e.args
    divisor, is_mod = facts.range(right), e.kind is Kind.MOD
    if divisor.lo == divisor.hi == 0:
        return const(0, e.type)
    fixed = int(divisor.lo) if divisor.lo == divisor.hi and divisor.lo > 0 else None
    if fixed and fixed.bit_count() == 1:
        return left & fixed - 1 if is_mod else shift_right(left, fixed.bit_length() - 1)
    if divisor.lo < 0:
        quotient = _divide_by_any(left, right)
    elif divisor.lo == 0:
        return where(equal(right, 0), 0, e.with_args((left, maximum(right, 1))))
    elif (dividend := facts.range(left)).lo < 0:
        quotient = _divide_by_positive(left, right)
    elif fixed and (product := _divide_by_multiplying(left, int(dividend.hi), fixed)) is not None:
        quotient = product
    else:
        return e
    result = left - quotient * right if is_mod else quotient
    return where(equal(right, 0), 0, result) if divisor.lo <= 0 <= divisor.hi else result


def _largest(value: Expr) -> int:
    return (1 << value.type.bits - 1) - 1


def _divide_by_multiplying(left: Expr, largest: int, divisor: int) -> Expr | None:
    """Return `left * m >> s` if some such form is exact for all of `0..=largest` and does not overflow."""
    for shift in range(1, left.type.bits):
        multiplier = -(-(1 << shift) // divisor)
        if multiplier * largest > _largest(left):
            break
        if (multiplier * divisor - (1 << shift)) * largest < 1 << shift:
            return left * multiplier >> shift
    return None


def _divide_by_positive(left: Expr, right: Expr) -> Expr:
    """Divide a negative `n` as `~(~n // d)`. The mask only lets ranges prove the dividend non-negative."""
    sign = left >> left.type.bits - 1
    return ((left ^ sign) & _largest(left)) // right ^ sign


def _divide_by_any(left: Expr, right: Expr) -> Expr:
    """Return the floored quotient for any divisor but zero."""
    lowest = ~_largest(left)
    size = maximum(unary(Kind.ABS, right), 1)
    down = _divide_by_positive(left, size)
    up = down + convert(left.type, cast(I32, unequal(down * size, left)))
    # The lowest number has no absolute value.
    by_lowest = where(left > 0, -1, convert(left.type, cast(I32, equal(left, lowest))))
    return where(right > 0, down, where(equal(right, lowest), by_lowest, -up))
