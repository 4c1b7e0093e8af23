"""Expressions, the tensors that they load from, and the functions that build them.

Nothing widens by itself here. Operands of arithmetic share one of `i32`, `i64` and `f32`, and subscripts and
bounds are `i64`; the front end writes the casts that make it so.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Literal, NamedTuple

from qcc.ir.node import CastMode as CastMode
from qcc.ir.node import Kind as Kind
from qcc.ir.node import Node, saturates_by_default
from qcc.ir.node import Rounding as Rounding
from qcc.ir.notation import format_expr
from qcc.ir.traverse import substitute
from qcc.ir.types import BOOL, F32, I32, I64, IntType, Type, register_type

Reduction = Literal["sum", "dot", "max", "min", "argmax", "argmin"]


class Role(Enum):
    INPUT = auto()
    INOUT = auto()
    RESULT = auto()
    INTERMEDIATE = auto()
    CONSTANT = auto()


@dataclass(frozen=True, eq=False)
class Tensor:
    """A named array, compared by identity. A scalar has the shape `()`.

    A shape is made of constants, dimensions and scalar inputs. An intermediate's may also load from an
    `i64` intermediate that holds lengths and is never written again, and may be ragged: a size then uses
    `rows`, the indices that stand for the subscripts before it.
    """

    name: str
    type: Type
    shape: tuple[Expr, ...]
    role: Role = Role.INTERMEDIATE
    rows: tuple[Expr, ...] = ()
    starred: bool = False  # the first axis is `*T`
    default: Expr | None = None  # a closed expression of this type, for every element
    data: tuple[Expr, ...] = ()  # a constant's elements in row-major order: CONSTs of the widened type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_output(self) -> bool:
        return self.role in (Role.INOUT, Role.RESULT)

    def extent(self, axis: int, subscripts: Sequence[Expr]) -> Expr:
        """Return the length of `axis` in the row that `subscripts` names."""
        size = self.shape[axis]
        return substitute(size, dict(zip(self.rows[:axis], subscripts, strict=False))) if size.free else size

    def capacity(self, axis: int) -> Expr:
        """Return the length of the longest row along `axis`."""
        size = self.shape[axis]
        for row in reversed(self.rows):
            if row in size.free:
                size = reduce("max", row, size)
        return maximum(size, 0)

    def __repr__(self) -> str:
        return self.name


class Access(NamedTuple):
    """A guarded load gives all-zero bits when out of range, so it is safe to evaluate anywhere."""

    tensor: Tensor
    guarded: bool = False


class Fold(NamedTuple):
    """The step of a dot that goes on from a given sum: `intrinsic`, or by default that of a plain dot.

    With a `widen`, up to `chain` steps add into a narrow sum, which that intrinsic adds to the total.
    """

    intrinsic: str | None = None
    widen: str | None = None
    chain: int = 1


class Expr(Node[Tensor]):
    """A node with Python's operators, which build further nodes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return format_expr(self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs")

    def __add__(self, other: Operand) -> Expr:
        return binary(Kind.ADD, self, other)

    def __radd__(self, other: Operand) -> Expr:
        return binary(Kind.ADD, other, self)

    def __sub__(self, other: Operand) -> Expr:
        return binary(Kind.SUB, self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return binary(Kind.SUB, other, self)

    def __mul__(self, other: Operand) -> Expr:
        return binary(Kind.MUL, self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return binary(Kind.MUL, other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return binary(Kind.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return binary(Kind.DIV, other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return binary(Kind.FLOORDIV, self, other)

    def __mod__(self, other: Operand) -> Expr:
        return binary(Kind.MOD, self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return binary(Kind.SHL, self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return binary(Kind.SHR, self, other)

    def __and__(self, other: Operand) -> Expr:
        return binary(Kind.AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return binary(Kind.OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return binary(Kind.XOR, self, other)

    def __neg__(self) -> Expr:
        return unary(Kind.NEG, self)

    def __lt__(self, other: Operand) -> Expr:
        return binary(Kind.LT, self, other)

    def __le__(self, other: Operand) -> Expr:
        return binary(Kind.LE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return binary(Kind.LT, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return binary(Kind.LE, other, self)


Operand = Expr | int | float
COMPARISONS = frozenset({Kind.LT, Kind.LE, Kind.EQ, Kind.NE})


def _f32_bits(value: int | float) -> int:
    try:
        packed = struct.pack("<f", float(value))
    except OverflowError:
        packed = struct.pack("<f", math.inf if value > 0 else -math.inf)
    return int.from_bytes(packed, "little")


@lru_cache(maxsize=1024)
def _integer(value: int, type_: Type) -> Expr:
    assert isinstance(type_, IntType) and type_ in (BOOL, I32, I64), type_
    return Expr(Kind.CONST, type_, (), (value - type_.min) % (type_.max - type_.min + 1) + type_.min)


def const(value: int | float, type_: Type = I64) -> Expr:
    """Return a constant; an integer wraps, and a float is rounded to `f32`."""
    if type_ == F32:
        return Expr(Kind.CONST, F32, (), _f32_bits(value))
    return _integer(int(value), type_)


ZERO, ONE = const(0), const(1)
FALSE, TRUE = const(0, BOOL), const(1, BOOL)


def as_expr(value: Operand, type_: Type = I64) -> Expr:
    return value if isinstance(value, Expr) else const(value, type_)


def _alike(*operands: Operand) -> tuple[Expr, ...]:
    """Return the operands as expressions; Python numbers take the type of the others."""
    types = [operand.type for operand in operands if isinstance(operand, Expr)] or [I64]
    assert types.count(types[0]) == len(types), types
    return tuple([as_expr(operand, types[0]) for operand in operands])


def dim(name: str) -> Expr:
    return Expr(Kind.DIM, I64, (), name)


def index(name: str, lo: Operand, hi: Operand) -> Expr:
    """Return a new index over `lo..hi`, distinct from every other."""
    return Expr.new_index(name, as_expr(lo), as_expr(hi))


def load(tensor: Tensor, *subscripts: Operand, guarded: bool = False) -> Expr:
    return Expr(Kind.LOAD, tensor.type, tuple(map(as_expr, subscripts)), Access(tensor, guarded))


def unary(kind: Kind, operand: Expr) -> Expr:
    return Expr(kind, operand.type, (operand,))


def binary(kind: Kind, left: Operand, right: Operand) -> Expr:
    if not isinstance(left, Expr):
        left = const(left, right.type if isinstance(right, Expr) else I64)
    if not isinstance(right, Expr):
        right = const(right, left.type)
    assert left.type is right.type, [left.type, right.type]
    return Expr(kind, BOOL if kind in COMPARISONS else left.type, (left, right))


def equal(left: Operand, right: Operand) -> Expr:
    return binary(Kind.EQ, left, right)


def unequal(left: Operand, right: Operand) -> Expr:
    return binary(Kind.NE, left, right)


def minimum(left: Operand, right: Operand) -> Expr:
    return binary(Kind.MIN, left, right)


def maximum(left: Operand, right: Operand) -> Expr:
    return binary(Kind.MAX, left, right)


def cdiv(left: Expr, right: Operand) -> Expr:
    """Return the quotient rounded up, for a positive divisor."""
    return (left + (right - 1)) // right


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    sides = _alike(chosen, otherwise)
    return Expr(Kind.WHERE, sides[0].type, (condition, *sides))


def fma(a: Operand, b: Operand, addend: Operand) -> Expr:
    return Expr(Kind.FMA, F32, _alike(a, b, addend))


def elementary(name: str, operand: Expr) -> Expr:
    return Expr(Kind.ELEMENTARY, F32, (operand,), name)


def cast(type_: Type, operand: Expr, rounding: Rounding = "even", saturate: bool | None = None) -> Expr:
    if saturate is None:
        saturate = saturates_by_default(type_)
    return Expr(Kind.CAST, type_, (operand,), CastMode(rounding, saturate))


def convert(type_: Type, operand: Expr) -> Expr:
    """Return `operand` as a `type_`, with no cast if it is one."""
    return operand if operand.type == type_ else cast(type_, operand)


def bitcast(type_: Type, operand: Expr) -> Expr:
    return Expr(Kind.BITCAST, type_, (operand,))


def reduce(reduction: Reduction, over: Expr, *operands: Expr) -> Expr:
    """Reduce widened operands over the index `over`. `argmax` and `argmin` give an `i64`.

    Those two may have a rank as a second operand: an `i64` that does not depend on `over`.
    """
    type_ = I64 if reduction in ("argmax", "argmin") else operands[0].type
    return Expr(Kind.REDUCE, type_, (over, *operands), reduction)


def is_ranked(node: Expr) -> bool:
    """Return whether `node` is an `argmax` or an `argmin` with a rank."""
    return node.kind is Kind.REDUCE and len(node.args) == 3 and node.attr in ("argmax", "argmin")


def fold(over: Expr, start: Expr, *factors: Expr, step: Fold = Fold()) -> Expr:  # noqa: B008
    """Return the dot of `factors` that goes on from `start`."""
    return Expr(Kind.FOLD, start.type, (over, start, *factors), step)


def summed_factors(node: Expr) -> tuple[Expr, ...]:
    """Return the factors of each term of an integer sum or dot, and nothing for any other node."""
    if node.kind is not Kind.REDUCE or node.type == F32 or node.attr not in ("sum", "dot"):
        return ()
    is_product = node.attr == "sum" and node.args[1].kind is Kind.MUL
    return node.args[1].args if is_product else node.args[1:]


def code(operand: Expr) -> Expr:
    """Return the value as a register holds it."""
    held = register_type(operand.type)
    return operand if held == operand.type else Expr(Kind.CODE, held, (operand,))


def from_code(type_: Type, operand: Expr) -> Expr:
    return operand if operand.type == type_ else Expr(Kind.FROM_CODE, type_, (operand,))


def intrinsic(name: str, type_: Type, *operands: Expr) -> Expr:
    return Expr(Kind.INTRINSIC, type_, operands, name)
