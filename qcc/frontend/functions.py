"""The language's own functions, casts and reductions, on operands that are already worked out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, get_args

from qcc.frontend import syntax
from qcc.frontend.arithmetic import (
    ceiling_quotient,
    choose,
    combine,
    need_integer,
    number_of,
    promote,
    transform,
    truth,
    widen,
    widen_to,
)
from qcc.frontend.source import Span, count, suggestion
from qcc.ir import elementary
from qcc.ir import expr as ir
from qcc.ir.expr import FALSE, TRUE, Expr, Kind, Rounding, const
from qcc.ir.types import BOOL, F32, I32, I64, IntType, TableType, Type

CONSTANTS = {"inf": const(math.inf, F32), "nan": const(math.nan, F32), "true": TRUE, "false": FALSE}
REDUCTIONS = ("sum", "mean", "max", "min", "dot", "argmax", "argmin")


def _extreme(kind: Kind, *operands: Expr) -> Expr:
    return reduce(partial(combine, kind), promote(*operands))


def _clamp(*operands: Expr) -> Expr:
    v, low, high = promote(*operands)
    return combine(Kind.MIN, combine(Kind.MAX, v, low), high)


def _whole(kind: Kind, v: Expr) -> Expr:
    return widen(v) if isinstance(v.type, IntType) else ir.unary(kind, widen(v))


def _sqrt(v: Expr) -> Expr:
    return ir.unary(Kind.SQRT, widen_to(F32, v))


def _fma(*operands: Expr) -> Expr:
    a, b, addend = promote(*operands)
    return ir.fma(a, b, addend) if a.type == F32 else a * b + addend


def _elementary(name: str, v: Expr) -> Expr:
    return ir.elementary(name, widen_to(F32, v))


class _Function(NamedTuple):
    operands: int
    build: Callable[..., Expr]
    takes_more: bool = False


_FUNCTIONS = {
    "abs": _Function(1, lambda v: transform(Kind.ABS, widen(v))),
    "min": _Function(2, partial(_extreme, Kind.MIN), takes_more=True),
    "max": _Function(2, partial(_extreme, Kind.MAX), takes_more=True),
    "clamp": _Function(3, _clamp),
    "where": _Function(3, choose),
    "sqrt": _Function(1, _sqrt),
    "rsqrt": _Function(1, lambda v: 1.0 / _sqrt(v)),
    "fma": _Function(3, _fma),
    "floor": _Function(1, partial(_whole, Kind.FLOOR)),
    "ceil": _Function(1, partial(_whole, Kind.CEIL)),
    "round": _Function(1, partial(_whole, Kind.ROUND)),
    "isnan": _Function(1, lambda v: ir.unequal(widen(v), widen(v))),
    "popcount": _Function(1, lambda v: transform(Kind.POPCOUNT, widen(v))),
    "cdiv": _Function(2, lambda a, b: ceiling_quotient(*promote(a, b))),
    **{name: _Function(1, partial(_elementary, name)) for name in elementary.NAMES},
}
FUNCTION_NAMES = frozenset({*_FUNCTIONS, "bitcast"})


def check_arguments(name: str, call: syntax.Call) -> None:
    wanted, _, takes_more = _FUNCTIONS.get(name) or _Function(2, apply_bitcast)
    for argument in call.arguments:
        if argument.name:
            raise argument.span.error(f"{name} takes no named arguments", "give them in order")
    given = len(call.arguments)
    if given < wanted or (given > wanted and not takes_more):
        hint = f"write {name}({'type, v' if name == 'bitcast' else ', '.join('abc'[:wanted])})"
        hint += f"; to reduce, name the index: {name}[k](...)" * (name in REDUCTIONS)
        raise call.span.error(f"{name} takes {count(wanted, 'argument')}, not {given}", hint)


def apply_function(name: str, operands: Sequence[Expr], call: syntax.Call) -> Expr:
    if name in ("cdiv", "popcount"):
        for operand, argument in zip(operands, call.arguments, strict=True):
            need_integer(operand, argument.span, f"{name} takes integers")
    return _FUNCTIONS[name].build(*operands)


def apply_bitcast(type_: Type, operand: Expr, span: Span) -> Expr:
    if type_.storage_bits != operand.type.storage_bits:
        raise span.error(
            f"bitcast keeps the width, but {type_} has {count(type_.storage_bits, 'bit')}"
            f" and this {operand.type} has {operand.type.storage_bits}",
            "cast it to a type of that width first; arithmetic widens to i32, i64 or f32",
        )
    return operand if operand.type == type_ else ir.bitcast(type_, operand)


def apply_cast(type_: Type, operand: Expr, options: Sequence[syntax.Argument]) -> Expr:
    rounding, saturate = _cast_options(type_, options)
    if type_ == BOOL:
        return truth(operand)
    if operand.type == type_ and (isinstance(type_, IntType) or (type_ == F32 and not saturate)):
        return operand
    if operand.kind is not Kind.CONST and (number := number_of(operand)) is not None and number == number:
        operand = widen(operand)
    result = ir.cast(type_, operand, rounding, saturate)
    number = number_of(result) if type_ in (I32, I64, F32) else None
    return result if number is None or math.isnan(number) else const(number, type_)


def _cast_options(type_: Type, options: Sequence[syntax.Argument]) -> tuple[Rounding, bool | None]:
    choices = {"round": get_args(Rounding), "saturate": ("true", "false")}
    chosen: dict[str, str] = {}
    is_code_book = isinstance(type_, TableType) and not type_.is_float
    for option in options:
        name = option.name.text if option.name else ""
        if name not in choices:
            hint = suggestion(name, choices) or "its options are round = ... and saturate = ..."
            raise option.span.error(
                f"a cast has no option {name}" if name else "a cast takes one value", hint
            )
        if name in chosen:
            raise option.span.error(f"{name} is given twice", "remove one of them")
        word = chosen[name] = option.value.text if isinstance(option.value, syntax.Name) else ""
        if word not in choices[name]:
            message = f"{name} is one of {', '.join(choices[name])}"
            raise option.value.span.error(
                message, suggestion(word, choices[name]) or f"write {name} = {choices[name][0]}"
            )
        if is_code_book and word not in ("even", "true"):
            raise option.span.error(
                f"{type_} is a code book, so it clamps and takes the nearest entry", "leave this option out"
            )
        if isinstance(type_, IntType) and word == "false":
            raise option.span.error(f"a cast to {type_} always saturates", "to wrap, mask the value with &")
    rounding: Rounding = chosen.get("round", "even")  # type: ignore[assignment]
    return rounding, chosen["saturate"] == "true" if "saturate" in chosen else None


def check_reduction(node: syntax.Reduction) -> None:
    name = node.name.text
    if name not in REDUCTIONS:
        hint = suggestion(name, REDUCTIONS) or f"the reductions are {', '.join(REDUCTIONS)}"
        raise node.name.span.error(f"there is no reduction {name}", hint)
    for position, option in enumerate(node.options):
        assert option.name is not None
        if name not in ("argmax", "argmin"):
            raise option.span.error(f"{name} takes no named arguments", "give its operands in order")
        if option.name.text != "rank":
            hint = f"write {name}[k](v, rank = r)"
            raise option.span.error(f"{name} has no option {option.name.text}", hint)
        if position:
            raise option.span.error("rank is given twice", "remove one of them")
    wanted = 2 if name == "dot" else 1
    if len(node.operands) != wanted:
        example = f"write {name}[k]({'a, b' if name == 'dot' else 'v'})"
        example += f", or {name}[k](v, rank = r)" * (name in ("argmax", "argmin"))
        raise node.span.error(f"{name} takes {count(wanted, 'operand')}, not {len(node.operands)}", example)
    if len(node.indices) > 1 and name in ("argmax", "argmin"):
        raise node.indices[1].span.error(f"{name} takes one index", "put one reduction inside another")
