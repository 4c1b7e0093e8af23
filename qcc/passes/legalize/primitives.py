"""Build the intrinsics and bit operations that the rules are written in."""

from fractions import Fraction
from functools import lru_cache

from qcc.ir.expr import (
    Expr,
    Kind,
    Operand,
    as_expr,
    bitcast,
    const,
    convert,
    equal,
    intrinsic,
    load,
    unary,
    where,
)
from qcc.ir.facts import Facts, Range
from qcc.ir.machine import Machine
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import F32, I32, I64, FloatType, IntType, Type

# The fields of an f32.
MANTISSA_BITS = 23
BIAS = 127
SIGN = 0x80000000
MAGNITUDE = 0x7FFFFFFF
EXPONENT = 0x7F800000
MANTISSA = 0x007FFFFF


def lesser(a: Operand, b: Operand) -> Expr:
    """Return `a if a < b else b`, which is `b` on a tie or a NaN."""
    return intrinsic("lesser", F32, as_expr(a, F32), as_expr(b, F32))


def greater(a: Operand, b: Operand) -> Expr:
    """Return `a if a > b else b`, which is `b` on a tie or a NaN."""
    return intrinsic("greater", F32, as_expr(a, F32), as_expr(b, F32))


def clamp(type_: FloatType | IntType, value: Expr, known: Range) -> Expr:
    """Saturate, passing NaN on."""
    value = greater(type_.min, value) if known.lo < type_.min else value
    return lesser(type_.max, value) if known.hi > type_.max else value


def half_to_float(code: Expr) -> Expr:
    return intrinsic("half_to_float", F32, code)


def shift_right_unsigned(word: Expr, count: Operand) -> Expr:
    return intrinsic("shift_right_unsigned", I32, word, as_expr(count, I32))


def lookup_bytes(table: bytes, word: Expr) -> Expr:
    """Replace each byte of `word`, which is below 16, by that byte of the table."""
    parts = (const(int.from_bytes(table[at : at + 4], "little"), I32) for at in range(0, 16, 4))
    return intrinsic("lookup_bytes", I32, word, *parts)


def repeated(value: int, field_bits: int) -> Expr:
    """Return a word with `value` in each field."""
    return const(sum(value << shift for shift in range(0, 32, field_bits)), I32)


def shift_left(word: Expr, count: int) -> Expr:
    return word << count if count else word


def shift_right(word: Expr, count: int) -> Expr:
    return word >> count if count else word


def offset(word: Expr, amount: int) -> Expr:
    return word + amount if amount else word


def select_bits(mask: int, inside: Expr, outside: Expr) -> Expr:
    """Take the bits of `inside` under `mask`, and of `outside` elsewhere: one instruction on most CPUs."""
    return outside ^ (outside ^ inside) & mask


def sign_extend(word: Expr, bits: int) -> Expr:
    spare = word.type.bits - bits
    return shift_right(shift_left(word, spare), spare)


def as_bits(value: Expr) -> Expr:
    return value.args[0] if value.kind is Kind.BITCAST and value.args[0].type == I32 else bitcast(I32, value)


def as_float(word: Expr) -> Expr:
    return word.args[0] if word.kind is Kind.BITCAST and word.args[0].type == F32 else bitcast(F32, word)


def bits_of(number: float) -> int:
    """Return the bits of the `f32` nearest to `number`."""
    return int(const(number, F32).attr)


def least_above(bound: Fraction, inclusive: bool) -> float:
    """Return the least `f32` above `bound`, or equal to it if `inclusive`."""
    nearest: float = const(float(bound), F32).value
    if nearest > bound or (inclusive and nearest == bound):
        return nearest
    return F32.decode(bits_of(nearest) - 1 if nearest < 0 else bits_of(abs(nearest)) + 1)


def absolute(value: Expr) -> Expr:
    return value if value.kind is Kind.ABS else unary(Kind.ABS, value)


def unless_nan(value: Expr, result: Expr, otherwise: Operand) -> Expr:
    return where(equal(value, value), result, otherwise)


def has_clear_sign(value: Expr, facts: Facts) -> bool:
    """Return whether the sign bit is 0. A range alone cannot tell that of a zero or a NaN."""
    while value.kind is Kind.CAST and value.type == F32:
        value = value.args[0]
    if value.kind is Kind.ABS and value.type == F32:
        return True
    if value.kind is Kind.CONST and value.type == F32:
        return not value.attr & SIGN
    known = facts.range(value)
    if isinstance(value.type, IntType):
        return bool(known.lo >= 0)
    return bool(known.lo > 0 and not known.nan)


def has_exponent_of(type_: FloatType, other: FloatType) -> bool:
    """Return whether `type_` is `other` with a mantissa that is no longer."""
    same = (type_.exp, type_.bias, type_.special) == (other.exp, other.bias, other.special)
    return same and type_.signed and type_.man <= other.man


def permutes(entries: int, machine: Machine) -> bool:
    """Return whether a table is small enough to be read from registers. A larger one is gathered."""
    return entries <= 2 * machine.lanes


def lookup(name: str, type_: Type, entries: list[int] | list[float], position: Expr) -> Expr:
    """Load `entries[position]` from a constant tensor, which equal tables share."""
    data = tuple(const(entry, type_) for entry in entries)
    return data[0] if len(data) == 1 else load(_table(name, data), convert(I64, position))


@lru_cache(maxsize=1024)
def _table(name: str, data: tuple[Expr, ...]) -> Tensor:
    return Tensor(name, data[0].type, (const(len(data)),), Role.CONSTANT, data=data)
