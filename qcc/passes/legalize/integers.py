"""Legalize casts to and from integer types. All of them saturate, and take NaN to 0."""

from qcc.ir.expr import (
    Expr,
    Kind,
    Rounding,
    cast,
    code,
    convert,
    equal,
    from_code,
    intrinsic,
    maximum,
    minimum,
    unary,
    where,
)
from qcc.ir.facts import Range
from qcc.ir.types import BOOL, F32, I32, I64, U32, IntType
from qcc.passes.legalize.primitives import (
    BIAS,
    MANTISSA_BITS,
    SIGN,
    as_bits,
    as_float,
    bits_of,
    greater,
    lesser,
    sign_extend,
    unless_nan,
)


def widen_integer(operand: Expr, known: Range) -> Expr:
    """Return the number as an `i32` if its register holds it as one, else as an `i64`."""
    if operand.type == BOOL:
        return cast(I32, operand)
    if operand.type == U32 and known.hi > I32.max:
        return cast(I64, code(operand)) & U32.max
    return code(operand)


def integer_to_integer(type_: IntType, value: Expr, known: Range) -> Expr:
    if known.lo < type_.min:
        value = maximum(value, type_.min)
    if known.hi > type_.max:
        value = minimum(value, type_.max)
    if type_ == I64:
        return convert(I64, value)
    if min(known.hi, type_.max) > I32.max:
        value = sign_extend(value, 32)
    return from_code(type_, convert(I32, value))


def float_to_integer(type_: IntType, value: Expr, rounding: Rounding, known: Range) -> Expr:
    if known.step >= 1:
        rounding = "trunc"
    lo, hi = max(known.lo, type_.min), min(known.hi, type_.max)
    if lo < I32.min or hi > I32.max:
        return _to_i64(value, rounding) if type_ == I64 else from_code(type_, _to_u32(value, rounding))
    # `greater` takes NaN to its second operand, which for an unsigned type is the answer.
    clamped = value
    if known.lo < type_.min or (known.nan and not type_.signed):
        clamped = greater(clamped, type_.min)
    if known.hi <= type_.max:
        word = round_to_i32(clamped, rounding)
    elif type_ == I32:  # whose largest value is not an f32
        word = where(value < 2.0**31, round_to_i32(clamped, rounding), I32.max)
    else:
        word = round_to_i32(lesser(clamped, type_.max), rounding)
    if known.nan and type_.signed:
        word = unless_nan(value, word, 0)
    return cast(I64, word) if type_ == I64 else from_code(type_, word)


def round_to_i32(value: Expr, rounding: Rounding) -> Expr:
    """Round a float in the range of `i32` to an `i32`."""
    match rounding:
        case "even":
            return intrinsic("round_to_int", I32, value)
        case "floor" | "ceil":
            value = unary(Kind.FLOOR if rounding == "floor" else Kind.CEIL, value)
        case "away":
            # Adding a whole half would round the float just below it up to 1.
            value = value + as_float(as_bits(value) & SIGN | bits_of(0.5) - 1)
    return intrinsic("truncate_to_int", I32, value)


def _to_u32(value: Expr, rounding: Rounding) -> Expr:
    positive = greater(value, 0)
    wrapped = where(positive < 2.0**31, positive, positive - 2.0**32)
    return where(positive < 2.0**32, round_to_i32(wrapped, rounding), -1)


def _to_i64(value: Expr, rounding: Rounding) -> Expr:
    result = _wrap_to_i64(lesser(greater(value, I64.min), 2.0**63), rounding)
    return unless_nan(value, where(value < 2.0**63, result, I64.max), 0)


def _wrap_to_i64(value: Expr, rounding: Rounding) -> Expr:
    """Scale a large value, which is whole, down into an `i32`, and shift the result back up."""
    word = as_bits(value)
    excess = maximum((word >> MANTISSA_BITS & 0xFF) - (BIAS + 30), 0)
    scaled = round_to_i32(as_float(word - (excess << MANTISSA_BITS)), rounding)
    return cast(I64, scaled) << (cast(I64, excess) & 63)


def integer_to_float(value: Expr, rounding: Rounding, known: Range) -> Expr:
    """Convert to the nearest even `f32`, then step by at most one ulp for any other rounding."""
    nearest = cast(F32, value)
    if rounding == "even" or known.magnitude <= 2 << MANTISSA_BITS:
        return nearest
    word, negative = as_bits(nearest), value < 0
    error = convert(I64, value) - _wrap_to_i64(nearest, "trunc")
    shortfall = where(negative, -error, error)
    inward = where(shortfall < 0, word - 1, word)
    outward = where(shortfall > 0, word + 1, word)
    match rounding:
        case "trunc":
            return as_float(inward)
        case "floor":
            return as_float(where(negative, outward, inward))
        case "ceil":
            return as_float(where(negative, inward, outward))
    gap = _wrap_to_i64(as_float(outward) - nearest, "trunc")
    return as_float(where(equal(error + error, gap), outward, word))
