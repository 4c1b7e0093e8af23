"""The range of an integer operation, from those of its operands."""

from __future__ import annotations

from collections.abc import Callable

from qcc.ir.analysis.range import LARGEST_STEP, Range, step_of
from qcc.ir.expr import Kind
from qcc.ir.types import IntType


def wrapped(unbounded: Range, type_: IntType) -> Range:
    """Return what is left of a range after wrapping, which keeps the low bits."""
    return unbounded if unbounded.fits(type_) else Range(type_.min, type_.max, unbounded.step)


def aligned(r: Range) -> Range:
    """Move the ends of the range in to multiples of its step."""
    step = max(int(r.step), 1)
    lo, hi = -(-r.lo // step) * step, r.hi // step * step
    if lo > hi:
        return Range(r.lo, r.hi, 1)
    return Range(lo, hi, step_of(lo) if lo == hi else step)


def add(a: Range, b: Range) -> Range:
    return Range(a.lo + b.lo, a.hi + b.hi, min(a.step, b.step))


def negate(a: Range) -> Range:
    return Range(-a.hi, -a.lo, a.step)


def multiply(a: Range, b: Range) -> Range:
    corners = (a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi)
    return Range(min(corners), max(corners), min(a.step * b.step, LARGEST_STEP))


def absolute(a: Range) -> Range:
    return Range(max(a.lo, -a.hi, 0), a.magnitude, a.step)


def square(a: Range) -> Range:
    return multiply(absolute(a), absolute(a))


def _floor_divide(a: Range, b: Range) -> Range:
    divisors = [d for d in (b.lo, b.hi, -1, 1) if d and b.holds(d)]
    corners = [x // d for x in (a.lo, a.hi) for d in divisors] + [0] * b.holds(0)
    is_exact = b.is_point and b.lo and a.step % b.lo == 0
    return Range(min(corners), max(corners), a.step // abs(b.lo) if is_exact else 1)


def _modulo(a: Range, b: Range) -> Range:
    step = min(a.step, b.step)
    if b.is_point and b.lo > 0 and a.lo // b.lo == a.hi // b.lo:
        return Range(a.lo % b.lo, a.hi % b.lo, step)
    hi = max(b.hi - 1, 0)
    return Range(min(b.lo + 1, 0), min(hi, a.hi) if a.lo >= 0 else hi, step)


def _powers(count: Range, bits: int) -> Range:
    """Return two to the power of a shift's count."""
    lo, hi = (count.lo % bits, count.hi % bits) if count.lo // bits == count.hi // bits else (0, bits - 1)
    return Range(1 << lo, 1 << hi, 1 << lo)


def _span(a: Range, b: Range) -> int:
    """Return a power of two `n` such that both ranges lie in `-n..n`."""
    return 1 << int(max(a.hi, b.hi, ~a.lo, ~b.lo, 0)).bit_length()


def _and(a: Range, b: Range) -> Range:
    masks = [r.hi for r in (a, b) if r.lo >= 0]
    step = max(a.step, b.step)
    return Range(0, min(masks), step) if masks else Range(-_span(a, b), max(a.hi, b.hi), step)


def _or(a: Range, b: Range) -> Range:
    step = min(a.step, b.step)
    if a.lo >= 0 and b.lo >= 0:
        return Range(max(a.lo, b.lo), min(_span(a, b) - 1, a.hi + b.hi), step)
    return Range(min(a.lo, b.lo), -1 if min(a.hi, b.hi) < 0 else _span(a, b) - 1, step)


def _xor(a: Range, b: Range) -> Range:
    if b.lo == b.hi == -1:
        return Range(~a.hi, ~a.lo, 1)
    return Range(0 if min(a.lo, b.lo) >= 0 else -_span(a, b), _span(a, b) - 1, min(a.step, b.step))


_RULES: dict[Kind, Callable[..., Range]] = {
    Kind.ADD: add,
    Kind.SUB: lambda a, b: add(a, negate(b)),
    Kind.MUL: multiply,
    Kind.NEG: negate,
    Kind.ABS: absolute,
    Kind.FLOORDIV: _floor_divide,
    Kind.MOD: _modulo,
    Kind.MIN: lambda a, b: Range(min(a.lo, b.lo), min(a.hi, b.hi), min(a.step, b.step)),
    Kind.MAX: lambda a, b: Range(max(a.lo, b.lo), max(a.hi, b.hi), min(a.step, b.step)),
    Kind.AND: _and,
    Kind.OR: _or,
    Kind.XOR: _xor,
    Kind.NOT: lambda a: Range(1 - a.hi, 1 - a.lo, 1),
}


def unbounded_range(kind: Kind, bits: int, operands: list[Range]) -> Range | None:
    """Return the result's range as if it did not wrap, or None if `kind` is not arithmetic."""
    if kind is Kind.SHL:
        return multiply(operands[0], _powers(operands[1], bits))
    if kind is Kind.SHR:
        return _floor_divide(operands[0], _powers(operands[1], bits))
    if kind is Kind.POPCOUNT:
        return Range(0, int(operands[0].hi).bit_length() if operands[0].lo >= 0 else bits, 1)
    return _RULES[kind](*operands) if kind in _RULES else None
