"""Legalize a cast as an exact widening and then a narrowing, and a bitcast by fixing the unused bits."""

from qcc.ir.expr import CastMode, Expr, Kind, cast, code, const, convert, from_code, intrinsic, unequal, where
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine
from qcc.ir.types import BOOL, F32, I8, I16, I32, I64, FloatType, IntType, TableType, Type
from qcc.passes.legalize.code_books import encode_code_book
from qcc.passes.legalize.decoding import decode
from qcc.passes.legalize.encoding import encode_float
from qcc.passes.legalize.integers import (
    float_to_integer,
    integer_to_float,
    integer_to_integer,
    round_to_i32,
    widen_integer,
)
from qcc.passes.legalize.primitives import as_bits, as_float, clamp, has_clear_sign, sign_extend, unless_nan
from qcc.passes.legalize.tapered import encode_tapered

_ZERO_IF_NAN = "zero_if_nan"


def legalize_cast(e: Expr, facts: Facts, machine: Machine) -> Expr:
    (operand,), type_ = e.args, e.type
    mode: CastMode = e.attr
    if isinstance(type_, IntType) and type_ != BOOL and operand.kind is Kind.ROUND:
        return cast(type_, operand.args[0])
    if (number := _without_nan_test(operand)) is not operand:
        if isinstance(type_, IntType) and type_ != BOOL:
            return e.with_args((number,))
        if isinstance(type_, FloatType) and type_.bits <= 8 and _ZERO_IF_NAN not in machine.intrinsics:
            # Chosen last, the zero does not hold up the encoding.
            encoded = encode_float(type_, number, mode, facts.range(operand), False, machine)
            zero = facts.simplify(code(e.with_args((operand.args[1],))))
            return from_code(type_, unless_nan(number, code(encoded), zero))
    if operand.type == BOOL and type_ in (BOOL, I32):
        return operand if type_ == BOOL else e
    known = facts.range(operand)
    if isinstance(operand.type, IntType):
        value = widen_integer(operand, known)
        if isinstance(type_, IntType) and type_ != BOOL:
            return _same_or(e, integer_to_integer(type_, value, known))
    else:
        value = decode(operand, known, machine)
    if type_ == BOOL:
        return unequal(value, 0)
    if isinstance(type_, IntType):
        return float_to_integer(type_, value, mode.rounding, known)
    if operand.type == BOOL:
        value = where(operand, const(1, F32), 0)
    elif type_ == F32 and value.type != F32:
        return _same_or(e, integer_to_float(value, mode.rounding, known))
    value = convert(F32, value)
    if isinstance(type_, FloatType):
        return encode_float(type_, value, mode, known, has_clear_sign(operand, facts), machine)
    assert isinstance(type_, TableType)
    if type_.is_float:
        return from_code(type_, encode_tapered(type_, value, mode, known, machine))
    return from_code(type_, encode_code_book(type_, value, known, machine))


def stored_bits(e: Expr, facts: Facts) -> Expr:
    """Return an expression whose lowest `e.type.bits` bits are those of `e`. The others may differ."""
    if e.kind is not Kind.CAST or e.args[0].type != F32 or e.type not in (I8, I16):
        return e
    assert isinstance(e.type, IntType)
    value = _without_nan_test(e.args[0])
    if value.kind is Kind.ROUND or e.attr.rounding == "away":
        return e
    # A NaN passes the clamps, and becomes 0 or `I32.min`.
    return round_to_i32(clamp(e.type, value, facts.range(value)), e.attr.rounding)


def plainly_rounded(e: Expr) -> Expr | None:
    """Return an `f32` whose cast in the default mode is `e`, or None."""
    if e.kind is not Kind.CAST or e.args[0].type != F32 or e is not cast(e.type, e.args[0]):
        return None
    return _without_nan_test(e.args[0]) if isinstance(e.type, IntType) else e.args[0]


def legalize_nan_test(e: Expr, machine: Machine) -> Expr:
    number = _without_nan_test(e) if _ZERO_IF_NAN in machine.intrinsics else e
    return e if number is e else intrinsic(_ZERO_IF_NAN, F32, number)


def _without_nan_test(e: Expr) -> Expr:
    """Return the `v` of `where(isnan(v), 0, v)`, and any other `e` as it is."""
    chooses_zero = e.kind is Kind.WHERE and e.args[1] is const(0, F32)
    return e.args[2] if chooses_zero and e.args[0] is unequal(e.args[2], e.args[2]) else e


def _same_or(e: Expr, legalized: Expr) -> Expr:
    """Return `e` if `legalized` differs only in its mode, so that a primitive cast stays the same node."""
    return e if (legalized.kind, legalized.type, legalized.args) == (e.kind, e.type, e.args) else legalized


def legalize_bitcast(e: Expr) -> Expr:
    (operand,), type_ = e.args, e.type
    source = operand.type
    if source == type_:
        return operand
    if {source, type_} == {I32, F32}:
        return e
    assert I64 not in (source, type_)
    word = convert(I32, operand) if source == BOOL else code(operand)
    if source == F32:
        word = as_bits(word)
    if type_ == F32:
        return as_float(word)
    if type_ == BOOL:
        return unequal(word, 0)
    if type_.bits < 32 and _is_signed_integer(type_):
        word = sign_extend(word, type_.bits)
    elif type_.bits < 32 and (_is_signed_integer(source) or type_.bits < source.bits):
        word = word & (1 << type_.bits) - 1
    return from_code(type_, word)


def _is_signed_integer(type_: Type) -> bool:
    return isinstance(type_, IntType) and type_.signed
