"""Moving `i64` arithmetic to `i32`, where values fit or only their low bits matter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from qcc.ir.analysis.range import Range
from qcc.ir.expr import COMPARISONS, Expr, Kind, binary, cast, code, const, convert, from_code, unequal, where
from qcc.ir.polynomial import Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, F32, I32, I64, U32, IntType

RangeOf = Callable[[Expr], Range]

_MODULAR = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG, Kind.AND, Kind.OR, Kind.XOR)
_ORDERED = (Kind.FLOORDIV, Kind.MOD, Kind.MIN, Kind.MAX, Kind.ABS)


class Facts(Protocol):
    """What narrowing asks of `facts.Facts`, whose simplifier itself uses this module."""

    def range(self, e: Expr) -> Range: ...

    def is_exact(self, p: Polynomial) -> bool: ...


def narrow(e: Expr, facts: Facts) -> Expr | None:
    """Compute a cast from `i64`, or a comparison of them, in `i32`. Return None if nothing is gained."""
    if not e.args or e.args[0].type != I64:
        return None
    narrower = _Narrower(facts.range)
    result = None
    if e.kind is Kind.CAST and e.type != I64:
        result = narrower.cast(e)
    elif e.kind in COMPARISONS:
        result = narrower.comparison(e)
        result = _compare_with_bound(e, facts, narrower) if result is None else result
    return None if result is None or any(node is e for node in walk(result)) else result


def low_bits(e: Expr, facts: Facts) -> Expr:
    """Return the `i32` form of an `i64` whose range fits; of any other, its low 32 bits."""
    return truncate(e, facts.range)


def truncate(e: Expr, range_of: RangeOf) -> Expr:
    return _Narrower(range_of).low(e)


class _Narrower:
    def __init__(self, range_of: RangeOf) -> None:
        self._range = range_of
        self._done: dict[Expr, Expr] = {}

    def low(self, e: Expr) -> Expr:
        """Return the low 32 bits. Where the arithmetic cannot move, it ends with a cast."""
        if e not in self._done:
            result = self._moved(e)
            if result is None:
                result = cast(I32, e) if self._fit(I32, e) else code(cast(U32, e & U32.max))
            self._done[e] = result
        return self._done[e]

    def cast(self, e: Expr) -> Expr | None:
        (operand,) = e.args
        if self._fit(I32, operand):
            low = self.low(operand)
            if e.type == U32 and self._fit(U32, operand):
                return None if low is cast(I32, operand) else from_code(U32, low)
            return low if e.type == I32 else cast(e.type, low, *e.attr)
        if operand.kind is Kind.ADD and self._fit(I32, *operand.args):
            return _cast_of_sum(e, *map(self.low, operand.args))
        if not self._fit(U32, operand) or not self._can_move(operand):
            return None
        low = self.low(operand)
        if e.type in (U32, BOOL):
            return from_code(U32, low) if e.type == U32 else unequal(low, 0)
        if isinstance(e.type, IntType):
            return convert(e.type, where(low < 0, I32.max, low))
        return _cast_of_halves(e, low >> 16 & 0xFFFF, low & 0xFFFF)

    def comparison(self, e: Expr) -> Expr | None:
        left, right = e.args
        if self._fit(I32, left, right):
            return binary(e.kind, self.low(left), self.low(right))
        if self._fit(U32, left, right):
            return binary(e.kind, self.low(left) ^ I32.min, self.low(right) ^ I32.min)
        return None

    def _fit(self, type_: IntType, *values: Expr) -> bool:
        return all([self._range(value).fits(type_) for value in values])

    def _can_move(self, e: Expr) -> bool:
        """Return whether `low` gains anything: it does not just mask a value that it cannot narrow."""
        if e.kind is Kind.AND and e.args[1].kind is Kind.CONST:
            e = e.args[0]
        return self._moved(e) is not None

    @recursive
    def _moved(self, e: Expr) -> Expr | None:
        kind, args = e.kind, e.args
        if kind is Kind.CONST:
            return const(e.value, I32)
        if kind is Kind.CAST:
            return self._source(e)
        if kind is Kind.WHERE:
            return where(self._condition(args[0]), self.low(args[1]), self.low(args[2]))
        if (kind in _ORDERED and self._fit(I32, *args)) or (kind in _MODULAR and not self._is_stuck(e)):
            return Expr(kind, I32, tuple([self.low(arg) for arg in args]))
        if kind in (Kind.SHL, Kind.SHR) and self._range(args[1]).within(0, 31):
            if kind is Kind.SHL:
                return self.low(args[0]) << self.low(args[1])
            return self._shifted_right(args[0], self.low(args[1]))
        if kind in (Kind.FLOORDIV, Kind.MOD) and (count := _exponent(args[1])) is not None:
            if kind is Kind.FLOORDIV:
                return self._shifted_right(args[0], const(count, I32))
            return None if self._is_stuck(e) else self.low(args[0]) & (1 << count) - 1
        return None

    def _is_stuck(self, e: Expr) -> bool:
        """Return whether `e` only masks a wide value, and is itself the best place for the cast."""
        if e.kind not in (Kind.AND, Kind.MOD) or not self._fit(I32, e):
            return False
        return any([self.low(arg) is code(cast(U32, arg & U32.max)) for arg in e.args])

    def _source(self, e: Expr) -> Expr | None:
        (source,) = e.args
        if source.type in (I64, U32):
            return self.low(source) if source.type == I64 else code(source)
        if isinstance(source.type, IntType):
            return convert(I32, source)
        return cast(I32, source, *e.attr) if self._fit(I32, e) else None

    def _condition(self, e: Expr) -> Expr:
        narrowed = self.comparison(e) if e.kind in COMPARISONS and e.args[0].type == I64 else None
        return e if narrowed is None else narrowed

    def _shifted_right(self, value: Expr, count: Expr) -> Expr | None:
        if self._fit(I32, value):
            return self.low(value) >> count
        if not self._fit(U32, value):
            return None
        is_known = count.kind is Kind.CONST
        mask = const(U32.max >> count.value, I32) if is_known else (const(2, I32) << 31 - count) - 1
        return self.low(value) >> count & mask


def _cast_of_sum(e: Expr, a: Expr, b: Expr) -> Expr | None:
    """Return the cast `e` of the true sum of two `i32`s, such as a dot and its bias."""
    if not isinstance(e.type, IntType):
        return _cast_of_halves(e, (a >> 16) + (b >> 16), (a & 0xFFFF) + (b & 0xFFFF))
    wrapped = a + b
    saturated = where(((a ^ wrapped) & (b ^ wrapped)) < 0, a >> 31 ^ I32.max, wrapped)
    return None if e.type == U32 else convert(e.type, saturated)


def _cast_of_halves(e: Expr, high: Expr, low: Expr) -> Expr | None:
    """Return the cast `e` of `65536 * high + low` to a float. Only the sum of the parts rounds."""
    value = cast(F32, high) * 65536.0 + cast(F32, low)
    if e.type == F32:
        return value if e.attr.rounding == "even" else None
    return cast(e.type, value, *e.attr)


def _exponent(e: Expr) -> int | None:
    is_power = e.kind is Kind.CONST and 0 < e.value <= 1 << 31 and e.value.bit_count() == 1
    return int(e.value).bit_length() - 1 if is_power else None


def _compare_with_bound(e: Expr, facts: Facts, narrower: _Narrower) -> Expr | None:
    """`16 * v + lane < K` is `lane < i32(K - 16 * v)`: saturation keeps the order with a small value."""

    def is_small(value: Expr) -> bool:
        return facts.range(value).within(I32.min + 1, I32.max - 1)

    left, right = Polynomial.of(e.args[0]), Polynomial.of(e.args[1])
    gap = left - right
    small = Polynomial({m: c for m, c in gap.terms.items() if m and is_small(Polynomial({m: c}).to_expr())})
    bound = small - gap
    if small.terms and is_small(small.to_expr()) and all(map(facts.is_exact, (left, right, small, bound))):
        return binary(e.kind, narrower.low(small.to_expr()), cast(I32, bound.to_expr()))
    return None
