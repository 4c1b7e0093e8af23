"""The nodes of expressions: immutable, typed and interned, so `is` compares whole subexpressions.

Traversal and printing need no more than this. Every node is made as an `Expr`, which adds the operators.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Hashable
from enum import Enum, auto
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from qcc.ir.interning import InternTable
from qcc.ir.types import F32, I64, IntType, Type


class Kind(Enum):
    CONST = auto()  # bool, i32, i64 or f32; attr is the value, or an f32's bits
    DIM = auto()  # a size that is known at the call; attr is its name
    INDEX = auto()  # args are its half-open bounds; attr is (name, serial), and then any Strategy
    LOAD = auto()  # args are subscripts; attr is an Access

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # f32 only
    FLOORDIV = auto()
    MOD = auto()
    NEG = auto()
    ABS = auto()
    POPCOUNT = auto()  # i32 or i64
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
    REDUCE = auto()  # args are (index, operand), (index, a, b) or (index, key, rank); attr is a Reduction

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


Rounding = Literal["even", "away", "floor", "ceil", "trunc"]


class CastMode(NamedTuple):
    rounding: Rounding
    saturate: bool


def saturates_by_default(type_: Type) -> bool:
    return isinstance(type_, IntType) or type_.bits <= 8


TensorT = TypeVar("TensorT")
NodeT = TypeVar("NodeT", bound="Node[Any]")

_NO_INDICES: frozenset[Any] = frozenset()
_SCOPING = frozenset({Kind.INDEX, Kind.REDUCE, Kind.FOLD})
_interned: InternTable[Any] = InternTable()
_serials = itertools.count()


class Node(Generic[TensorT]):
    """One node. `free` holds the indices that it depends on, those in their bounds included.

    Making nodes is not thread-safe: callers hold the compiler's lock.
    """

    __slots__ = ("__weakref__", "args", "attr", "expansion", "free", "kind", "order", "type")
    kind: Kind
    type: Type
    args: tuple[Self, ...]
    attr: Any
    free: frozenset[Self]
    # What polynomial.py has worked out, which should live exactly as long as the node.
    expansion: Any
    order: Any

    def __new__(cls, kind: Kind, type_: Type, args: tuple[Self, ...] = (), attr: Hashable = None) -> Self:
        key = (kind, type_, args, attr)
        reference = _interned.references.get(key)
        node: Self | None = None if reference is None else reference()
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

    @classmethod
    def new_index(cls, name: str, lo: Self, hi: Self, *strategy: Hashable) -> Self:
        """Return an index over `lo..hi` that is distinct from every other."""
        return cls(Kind.INDEX, I64, (lo, hi), (name, next(_serials), *strategy))

    def with_args(self, args: tuple[Self, ...]) -> Self:
        return self if args == self.args else type(self)(self.kind, self.type, args, self.attr)

    @property
    def value(self) -> Any:
        """A constant's number."""
        return struct.unpack("<f", struct.pack("<I", self.attr))[0] if self.type == F32 else self.attr

    @property
    def name(self) -> str:
        """An index's or a dimension's name."""
        return str(self.attr[0] if self.kind is Kind.INDEX else self.attr)

    @property
    def lo(self) -> Self:
        return self.args[0]

    @property
    def hi(self) -> Self:
        return self.args[1]

    @property
    def tensor(self) -> TensorT:
        """The tensor that a load reads."""
        tensor: TensorT = self.attr.tensor
        return tensor
