"""Ops and exports as their callers see them, before any instance is made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from qcc.frontend import syntax
from qcc.frontend.arguments import match_arguments
from qcc.frontend.budget import Budget
from qcc.frontend.builder import Builder
from qcc.frontend.constants import value_of
from qcc.frontend.documentation import documentation, spelled
from qcc.frontend.modules import Declared, Module
from qcc.frontend.scope import Scope, is_scalar_constant
from qcc.frontend.signatures import static_value
from qcc.frontend.source import suggestion
from qcc.frontend.values import describe, is_op
from qcc.ir.expr import Expr
from qcc.ir.types import BUILTIN_TYPES, Type

Static = int | str  # a compile-time integer, or the name of a type, a function or an op
_Sort = Literal["type", "integer"] | None


@dataclass(frozen=True)
class ParameterDeclaration:
    name: str
    type_name: str
    is_scalar: bool
    inout: bool
    has_default: bool
    default: int | float | None  # if it is a plain number


@dataclass(frozen=True)
class StaticDeclaration:
    """Passing `default` is the same as passing nothing."""

    name: str
    default: Static | None
    is_type: bool
    is_integer: bool  # as its default shows


@dataclass(frozen=True)
class OpDeclaration:
    name: str
    params: tuple[ParameterDeclaration, ...]
    results: tuple[ParameterDeclaration, ...]
    statics: tuple[StaticDeclaration, ...]
    doc: str


@dataclass(frozen=True)
class Export:
    name: str
    op_name: str
    statics: tuple[tuple[str, Static], ...]
    bound: tuple[str, ...]


def file_scope(module: Module) -> Scope:
    return Scope(module, Builder(Budget()), value_of)


def declare_op(op: Declared[syntax.Op], root: Module) -> OpDeclaration:
    node = op.node
    types = {param.annotation.type.text for param in (*node.params, *node.results)}
    sorts = {name: _sort_of(value, module, {}) for name, value, module in op.fixed}
    statics = []
    for static in node.statics:
        name = static.name.text
        sort = sorts[name] = "type" if name in types else _sort_of(static.default, op.module, sorts)
        statics.append(StaticDeclaration(name, _default(static, op, root), sort == "type", sort == "integer"))
    params, results = (tuple(_declare_parameter(p, op) for p in ps) for ps in (node.params, node.results))
    return OpDeclaration(op.name, params, results, tuple(statics), documentation(op))


def _declare_parameter(param: syntax.Parameter, op: Declared[syntax.Op]) -> ParameterDeclaration:
    name, type_name = param.name.text, spelled(param.annotation.type, op)
    number = syntax.literal(param.default) if param.default else None
    return ParameterDeclaration(
        name, type_name, not param.annotation.shape, param.inout, bool(param.default), number
    )


def _sort_of(node: syntax.Node | None, module: Module, earlier: Mapping[str, _Sort]) -> _Sort:
    """Return what a compile-time value is, from its text and the sorts of the parameters before it."""
    if not isinstance(node, syntax.Name):
        return None if node is None else "integer"
    if node.text in earlier:
        return earlier[node.text]
    declared = module.find(node.text, node.span)
    if isinstance(declared.node, syntax.Format) if declared else node.text in BUILTIN_TYPES:
        return "type"
    return "integer" if is_scalar_constant(declared) else None


def _default(static: syntax.Static, op: Declared[syntax.Op], root: Module) -> Static | None:
    node = static.default
    if node is None:
        return None
    if isinstance(number := syntax.literal(node), int):
        return number
    text = spelled(node, op)
    # The caller's file may mean something else by the same name.
    if (
        isinstance(node, syntax.Name)
        and op.module is not root
        and root.find(text) not in (None, op.module.find(text))
    ):
        return f"{text} of {PurePath(op.module.source.path).name}"
    return text


def declare_export(node: syntax.Export, module: Module) -> Export:
    scope = file_scope(module)
    op = scope.find(node.op)
    if op is None:
        raise scope.unknown(node.op, "op")
    if not is_op(op):
        raise node.op.span.error(
            f"{node.op.text} is {describe(op)}, but only an op can be exported", "write an op that uses it"
        )
    declared = {static.name: static for static in declare_op(op, module).statics}
    statics: dict[str, Static] = {}
    for name, argument in match_arguments(
        op.name, list(declared), node.statics, "compile-time parameter"
    ).items():
        value = static_value(argument, scope)
        statics[name] = value.value if isinstance(value, Expr) else value.name  # type: ignore[union-attr]
        if declared[name].is_integer and not isinstance(value, Expr):
            message = f"{name} must be an integer, but this is {describe(value)}"
            raise argument.span.error(message, f"its default is {declared[name].default}")
        if declared[name].is_type and not isinstance(value, Type):
            raise argument.span.error(
                f"{name} must be a type, but this is {describe(value)}", f"write {name} = f32, for example"
            )
    return Export(node.name.text, op.name, tuple(statics.items()), _bound_names(node, op.node))


def _bound_names(node: syntax.Export, op: syntax.Op) -> tuple[str, ...]:
    params = {param.name.text: param for param in op.params}
    bound: list[str] = []
    for name in node.bound:
        if name.text not in params:
            raise name.span.error(
                f"{op.name.text} has no parameter {name.text}",
                suggestion(name.text, params) or "bind names the op's inputs",
            )
        if params[name.text].inout:
            raise name.span.error(f"{name.text} is inout, so it cannot be bound", "only inputs can be")
        if name.text in bound:
            raise name.span.error(f"{name.text} is bound twice", "remove one of them")
        bound.append(name.text)
    return tuple(bound)
