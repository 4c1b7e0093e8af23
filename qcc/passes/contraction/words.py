"""The 32-bit words of a factor that nothing has packed yet."""

from __future__ import annotations

from typing import NamedTuple

from qcc.ir.expr import Expr, Kind, convert, intrinsic, minimum
from qcc.ir.facts import Facts
from qcc.ir.traverse import substitute
from qcc.ir.types import BOOL, I8, I32, U8, U16, IntType, Type
from qcc.passes.access import Stride, UnitAxes, stride_along
from qcc.passes.contraction.plan import Nest
from qcc.passes.legalize.primitives import repeated


def _without_flip(value: Expr, bits: int) -> tuple[Expr, int]:
    """Adding half of a field's range flips its top bit, which can be done to a whole word."""
    half = 1 << bits - 1
    if (
        value.kind in (Kind.ADD, Kind.SUB)
        and value.args[1].kind is Kind.CONST
        and abs(value.args[1].value) == half
    ):
        return value.args[0], half
    return value, 0


def _flipped(word: Expr, flip: int, bits: int) -> Expr:
    return word ^ repeated(flip, bits) if flip else word


def field_places(nest: Nest, facts: Facts) -> list[Expr]:
    """The innermost index in each field of a word. Past the end, the last one is repeated."""
    last, word = nest.indices[-1], facts.simplify(nest.word_indices[-1])
    return [facts.simplify(minimum(word * nest.group + at, last.hi - 1)) for at in range(nest.group)]


def assembled_word(value: Expr, nest: Nest, facts: Facts) -> Expr:
    """The word at `nest.word_indices`."""
    if nest.group == 1:
        return value
    value, flip = _without_flip(value, nest.bits)
    *fields, top = (substitute(value, {nest.indices[-1]: place}) for place in field_places(nest, facts))
    result = top << 32 - nest.bits
    for at, field in enumerate(fields):
        result = result | (field & (1 << nest.bits) - 1) << at * nest.bits
    return _flipped(result, flip, nest.bits)


class WholeWords(NamedTuple):
    """A factor whose fields lie in memory as its words hold them, or as bytes where those hold halves."""

    load: Expr
    flip: int
    field_bits: int

    @property
    def element(self) -> Type:
        """The memory that one word is made of."""
        return I32 if self.load.type.bits == self.field_bits else U16

    def word(self, read: Expr) -> Expr:
        word = read if self.element == I32 else intrinsic("spread_bytes", I32, convert(I32, read))
        return _flipped(word, self.flip, self.field_bits)


def find_whole_words(value: Expr, nest: Nest, unit_axes: UnitAxes) -> WholeWords | None:
    return find_fields(value, nest, nest.indices[0], unit_axes) if len(nest.indices) == 1 else None


def find_fields(value: Expr, nest: Nest, along: Expr, unit_axes: UnitAxes) -> WholeWords | None:
    """If the factor is a load of whole fields, which are neighbours as `along` rises."""
    if nest.group == 1:
        return None
    counted = _bytes_from_zero(value) if nest.bits == 16 else None
    value, flip = counted or _without_flip(value, nest.bits)
    source = value.args[0] if value.kind in (Kind.CAST, Kind.CODE) else value
    if source.kind is not Kind.LOAD or source.attr.guarded or source.tensor.data:
        return None
    if source.type == BOOL:  # any byte but zero is true
        return None
    is_field = source.type.bits == nest.bits and (value.kind is Kind.CODE or isinstance(source.type, IntType))
    is_in_order = stride_along(source.tensor, source.args, along, unit_axes) is Stride.UNIT
    return WholeWords(source, flip, nest.bits) if (is_field or counted) and is_in_order else None


def _bytes_from_zero(value: Expr) -> tuple[Expr, int] | None:
    """The bytes and their flip, if `value` counts them from zero, so that zeros can widen them."""
    byte, added = value, 0
    if value.kind is Kind.ADD and value.args[1].kind is Kind.CONST:
        byte, added = value.args[0], value.args[1].value
    is_counted = byte.kind is Kind.CAST and (byte.args[0].type, added) in ((U8, 0), (I8, -I8.min))
    return (byte, added) if is_counted else None
