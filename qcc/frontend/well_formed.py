"""The rules for declarations that can be checked before any name is looked up."""

from __future__ import annotations

from qcc.frontend import syntax
from qcc.ir.errors import CompileError
from qcc.ir.types import BUILTIN_TYPES


def refuse_reserved(name: syntax.Name) -> None:
    if name.text in BUILTIN_TYPES and name.text != "u1":  # a common name, which may hide the type
        raise name.span.error(f"{name.text} is a type, so it cannot be a name", "choose another name")


def _duplicate(name: syntax.Name, first: syntax.Name) -> CompileError:
    hint = f"the first is on line {first.span.line}; rename one of them"
    return name.span.error(f"{name.text} is declared twice", hint)


def _check_parameters(node: syntax.Declaration) -> None:
    names = list(node.params) if isinstance(node, syntax.Fn) else []
    if isinstance(node, syntax.Op):
        names = node.declared_names
        _check_signature(node)
    seen: dict[str, syntax.Name] = {}
    for name in names:
        refuse_reserved(name)
        if seen.setdefault(name.text, name) is not name:
            raise _duplicate(name, seen[name.text])


def _check_signature(op: syntax.Op) -> None:
    for name in op.declared_names[: len(op.statics) + len(op.params)]:
        if name.text == "out":
            raise name.span.error("a parameter cannot be called out", "Python passes the results as out=...")
    for param in op.params:
        if param.inout and param.default:
            raise param.default.span.error(
                "an inout cannot have a default", "its caller must give it a place"
            )
    for result in op.results:
        if result.inout:
            raise result.name.span.error("a result cannot be inout", "make it a parameter")
        if result.default:
            raise result.default.span.error("a result cannot have a default", "assign it in the body")


def declarations_by_name(tree: list[syntax.Declaration | syntax.Use]) -> dict[str, syntax.Declaration]:
    declarations: dict[str, syntax.Declaration] = {}
    for node in tree:
        if isinstance(node, syntax.Declaration):
            refuse_reserved(node.name)
            first = declarations.setdefault(node.name.text, node)
            if first is not node:
                raise _duplicate(node.name, first.name)
            _check_parameters(node)
    return declarations
