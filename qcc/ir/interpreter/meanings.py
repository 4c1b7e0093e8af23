"""What the intrinsics and the folds of a loop nest compute, said in the tensor IR."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir.expr import Expr, Kind, bitcast, cast, code, const, equal, from_code, index, reduce, where
from qcc.ir.machine import ADD_HALVES, Machine
from qcc.ir.nest import ZIP_BYTES, Span
from qcc.ir.traverse import rebind
from qcc.ir.types import F32, I32

_TINY = 2.0**-100  # its square rounds to zero


def intrinsic_meaning(node: Expr, machine: Machine) -> Expr:
    match node.attr, node.args:
        case "shift_right_unsigned", (word, count):
            return word >> count & (const(-2, I32) << 31 - count ^ -1)
        case "spread_bytes", (word,):
            return _joined(_fields(word, 8)[:2], 16)
        case "lookup_bytes", (word, *table):
            entries = (_chosen(at >> 2, table) >> (at & 3) * 8 for at in _fields(word, 8))
            return _joined(list(entries), 8)
        case "decoded_pair", (word, half, example):
            codes = _fields(word, 8)[2 * half.value : 2 * half.value + 2]
            numbers = (cast(F32, from_code(example.type, c & (1 << example.type.bits) - 1)) for c in codes)
            return _joined([bitcast(I32, number) >> 16 for number in numbers][::-1], 16)
        case name, (_, *rows) if name == ZIP_BYTES:
            return _joined(list(map(code, rows)), 8)
        case name, (total, a, b) if any(dot.name == name and not dot.widen for dot in machine.dots):
            return sum((x * y for x, y in _factors(name, a, b, machine)), total)
    raise TypeError(f"the intrinsic {node.attr} is not part of a loop nest")


def continued(node: Expr, start: Expr, span: Span | None, machine: Machine) -> Expr:
    """Return `start` plus the terms in `span` of a fold, a dot or an integer sum."""
    over, is_fold = node.args[0], node.kind is Kind.FOLD
    operands, (lo, hi) = node.args[2 if is_fold else 1 :], span or over.args
    if is_fold and node.attr.intrinsic:
        words = zip(operands[::2], operands[1::2], strict=True)
        pairs = [pair for a, b in words for pair in _factors(node.attr.intrinsic, a, b, machine)]
    else:
        pairs = [(operands[0], operands[1] if len(operands) > 1 else const(1, node.type))]
    if node.type != F32:  # a widening chain gives the exact sum too
        if not is_fold or node.attr.widen != ADD_HALVES:
            return start + _sum_of_products(pairs, over, lo, hi)
        halves = zip(_fields(start, 16), (pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]), strict=True)
        return _joined([half + _sum_of_products(own, over, lo, hi) for half, own in halves], 16)
    # A dot starts from +0, so one more step comes first and gives `start`. Only an underflow can give -0.
    step, is_minus_zero = index(over.name, -1, (hi - lo) * len(pairs)), equal(bitcast(I32, start), I32.min)
    firsts = where(is_minus_zero, -_TINY, start), where(is_minus_zero, _TINY, const(1, F32))
    sides = (_chosen(step % len(pairs), side) for side in zip(*pairs, strict=True))
    factors = (rebind(side, {over: lo + step // len(pairs)}) for side in sides)
    return reduce("dot", step, *(where(step < 0, *both) for both in zip(firsts, factors, strict=True)))


def _sum_of_products(pairs: Sequence[tuple[Expr, Expr]], over: Expr, lo: Expr, hi: Expr) -> Expr:
    step, (first, *others) = index(over.name, lo, hi), (a * b for a, b in pairs)
    return reduce("sum", step, rebind(sum(others, first), {over: step}))


def _factors(name: str, a: Expr, b: Expr, machine: Machine) -> list[tuple[Expr, Expr]]:
    """Return the pairs that a dot instruction multiplies, in the order in which it adds them."""
    if name == machine.bf16_dot:
        return [(bitcast(F32, x), bitcast(F32, y)) for x, y in ((a & -65536, b & -65536), (a << 16, b << 16))]
    dot = next(dot for dot in machine.dots if dot.name == name)
    return list(zip(_fields(a, dot.bits, dot.a[0] < 0), _fields(b, dot.bits, dot.b[0] < 0), strict=True))


def _fields(word: Expr, bits: int, is_signed: bool = False) -> list[Expr]:
    if is_signed:
        return [word << 32 - bits - start >> 32 - bits for start in range(0, 32, bits)]
    return [word >> start & (1 << bits) - 1 for start in range(0, 32, bits)]


def _joined(fields: Sequence[Expr], bits: int) -> Expr:
    first, *others = ((field & (1 << bits) - 1) << at * bits for at, field in enumerate(fields))
    return sum(others, first)


def _chosen(number: Expr, choices: Sequence[Expr]) -> Expr:
    result = choices[-1]
    for at, choice in enumerate(choices[:-1]):
        result = where(equal(number, at), choice, result)
    return result
