"""Rules for pointwise nodes whose operands are simple already. Each gives a better node, or None."""

from __future__ import annotations

from collections.abc import Callable

from qcc.ir.analysis.cast_ranges import keeps_value
from qcc.ir.analysis.conditions import negation
from qcc.ir.analysis.division import simplify_division
from qcc.ir.analysis.range import step_of
from qcc.ir.analysis.ranges import Ranges
from qcc.ir.expr import FALSE, TRUE, Expr, Kind, cast, const, unary
from qcc.ir.narrow import truncate
from qcc.ir.polynomial import is_arithmetic
from qcc.ir.traverse import walk
from qcc.ir.types import F32, I32, I64, U32, IntType

Rule = Callable[[Expr, Ranges], Expr | None]

_KEEP_NAN_BITS = (Kind.CONST, Kind.LOAD, Kind.WHERE, Kind.BITCAST, Kind.FROM_CODE, Kind.READ, Kind.VARIABLE)
_INDEX_KINDS = (Kind.DIM, Kind.INDEX, Kind.FLOORDIV, Kind.MOD, Kind.MIN, Kind.MAX)


def _is(e: Expr, value: float) -> bool:
    return e is const(value, e.type)


def _as_computed(e: Expr, ranges: Ranges) -> Expr | None:
    """Return `e` in place of arithmetic that only copies it, unless that would let a NaN keep its bits."""
    return e if e.kind not in _KEEP_NAN_BITS or not ranges.of(e).nan else None


def _add(e: Expr, ranges: Ranges) -> Expr | None:
    for zero, other in (e.args, e.args[::-1]):
        if _is(zero, -0.0) or (_is(zero, 0) and _is_never_minus_zero(other, ranges)):
            return _as_computed(other, ranges)
    return _gather_constants(e)


def _is_never_minus_zero(e: Expr, ranges: Ranges) -> bool:
    is_from_integer = e.kind is Kind.CAST and isinstance(e.args[0].type, IntType)
    return is_from_integer or e.kind is Kind.ABS or not ranges.of(e).holds(0)


def _subtract(e: Expr, ranges: Ranges) -> Expr | None:
    left, right = e.args
    if _is(right, 0):
        return _as_computed(left, ranges)
    return const(0, e.type) if left is right and e.type != F32 else _gather_constants(e)


def _offset(e: Expr) -> tuple[Expr, int] | None:
    if e.kind in (Kind.ADD, Kind.SUB) and e.args[1].kind is Kind.CONST:
        return e.args[0], e.args[1].value * (1 if e.kind is Kind.ADD else -1)
    return None


def _gather_constants(e: Expr) -> Expr | None:
    """`a - 8 + 8` is `a`, for integers."""
    if e.type == I32 and (outer := _offset(e)) and (inner := _offset(outer[0])):
        total = outer[1] + inner[1]
        return inner[0] + total if total >= 0 else inner[0] - -total
    return None


def _multiply(e: Expr, ranges: Ranges) -> Expr | None:
    for one, other in (e.args, e.args[::-1]):
        if _is(one, 1):
            return _as_computed(other, ranges)
    return None


def _divide(e: Expr, ranges: Ranges) -> Expr | None:
    left, right = e.args
    is_normal = right.kind is Kind.CONST and 2.0**-126 <= abs(right.value) <= 2.0**126
    return left * (1 / right.value) if is_normal and step_of(right.value) == abs(right.value) else None


def _floor_divide(e: Expr, ranges: Ranges) -> Expr | None:
    left, right = e.args
    if e.type == I64:
        return simplify_division(e, ranges.prover)
    if e.kind is Kind.FLOORDIV:
        return left if _is(right, 1) else None
    return left if ranges.of(left).within(0, ranges.of(right).lo - 1) else None


def _negate(e: Expr, ranges: Ranges) -> Expr | None:
    return _as_computed(e.args[0].args[0], ranges) if e.args[0].kind is Kind.NEG else None


def _absolute(e: Expr, ranges: Ranges) -> Expr | None:
    (operand,) = e.args
    if operand.kind in (Kind.NEG, Kind.ABS):
        return e.with_args(operand.args)
    is_plain = ranges.of(operand).lo >= 0 and (e.type != F32 or _is_never_minus_zero(operand, ranges))
    return _as_computed(operand, ranges) if is_plain else None


def _popcount(e: Expr, ranges: Ranges) -> Expr | None:
    """Count the bits of a `u32` in 32-bit lanes."""
    is_wide = e.type == I64 and ranges.of(e.args[0]).fits(U32)
    return cast(I64, unary(Kind.POPCOUNT, truncate(e.args[0], ranges.of))) if is_wide else None


def _extreme(e: Expr, ranges: Ranges) -> Expr | None:
    for kept, dropped in (e.args, e.args[::-1]):
        low, high = (kept, dropped) if e.kind is Kind.MIN else (dropped, kept)
        if kept is dropped:
            return _as_computed(kept, ranges)
        if e.type != F32:
            if ranges.of(low <= high).lo:
                return kept
        elif not ranges.of(dropped).nan:
            top, bottom = ranges.of(low).hi, ranges.of(high).lo
            if top < bottom or top == bottom != 0:
                return _as_computed(kept, ranges)
    return None


def _is_position(e: Expr, ranges: Ranges) -> bool:
    """Return whether `e` is non-negative arithmetic on indices and dimensions, and not on data."""
    nodes = walk(e, enter=lambda node: node.kind is not Kind.INDEX)
    return ranges.of(e).lo >= 0 and all(node.kind in _INDEX_KINDS or is_arithmetic(node) for node in nodes)


def _shift(e: Expr, ranges: Ranges) -> Expr | None:
    left, right = e.args
    if right.kind is not Kind.CONST:
        return None
    count = right.value % e.type.bits
    if not count:
        return left
    return left // (1 << count) if e.kind is Kind.SHR and count < 63 and _is_position(left, ranges) else None


def _and(e: Expr, ranges: Ranges) -> Expr | None:
    for other, mask in (e.args, e.args[::-1]):
        if other is mask or _is(mask, -1):
            return other
        if mask.kind is Kind.CONST and mask.value >= 0 and mask.value & mask.value + 1 == 0:
            if ranges.of(other).within(0, mask.value):
                return other
            if e.type == I64 and mask.value < I64.max and _is_position(other, ranges):
                return other % int(mask.value + 1)
            if other.kind is Kind.SHR and other.args[0].kind is Kind.CONST:
                return _repeated_field(other, mask.value, ranges)
    return None


def _repeated_field(shift: Expr, mask: int, ranges: Ranges) -> Expr | None:
    """`0x88 >> 4 * i & 15` is 8 for either `i`."""
    word, counts = shift.args[0].value, ranges.of(shift.args[1])
    if not counts.within(0, shift.type.bits - 1):
        return None
    fields = {word >> at & mask for at in range(counts.lo, counts.hi + 1) if at % max(counts.step, 1) == 0}
    return const(fields.pop(), shift.type) if len(fields) == 1 else None


def _or(e: Expr, ranges: Ranges) -> Expr | None:
    left, right = e.args
    if left is right:
        return left if e.kind is Kind.OR else const(0, e.type)
    return left if _is(right, 0) else right if _is(left, 0) else None


def _where(e: Expr, ranges: Ranges) -> Expr | None:
    test, chosen, otherwise = e.args
    if test.kind is Kind.CONST or chosen is otherwise:
        return otherwise if test is FALSE else chosen
    if test.kind is Kind.NOT:
        return e.with_args((test.args[0], otherwise, chosen))
    if chosen is TRUE and otherwise is FALSE:
        return test
    return negation(test) if chosen is FALSE and otherwise is TRUE else None


def _whole(e: Expr, ranges: Ranges) -> Expr | None:
    return _as_computed(e.args[0], ranges) if ranges.of(e.args[0]).step >= 1 else None


def _cast(e: Expr, ranges: Ranges) -> Expr | None:
    (operand,) = e.args
    if operand.type == e.type and _is_lossless(e, ranges):
        return _as_computed(operand, ranges)
    if operand.kind is not Kind.CAST:
        return None
    source = operand.args[0]
    if source.type == I64 and operand.type == I32 and e.type != I64:
        return None  # it was put there to keep the rest out of 64 bits
    values, middle = ranges.of(source), operand.type
    # Between integers it does not matter that the sign of zero is lost.
    is_whole = isinstance(middle, IntType) and values.fits(middle) and values.step >= 1
    is_lossless = (is_whole and isinstance(e.type, IntType)) or _is_lossless(operand, ranges)
    return cast(e.type, source, *e.attr) if is_lossless else None


def _is_lossless(e: Expr, ranges: Ranges) -> bool:
    return keeps_value(e.args[0].type, ranges.of(e.args[0]), e.type, e.attr)


def _bitcast(e: Expr, ranges: Ranges) -> Expr | None:
    (operand,) = e.args
    return operand if operand.type == e.type and not ranges.of(operand).nan else None


def _code(e: Expr, ranges: Ranges) -> Expr | None:
    (operand,) = e.args
    inverse = Kind.FROM_CODE if e.kind is Kind.CODE else Kind.CODE
    return operand.args[0] if operand.kind is inverse and operand.args[0].type == e.type else None


RULES: dict[Kind, Rule] = {
    **{Kind.ADD: _add, Kind.SUB: _subtract, Kind.MUL: _multiply, Kind.DIV: _divide},
    **{Kind.FLOORDIV: _floor_divide, Kind.MOD: _floor_divide, Kind.NEG: _negate, Kind.ABS: _absolute},
    **{Kind.MIN: _extreme, Kind.MAX: _extreme, Kind.SHL: _shift, Kind.SHR: _shift},
    **{Kind.AND: _and, Kind.OR: _or, Kind.XOR: _or, Kind.WHERE: _where},
    **{Kind.FLOOR: _whole, Kind.CEIL: _whole, Kind.ROUND: _whole},
    **{Kind.CAST: _cast, Kind.BITCAST: _bitcast, Kind.CODE: _code, Kind.FROM_CODE: _code},
    Kind.POPCOUNT: _popcount,
    Kind.NOT: lambda e, _: negation(e.args[0]),
}
