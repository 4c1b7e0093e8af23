"""`const` and `format` declarations, each worked out when first wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import get_args

from qcc.frontend import syntax
from qcc.frontend.arguments import match_arguments, refuse_missing
from qcc.frontend.arithmetic import widen, widen_to
from qcc.frontend.budget import Budget
from qcc.frontend.builder import Builder
from qcc.frontend.conversions import fit, fit_argument, folded
from qcc.frontend.expressions import Evaluator
from qcc.frontend.modules import Declared
from qcc.frontend.scope import Scope
from qcc.frontend.source import Span, count, suggestion
from qcc.ir.casts import decode, encode
from qcc.ir.expr import Expr, const
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import F32, I32, IntType, Special, Type, code_book, floating, widened

_MAX_FORMAT_BITS = 16
_MAX_CODES = 256
_FLOAT_EXAMPLE = "write float(exp = 3, man = 4, bias = 3, special = ieee)"


@recursive
def value_of(declared: Declared[syntax.Declaration], budget: Budget, use: Span) -> Type | Tensor | Expr:
    node, values = declared.node, declared.module.values
    if declared.name not in values:
        budget.enter(node, use)
        budget.descend(use)
        evaluator = Evaluator(Scope(declared.module, Builder(budget), value_of))
        if isinstance(node, syntax.Const):
            values[declared.name] = _constant(node, evaluator)
        else:
            assert isinstance(node, syntax.Format)
            values[declared.name] = _format(node, evaluator)
        budget.ascend()
        budget.leave()
    return values[declared.name]


def _constant(node: syntax.Const, evaluator: Evaluator) -> Tensor | Expr:
    name, annotation = node.name.text, node.annotation
    if annotation is None:
        return _number(node.value, evaluator)
    type_ = evaluator.scope.type(annotation.type)
    if annotation.starred:
        raise annotation.shape[0].span.error("a constant has a fixed shape, with no *", "remove the *")
    if node.is_scalar:
        return fit_argument(type_, _number(node.value, evaluator), node.value.span, name)
    shape = [evaluator.whole_number(size, "a dimension") for size in annotation.shape]
    items = list(_elements(node.value, shape))
    if isinstance(type_, IntType):
        numbers = [_integer(type_, item, evaluator, name) for item in items]
    else:
        numbers = decode(type_, encode(type_, [_float(item, evaluator) for item in items])).tolist()
    data = tuple(const(number, widened(type_)) for number in numbers)
    return Tensor(name, type_, tuple(map(const, shape)), Role.CONSTANT, data=data)


def _number(node: syntax.Node, evaluator: Evaluator) -> Expr:
    return folded(evaluator.expr(node), node.span)


# Plain numbers go the short way: a table may be long, and is no part of an op's size.
def _integer(type_: IntType, node: syntax.Node, evaluator: Evaluator, name: str) -> int:
    number = syntax.literal(node)
    if isinstance(number, int) and type_.min <= number <= type_.max:
        return number
    return int(widen(fit(type_, _number(node, evaluator), node.span, name)).value)


def _float(node: syntax.Node, evaluator: Evaluator) -> float:
    number = syntax.literal(node)
    if isinstance(number, float) or (number is not None and abs(number) <= I32.max):
        return float(number)
    return float(folded(widen_to(F32, evaluator.expr(node)), node.span).value)


def _elements(node: syntax.Node, shape: Sequence[int]) -> Iterator[syntax.Node]:
    if not shape:
        if isinstance(node, syntax.Row):
            raise node.span.error("expected a number, found a list", "the lists nest as deep as the shape")
        yield node
    elif not isinstance(node, syntax.Row):
        raise node.span.error(f"expected a list of {count(shape[0], 'item')}", "write [a, b, ...]")
    elif len(node.items) != shape[0]:
        raise node.span.error(
            f"this list has {count(len(node.items), 'item')}, but its axis has {shape[0]}",
            "change the list or the shape",
        )
    else:
        for item in node.items:
            yield from _elements(item, shape[1:])


def _format(node: syntax.Format, evaluator: Evaluator) -> Type:
    call = node.definition
    if call.callee.text == "float":
        return _float_format(node.name.text, call, evaluator)
    if call.callee.text == "table":
        return _table_format(node.name.text, call, evaluator)
    hint = suggestion(call.callee.text, ("float", "table")) or _FLOAT_EXAMPLE
    raise call.callee.span.error("a format is float(...) or table(...)", hint)


def _float_format(name: str, call: syntax.Call, evaluator: Evaluator) -> Type:
    fields = ("exp", "man", "bias", "special")
    given = match_arguments("float", fields, call.arguments)
    refuse_missing("float", fields, given, call.span)
    exp, man, bias = (evaluator.whole_number(given[field], field) for field in fields[:3])
    word = given["special"].text if isinstance(given["special"], syntax.Name) else ""
    if word not in get_args(Special):
        choices = get_args(Special)
        raise given["special"].span.error(
            f"special is one of {', '.join(choices)}", suggestion(word, choices) or _FLOAT_EXAMPLE
        )
    if not 1 <= exp <= 8:
        raise given["exp"].span.error("a format has 1 to 8 exponent bits", _FLOAT_EXAMPLE)
    if not 0 <= man < _MAX_FORMAT_BITS - exp:
        raise given["man"].span.error(
            f"a format has at most {_MAX_FORMAT_BITS} bits, its sign included", _FLOAT_EXAMPLE
        )
    if word == "ieee" and not man:
        raise given["man"].span.error(
            "an ieee format needs a mantissa bit, to tell NaN from infinity", "choose another special"
        )
    type_ = floating(name, exp, man, bias, word)  # type: ignore[arg-type]
    if type_.max_code < 1:
        raise call.span.error("this format has no finite value but zero", "give it more bits")
    if abs(bias) > 500 or type_.max > F32.max or type_.decode(1) < F32.decode(1):
        raise given["bias"].span.error(
            "with this bias, f32 cannot hold every value of the format",
            f"the usual bias is {(1 << exp - 1) - 1}",
        )
    return type_


def _table_format(name: str, call: syntax.Call, evaluator: Evaluator) -> Type:
    if not 0 < len(call.arguments) <= _MAX_CODES:
        raise call.span.error(
            f"a table has 1 to {_MAX_CODES} values, not {len(call.arguments)}", "write table(-1.0, 0.0, 1.0)"
        )
    values = []
    for argument in call.arguments:
        if argument.name:
            raise argument.span.error(
                "table takes no named arguments", "list its values in the order of their codes"
            )
        values.append(const(_float(argument.value, evaluator), F32).value)
        if not math.isfinite(values[-1]):
            raise argument.span.error("a table's values are finite", "codes past the last value are NaN")
    return code_book(name, tuple(values))
