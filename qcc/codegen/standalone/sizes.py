"""An argument's size as a C expression of a function's parameters."""

from __future__ import annotations

from collections.abc import Mapping

from qcc.ir.errors import ArgumentError
from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Role
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, I32, I64, U32, IntType

# Those of runtime/standalone/call.h.
_RULES = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.FLOORDIV, Kind.MOD, Kind.NEG, Kind.ABS, Kind.MIN, Kind.MAX)
_OPERATORS = {
    **{Kind.AND: "({} & {})", Kind.OR: "({} | {})", Kind.XOR: "({} ^ {})", Kind.NOT: "(!{})"},
    **{Kind.LT: "({} < {})", Kind.LE: "({} <= {})", Kind.EQ: "({} == {})", Kind.NE: "({} != {})"},
    Kind.WHERE: "({} != 0 ? {} : {})",
}
_LONGEST = 10_000  # characters; shared parts are written out, which could take exponential room


def print_size(size: Expr, c_names: Mapping[str, str]) -> str:
    texts: dict[Expr, str] = {}
    for node in walk(size):
        text = _node(node, [texts[arg] for arg in node.args], c_names)
        if text is None or len(text) > _LONGEST:
            raise ArgumentError(
                f"the C interface cannot work out the size {size!r}; pass it as an integer parameter"
            )
        texts[node] = text
    return texts[size]


def _node(node: Expr, operands: list[str], c_names: Mapping[str, str]) -> str | None:
    type_, kind = node.type, node.kind
    if not isinstance(type_, IntType):
        return None
    if kind is Kind.CONST:
        return _literal(int(node.value))
    if kind is Kind.DIM:
        return c_names[node.name]
    if kind is Kind.LOAD and not (node.args or type_.is_packed or node.tensor.role is Role.CONSTANT):
        name = c_names[node.tensor.name]
        value = f"({name} ? *{name} : 0)" if node.tensor.is_output else name
        return f"(int64_t){value}" if type_ == U32 else value  # C would make the other operand unsigned
    if kind is Kind.CAST:
        return _cast(node, type_, operands[0])
    if kind in _OPERATORS:
        return _OPERATORS[kind].format(*operands)
    if kind is Kind.SHR:
        return f"((int64_t){operands[0]} >> ({operands[1]} & {type_.bits - 1}))"
    if kind is Kind.SHL:
        operands = [operands[0], f"{operands[1]} & {type_.bits - 1}"]
    elif kind not in _RULES:
        return None
    return f"{'(int32_t)' * (type_ == I32)}qcc_size_{kind.name.lower()}({', '.join(operands)})"


def _cast(node: Expr, target: IntType, operand: str) -> str:
    source = node.args[0].type
    assert isinstance(source, IntType)
    if target == BOOL:
        return f"({operand} != 0)"
    if target.min <= source.min and source.max <= target.max:
        return operand
    return f"qcc_size_min(qcc_size_max({operand}, {target.min}), {target.max})"


def _literal(value: int) -> str:
    return "INT64_MIN" if value == I64.min else str(value)
