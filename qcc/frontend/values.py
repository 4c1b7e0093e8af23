"""What a name can stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeGuard

from qcc.frontend import syntax
from qcc.frontend.modules import Declared
from qcc.ir.expr import Expr, Kind, load
from qcc.ir.tensor import Tensor
from qcc.ir.types import Type


@dataclass(eq=False)
class Variable:
    """A tensor or a scalar, as one op's body sees it."""

    tensor: Tensor
    is_writable: bool = False
    is_defined: bool = True
    has_inferred_type: bool = False  # no signature declares it
    known: Expr | None = None  # a scalar's present value, if dimensions and scalar inputs decide it

    @property
    def scalar(self) -> Expr:
        return load(self.tensor) if self.known is None else self.known


@dataclass(frozen=True)
class Builtin:
    """One of the language's own functions."""

    name: str


Value = Expr | Variable | Type | Builtin | Declared[Any]


def is_op(value: Value | None) -> TypeGuard[Declared[syntax.Op]]:
    return isinstance(value, Declared) and isinstance(value.node, syntax.Op)


def is_callable(value: Value | None) -> bool:
    return isinstance(value, Type | Builtin | Declared)


def describe(value: Value) -> str:
    """Return the words that complete "x is ..."."""
    if isinstance(value, Variable):
        return "a tensor" if value.tensor.rank else "a scalar"
    if isinstance(value, Expr):
        kinds = {Kind.INDEX: "an index", Kind.DIM: "a dimension", Kind.CONST: "a number"}
        return kinds.get(value.kind, "a value")
    if isinstance(value, Type):
        return "a type"
    return "an op" if is_op(value) else "a function"
