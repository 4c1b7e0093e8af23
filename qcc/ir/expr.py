"""Expressions: immutable, typed and interned, so equal subexpressions are one node and `is` compares them.

Nothing widens by itself here. Operands of arithmetic share one of `i32`, `i64` and `f32`, and subscripts and
bounds are `i64`; the front end writes the casts that make it so.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Hashable
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from qcc.ir.interning import InternTable
from qcc.ir.types import BOOL, F32, I32, I64, IntType, Type, register_type

if TYPE_CHECKING:
    from qcc.ir.tensor import Tensor


class Kind(Enum):
    CONST = auto()  # bool, i32, i64 or f32; attr is the value, or an f32's bits
    DIM = auto()  # a size that is known at the call; attr is its name
    INDEX = auto()  # args are its half-open bounds; attr is (name, serial)
    LOAD = auto()  # args are subscripts; attr is an Access

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # f32 only
    FLOORDIV = auto()
    MOD = auto()
    NEG = auto()
    ABS = auto()
    MIN = auto()
    MAX = auto()
    SHL = auto()  # the count has the left operand's type, and is taken modulo its width
    SHR = auto()
    AND = auto()  # on integers or bools; both sides are evaluated, so `a and b` is a WHERE
    OR = auto()
    XOR = auto()
    NOT = auto()  # bool only; `~v` is an XOR with -1
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    WHERE = auto()  # both sides have the result's type, which may be any
    SQRT = auto()
    FMA = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()
    ELEMENTARY = auto()  # exp and its kin; attr is the name
    CAST = auto()  # from any type to any; attr is a CastMode
    BITCAST = auto()
    REDUCE = auto()  # args are (index, operand) or, for a dot, (index, a, b); attr is a Reduction

    # Only the back end makes the kinds below.
    CODE = auto()  # a narrow value's bits as an i32, sign-extended if it is a signed integer
    FROM_CODE = auto()  # the reverse; the operand is such a code already
    INTRINSIC = auto()  # a lane-wise row of a target's table; attr is its name
    FOLD = auto()  # args are (index, start, a, b, ...): acc = intrinsic(acc, a, b) by pairs; attr is a Fold
    VARIABLE = auto()  # attr is a loops.Variable
    READ = auto()  # see loops.read
    GATHER = auto()  # see loops.gather
    VECTOR = auto()  # a constant for each lane; attr is their values, as for CONST
    SPLAT = auto()  # a scalar in every lane
    PERMUTE = auto()  # args are (vector, i32 vector of lane numbers)
    ACROSS = auto()  # see loops.across
    SETTING = auto()  # see loops.setting

    __hash__ = object.__hash__  # every node's key has a kind, and Enum's own hash is written in Python


Reduction = Literal["sum", "dot", "max", "min", "argmax", "argmin"]
Rounding = Literal["even", "away", "floor", "ceil", "trunc"]


class CastMode(NamedTuple):
    rounding: Rounding
    saturate: bool


class Access(NamedTuple):
    """A guarded load gives all-zero bits when out of range, so it is safe to evaluate anywhere."""

    tensor: Tensor
    guarded: bool = False


class Fold(NamedTuple):
    """With a `widen`, up to `chain` steps add into a narrow sum, which that intrinsic adds to the total."""

    intrinsic: str
    widen: str | None
    chain: int


_NO_INDICES: frozenset[Expr] = frozenset()
_SCOPING = frozenset({Kind.INDEX, Kind.REDUCE, Kind.FOLD})
_interned: InternTable[Expr] = InternTable()
_serials = itertools.count()


class Expr:
    """One node. `free` holds the indices that it depends on, those in their bounds included.

    Making nodes is not thread-safe: callers hold the compiler's lock.
    """

    __slots__ = ("__weakref__", "args", "attr", "expansion", "free", "kind", "order", "type")
    kind: Kind
    type: Type
    args: tuple[Expr, ...]
    attr: Any
    free: frozenset[Expr]
    # What polynomial.py has worked out, which should live exactly as long as the node.
    expansion: Any
    order: Any

    def __new__(cls, kind: Kind, type_: Type, args: tuple[Expr, ...] = (), attr: Hashable = None) -> Expr:
        key = (kind, type_, args, attr)
        reference = _interned.references.get(key)
        node = None if reference is None else reference()
        if node is None:
            node = object.__new__(cls)
            node.kind, node.type, node.args, node.attr = key
            node.expansion = node.order = None
            free = _NO_INDICES
            for arg in args:
                if not arg.free <= free:
                    free = free | arg.free if free else arg.free
            if kind in _SCOPING:
                free = free | {node} if kind is Kind.INDEX else free - {args[0]}
            node.free = free
            _interned.add(key, node)
        return node

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return self if args == self.args else Expr(self.kind, self.type, args, self.attr)

    @property
    def value(self) -> Any:
        """A constant's number."""
        return struct.unpack("<f", struct.pack("<I", self.attr))[0] if self.type == F32 else self.attr

    @property
    def name(self) -> str:
        """An index's or a dimension's name."""
        return str(self.attr[0] if self.kind is Kind.INDEX else self.attr)

    @property
    def lo(self) -> Expr:
        return self.args[0]

    @property
    def hi(self) -> Expr:
        return self.args[1]

    @property
    def tensor(self) -> Tensor:
        """The tensor that a load reads."""
        access: Access = self.attr
        return access.tensor

    def __repr__(self) -> str:
        from qcc.ir.printer import format_expr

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
    """A constant; an integer wraps, and a float is rounded to `f32`."""
    if type_ == F32:
        return Expr(Kind.CONST, F32, (), _f32_bits(value))
    return _integer(int(value), type_)


ZERO, ONE = const(0), const(1)
FALSE, TRUE = const(0, BOOL), const(1, BOOL)


def as_expr(value: Operand, type_: Type = I64) -> Expr:
    return value if isinstance(value, Expr) else const(value, type_)


def _alike(*operands: Operand) -> tuple[Expr, ...]:
    """The operands as expressions; Python numbers take the type of the others."""
    types = [operand.type for operand in operands if isinstance(operand, Expr)] or [I64]
    assert types.count(types[0]) == len(types), types
    return tuple([as_expr(operand, types[0]) for operand in operands])


def dim(name: str) -> Expr:
    return Expr(Kind.DIM, I64, (), name)


def index(name: str, lo: Operand, hi: Operand) -> Expr:
    """A new index over `lo..hi`, distinct from every other."""
    return Expr(Kind.INDEX, I64, (as_expr(lo), as_expr(hi)), (name, next(_serials)))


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
    """The quotient rounded up, for a positive divisor."""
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
        saturate = isinstance(type_, IntType) or type_.bits <= 8
    return Expr(Kind.CAST, type_, (operand,), CastMode(rounding, saturate))


def convert(type_: Type, operand: Expr) -> Expr:
    """`operand` as a `type_`, with no cast if it is one."""
    return operand if operand.type == type_ else cast(type_, operand)


def bitcast(type_: Type, operand: Expr) -> Expr:
    return Expr(Kind.BITCAST, type_, (operand,))


def reduce(reduction: Reduction, over: Expr, *operands: Expr) -> Expr:
    """A reduction of widened operands over the index `over`. `argmax` and `argmin` give an `i64`."""
    type_ = I64 if reduction in ("argmax", "argmin") else operands[0].type
    return Expr(Kind.REDUCE, type_, (over, *operands), reduction)


def summed_factors(node: Expr) -> tuple[Expr, ...]:
    """Return the factors of each term of an integer sum or dot, and nothing for any other node."""
    if node.kind is not Kind.REDUCE or node.type == F32 or node.attr not in ("sum", "dot"):
        return ()
    is_product = node.attr == "sum" and node.args[1].kind is Kind.MUL
    return node.args[1].args if is_product else node.args[1:]


def code(operand: Expr) -> Expr:
    """The value as a register holds it."""
    held = register_type(operand.type)
    return operand if held == operand.type else Expr(Kind.CODE, held, (operand,))


def from_code(type_: Type, operand: Expr) -> Expr:
    return operand if operand.type == type_ else Expr(Kind.FROM_CODE, type_, (operand,))


def intrinsic(name: str, type_: Type, *operands: Expr) -> Expr:
    return Expr(Kind.INTRINSIC, type_, operands, name)
