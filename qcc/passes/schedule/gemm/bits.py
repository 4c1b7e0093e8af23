"""Bit provenance: find which bit of memory each bit of a value is, at many points of its indices at once."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from qcc.ir.expr import Expr, Kind
from qcc.ir.facts import Facts
from qcc.ir.interpreter.memory import Memory
from qcc.ir.interpreter.program import Program
from qcc.ir.recursion import recursive
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, I32, I64, IntType

Array = NDArray[np.int64]
# A bit's origin is 0, 1, or `MEMORY + 2 * n` for bit `n` of memory, or negative if unknown. `^ 1` inverts it.
MEMORY, _UNKNOWN = 2, -2
_BITS = np.arange(64)


def trace_bits(
    value: Expr, addresses: Mapping[Expr, Expr], points: Mapping[Expr, Array], facts: Facts
) -> Array:
    """Return the origins of `value` as [point, bit]. `addresses` has the first bit that each load reads."""
    unknown = np.full((len(next(iter(points.values()))), len(_BITS)), _UNKNOWN)

    def numbers(node: Expr) -> Array | None:
        is_open = any(part.kind in (Kind.LOAD, Kind.DIM) for part in walk(node)) or node.free - set(points)
        if is_open or not isinstance(node.type, IntType):
            return None
        with np.errstate(all="ignore"):
            (found,), _ = Program([node], list(points)).run(Memory({}, {}), list(points.values()))
        return np.broadcast_to(found, len(unknown)).astype(np.int64)[:, None]

    @cache
    @recursive
    def origins(node: Expr) -> Array:
        bits = traced(_as_bitwise(node)) if node.type != BOOL else unknown
        is_signed = isinstance(node.type, IntType) and node.type.signed
        return np.where(node.type.bits > _BITS, bits, bits[:, node.type.bits - 1, None] if is_signed else 0)

    def traced(node: Expr) -> Array:
        kind, args = node.kind, node.args
        if node in addresses and (first := numbers(addresses[node])) is not None:
            return np.where(first < 0, _UNKNOWN, MEMORY + 2 * (first + _BITS))
        if (number := numbers(node)) is not None:
            return number >> _BITS & 1
        if kind in (Kind.CODE, Kind.FROM_CODE, Kind.BITCAST):
            return origins(args[0])
        if kind is Kind.WHERE and (chosen := numbers(args[0])) is not None:
            return np.where(chosen, origins(args[1]), origins(args[2]))
        if not isinstance(node.type, IntType) or not all(isinstance(arg.type, IntType) for arg in args):
            return unknown
        if kind is Kind.CAST and facts.range(args[0]).fits(node.type):
            return origins(args[0])
        if kind in (Kind.SHL, Kind.SHR) and (count := numbers(args[1])) is not None:
            taken = _BITS + count % node.type.bits * (1 if kind is Kind.SHR else -1)
            return np.where(taken < 0, 0, np.take_along_axis(origins(args[0]), taken.clip(0, 63), axis=1))
        return _RULES[kind](*map(origins, args)) if kind in _RULES else unknown

    return origins(value)


def _as_bitwise(node: Expr) -> Expr:
    """Rewrite arithmetic with a constant as a sum, a shift or a mask."""
    if node.type not in (I32, I64) or node.kind not in (Kind.SUB, Kind.MUL, Kind.FLOORDIV, Kind.MOD):
        return node
    left, right = node.args[::-1] if node.kind is Kind.MUL and node.args[0].kind is Kind.CONST else node.args
    if right.kind is Kind.CONST and node.kind is Kind.SUB:
        return left + -right
    if right.kind is not Kind.CONST or right.value <= 0 or right.value.bit_count() > 1:
        return node
    count = int(right.value).bit_length() - 1
    return {Kind.MUL: left << count, Kind.FLOORDIV: left >> count, Kind.MOD: left & right - 1}[node.kind]


def _and(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 1), a, np.where((b == 0) | (a == 1), b, _UNKNOWN))


def _xor(a: Array, b: Array) -> Array:
    return np.where((a >> 1 == 0) | (b >> 1 == 0), a ^ b, _UNKNOWN)


def _add(a: Array, b: Array) -> Array:
    """Add as far as the first bit that may carry."""
    may_carry = (a != 0) & (b != 0)
    return np.where(np.cumsum(may_carry, axis=1) > may_carry, _UNKNOWN, _xor(a, b))


_RULES = {Kind.AND: _and, Kind.OR: lambda a, b: _and(a ^ 1, b ^ 1) ^ 1, Kind.XOR: _xor, Kind.ADD: _add}
