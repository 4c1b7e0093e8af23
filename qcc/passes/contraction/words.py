"""The 32-bit words of a factor that nothing has packed yet."""

from __future__ import annotations

from typing import NamedTuple

from qcc.ir.expr import Expr, Kind, const, minimum
from qcc.ir.facts import Facts
from qcc.ir.traverse import substitute
from qcc.ir.types import BOOL, I32, IntType
from qcc.passes.access import Stride, UnitAxes, stride_along
from qcc.passes.contraction.plan import Nest


def repeated(value: int, field_bits: int) -> Expr:
    """A word with `value` in each field."""
    return const(sum(value << shift for shift in range(0, 32, field_bits)), I32)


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
    """A factor whose fields already lie in memory as its words hold them."""

    load: Expr
    flip: int

    def word(self, read: Expr) -> Expr:
        return _flipped(read, self.flip, self.load.type.bits)


def find_whole_words(value: Expr, nest: Nest, unit_axes: UnitAxes) -> WholeWords | None:
    return find_fields(value, nest, nest.indices[0], unit_axes) if len(nest.indices) == 1 else None


def find_fields(value: Expr, nest: Nest, along: Expr, unit_axes: UnitAxes) -> WholeWords | None:
    """If the factor is a load of whole fields, which are neighbours as `along` rises."""
    if nest.group == 1:
        return None
    value, flip = _without_flip(value, nest.bits)
    source = value.args[0] if value.kind in (Kind.CAST, Kind.CODE) else value
    if source.kind is not Kind.LOAD or source.attr.guarded or source.tensor.data:
        return None
    if source.type == BOOL:  # any byte but zero is true
        return None
    is_field = source.type.bits == nest.bits and (value.kind is Kind.CODE or isinstance(source.type, IntType))
    is_in_order = stride_along(source.tensor, source.args, along, unit_axes) is Stride.UNIT
    return WholeWords(source, flip) if is_field and is_in_order else None
