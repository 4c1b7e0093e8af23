"""Decode the code of a narrow float or a code book to its `f32`.

No route multiplies an `f32` subnormal unless the value is one: that is slow on some CPUs.
"""

import math

from qcc.ir.expr import Expr, code, equal, fma, maximum, where
from qcc.ir.facts import Range
from qcc.ir.machine import Machine
from qcc.ir.types import F16, F32, I32, FloatType, TableType
from qcc.passes.legalize.primitives import (
    BIAS,
    MANTISSA_BITS,
    SIGN,
    as_bits,
    as_float,
    bits_of,
    half_to_float,
    has_exponent_of,
    lesser,
    lookup,
    offset,
    permutes,
    select_bits,
    shift_left,
)


def decode(operand: Expr, known: Range, machine: Machine) -> Expr:
    type_, word = operand.type, code(operand)
    if type_ == F32:
        return operand
    assert isinstance(type_, FloatType | TableType)
    codes = 1 << type_.bits
    if isinstance(type_, TableType) and type_.is_float and permutes(codes // 8, machine):
        return _tapered(type_, word, known)
    if isinstance(type_, TableType) or permutes(codes, machine):
        return lookup(f"{type_.name}_values", F32, [type_.decode(each) for each in range(codes)], word)
    if has_exponent_of(type_, F32):
        return as_float(shift_left(word, F32.man - type_.man))
    if has_exponent_of(type_, F16):
        return half_to_float(shift_left(word, F16.man - type_.man))
    if not type_.signed:
        value = _power_of_two(type_, word)
    elif not _fits_f16(type_):
        value = _through_f32(type_, word)
    elif type_.special == "fn" and type_.exp == F16.exp - 1 and type_.man and known.nan:
        # Adding 1 flips the sign bit of the NaN codes alone. Then either sign of NaN has the exponent's
        # top bit set, and the sign of any other code has moved up by one place. A NaN needs a mantissa.
        return _scale_f16(type_, word + (word + 1 & _sign_bit(type_)) << F16.man - type_.man)
    else:
        value = _through_f16(type_, word)
    return _with_specials(type_, word, value, known)


def _tapered(type_: TableType, word: Expr, known: Range) -> Expr:
    """Look up the 16-bit magnitude in two tables of pairs, and add the sign. The sign bit alone is NaN."""
    sign = 1 << type_.bits - 1
    bits, length = [bits_of(value) for value in type_.values[:sign]], sign // 4
    assert not any(each & 0xFFFF for each in bits) and math.isnan(type_.values[sign])
    pairs = [high | low >> 16 for low, high in zip(bits[: 2 * length], bits[2 * length :], strict=True)]
    tables = pairs[:length], pairs[length:]
    first, second = (lookup(f"{type_.name}_pairs", I32, table, word & length - 1) for table in tables)
    pair = where(equal(word & length, 0), first, second)
    magnitude = where(equal(word & 2 * length, 0), pair << 16, pair)
    value = as_float(select_bits(0x7FFF0000, magnitude, word << 32 - type_.bits))
    return where(equal(word, sign), math.nan, value) if known.nan else value


def _sign_bit(type_: FloatType) -> int:
    return 1 << type_.exp + type_.man


def _power_of_two(type_: FloatType, word: Expr) -> Expr:
    """Decode a bare exponent. The lowest may stand for the first power of two that is subnormal in `f32`."""
    assert type_.man == 0 and type_.bias <= BIAS
    bits = offset(word, BIAS - type_.bias) << MANTISSA_BITS
    return as_float(maximum(bits, bits_of(type_.min)))


def _fits_f16(type_: FloatType) -> bool:
    """Return whether the fields stay finite in an `f16`, and one normal factor corrects the bias."""
    return type_.exp < F16.exp and type_.man <= F16.man and abs(F16.bias - type_.bias) < BIAS


def _through_f16(type_: FloatType, word: Expr) -> Expr:
    sign, gap, low = _sign_bit(type_), F16.exp - type_.exp, F16.man - type_.man
    if gap == 1:
        return _scale_f16(type_, shift_left(word + (word & sign), low))
    spread = word << 32 - type_.bits >> 16 + gap
    return _scale_f16(type_, spread & (_sign_bit(F16) | sign - 1 << low))


def _scale_f16(type_: FloatType, f16_code: Expr) -> Expr:
    return half_to_float(f16_code) * math.ldexp(1, F16.bias - type_.bias)


def _through_f32(type_: FloatType, word: Expr) -> Expr:
    fields = shift_left(word & _sign_bit(type_) - 1, MANTISSA_BITS - type_.man)
    magnitude = as_float(offset(fields, BIAS - type_.bias << MANTISSA_BITS))
    if type_.bias < BIAS:
        # A subnormal was given a leading 1; doubling it and taking that away gives the smaller number.
        magnitude = lesser(magnitude, fma(magnitude, 2, -math.ldexp(1, 1 - type_.bias)))
    elif type_.bias > BIAS:
        tiny = as_float(fields) * math.ldexp(1, BIAS - type_.bias)
        magnitude = where(fields < type_.bias - BIAS + 1 << MANTISSA_BITS, tiny, magnitude)
    return as_float(as_bits(magnitude) | word << 32 - type_.bits & SIGN)


def _with_specials(type_: FloatType, word: Expr, value: Expr, known: Range) -> Expr:
    """Correct `value` for the codes of infinity and NaN, of which it has only the sign right."""
    sign = _sign_bit(type_)
    magnitude = word & sign - 1 if type_.signed else word
    if type_.special == "ieee" and known.magnitude == math.inf:
        infinity = as_float(as_bits(value) & SIGN | bits_of(math.inf))
        value = where(equal(magnitude, type_.max_code + 1), infinity, value)
    if not known.nan or type_.special == "none":
        return value
    if type_.special == "fnuz":
        return where(equal(word, sign), math.nan, value)
    return where(magnitude > type_.max_code + (type_.special == "ieee"), math.nan, value)
