"""Where each bit of an expression comes from, if the expression only moves bits.

It is worked out for all the fields of one period at once: a stretch of the reduction after which the pattern
repeats, further on in the source.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from qcc.ir.expr import Expr, Kind
from qcc.ir.facts import Facts
from qcc.ir.recursion import recursive
from qcc.ir.types import BOOL, I32, I64, IntType, Type

Array = np.ndarray[Any, Any]
# The origin of a bit is 0, 1, or `FIRST_SOURCE + 2 * n` for bit `n` of the source. `^ 1` inverts any of them.
FIRST_SOURCE, UNKNOWN = 2, -2
POSITIONS = np.arange(64)

_ON_NUMBERS: dict[Kind, Callable[..., Array]] = {
    Kind.MUL: np.multiply,
    Kind.MIN: np.minimum,
    Kind.MAX: np.maximum,
    Kind.AND: np.bitwise_and,
    Kind.OR: np.bitwise_or,
    Kind.XOR: np.bitwise_xor,
    Kind.NOT: np.logical_not,
    Kind.LT: np.less,
    Kind.LE: np.less_equal,
    Kind.EQ: np.equal,
    Kind.NE: np.not_equal,
    Kind.WHERE: np.where,
}


class Numbers(NamedTuple):
    """A number for each field of the first period. Each later period adds `slope`."""

    values: Array
    slope: int = 0


class Untraceable(Exception):
    """The expression does more than move bits, or does not repeat."""


class Tracer:
    def __init__(
        self,
        indices: Mapping[object, Numbers],
        sources: Mapping[Expr, Callable[[Tracer], Array]],
        facts: Facts,
    ) -> None:
        """`indices` are known by their `attr`. `sources` give the origins of the nodes that read memory."""
        self._indices, self._sources, self._facts = indices, sources, facts
        self._count = len(next(iter(indices.values())).values)
        self._numbers: dict[Expr, Numbers | None] = {}
        self._origins: dict[Expr, Array] = {}

    def numbers(self, node: Expr) -> Numbers:
        if (found := self._as_numbers(node)) is None:
            raise Untraceable
        return found

    def fixed(self, node: Expr) -> Array:
        """Numbers that are the same in every period."""
        values, slope = self.numbers(node)
        if slope:
            raise Untraceable
        return values

    def origins(self, node: Expr) -> Array:
        """[field, bit] of the code of `node`, extended as its type is."""
        if node not in self._origins:
            if node.type == BOOL:
                raise Untraceable
            self._origins[node] = _extended(self._trace(node), node.type)
        return self._origins[node]

    def _as_numbers(self, node: Expr) -> Numbers | None:
        if node not in self._numbers:
            found = self._evaluate(node) if isinstance(node.type, IntType) else None
            # Small numbers cannot have wrapped.
            is_small = found and max(np.abs(found.values).max(), abs(found.slope)) <= I32.max
            self._numbers[node] = found if is_small else None
        return self._numbers[node]

    @recursive
    def _evaluate(self, node: Expr) -> Numbers | None:
        if node.kind is Kind.CONST:
            return Numbers(np.full(self._count, max(node.value, -I64.max)))
        if node.kind is Kind.INDEX:
            return self._indices.get(node.attr)
        operands = [found for arg in node.args if (found := self._as_numbers(arg))]
        if not operands or len(operands) < len(node.args):
            return None
        if any(operand.slope for operand in operands) and node.type != I64:
            return None
        return _combine(node, *operands)

    @recursive
    def _trace(self, node: Expr) -> Array:
        if node in self._sources:
            return self._sources[node](self)
        if self._as_numbers(node):
            return _bits(self.fixed(node))
        if node.kind in (Kind.CODE, Kind.FROM_CODE, Kind.BITCAST) or self._keeps_low_bits(node):
            return self.origins(node.args[0])
        if node.kind is Kind.WHERE:
            return np.where(self.fixed(node.args[0])[:, None], *map(self.origins, node.args[1:]))
        if node.type not in (I32, I64) or len(node.args) != 2:
            raise Untraceable
        if node.kind in _ON_ORIGINS:
            return _ON_ORIGINS[node.kind](*map(self.origins, node.args))
        left, right = node.args
        if node.kind is Kind.MUL and self._as_numbers(left):
            left, right = right, left
        return _by_numbers(node, self.origins(left), self.fixed(right))

    def _keeps_low_bits(self, node: Expr) -> bool:
        if node.kind is not Kind.CAST or not isinstance(node.type, IntType):
            return False
        return isinstance(node.args[0].type, IntType) and self._facts.range(node.args[0]).fits(node.type)


def _combine(node: Expr, *operands: Numbers) -> Numbers | None:
    kind, (a, a_slope), (b, b_slope) = node.kind, operands[0], operands[-1]
    if kind in (Kind.ADD, Kind.SUB):
        sign = 1 if kind is Kind.ADD else -1
        return Numbers(a + sign * b, a_slope + sign * b_slope)
    if kind in (Kind.FLOORDIV, Kind.MOD) and not b_slope and b.min() > 0:
        if a_slope and (node.args[1].kind is not Kind.CONST or a_slope % b[0]):
            return None
        return Numbers(a // b, a_slope // int(b[0])) if kind is Kind.FLOORDIV else Numbers(a % b)
    if kind is Kind.MUL and any(arg.kind is Kind.CONST for arg in node.args):
        return Numbers(a * b, a_slope * int(b[0]) + b_slope * int(a[0]))
    if any(operand.slope for operand in operands):
        return None
    if kind in (Kind.SHL, Kind.SHR) and b.min() >= 0 and b.max() < 32:
        return Numbers(a << b if kind is Kind.SHL else a >> b)
    if kind is Kind.CAST and isinstance(node.type, IntType):
        return Numbers(a) if node.type.min <= a.min() and a.max() <= node.type.max else None
    if kind in _ON_NUMBERS:
        return Numbers(_ON_NUMBERS[kind](*(operand.values for operand in operands)).astype(np.int64))
    return None


def _bits(numbers: Array) -> Array:
    bits: Array = numbers[:, None] >> POSITIONS & 1
    return bits


def _extended(origins: Array, type_: Type) -> Array:
    is_signed = isinstance(type_, IntType) and type_.signed
    return np.where(type_.bits > POSITIONS, origins, origins[:, type_.bits - 1, None] if is_signed else 0)


def _and(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 1), a, np.where((b == 0) | (a == 1), b, UNKNOWN))


def _or(a: Array, b: Array) -> Array:
    return _and(a ^ 1, b ^ 1) ^ 1


def _xor(a: Array, b: Array) -> Array:
    return np.where((a >> 1 == 0) | (b >> 1 == 0), a ^ b, UNKNOWN)


def _add(a: Array, b: Array) -> Array:
    """Up to the first carry that there may be."""
    may_carry = (a != 0) & (b != 0)
    return np.where(np.cumsum(may_carry, axis=1) > may_carry, UNKNOWN, _xor(a, b))


_ON_ORIGINS = {Kind.AND: _and, Kind.OR: _or, Kind.XOR: _xor, Kind.ADD: _add}


def _by_numbers(node: Expr, origins: Array, numbers: Array) -> Array:
    kind = node.kind
    if kind is Kind.SUB:
        return _add(origins, _bits(-numbers))
    if kind in (Kind.MUL, Kind.FLOORDIV, Kind.MOD):
        if numbers.min() <= 0 or (numbers & numbers - 1).any():
            raise Untraceable
        if kind is Kind.MOD:
            return _and(origins, _bits(numbers - 1))
        kind, numbers = Kind.SHL if kind is Kind.MUL else Kind.SHR, _bits(numbers).argmax(axis=1)
    if kind not in (Kind.SHL, Kind.SHR):
        raise Untraceable
    taken = POSITIONS + (numbers[:, None] % node.type.bits) * (1 if kind is Kind.SHR else -1)
    return np.where(taken < 0, 0, np.take_along_axis(origins, taken.clip(0, POSITIONS[-1]), axis=1))
