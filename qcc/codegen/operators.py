"""Pieces of C expressions, and joining them with no more parentheses than a reader or `-Wall` wants."""

from __future__ import annotations

import math
import struct
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qcc.ir.types import F32, I32, I64, Type


class Level(IntEnum):
    """How tightly a piece holds together."""

    CHOICE = auto()
    LOGIC = auto()
    BITS = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    PREFIX = auto()
    POSTFIX = auto()
    ATOM = auto()


class Code(NamedTuple):
    text: str
    type: Type
    is_vector: bool = False
    level: Level = Level.POSTFIX
    operator: str = ""  # the outermost one, if it stands between two operands

    def at(self, level: Level) -> str:
        """Return the text, for a place that needs `level`."""
        return self.text if self.level >= level else f"({self.text})"


# An operator's own, and the one that it asks of its operands.
_LEVELS = {
    **dict.fromkeys(("&&", "||"), (Level.LOGIC, Level.COMPARISON)),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), (Level.BITS, Level.PREFIX)),
    **dict.fromkeys(("<", "<=", "==", "!="), (Level.COMPARISON, Level.SUM)),
    **dict.fromkeys(("+", "-"), (Level.SUM, Level.PRODUCT)),
    **dict.fromkeys(("*", "/", "%"), (Level.PRODUCT, Level.PREFIX)),
}


def infix(operator: str, left: Code, right: Code, type_: Type) -> Code:
    level, tighter = _LEVELS[operator]
    chains = left.operator == operator or (left.level == level and level >= Level.SUM)
    text = f"{left.text if chains else left.at(tighter)} {operator} {right.at(tighter)}"
    return Code(text, type_, left.is_vector or right.is_vector, level, operator)


def prefix(operator: str, operand: Code, type_: Type) -> Code:
    text = f"({operand.text})" if operand.text.startswith("-") else operand.at(Level.PREFIX)
    return Code(operator + text, type_, operand.is_vector, Level.PREFIX)


def choice(condition: Code, chosen: Code, otherwise: Code) -> Code:
    text = f"{condition.at(Level.LOGIC)} ? {chosen.at(Level.LOGIC)} : {otherwise.at(Level.LOGIC)}"
    return Code(text, chosen.type, chosen.is_vector, Level.CHOICE)


def call(name: str, type_: Type, is_vector: bool, *arguments: Code | str) -> Code:
    texts = [argument if isinstance(argument, str) else argument.text for argument in arguments]
    return Code(f"{name}({', '.join(texts)})", type_, is_vector)


def broadcast(value: Code) -> Code:
    return value if value.is_vector else call(f"vec_splat_{value.type}", value.type, True, value)


def _integer_text(value: int, type_: Type) -> str:
    if value == -(1 << type_.bits - 1):
        return f"INT{type_.bits}_MIN"
    is_bit_pattern = type_ == I32 and abs(value) > 4096 and value % 1000 != 0
    return hex(value) if is_bit_pattern else str(value)


def _float_text(bits: int) -> str:
    (value,) = struct.unpack("<f", struct.pack("<I", bits))
    if not math.isfinite(value):
        return f"qcc_as_f32({'(int32_t)' if bits >> 31 else ''}{bits:#x})"
    if not bits & 0x7F800000 and bits & 0x7FFFFF:  # exact whatever this thread's floating-point mode
        return f"{'-' if bits >> 31 else ''}{bits & 0x7FFFFF:#x}p-149f"
    if value == 0 or 1e-4 <= abs(value) < 1e9:
        return np.format_float_positional(np.float32(value), trim="0") + "f"
    return np.format_float_scientific(np.float32(value), trim="-") + "f"


@lru_cache(maxsize=1024)
def literal(value: int, type_: Type) -> Code:
    """Print a constant. An `f32` is given by its bits, and its decimal digits name it exactly."""
    text = _float_text(value) if type_ == F32 else _integer_text(int(value), type_)
    return Code(text, type_, level=Level.ATOM)


def full_width(value: Code) -> Code:
    """Return the value as an `int64_t`, since a small `i64` literal is an `int` in C."""
    is_literal = value.type == I64 and value.text.lstrip("-").isdigit()
    return Code(f"INT64_C({value.text})", I64) if is_literal else value
