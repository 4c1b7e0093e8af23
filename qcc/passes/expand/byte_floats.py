"""Four small floats in a word, decoded together: a byte table gives each half of their `bf16`s."""

from __future__ import annotations

import math
from functools import lru_cache

from qcc.ir.expr import Expr, Kind, const, from_code, intrinsic
from qcc.ir.machine import Machine
from qcc.ir.types import F32, I32, FloatType, IntType, TableType, Type
from qcc.passes.expand.primitives import as_float, bits_of

PAIR = "decoded_pair"
LOOK_UP = "permute_bytes_of_two"
ENTRIES = 128


def fits_bf16(type_: Type) -> bool:
    if isinstance(type_, IntType):
        return type_.bits <= 8
    return type_.bits <= 8 and _halves(type_) is not None


def can_look_up(type_: Type, machine: Machine) -> bool:
    has_room = LOOK_UP in machine.intrinsics and 8 * machine.lanes >= ENTRIES
    return has_room and not isinstance(type_, IntType) and type_.bits <= 8 and magnitudes(type_) is not None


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


def decoded_pair(type_: Type, word: Expr, half: int) -> Expr:
    """The `bf16`s of one half of a word of codes, with the lower code's on top. Only vectors have it."""
    return intrinsic(PAIR, I32, word, const(half, I32), from_code(type_, const(0, I32)))


def decode_field(node: Expr, machine: Machine) -> Expr | None:
    """`node` from a pair, if it decodes one byte of a word, whose other bytes will be wanted too."""
    if node.kind is not Kind.CAST or node.type != F32 or node.args[0].kind is not Kind.FROM_CODE:
        return None
    type_, field = node.args[0].type, node.args[0].args[0]
    if field.kind is not Kind.AND or field.args[1] is not const(255, I32) or not can_look_up(type_, machine):
        return None
    shifted = field.args[0]
    if shifted.attr != "shift_right_unsigned" or shifted.args[1].kind is not Kind.CONST:
        return None
    place, spare = divmod(shifted.args[1].value, 8)
    pair = decoded_pair(type_, shifted.args[0], place // 2)
    return None if spare else as_float(pair << 16 if place % 2 else pair & -65536)
