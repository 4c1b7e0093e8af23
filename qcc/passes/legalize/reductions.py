"""Rewrite float `max`, `min`, `argmax` and `argmin` as integer reductions, which are exact in any order."""

import math

from qcc.ir.expr import (
    ZERO,
    Expr,
    Kind,
    Reduction,
    cdiv,
    convert,
    equal,
    index,
    is_ranked,
    maximum,
    minimum,
    reduce,
    where,
)
from qcc.ir.facts import Facts
from qcc.ir.traverse import rebind, substitute
from qcc.ir.types import F32, I32, I64
from qcc.passes.access import with_bounds
from qcc.passes.legalize.primitives import (
    EXPONENT,
    MAGNITUDE,
    MANTISSA,
    as_bits,
    as_float,
    bits_of,
    has_clear_sign,
)

_BLOCK = 1 << 30


def legalize_reduction(e: Expr, facts: Facts) -> Expr:
    over, operand = e.args[:2]
    if e.attr in ("argmax", "argmin"):
        assert not is_ranked(e), "a rank was not lowered to a sort"
        return _arg_min_max("max" if e.attr == "argmax" else "min", over, operand, facts)
    if e.attr in ("max", "min") and e.type == F32:
        return _min_max(e.attr, over, operand, facts)
    return e


def _min_max(reduction: Reduction, over: Expr, operand: Expr, facts: Facts) -> Expr:
    is_positive = has_clear_sign(operand, facts)
    if is_positive and reduction == "max":
        largest = reduce("max", over, _positive_bits(operand))
        return as_float(maximum(largest, bits_of(-math.inf)))
    # This wraps the NaNs at the losing end round to the winning one, and gives the losing infinity the key
    # that the integer reduction starts from.
    offset = -MANTISSA if reduction == "max" else MANTISSA
    if is_positive:
        return as_float(reduce(reduction, over, _positive_bits(operand) + offset) - offset)
    key = _flip_negative(as_bits(operand)) + offset
    return as_float(_flip_negative(reduce(reduction, over, key) - offset))


def _flip_negative(word: Expr) -> Expr:
    """Turn a float's bits into a key that is ordered as the float is, or back."""
    return word ^ (word >> 31 & MAGNITUDE)


def _positive_bits(operand: Expr) -> Expr:
    return as_bits(operand.args[0]) & MAGNITUDE if operand.kind is Kind.ABS else as_bits(operand)


def _arg_min_max(reduction: Reduction, over: Expr, operand: Expr, facts: Facts) -> Expr:
    key = _rank(reduction, operand, facts) if operand.type == F32 else operand
    again = with_bounds(over, over.lo, over.hi)
    best = reduce(reduction, again, substitute(key, {over: again}))
    # Positions are compared as `i32`s, so a range that may be longer is taken in blocks.
    length = facts.simplify(over.hi - over.lo)
    is_short = facts.range(length).hi <= _BLOCK
    block = index(f"{over.name}_block", 0, cdiv(length, _BLOCK))
    start = over.lo if is_short else over.lo + block * _BLOCK
    within = with_bounds(over, ZERO, length if is_short else minimum(over.hi - start, _BLOCK))
    is_best = equal(substitute(key, {over: start + within}), best)
    place = reduce("min", within, where(is_best, convert(I32, within), _BLOCK))
    first = start + convert(I64, place)
    first = first if is_short else reduce("min", block, where(place < _BLOCK, first, over.hi))
    return first if facts.proves(over.lo < over.hi) else where(over.lo < over.hi, first, -1)


def _rank(reduction: Reduction, operand: Expr, facts: Facts) -> Expr:
    """Return an integer that is ordered as the operand is, with one winning value for all NaNs."""
    is_positive = has_clear_sign(operand, facts)
    key = _positive_bits(operand) if is_positive else _flip_negative(as_bits(operand))
    if not facts.range(operand).nan:
        return key
    if is_positive and reduction == "max":
        return minimum(key, EXPONENT + 1)
    return where(equal(operand, operand), key, MAGNITUDE if reduction == "max" else ~MAGNITUDE)


def from_zero(e: Expr, facts: Facts) -> Expr:
    """Return the reduction `e` over an index that starts at zero."""
    over = e.args[0]
    own = with_bounds(over, ZERO, facts.simplify(maximum(over.hi - over.lo, 0)))
    shifted = e.with_args((own, *[facts.simplify(rebind(arg, {over: over.lo + own})) for arg in e.args[1:]]))
    return where(over.lo < over.hi, over.lo + shifted, -1) if e.attr in ("argmax", "argmin") else shifted
