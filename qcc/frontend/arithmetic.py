"""The operators: how operands widen, and what integer constants come to."""

from __future__ import annotations

import math

from qcc.frontend.source import Span
from qcc.frontend.syntax_errors import NO_POWER
from qcc.ir import expr as ir
from qcc.ir.analysis.folding import fold
from qcc.ir.casts import decode, encode
from qcc.ir.expr import FALSE, TRUE, Expr, Kind, const
from qcc.ir.types import BOOL, F32, I32, I64, IntType, Type, widened

_ANY_NUMBERS = {
    **{"+": Kind.ADD, "-": Kind.SUB, "*": Kind.MUL},
    **{"<": Kind.LT, "<=": Kind.LE, "==": Kind.EQ, "!=": Kind.NE},
}
_MIRRORED = {">": Kind.LT, ">=": Kind.LE}
_INTEGERS_ONLY = {"//": Kind.FLOORDIV, "%": Kind.MOD, "&": Kind.AND, "|": Kind.OR, "^": Kind.XOR}
SHIFTS = {"<<": Kind.SHL, ">>": Kind.SHR}


def number_of(e: Expr) -> int | float | None:
    """Return the value of a constant, or of a cast of one."""
    if e.kind is Kind.CONST:
        number: int | float = e.value
    elif e.kind is Kind.CAST and e.args[0].kind is Kind.CONST:
        number = decode(e.type, encode(e.type, e.args[0].value, *e.attr)).item()
    else:
        return None
    return number


def widen(e: Expr) -> Expr:
    type_ = widened(e.type)
    if type_ is e.type:
        return e
    number = number_of(e)
    return ir.convert(type_, e) if number is None or math.isnan(number) else const(number, type_)


def widen_to(type_: Type, e: Expr) -> Expr:
    """Convert `e` to `i32`, `i64` or `f32`, no earlier in that order than its own widened type."""
    e = widen(e)
    if e.kind is not Kind.CONST or e.type == type_:
        return ir.convert(type_, e)
    # A large integer would round twice on its way through a Python float.
    return const(e.value if abs(e.value) < 1 << 53 else encode(type_, e.value).item(), type_)


def promote(*operands: Expr) -> list[Expr]:
    types = [widened(operand.type) for operand in operands]
    common = F32 if F32 in types else I64 if I64 in types else I32
    return [widen_to(common, operand) for operand in operands]


def combine(kind: Kind, left: Expr, right: Expr) -> Expr:
    """Apply `kind` to two operands of one type, and fold constants unless the result is a float."""
    return _folded(ir.binary(kind, left, right))


def transform(kind: Kind, operand: Expr) -> Expr:
    """Do as `combine` does, for one operand."""
    return _folded(ir.unary(kind, operand))


def _folded(e: Expr) -> Expr:
    is_constant = e.type != F32 and all(arg.kind is Kind.CONST for arg in e.args)
    return value if is_constant and (value := fold(e)) is not None else e


def truth(e: Expr) -> Expr:
    if e.type == BOOL:
        return e
    e = widen(e)
    return combine(Kind.NE, e, const(0, e.type))


def choose(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    if chosen.type != otherwise.type:
        chosen, otherwise = promote(chosen, otherwise)
    condition = truth(condition)
    # Both sides stay unless all is constant: either may give an index its range.
    if condition.kind is chosen.kind is otherwise.kind is Kind.CONST:
        return chosen if condition.value else otherwise
    return ir.where(condition, chosen, otherwise)


def need_integer(e: Expr, span: Span, wanted: str) -> Expr:
    if not isinstance(e.type, IntType):
        hint = "write // to divide integers" if e.kind is Kind.DIV else "cast it, as in i32(...)"
        raise span.error(f"{wanted}, but this is {e.type}", hint)
    return e


def apply_unary(symbol: str, operand: Expr, span: Span) -> Expr:
    if symbol == "not":
        return transform(Kind.NOT, truth(operand))
    if symbol == "~":
        operand = widen(need_integer(operand, span, "~ takes an integer"))
        return combine(Kind.XOR, operand, const(-1, operand.type))
    return negate(widen(operand)) if symbol == "-" else widen(operand)


def negate(e: Expr) -> Expr:
    return const(-e.value, e.type) if e.kind is Kind.CONST and not math.isnan(e.value) else -e


def apply_binary(symbol: str, left: Expr, right: Expr, spans: tuple[Span, Span]) -> Expr:
    if symbol in _ANY_NUMBERS:
        return combine(_ANY_NUMBERS[symbol], *promote(left, right))
    if symbol in _MIRRORED:
        return combine(_MIRRORED[symbol], *promote(right, left))
    if symbol == "/":
        return widen_to(F32, left) / widen_to(F32, right)
    if symbol == "and":
        return choose(left, truth(right), FALSE)
    if symbol == "or":
        return choose(left, TRUE, truth(right))
    if symbol == "^" and not isinstance(left.type, IntType):
        raise spans[0].error(f"^ takes integers, but this is {left.type}", f"^ is exclusive or; {NO_POWER}")
    for operand, span in zip((left, right), spans, strict=True):
        need_integer(operand, span, f"{symbol} takes integers")
    if symbol in SHIFTS:
        return _shift(SHIFTS[symbol], widen(left), widen(right))
    return combine(_INTEGERS_ONLY[symbol], *promote(left, right))


def _shift(kind: Kind, value: Expr, count: Expr) -> Expr:
    if count.kind is Kind.CONST:
        return combine(kind, value, const(count.value % value.type.bits, value.type))
    if count.type.bits > value.type.bits:
        count = count & value.type.bits - 1  # or the cast would saturate it
    return ir.binary(kind, value, ir.convert(value.type, count))


def ceiling_quotient(a: Expr, b: Expr) -> Expr:
    """Return `cdiv` of two integers of one type, in the plainest form that is right for all values."""
    if a.kind is Kind.CONST and b.kind is Kind.CONST:
        return const(-(-a.value // b.value) if b.value else 0, a.type)
    if a.type == I32 and b.kind is Kind.CONST and b.value > 0:
        return ir.cast(I32, ceiling_quotient(widen_to(I64, a), const(b.value)))
    if a.type == I32 or not _is_size(a):
        return a // b + ir.cast(a.type, truth(a % b))
    if b.kind is Kind.CONST and 0 < b.value <= I32.max:
        return ir.cdiv(a, b.value)
    return ir.cdiv(a, b) if b.kind is Kind.DIM else -(negate(a) // b)


def length_of(lo: Expr, hi: Expr) -> Expr:
    """Return how many values `lo..hi` has, or any number up to 0 if it has none."""
    length = combine(Kind.SUB, hi, lo)
    if _is_size(lo) and _is_size(hi):
        return length
    return ir.where(lo < hi, ir.where(length > 0, length, I64.max), 0)


def _is_size(e: Expr, depth: int = 6) -> bool:
    """Return whether an `i64` is made of sizes and narrower integers, and so is far from wrapping."""
    if e.kind is Kind.CAST:
        return isinstance(e.args[0].type, IntType) and e.args[0].type != I64
    if e.kind is Kind.CONST:
        return bool(abs(e.value) <= I32.max)
    if e.kind in (Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG, Kind.FLOORDIV, Kind.MOD, Kind.MIN, Kind.MAX):
        return depth > 0 and all(_is_size(arg, depth - 1) for arg in e.args)
    return e.kind in (Kind.DIM, Kind.INDEX)
