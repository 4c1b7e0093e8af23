"""Four small floats in a word, decoded together into the two bytes of their `bf16`s.

Where byte tables are long enough, each byte is looked up. Elsewhere shifts give it for a normal number, and
a short table mends the few codes at either end: the subnormals, infinity and NaN.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from qcc.ir.expr import Expr, Kind, const, from_code, intrinsic
from qcc.ir.machine import Machine
from qcc.ir.types import F16, F32, I32, FloatType, IntType, TableType, Type
from qcc.passes.legalize.primitives import (
    BIAS,
    as_float,
    bits_of,
    has_exponent_of,
    lookup_bytes,
    offset,
    repeated,
    select_bits,
    shift_right_unsigned,
)

PAIR = "decoded_pair"
LOOK_UP = "permute_bytes_of_two"
ENTRIES = 128
_LAST_MEND = 15  # the entry of a short table that all normal numbers share


class _Mends(NamedTuple):
    """Entry `i` is for the magnitude `i - turn`, modulo 128."""

    turn: int
    low: bytes  # flips bits
    high: bytes  # is added


def fits_bf16(type_: Type) -> bool:
    if isinstance(type_, IntType):
        return type_.bits <= 8
    return type_.bits <= 8 and _halves(type_) is not None


def can_look_up(type_: Type, machine: Machine) -> bool:
    has_room = LOOK_UP in machine.intrinsics and 8 * machine.lanes >= ENTRIES
    return has_room and not isinstance(type_, IntType) and type_.bits <= 8 and magnitudes(type_) is not None


def decodes_words(type_: Type, machine: Machine) -> bool:
    return can_look_up(type_, machine) or ("min_bytes" in machine.intrinsics and _mends(type_) is not None)


@lru_cache(maxsize=64)
def _halves(type_: Type) -> tuple[int | None, ...] | None:
    """The `bf16` of each code, or None for NaN; if all are exact."""
    assert isinstance(type_, FloatType | TableType)
    values = [type_.decode(code) for code in range(1 << type_.bits)]
    if any(bits_of(value) & 0xFFFF for value in values if not math.isnan(value)):
        return None
    return tuple(None if math.isnan(value) else bits_of(value) >> 16 for value in values)


@lru_cache(maxsize=64)
def magnitudes(type_: Type) -> tuple[int, ...] | None:
    """The `bf16` for each value of a code's lower seven bits, if an eighth is no more than the sign."""
    halves = _halves(type_)
    if halves is None or halves[0] is None:
        return None
    for plus, minus in zip(halves, halves[ENTRIES:], strict=False):
        if minus != (None if plus is None else plus ^ 0x8000):
            return None
    return tuple(0x7FC0 if half is None else half for half in (halves * ENTRIES)[:ENTRIES])


@lru_cache(maxsize=64)
def _mends(type_: Type) -> _Mends | None:
    """None also for the upper byte of an `f16`, which one instruction decodes."""
    if not isinstance(type_, FloatType) or type_.bits != 8 or has_exponent_of(type_, F16):
        return None
    if (halves := magnitudes(type_)) is None or type_.bias > BIAS:
        return None
    turn = ENTRIES - 1 - type_.max_code
    entries: dict[int, tuple[int, int]] = {}
    for code, half in enumerate(halves):
        shifted = code << 7 - type_.man
        mend = (half ^ shifted) & 255, (half >> 8) - (shifted >> 8)
        if entries.setdefault(min((code + turn) % ENTRIES, _LAST_MEND), mend) != mend or mend[1] < 0:
            return None
    low, high = zip(*(entries[at] for at in sorted(entries)), strict=True)
    return _Mends(turn, bytes(low), bytes(high))


def _mended_field(type_: FloatType, mends: _Mends, word: Expr, place: int) -> Expr:
    seven_bits, up = repeated(0x7F, 8), 7 - type_.man
    turned = offset(word & seven_bits, repeated(mends.turn, 8).value) & seven_bits
    entry = intrinsic("min_bytes", I32, turned, repeated(_LAST_MEND, 8))
    low = word << up & repeated(0xFF << up & 0xFF, 8) ^ lookup_bytes(mends.low, entry)
    high = shift_right_unsigned(word, 8 - up) & repeated(0x7F >> 8 - up, 8)
    high = high + lookup_bytes(mends.high, entry) | word & repeated(0x80, 8)
    low, high = (shift_right_unsigned(low, 8), high) if place % 2 else (low, high << 8)
    pair = select_bits(0x00FF00FF, low, high)
    return as_float(pair & -65536 if place // 2 else pair << 16)


def decoded_pair(type_: Type, word: Expr, half: int) -> Expr:
    """The `bf16`s of one half of a word of codes, with the lower code's on top. Only vectors have it."""
    return intrinsic(PAIR, I32, word, const(half, I32), from_code(type_, const(0, I32)))


def decode_field(node: Expr, machine: Machine) -> Expr | None:
    """`node` from a pair, if it decodes one byte of a word, whose other bytes will be wanted too."""
    if node.kind is not Kind.CAST or node.type != F32 or node.args[0].kind is not Kind.FROM_CODE:
        return None
    type_, field = node.args[0].type, node.args[0].args[0]
    if (
        field.kind is not Kind.AND
        or field.args[1] is not const(255, I32)
        or not decodes_words(type_, machine)
    ):
        return None
    shifted = field.args[0]
    if shifted.attr != "shift_right_unsigned" or shifted.args[1].kind is not Kind.CONST:
        return None
    place, spare = divmod(shifted.args[1].value, 8)
    if spare:
        return None
    if not can_look_up(type_, machine) and isinstance(type_, FloatType) and (mends := _mends(type_)):
        return _mended_field(type_, mends, shifted.args[0], place)
    pair = decoded_pair(type_, shifted.args[0], place // 2)
    return as_float(pair << 16 if place % 2 else pair & -65536)
