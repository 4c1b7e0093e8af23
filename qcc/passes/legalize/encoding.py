"""Encode an `f32` as the code of a float format, rounding once."""

import math
from fractions import Fraction

from qcc.ir.expr import (
    CastMode,
    Expr,
    Kind,
    Operand,
    Rounding,
    cast,
    const,
    equal,
    fma,
    from_code,
    intrinsic,
    maximum,
    minimum,
    where,
)
from qcc.ir.facts import Range
from qcc.ir.machine import Machine
from qcc.ir.types import F16, F32, I32, FloatType
from qcc.passes.legalize.primitives import (
    BIAS,
    EXPONENT,
    MANTISSA,
    MANTISSA_BITS,
    absolute,
    as_bits,
    as_float,
    bits_of,
    clamp,
    has_exponent_of,
    least_above,
    lesser,
    lookup,
    select_bits,
    shift_right_unsigned,
    unless_nan,
)

_BINADES = 16  # in a table that one register holds


def encode_float(
    type_: FloatType, value: Expr, mode: CastMode, known: Range, is_positive: bool, machine: Machine
) -> Expr:
    """Return `value` as a `type_`. `is_positive` says that its sign bit is clear."""
    limited = clamp(type_, value, known) if mode.saturate else value
    if type_ == F32:
        return limited
    if has_exponent_of(type_, F16) and type_.man == F16.man and mode.rounding == "even":
        return from_code(type_, intrinsic("float_to_half", I32, limited))
    if has_exponent_of(type_, F32) and type_.man > 0:
        bits = as_bits(limited)
        word = _drop_bits(type_, bits, const(F32.man - type_.man, I32), mode.rounding, bits < 0)
    elif not type_.signed:
        word = _power_of_two(type_, value, mode)
    else:
        return from_code(type_, _signed(type_, value, mode, known, is_positive, machine))
    return from_code(type_, unless_nan(value, word, _nan_code(type_)) if known.nan else word)


def _nan_code(type_: FloatType) -> int:
    """Return the code of the positive quiet NaN, or of +0 if there is none."""
    if type_.special == "none" or (type_.special == "ieee" and not type_.man):
        return 0
    return type_.max_code + 1 + ((1 << type_.man) // 2 if type_.special == "ieee" else 0)


def _power_of_two(type_: FloatType, value: Expr, mode: CastMode) -> Expr:
    """Encode a bare exponent with the bias of `f32`, so that code 0 is subnormal there. Ties go up."""
    assert type_.man == 0 and type_.bias == BIAS
    half, lowest = 1 << MANTISSA_BITS - 1, bits_of(type_.min)
    bits = minimum(as_bits(value), bits_of(type_.max)) if mode.saturate else as_bits(value)
    if mode.rounding in ("floor", "trunc"):
        return maximum(bits, 0) >> MANTISSA_BITS
    increment, first = (MANTISSA, lowest + 1) if mode.rounding == "ceil" else (half, lowest + half // 2)
    return where(bits < first, 0, bits + increment >> MANTISSA_BITS)


def _signed(
    type_: FloatType, value: Expr, mode: CastMode, known: Range, is_positive: bool, machine: Machine
) -> Expr:
    clamped = size = value if is_positive else absolute(value)
    negative, may_overflow = as_bits(value) < 0, known.magnitude > type_.max
    if may_overflow and not is_positive and "lesser_magnitude" in machine.intrinsics:
        clamped = intrinsic("lesser_magnitude", F32, value, const(type_.max, F32))  # anything for a NaN
    elif may_overflow:
        clamped = lesser(size, type_.max)
    if mode.rounding in ("even", "away") and _fits_adder(type_):
        magnitude = _round_by_adding(type_, clamped, mode.rounding, machine)
    else:
        magnitude = _round_by_shifting(type_, clamped, mode.rounding, negative)
    if may_overflow and not mode.saturate and type_.special != "none":
        fits = size <= _overflow_limit(type_, mode.rounding, negative)
        if type_.special != "ieee":
            return where(fits, _with_sign(type_, magnitude, value, is_positive), _nan_code(type_))
        magnitude = where(fits, magnitude, type_.max_code + 1)
    word = _with_sign(type_, magnitude, value, is_positive)
    return unless_nan(value, word, _nan_code(type_)) if known.nan else word


def _with_sign(type_: FloatType, magnitude: Expr, value: Expr, is_positive: bool) -> Expr:
    """Put the sign of `value` above the fields of `magnitude`, whose higher bits may be anything."""
    fields = (1 << type_.bits - 1) - 1
    if is_positive:
        return magnitude & fields
    word = select_bits(fields, magnitude, shift_right_unsigned(as_bits(value), 32 - type_.bits))
    return where(equal(word, fields + 1), 0, word) if type_.special == "fnuz" else word


def split_sign(word: Expr) -> tuple[Expr, Expr] | None:
    """Undo `_with_sign` for a byte: return its magnitude and the word whose top bit is its sign, or None."""
    if word.kind is not Kind.XOR or [arg.kind for arg in word.args] != [Kind.INTRINSIC, Kind.AND]:
        return None
    signed, mixed = word.args[0].args[0], word.args[1].args[0]
    if signed.type != I32 or mixed.kind is not Kind.XOR:
        return None
    is_byte = word is select_bits(0x7F, mixed.args[1], shift_right_unsigned(signed, 24))
    return (mixed.args[1], signed) if is_byte else None


def _overflow_limit(type_: FloatType, rounding: Rounding, negative: Expr) -> Operand:
    """Return the largest magnitude that rounds to a finite value."""
    if rounding in ("floor", "ceil"):
        limits = (type_.max, F32.max) if rounding == "floor" else (F32.max, type_.max)
        return where(negative, const(limits[0], F32), limits[1])
    if rounding == "trunc":
        return F32.max
    exponent = max(type_.max_code >> type_.man, 1) - type_.bias
    tie = type_.max + math.ldexp(1, exponent - type_.man - 1)
    tie_stays = rounding == "even" and type_.man > 0 and type_.max_code % 2 == 0
    return -least_above(-Fraction(tie), inclusive=tie_stays)


def _lowest_exponent(type_: FloatType) -> int:
    """Return the `f32` exponent field of the smallest normal value."""
    return BIAS + 1 - type_.bias


def _fits_adder(type_: FloatType) -> bool:
    """Return whether `_round_by_adding` has room for the code and for its power of two."""
    dropped = MANTISSA_BITS - type_.man
    largest = max(type_.max, math.ldexp(1, 1 - type_.bias))
    in_range = _lowest_exponent(type_) >= 1 and math.ldexp(largest, dropped) < F32.max
    return in_range and type_.man > 0 and type_.bits < dropped


def _round_by_adding(type_: FloatType, size: Expr, rounding: Rounding, machine: Machine) -> Expr:
    """Add a power of two so large that the sum's last place is the format's, and let the CPU round.

    The sum's low bits are then the significand, and its exponent is added to them. The constant that turns
    this into the code rides in the low bits of the power of two.
    """
    dropped, lowest = MANTISSA_BITS - type_.man, _lowest_exponent(type_)
    # Setting the lowest bit breaks every tie upwards. It makes zero subnormal, which would slow an FMA.
    nudged = size if rounding == "even" else as_float(as_bits(size) | 1)
    if type_.max_code >> type_.man <= _BINADES <= machine.lanes:
        return as_bits(_power_from_table(type_, size) + nudged)
    binade = as_float(maximum(as_bits(size) & EXPONENT, lowest << MANTISSA_BITS))
    correction = -(lowest + dropped << type_.man) % (1 << type_.bits - 1)
    factor = F32.decode(BIAS + dropped << MANTISSA_BITS | correction)
    total = fma(binade, factor, size) if rounding == "even" else binade * factor + nudged
    return as_bits(total) + (as_bits(total) >> dropped)


def _power_from_table(type_: FloatType, size: Expr) -> Expr:
    """Look up the power of two for `_round_by_adding`. Its low bits hold the code but for the significand."""
    dropped, lowest = MANTISSA_BITS - type_.man, _lowest_exponent(type_)
    binades = sorted(range(lowest, lowest + _BINADES), key=lambda binade: binade % _BINADES)
    powers = [binade + dropped << MANTISSA_BITS | binade - lowest << type_.man for binade in binades]
    binade = maximum(as_bits(size) >> MANTISSA_BITS, lowest)
    return as_float(lookup(f"{type_.name}_powers", I32, powers, binade & _BINADES - 1))


def _round_by_shifting(type_: FloatType, size: Expr, rounding: Rounding, negative: Expr) -> Expr:
    """Rebias the bits and shift them right; a subnormal result keeps its leading 1, and shifts further."""
    bits, lowest = as_bits(size), _lowest_exponent(type_)
    if lowest >= 1:
        exponent = minimum(maximum(bits >> MANTISSA_BITS, 1), lowest)
    else:
        # The format is normal where f32 is not, so normalise: such bits count units of 2 ** -149.
        units = as_bits(cast(F32, bits)) - (149 << MANTISSA_BITS)
        bits = where(bits <= MANTISSA, units, bits)
        exponent = minimum(bits >> MANTISSA_BITS, lowest)
    rebiased = bits - (exponent - 1 << MANTISSA_BITS)
    count = minimum(lowest + MANTISSA_BITS - type_.man - exponent, MANTISSA_BITS + 2)
    magnitude = _drop_bits(type_, rebiased, count, rounding, negative)
    return magnitude if lowest >= 1 else where(equal(size, 0), 0, magnitude)


def _drop_bits(type_: FloatType, bits: Expr, count: Expr, rounding: Rounding, negative: Expr) -> Expr:
    """Shift a magnitude right by `count`, rounding as its sign requires."""
    kept = shift_right_unsigned(bits, count)
    if rounding == "trunc":
        return kept
    is_fixed = count.kind is Kind.CONST
    if is_fixed:
        dropped = const((1 << count.value) - 1, I32)
    else:
        dropped = shift_right_unsigned(const(I32.max, I32), 31 - count)
    if rounding in ("floor", "ceil"):
        increment = where(negative, dropped, 0) if rounding == "floor" else where(negative, 0, dropped)
    else:
        # With no mantissa, the significand of every normal value is odd.
        tie_goes_up = 1 if rounding == "away" else kept & 1 if type_.man else minimum(kept, 1)
        if is_fixed and count.value:
            increment = const(dropped.value >> 1, I32) + tie_goes_up
        else:
            increment = dropped + tie_goes_up >> 1
    return shift_right_unsigned(bits + increment, count)
