"""Apply a block's integer scale in the instruction that widens its 16-bit sums, where that is free."""

from typing import NamedTuple

from qcc.ir.expr import Expr, Fold, Kind, const, convert, fold, reduce, where
from qcc.ir.machine import ADD_HALVES, DotInstruction
from qcc.ir.types import I8, I16, I32
from qcc.passes.access import interval
from qcc.passes.schedule.gemm.instructions import split_affine
from qcc.passes.schedule.gemm.operands import Forms, Operands
from qcc.passes.schedule.gemm.recognize import find_factors
from qcc.passes.schedule.gemm.record import KLayout
from qcc.passes.schedule.reductions import SHORT_SUM


class Halves(NamedTuple):
    """The kernel of `sums` is two `i16`s, which add up to the product times `sign`."""

    sums: Forms
    sign: int


def find_halves(node: Expr, layout: KLayout, operands: Operands, dot: DotInstruction) -> Halves | None:
    """Return a product of bytes and codes as a pair of `dot`'s 16-bit sums, if no block overflows those.

    Codes count from zero, so the sums start from the correction for that, and may wrap on their way.
    """
    over, facts, factors = layout.indices[-1], operands.facts, find_factors(node, operands.roles)
    if not factors or not facts.range(a := factors[0]).fits(I8) or over.hi.kind is not Kind.CONST:
        return None
    b, scale, shift = split_affine(factors[1], over, facts)
    if scale is not None or shift is not None:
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
    return Halves(Forms(plain, kernel), sign)
