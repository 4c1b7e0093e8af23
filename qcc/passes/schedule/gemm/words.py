"""Build the 32-bit words of a B that is not prepacked."""

from collections.abc import Mapping
from typing import NamedTuple

from qcc.ir.expr import Expr, Kind, convert, intrinsic, load, minimum
from qcc.ir.facts import Facts
from qcc.ir.nest import ZIP_BYTES, alias
from qcc.ir.traverse import rebind, substitute
from qcc.ir.types import BOOL, I8, I32, U8, U16, IntType
from qcc.passes.access import Stride, UnitAxes, stride_along
from qcc.passes.legalize.primitives import repeated
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Contraction, KLayout


def _without_offset(value: Expr, amount: int) -> tuple[Expr, int]:
    """Strip an offset of half a field's range: it flips the top bit, which one XOR does for a whole word."""
    has_offset = value.kind in (Kind.ADD, Kind.SUB) and value.args[1].kind is Kind.CONST
    return (value.args[0], amount) if has_offset and abs(value.args[1].value) == amount else (value, 0)


def _flipped(word: Expr, flip: int, bits: int) -> Expr:
    return word ^ repeated(flip, bits) if flip else word


def _field_places(layout: KLayout, facts: Facts) -> list[Expr]:
    """Return the innermost index for each field of a word. Past the end, repeat the last one."""
    last, word = layout.indices[-1], facts.simplify(layout.word_indices[-1])
    return [facts.simplify(minimum(word * layout.group + at, last.hi - 1)) for at in range(layout.group)]


def _low_bits(field: Expr, bits: int) -> Expr:
    """Return the low `bits` of `field`. A signed byte is read as unsigned, which needs no mask."""
    read = field.args[0] if field.kind is Kind.CAST else field
    is_plain = read.kind is Kind.LOAD and not (read.attr.guarded or read.tensor.data)
    if bits == 8 and is_plain and read.type == I8:
        return convert(I32, load(alias(read.tensor, U8), *read.args))
    return field & (1 << bits) - 1


def assembled_word(value: Expr, layout: KLayout, facts: Facts) -> Expr:
    """Return the word at `layout.word_indices`, built from its fields by shifts."""
    if layout.group == 1:
        return value
    value, flip = _without_offset(value, 1 << layout.bits - 1)
    *fields, top = (substitute(value, {layout.indices[-1]: place}) for place in _field_places(layout, facts))
    result = top << 32 - layout.bits
    for at, field in enumerate(fields):
        result = result | _low_bits(field, layout.bits) << at * layout.bits
    return _flipped(result, flip, layout.bits)


class WholeWords(NamedTuple):
    """Describes a factor that lies in memory as whole words, or as bytes that widen to 16-bit fields."""

    load: Expr
    flip: int
    field_bits: int

    def word_at(self, values: Mapping[Expr, Expr], facts: Facts) -> Expr:
        """Return the word that starts where the indices have `values`. All its fields must exist."""
        element = I32 if self.load.type.bits == self.field_bits else U16
        at = map(facts.simplify, rebind(self.load, values).args)
        read = load(alias(self.load.tensor, element), *at)
        word = read if element == I32 else intrinsic("spread_bytes", I32, convert(I32, read))
        return _flipped(word, self.flip, self.field_bits)


def zipped_word(context: Context, tiled: Contraction, value: Expr, layout: KLayout) -> Expr | None:
    """Return a word of a whole panel from zips of four rows, if the factor's bytes are contiguous along N."""
    can_zip = layout.group == tiled.tile.vectors == 4 and "zip_low_8" in context.machine.intrinsics
    found = _find_fields(value, layout, tiled.roles.column, context.unit_axes)
    if found is None or not can_zip:
        return None
    places = _field_places(layout, context.facts)
    rows = [rebind(found.load, {layout.indices[-1]: at, **tiled.in_panel}) for at in places]
    return _flipped(intrinsic(ZIP_BYTES, I32, tiled.panel_column, *rows), found.flip, layout.bits)


def find_whole_words(value: Expr, layout: KLayout, unit_axes: UnitAxes) -> WholeWords | None:
    return _find_fields(value, layout, layout.indices[0], unit_axes) if len(layout.indices) == 1 else None


def _find_fields(value: Expr, layout: KLayout, along: Expr, unit_axes: UnitAxes) -> WholeWords | None:
    """Match a factor that is a load of whole fields, which are contiguous in `along`."""
    byte, added = _without_offset(value, -I8.min) if value.kind is Kind.ADD else (value, 0)
    # Zero extension widens a byte that is unsigned, or is once its top bit is flipped.
    is_byte = byte.kind is Kind.CAST and (byte.args[0].type, added) in ((U8, 0), (I8, -I8.min))
    unsigned = layout.bits == 16 and is_byte and (not added or value.args[1].value > 0)
    value, flip = (byte, added) if unsigned else _without_offset(value, 1 << layout.bits - 1)
    source = value.args[0] if value.kind in (Kind.CAST, Kind.CODE) else value
    if source.kind is not Kind.LOAD or source.attr.guarded or source.tensor.data:
        return None
    if source.type == BOOL:  # any byte but zero is true
        return None
    keeps_bits = value.kind is not Kind.CAST or (layout.group > 1 and isinstance(source.type, IntType))
    is_field = keeps_bits and source.type.bits == layout.bits and (layout.group > 1 or not flip)
    is_contiguous = stride_along(source.tensor, source.args, along, unit_axes) is Stride.UNIT
    return WholeWords(source, flip, layout.bits) if (is_field or unsigned) and is_contiguous else None
