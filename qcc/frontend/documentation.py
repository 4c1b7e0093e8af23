"""An op's docstring: the comment above it, then its signature."""

from __future__ import annotations

import re

from qcc.frontend import syntax
from qcc.frontend.modules import Declared


def documentation(op: Declared[syntax.Op]) -> str:
    return "\n\n".join(filter(None, [_comment(op.node.name), _signature(op)]))


def spelled(node: syntax.Node, op: Declared[syntax.Op]) -> str:
    """Return a part of the signature, with what an alias fixes written in."""
    values = {
        name: f"({v.span.text})" if isinstance(v, syntax.Chain) else v.span.text for name, v, _ in op.fixed
    }
    return re.sub(r"(?<![\w.])\w+", lambda word: values.get(word[0], word[0]), node.span.text)


def _comment(name: syntax.Name) -> str:
    lines: list[str] = []
    number = name.span.line - 1
    while number and (text := name.span.source.line(number).strip()).startswith("#"):
        lines.append(text.removeprefix("#").removeprefix(" "))
        number -= 1
    return "\n".join(reversed(lines))


def _signature(op: Declared[syntax.Op]) -> str:
    def default(node: syntax.Node | None) -> str:
        return f" = {spelled(node, op)}" if node else ""

    def parameter(param: syntax.Parameter) -> str:
        type_, sizes = spelled(param.annotation.type, op), [spelled(n, op) for n in param.annotation.shape]
        shape = f"[{'*' * param.annotation.starred}{', '.join(sizes)}]" if sizes else ""
        return f"{'inout ' * param.inout}{param.name.text}: {type_}{shape}{default(param.default)}"

    statics = ", ".join(static.name.text + default(static.default) for static in op.node.statics)
    params, results = (", ".join(map(parameter, group)) for group in (op.node.params, op.node.results))
    return f"op {op.name}{statics and f'<{statics}>'}({params}){results and f' -> ({results})'}"
