"""Apply a block's integer scale in the instruction that widens its 16-bit sums, where that is free."""

from typing import NamedTuple

from qcc.ir.expr import Expr, Fold, Kind, const, convert, fold, reduce, where
from qcc.ir.machine import ADD_HALVES, Machine
from qcc.ir.narrow import narrow
from qcc.ir.types import I8, I16, I32
from qcc.passes.access import interval
from qcc.passes.schedule.gemm.instructions import split_affine
from qcc.passes.schedule.gemm.operands import Forms, Operands
from qcc.passes.schedule.gemm.record import KLayout
from qcc.passes.schedule.reductions import SHORT_SUM


class Halves(NamedTuple):
    """The kernel of `sums` is two `i16`s, which `widening` multiplies by a scale. They are off by `sign`."""

    sums: Forms
    sign: int
    widening: str


def find_halves(a: Expr, b: Expr, layout: KLayout, operands: Operands, machine: Machine) -> Halves | None:
    """Return the dot of bytes `a` and codes `b` as a pair of 16-bit sums, if no block overflows those.

    Codes count from zero, so the sums start from the correction for that, and may wrap on their way.
    """
    dot = next((dot for dot in machine.dots if dot.widen), None)
    over, facts = layout.indices[-1], operands.facts
    if dot is None or not facts.range(a).fits(I8) or over.hi.kind is not Kind.CONST:
        return None
    b = b if (narrowed := narrow(b, facts)) is None else narrowed
    if split_affine(b, over)[0] is not b:
        return None  # its zero point would be stored with each code
    (lo, hi), (words, rest) = interval(b, facts), divmod(over.hi.value, dot.group)
    if rest or not 0 < words <= SHORT_SUM or not lo <= 0 <= hi <= lo + I8.max:
        return None
    ends = [over.hi.value // 2 * x * y for x in interval(a, facts) for y in (lo, hi)]
    # Codes from -32 to 31 miss by one, and fit once negated, which inverts their bits.
    signs = (1, -1) if (hi - lo + 1).bit_count() == 1 else (1,)
    sign = next((s for s in signs if all(I16.min <= s * end <= I16.max for end in ends)), None)
    if sign is None:
        return None
    code, offset = (b - lo, -lo) if sign > 0 else ((b - lo) ^ hi - lo, hi)
    packed = operands.packed(layout, dot.bits)
    rows, columns = operands.of_rows(a, packed, I8), operands.of_columns(facts.simplify(code), packed)
    start = Forms(const(0, I32), const(0, I32))
    if offset:
        weights = where(over % dot.group < dot.group // 2, const(-offset, I32), -offset << 16)
        both = reduce("dot", over, convert(I32, rows.plain), weights)
        start = operands.of_rows(both + ((both & 0x8000) << 1), layout.used_by(both), I32)
    plain = reduce("dot", over, convert(I32, rows.plain), columns.plain)
    plain += (start.plain << 16 >> 16) + (start.plain >> 16)
    step = Fold(dot.name, ADD_HALVES, words)
    kernel = fold(packed.word_indices[-1], start.kernel, columns.kernel, rows.kernel, step=step)
    return Halves(Forms(plain, kernel), sign, next(own.name for own in machine.dots if own.bits == 16))
