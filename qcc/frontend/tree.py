"""Builds the syntax tree as the parser reduces: a method for each rule of the grammar."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from lark import Token, Transformer

from qcc.frontend import syntax
from qcc.frontend.limits import MAX_RANK, TOO_MANY_AXES
from qcc.frontend.syntax import Name, Node
from qcc.frontend.tokens import span_of

Children = list[Any]


@dataclass(eq=False)
class _Star(Node):
    name: Name


def _number(token: Token) -> int | float:
    try:
        if token[:2] in ("0x", "0X"):
            return int(token, 16)
        if re.fullmatch(r"[0-9_]+", token):
            # Digits past these make no difference: it is too large for any type.
            return int(token.lstrip("0")[:40] or "0")
        return float(token)
    except ValueError:
        raise span_of(token).error(
            "this is not a number", "numbers look like 12, 0xFF, 1.5 or 1e-5"
        ) from None


class TreeBuilder(Transformer[Token, Any]):
    def _tuple(self, children: Children) -> tuple[Any, ...]:
        return tuple(children)

    statics = results = names = targets = static_arguments = _tuple

    def start(self, children: Children) -> Children:
        return children

    def op(self, children: Children) -> syntax.Op:
        keyword, name, statics, *params, results, body = children
        return syntax.Op(name, span_of(keyword), statics or (), tuple(params), results or (), body)

    def alias(self, children: Children) -> syntax.Alias:
        _, name, op, statics = children
        return syntax.Alias(name, op, statics or ())

    def static(self, children: Children) -> syntax.Static:
        return syntax.Static(*children)

    def parameter(self, children: Children) -> syntax.Parameter:
        inout, name, annotation, default = children
        return syntax.Parameter(name, annotation, inout is not None, default)

    def annotation(self, children: Children) -> syntax.Annotation:
        type_, *shape = children
        if len(shape) > MAX_RANK:
            raise shape[MAX_RANK].span.error(TOO_MANY_AXES, "merge two axes")
        for size in shape[1:]:
            if isinstance(size, _Star):
                raise size.span.error("only the first axis of a shape can have a *", "write [*T, H]")
        if shape and isinstance(shape[0], _Star):
            return syntax.Annotation(type_, (shape[0].name, *shape[1:]), starred=True)
        return syntax.Annotation(type_, tuple(shape), starred=False)

    def star(self, children: Children) -> Node:
        star, name = children
        return _Star(span_of(star).to(name.span), name)

    def fn(self, children: Children) -> syntax.Fn:
        return syntax.Fn(*children)

    def const(self, children: Children) -> syntax.Const:
        return syntax.Const(*children)

    def row(self, children: Children) -> Node:
        first, *items, last = children
        return syntax.Row(span_of(first).to(span_of(last)), tuple(items))

    def format(self, children: Children) -> syntax.Format:
        return syntax.Format(*children)

    def use(self, children: Children) -> syntax.Use:
        (token,) = children
        if token.type == "STRING":
            return syntax.Use(span_of(token), token[1:-1])
        if token != "std":
            raise span_of(token).error(
                f"there is no library {token!s}", f'write use std, or use "{token!s}.q"'
            )
        return syntax.Use(span_of(token), None)

    def export(self, children: Children) -> syntax.Export:
        name, op, statics, word, bound = children
        if word and word.text != "bind":
            raise word.span.error(
                f"expected bind, found '{word.text}'", "write export name = op<...> bind(w)"
            )
        return syntax.Export(name, op, statics or (), bound or ())

    def body(self, children: Children) -> tuple[Node, ...]:
        return tuple(
            syntax.Assignment(node.span, (), node) if isinstance(node, syntax.Call) else node
            for node in children
        )

    def assignment(self, children: Children) -> syntax.Assignment:
        targets, value, condition = children
        return syntax.Assignment(targets[0].span.to((condition or value).span), targets, value, condition)

    def accumulation(self, children: Children) -> Node:
        return replace(self.assignment(children), accumulates=True)

    def loop(self, children: Children) -> Node:
        keyword, ranged, body = children
        if ranged.is_block:
            raise ranged.span.error("a loop has no axis to take blocks of", "write lo..hi")
        return syntax.Loop(span_of(keyword).to(ranged.span), ranged, body)

    def require(self, children: Children) -> Node:
        keyword, condition, message = children
        return syntax.Require(span_of(keyword).to(condition.span), condition, message and message[1:-1])

    def op_call(self, children: Children) -> Node:
        name, statics, *arguments, last = children
        return syntax.Call(name.span.to(span_of(last)), name, tuple(arguments), statics)

    def _chain(self, children: Children) -> Node:
        span = children[0].span.to(children[-1].span)
        return syntax.Chain(span, tuple(children[::2]), tuple(map(str, children[1::2])))

    expr = conjunction = bit_or = bit_xor = bit_and = shift = sum = product = _chain

    def comparison(self, children: Children) -> Node:
        if len(children) > 3:
            raise span_of(children[3]).error("comparisons do not chain", "write a < b and b < c")
        return self._chain(children)

    def unary(self, children: Children) -> Node:
        operator, operand = children
        return syntax.Unary(span_of(operator).to(operand.span), str(operator), operand)

    def number(self, children: Children) -> Node:
        return syntax.Number(span_of(children[0]), _number(children[0]))

    def attribute(self, children: Children) -> Node:
        owner, name = children
        return syntax.Attribute(owner.span.to(name.span), owner, name)

    def reduction(self, children: Children) -> Node:
        head, *arguments, last = children
        for item in head.items:
            if not isinstance(item, Name | syntax.Ranged):
                raise item.span.error(
                    "a reduction names its index here", "write sum[k](...) or sum[k in 0..n](...)"
                )
        operands = tuple(argument.value for argument in arguments if not argument.name)
        options = tuple(argument for argument in arguments if argument.name)
        return syntax.Reduction(head.span.to(span_of(last)), head.name, head.items, operands, options)

    def group(self, children: Children) -> Node:
        first, inner, last = children
        node: Node = replace(inner, span=span_of(first).to(span_of(last)))
        return node

    def name(self, children: Children) -> Node:
        return Name(span_of(children[0]), str(children[0]))

    def call(self, children: Children) -> Node:
        name, *arguments, last = children
        return syntax.Call(name.span.to(span_of(last)), name, tuple(arguments))

    def argument(self, children: Children) -> Node:
        name, value = children
        return syntax.Argument((name or value).span.to(value.span), name, value)

    def subscript(self, children: Children) -> Node:
        name, *items, last = children
        return syntax.Subscript(name.span.to(span_of(last)), name, tuple(items))

    def ranged(self, children: Children) -> Node:
        name, first, second = children
        span = name.span.to((second or first).span)
        if second:
            return syntax.Ranged(span, name, first, second, is_block=False)
        if not isinstance(first, syntax.Call) or first.callee.text != "block":
            raise first.span.error("this is not a range", "write lo..hi or block(b, size)")
        if len(first.arguments) != 2 or any(argument.name for argument in first.arguments):
            raise first.span.error("block takes a block's number and a size", "write block(b, 32)")
        return syntax.Ranged(span, name, first.arguments[0].value, first.arguments[1].value, is_block=True)
