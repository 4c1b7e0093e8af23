"""Map a product of A and B to a dot instruction, and to the terms that correct its result."""

from typing import NamedTuple

from qcc.ir.expr import Expr, Fold, Kind, cdiv, code, const, convert, fold, index, minimum, reduce, where
from qcc.ir.machine import Machine
from qcc.ir.traverse import loads, substitute
from qcc.ir.types import F32, I32, integer
from qcc.passes.access import interval, overlaps
from qcc.passes.legalize import byte_floats
from qcc.passes.legalize.primitives import as_bits, as_float
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.instructions import choose_instruction, split_affine
from qcc.passes.schedule.gemm.operands import Forms, Operands
from qcc.passes.schedule.gemm.recognize import find_factors
from qcc.passes.schedule.gemm.record import KLayout

_SMALLEST_NORMAL = 2.0**-126
_LONGEST_CHAIN = 8  # of results that are added in 16 bits before they are widened


class Dot(NamedTuple):
    """Stands for `(instruction + corrections) * scale + shift`."""

    instruction: Forms
    corrections: tuple[Expr, ...] = ()
    scale: Expr | None = None
    shift: Expr | None = None


def find_dot(node: Expr, layout: KLayout, operands: Operands, context: Context) -> Dot | None:
    """Return the reduction `node`, over the innermost index of `layout`, as a dot instruction if one fits."""
    if not (factors := find_factors(node, operands.roles)) or not context.allows("instructions"):
        return None
    find = _bf16_dot if node.type == F32 else _integer_dot
    return find(*factors, layout, operands, context.machine)


def _integer_dot(a: Expr, b: Expr, layout: KLayout, operands: Operands, machine: Machine) -> Dot | None:
    """Offset both factors into an instruction's range: dot(a, b) = dot(a + p, b + q) - q Σ(a + p) - p Σb."""
    over, facts = layout.indices[-1], operands.facts
    b, scale, shift = split_affine(b, over, facts)
    is_window = any(overlaps(at) for node in loads(a) for at in node.args)
    choice = choose_instruction(interval(a, facts), interval(b, facts), machine, is_window)
    if choice is None or operands.roles.column not in b.free:
        return None
    instruction = choice.instruction
    packed = operands.packed(layout.filled(facts), instruction.bits)
    field = integer(instruction.bits, (instruction.a if choice.row_first else instruction.b)[0] < 0)
    rows = operands.of_rows(facts.simplify(a + choice.row_offset), packed, field)
    columns = operands.of_columns(facts.simplify(b + choice.column_offset), packed)

    offset_a = convert(I32, rows.plain)
    words = (rows.kernel, columns.kernel) if choice.row_first else (columns.kernel, rows.kernel)
    chain = min(1 << choice.chain.bit_length() - 1, _LONGEST_CHAIN) if instruction.widen else 1
    step = Fold(instruction.name, instruction.widen, chain)
    kernel = fold(packed.word_indices[-1], const(0, I32), *words, step=step)
    terms = [reduce("sum", over, offset_a) * -choice.column_offset] if choice.column_offset else []
    terms += [reduce("sum", over, b) * -choice.row_offset] if choice.row_offset else []
    if shift is not None:
        shift = shift * reduce("sum", over, facts.simplify(offset_a - choice.row_offset))
    if scale is None and shift is not None:
        terms, shift = [*terms, shift], None
    return Dot(Forms(reduce("dot", over, offset_a, columns.plain), kernel), tuple(terms), scale, shift)


def _bf16_dot(a: Expr, b: Expr, layout: KLayout, operands: Operands, machine: Machine) -> Dot | None:
    """Use the `bf16` dot, whose two chained FMAs give the serial dot's bits if nothing is subnormal.

    B stays in bytes until it is in registers. Past the end of K, A holds zeros, and B a zero or its last
    value again, which must therefore be finite.
    """
    if machine.bf16_dot is None or a.kind is not Kind.CAST or b.kind is not Kind.CAST:
        return None
    if (over := layout.indices[-1]) not in a.free:
        return None  # A might be read in place, where it cannot be padded
    source, a_range, b_range = b.args[0], operands.facts.range(a), operands.facts.range(b)
    if not (byte_floats.fits_bf16(a.args[0].type) and byte_floats.can_look_up(source.type, machine)):
        return None
    steps = min(a_range.step, 1) * min(b_range.step, 1)
    if steps < _SMALLEST_NORMAL or b_range.magnitude == float("inf"):
        return None
    packed = operands.packed(layout, 8)
    word, columns = packed.word_indices[-1], operands.of_columns(code(source), packed)
    pair, rows = _pack_bf16_pairs(a, layout, operands)
    a_words = [substitute(rows.kernel, {pair: word * 2 + half}) for half in (0, 1)]
    b_words = [byte_floats.decoded_pair(source.type, columns.kernel, half) for half in (0, 1)]
    factors = a_words[0], b_words[0], a_words[1], b_words[1]
    kernel = fold(word, const(0, F32), *factors, step=Fold(machine.bf16_dot))
    both = substitute(rows.plain, {pair: over // 2})
    unpacked = as_float(where(over % 2 > 0, both << 16, both & -65536))
    return Dot(Forms(reduce("dot", over, unpacked, b), kernel))


def _pack_bf16_pairs(value: Expr, layout: KLayout, operands: Operands) -> tuple[Expr, Forms]:
    """Pack A as pairs of `bf16`s, with the earlier one on top. Return an index over pairs, and their word."""
    over, simplify = layout.indices[-1], operands.facts.simplify
    pair = index(f"{over.name}_pair", 0, simplify(over.hi // 2))
    *outer, room = layout.capacities
    pairs = KLayout((*layout.indices[:-1], pair), (*outer, cdiv(room, 4) * 2))

    def bits(at: Expr) -> Expr:
        return as_bits(substitute(value, {over: at}))

    both = bits(pair * 2) & -65536 | bits(pair * 2 + 1) >> 16 & 65535
    rows = operands.of_rows(both, pairs, I32)
    odd = where(pair * 2 < over.hi, bits(minimum(pair * 2, over.hi - 1)) & -65536, 0)
    operands.extend_rows(rows, pairs, cdiv(over.hi, 4) * 2 - pair.hi, odd)
    return pair, rows
