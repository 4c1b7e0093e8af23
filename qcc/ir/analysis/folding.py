"""Computing the nodes whose operands are constants.

A narrow constant is a cast or a reinterpretation of a constant, since only register types have literals.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from qcc.ir.analysis.cast_ranges import cast_numbers
from qcc.ir.analysis.range import to_f32
from qcc.ir.expr import Expr, Kind, const
from qcc.ir.storage import code_dtype, decode, encode, from_bits
from qcc.ir.types import BOOL, F32, register_type

_CONVERSIONS = (Kind.CAST, Kind.BITCAST, Kind.CODE, Kind.FROM_CODE)


def _fma(a: float, b: float, addend: float) -> float:
    total = a * b + addend
    if not math.isfinite(total):
        return total
    # Round to odd, so that rounding again to `f32` gives what one rounding would.
    error = Fraction(a * b) + Fraction(addend) - Fraction(total)
    is_odd = math.frexp(total)[0] * 2.0**53 % 2 == 1
    return total if is_odd or not error else math.nextafter(total, math.copysign(math.inf, error))


def _extreme(choose: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: math.nan if a != a or b != b else choose(a, b, key=lambda v: (v, math.copysign(1, v)))


_OPERATIONS: dict[Kind, Callable[..., Any]] = {
    **{Kind.ADD: operator.add, Kind.SUB: operator.sub, Kind.MUL: operator.mul, Kind.NEG: operator.neg},
    **{Kind.AND: operator.and_, Kind.OR: operator.or_, Kind.XOR: operator.xor, Kind.NOT: operator.not_},
    **{Kind.LT: operator.lt, Kind.LE: operator.le, Kind.EQ: operator.eq, Kind.NE: operator.ne},
    **{
        Kind.DIV: np.divide,
        Kind.SQRT: np.sqrt,
        Kind.FLOOR: np.floor,
        Kind.CEIL: np.ceil,
        Kind.ROUND: np.rint,
    },
    **{Kind.ABS: abs, Kind.MIN: _extreme(min), Kind.MAX: _extreme(max), Kind.FMA: _fma},
    Kind.FLOORDIV: lambda a, b: b and a // b,
    Kind.MOD: lambda a, b: b and a % b,
}


def is_literal(e: Expr) -> bool:
    while e.kind in _CONVERSIONS and register_type(e.type) != e.type:
        e = e.args[0]
    return e.kind is Kind.CONST


def fold(e: Expr) -> Expr | None:
    """Return the constant that `e` equals, if its operands are literals and it has a register type."""
    if not e.args or register_type(e.type) != e.type or not all([is_literal(arg) for arg in e.args]):
        return None
    if e.kind is Kind.CAST:
        source = e.args[0]
        number = source.value if source.kind is Kind.CONST else decode(source.type, _code(source)).item()
        return _computed(cast_numbers(e.type, e.attr, number)[0], e)
    if e.kind in _CONVERSIONS:
        bits = _code(e)
        is_float = e.type == F32
        return (
            Expr(Kind.CONST, F32, (), bits.view(np.uint32).item()) if is_float else const(bits.item(), e.type)
        )
    if e.kind in (Kind.SHL, Kind.SHR):
        value, count = e.args[0].value, e.args[1].value % e.type.bits
        return const(value << count if e.kind is Kind.SHL else value >> count, e.type)
    if e.kind is Kind.POPCOUNT:
        return const((e.args[0].value % (1 << e.type.bits)).bit_count(), e.type)
    if e.kind not in _OPERATIONS or any([arg.kind is not Kind.CONST for arg in e.args]):
        return None
    with np.errstate(all="ignore"):
        return _computed(_OPERATIONS[e.kind](*[arg.value for arg in e.args]), e)


def _computed(number: Any, e: Expr) -> Expr:
    if e.type != F32:
        return const(number, e.type)
    return const(math.nan if number != number else to_f32(number), F32)


def _code(e: Expr) -> Any:
    """Return a literal's code, as an array of one."""
    if e.kind is Kind.CONST:
        return np.array([e.attr], np.uint32 if e.type == F32 else code_dtype(e.type)).view(code_dtype(e.type))
    source = e.args[0]
    inner = _code(source)
    if e.kind is Kind.CAST:
        return encode(e.type, decode(source.type, inner), *e.attr)
    if e.kind is not Kind.BITCAST:
        return inner.astype(code_dtype(e.type))
    if source.type.is_packed:
        inner = inner.view(np.uint8) & np.uint8((1 << source.type.bits) - 1)
    return inner.view(np.uint8) != 0 if e.type == BOOL else from_bits(e.type, inner)
