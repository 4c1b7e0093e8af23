"""Smaller versions of a program's text. Many are not valid; the front end sorts those out."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from qcc.frontend import syntax
from qcc.frontend.parser import parse_source
from qcc.frontend.source import Source
from qcc.fuzz.generator import OP_NAME
from qcc.ir.notation import format_expr
from qcc.ir.tensor import Op, Role, Tensor

# The generator writes an op's head on one line, and each declaration and statement on another.
_HEAD = re.compile(rf"op {OP_NAME}(?:<(.*?)>)?\((.*?)\)(?: -> \((.*)\))? {{")
_LOOP = re.compile(r"^(?=(?P<indent> +)for (?P<index>\w+) .*\n(?P<body>((?P=indent) .*\n)*))", re.MULTILINE)
_TOP_COMMA = re.compile(r", (?=(?:inout )?\w+(?::| =))")


def smaller_texts(text: str, op: Op) -> Iterator[str]:
    """Yields edited texts, the boldest edits first."""
    yield from _cuts(text, op)
    for loop in _LOOP.finditer(text):
        before, after = text[: loop.start()], text[loop.end("body") + len(loop["indent"]) + 2 :]
        yield before + after
        body = textwrap.indent(textwrap.dedent(loop["body"]), loop["indent"])
        yield before + re.sub(rf"\b{loop['index']}\b", "1", body) + after
    lines = text.splitlines(keepends=True)
    for number in reversed(range(len(lines))):
        if lines[number].startswith("    "):
            yield "".join(lines[:number] + lines[number + 1 :])
    for start, end, replacement in _replacements(text):
        yield text[:start] + replacement + text[end:]
    yield text.replace("[*", "[")


def tidied(text: str) -> str:
    """Removes the compile-time parameters, and whatever nothing uses."""
    before, statics, params, results, body = _split(text)
    for static in statics:
        name, value = static.split(" = ")
        pattern = re.compile(rf"(?<!<)\b{name}\b(?! =)")
        params, results, body = (
            [pattern.sub(value, part) for part in parts] for parts in (params, results, body)
        )
    while True:
        statements = "\n".join(body)
        outputs = {_name(part) for part in (*params, *results)}
        kept_body = [line for line in body if not _is_dead(line, statements, outputs)]
        kept_results = [result for result in results if _mentions(_name(result), statements)]
        kept_params = list(params)
        for param in params:
            others = [other for other in kept_params if other != param]
            if not _mentions(_name(param), "\n".join([statements, *others, *results])) and all(
                any(re.search(rf"[\[ *]{dim}[,\]]|^{dim}:", other) for other in others)
                or not _mentions(dim, "\n".join([statements, *others, *results]))
                for dim in re.findall(r"(?<=[\[ *])[A-Z]\w*(?=[,\]])", param)
            ):
                kept_params = others
        rest = "\n".join([*before, *params, *results, statements])
        kept_before = [part for part in before if len(re.findall(rf"\b{_declared(part)}\b", rest)) > 1]
        if (kept_before, kept_params, kept_results, kept_body) == (before, params, results, body):
            return _joined(before, [], params, results, body)
        before, params, results, body = kept_before, kept_params, kept_results, kept_body


def _split(text: str) -> tuple[list[str], list[str], list[str], list[str], list[str]]:
    head = _HEAD.search(text)
    assert head, "the op's head must be on one line"
    statics, params, results = (_TOP_COMMA.split(group) if group else [] for group in head.groups())
    before = [part for part in re.split(r"\n(?=\w)", text[: head.start()].strip()) if part]
    return before, statics, params, results, [line[4:] for line in text[head.end() :].splitlines()[1:-1]]


def _joined(
    before: list[str], statics: list[str], params: list[str], results: list[str], body: list[str]
) -> str:
    head = f"op {OP_NAME}" + f"<{', '.join(statics)}>" * bool(statics) + f"({', '.join(params)})"
    head += f" -> ({', '.join(results)})" * bool(results)
    return "\n".join([*before, f"{head} {{", *(f"    {line}" for line in body), "}\n"])


def _name(text: str) -> str:
    return str(re.findall(r"\w+|}", text.removeprefix("inout "))[0])


def _declared(declaration: str) -> str:
    return str(re.findall(r"\w+", declaration)[1])


def _mentions(name: str, text: str) -> bool:
    return re.search(rf"\b{name}\b", text) is not None


def _is_dead(line: str, statements: str, outputs: set[str]) -> bool:
    name = _name(line)
    is_definition = re.match(r" *\w+(\[| =)", line) and name not in outputs
    return bool(is_definition) and len(re.findall(rf"\b{name}\b", statements)) == 1


def _declaration(tensor: Tensor) -> str:
    shape = f"[{', '.join(map(format_expr, tensor.shape))}]" if tensor.rank else ""
    return f"{tensor.name}: {tensor.type.name}{shape}"


def _cuts(text: str, op: Op) -> Iterator[str]:
    """Ends the op at a tensor, or starts it there."""
    before, statics, params, results, body = _split(text.replace("[*", "["))
    tensors = {stage.target.name: stage.target for stage in op.stages if not stage.target.rows}
    for number, line in enumerate(body):
        tensor = tensors.get(_name(line))
        if tensor is not None and tensor.role is not Role.INOUT:
            others = [result for result in results if _name(result) != tensor.name]
            yield _joined(before, statics, params, [_declaration(tensor)], body[: number + 1])
            yield _joined(
                before, statics, [*params, _declaration(tensor)], others, body[:number] + body[number + 1 :]
            )


def _replacements(text: str) -> Iterator[tuple[int, int, str]]:
    """Yields an operand or a constant for each expression, the largest expressions first."""
    nodes: list[syntax.Node] = []
    for declaration in parse_source(Source("case.q", text)):
        if isinstance(declaration, syntax.Fn):
            nodes.append(declaration.body)
        body = declaration.body if isinstance(declaration, syntax.Op) else ()
        for statement in syntax.assignments_in(body):
            nodes += [statement.value, *filter(None, [statement.condition])]
            if statement.condition:
                yield text.rindex(" if ", 0, statement.condition.span.start), statement.span.end, ""
    for node in nodes:
        is_reduction = isinstance(node, syntax.Reduction)
        children = node.operands if isinstance(node, syntax.Reduction) else node.children
        nodes += children
        _, start, end = node.span
        if children and not isinstance(node, syntax.Subscript):
            for child in children:
                part = text[child.span.start : child.span.end]
                yield start, end, f"({part})" if isinstance(child, syntax.Chain) and part[0] != "(" else part
        if children or is_reduction:
            yield from ((start, end, constant) for constant in ("1", "1.0"))
    for option in re.finditer(r", (round|saturate) = \w+", text):
        yield option.start(), option.end(), ""
