"""Decode the four small floats in a word together, into the two bytes of their `bf16`s.

Where byte tables are long enough, each byte is looked up. Elsewhere shifts give it for a normal number, and
a short table corrects the few codes at either end: the subnormals, infinity and NaN.
"""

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
_LAST_FIXUP = 15  # the entry of a short table that all normal numbers share


class _Fixups(NamedTuple):
    """Corrects the two shifted bytes. Entry `i` is for the magnitude `i - rotation`, modulo 128."""

    rotation: int
    low: bytes  # flips bits
    high: bytes  # is added


def fits_bf16(type_: Type) -> bool:
    return type_.bits <= 8 and (isinstance(type_, IntType) or _bf16_codes(type_) is not None)


def can_look_up(type_: Type, machine: Machine) -> bool:
    has_room = LOOK_UP in machine.intrinsics and 8 * machine.lanes >= ENTRIES
    return has_room and not isinstance(type_, IntType) and type_.bits <= 8 and magnitudes(type_) is not None


def decodes_words(type_: Type, machine: Machine) -> bool:
    return can_look_up(type_, machine) or ("min_bytes" in machine.intrinsics and _fixups(type_) is not None)


@lru_cache(maxsize=64)
def _bf16_codes(type_: Type) -> tuple[int | None, ...] | None:
    """Return the `bf16` of each code, with None for NaN. Return None if any is inexact."""
    assert isinstance(type_, FloatType | TableType)
    values = [type_.decode(code) for code in range(1 << type_.bits)]
    if any(bits_of(value) & 0xFFFF for value in values if not math.isnan(value)):
        return None
    return tuple(None if math.isnan(value) else bits_of(value) >> 16 for value in values)


@lru_cache(maxsize=64)
def magnitudes(type_: Type) -> tuple[int, ...] | None:
    """Return the `bf16` for each value of a code's lower seven bits, unless an eighth is more than a sign."""
    bf16s = _bf16_codes(type_)
    if bf16s is None or bf16s[0] is None:
        return None
    for plus, minus in zip(bf16s, bf16s[ENTRIES:], strict=False):
        if minus != (None if plus is None else plus ^ 0x8000):
            return None
    return tuple(0x7FC0 if bf16 is None else bf16 for bf16 in (bf16s * ENTRIES)[:ENTRIES])


@lru_cache(maxsize=64)
def _fixups(type_: Type) -> _Fixups | None:
    """Return the corrections if they fit a short table, unless the CPU decodes the type as an `f16`."""
    if not isinstance(type_, FloatType) or type_.bits != 8 or has_exponent_of(type_, F16):
        return None
    if (bf16s := magnitudes(type_)) is None or type_.bias > BIAS:
        return None
    rotation = ENTRIES - 1 - type_.max_code
    entries: dict[int, tuple[int, int]] = {}
    for code, bf16 in enumerate(bf16s):
        shifted = code << 7 - type_.man
        fixup = (bf16 ^ shifted) & 255, (bf16 >> 8) - (shifted >> 8)
        if entries.setdefault(min((code + rotation) % ENTRIES, _LAST_FIXUP), fixup) != fixup or fixup[1] < 0:
            return None
    low, high = zip(*(entries[at] for at in sorted(entries)), strict=True)
    return _Fixups(rotation, bytes(low), bytes(high))


def _decode_by_shifts(type_: FloatType, fixups: _Fixups, word: Expr, place: int) -> Expr:
    seven_bits, up = repeated(0x7F, 8), 7 - type_.man
    rotated = offset(word & seven_bits, repeated(fixups.rotation, 8).value) & seven_bits
    entry = intrinsic("min_bytes", I32, rotated, repeated(_LAST_FIXUP, 8))
    low = word << up & repeated(0xFF << up & 0xFF, 8) ^ lookup_bytes(fixups.low, entry)
    high = shift_right_unsigned(word, 8 - up) & repeated(0x7F >> 8 - up, 8)
    high = high + lookup_bytes(fixups.high, entry) | word & repeated(0x80, 8)
    low, high = (shift_right_unsigned(low, 8), high) if place % 2 else (low, high << 8)
    pair = select_bits(0x00FF00FF, low, high)
    return as_float(pair & -65536 if place // 2 else pair << 16)


def decoded_pair(type_: Type, word: Expr, half: int) -> Expr:
    """Decode half a word of codes to two `bf16`s, with the lower code's on top. It needs a vector."""
    return intrinsic(PAIR, I32, word, const(half, I32), from_code(type_, const(0, I32)))


def decode_field(node: Expr, machine: Machine) -> Expr | None:
    """Rewrite the decoding of one byte of a word so that it shares work with the other bytes, if it can."""
    if node.kind is not Kind.CAST or node.type != F32 or node.args[0].kind is not Kind.FROM_CODE:
        return None
    type_, field = node.args[0].type, node.args[0].args[0]
    is_byte = field.kind is Kind.AND and field.args[1] is const(255, I32)
    if not is_byte or (shifted := field.args[0]).attr != "shift_right_unsigned":
        return None
    word, count = shifted.args
    if count.kind is not Kind.CONST or count.value % 8 or not decodes_words(type_, machine):
        return None
    place = count.value // 8
    if not can_look_up(type_, machine) and isinstance(type_, FloatType) and (fixups := _fixups(type_)):
        return _decode_by_shifts(type_, fixups, word, place)
    pair = decoded_pair(type_, word, place // 2)
    return as_float(pair << 16 if place % 2 else pair & -65536)
