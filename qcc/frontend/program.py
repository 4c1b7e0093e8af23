"""A parsed program: its ops and exports by name, and the instances made from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from qcc.frontend import syntax
from qcc.frontend.checking import check_module
from qcc.frontend.declarations import (
    Export,
    OpDeclaration,
    Static,
    StaticDeclaration,
    declare_export,
    declare_op,
    file_scope,
)
from qcc.frontend.elaborate import elaborate
from qcc.frontend.modules import Declared, Loader, Module, similar_file
from qcc.frontend.source import Span, read_text
from qcc.frontend.values import Value, is_callable, is_op
from qcc.ir.errors import ArgumentError, CompileError
from qcc.ir.expr import Expr, const
from qcc.ir.tensor import Op
from qcc.ir.types import I64, IntType, Type


class MissingFileError(CompileError, FileNotFoundError):
    """There is no file at a program's path."""


class _Ops(Mapping[str, OpDeclaration]):
    """The file's own ops, then those that it brings in. Of the library's, only those looked up are parsed."""

    def __init__(self, root: Module) -> None:
        self._root = root
        self._declared: dict[str, OpDeclaration] = {}

    def find(self, name: object) -> Declared[syntax.Op] | None:
        found = self._root.find(name) if isinstance(name, str) else None
        return found if is_op(found) else None

    def __contains__(self, name: object) -> bool:
        return self.find(name) is not None

    def __getitem__(self, name: str) -> OpDeclaration:
        if name not in self._declared:
            if not (op := self.find(name)):
                raise KeyError(name)
            self._declared[name] = declare_op(op, self._root)
        return self._declared[name]

    def __iter__(self) -> Iterator[str]:
        names = {name: None for module in self._root.reachable() for name in module.declarations}
        return (name for name in names if self._root.is_unambiguous(name) and name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Program:
    """`sources` maps each file's path to its text, the main file first. `own_ops` are that file's ops."""

    def __init__(self, root: Module) -> None:
        self._root = root
        self.ops = _Ops(root)
        nodes = root.declarations.values()
        self.sources = {module.source.path: module.source.text for module in root.reachable()}
        self.own_ops = [node.name.text for node in nodes if isinstance(node, syntax.Op | syntax.Alias)]
        exports = [declare_export(node, root) for node in nodes if isinstance(node, syntax.Export)]
        self.exports: dict[str, Export] = {export.name: export for export in exports}

    def instantiate(self, name: str, statics: Mapping[str, Static] | None = None) -> Op:
        """Return the op with `statics`, and the defaults of the other compile-time parameters."""
        op = self.ops.find(name)
        if op is None:
            raise ArgumentError(f"there is no op {name}")
        statics = statics or {}
        declared = {static.name: static for static in self.ops[name].statics}
        for unknown in statics.keys() - declared.keys():
            raise ArgumentError(f"there is no compile-time parameter {unknown}")
        values = {}
        for static in declared.values():
            if static.name not in statics and static.default is None:
                raise ArgumentError(f"nothing gives the compile-time parameter {static.name}")
            if statics.get(static.name, static.default) != static.default:
                values[static.name] = self._static(static, statics[static.name])
        return elaborate(op, values)

    def check(self) -> None:
        """Raise the main file's first error, of those that no choice of compile-time parameters avoids."""
        check_module(self._root, self.instantiate)

    def _static(self, static: StaticDeclaration, given: Static) -> Value:
        value = self._named(static, given) if isinstance(given, str) else None
        if isinstance(given, int) and I64.min <= given <= I64.max:
            value = const(given)
        if static.is_type and not isinstance(value, Type):
            raise ArgumentError(f"{static.name} must be a type, such as 'f32', not {given!r}")
        if static.is_integer and not isinstance(value, Expr):
            raise ArgumentError(f"{static.name} must be an integer that fits in an i64, not {given!r}")
        if value is None:
            raise ArgumentError(f"{static.name} must be an i64, a type, a fn or an op, not {given!r}")
        return value

    def _named(self, static: StaticDeclaration, name: str) -> Value | None:
        scope = file_scope(self._root)
        value = scope.find(syntax.Name(Span(self._root.source, 0, 1), name))
        if value is None and not static.is_integer:
            hint = f"; {hint}" if (hint := scope.suggest(name)) else ""
            noun = "type" if static.is_type else "type, fn or op"
            raise ArgumentError(f"{static.name} is {name!r}, but there is no such {noun}{hint}")
        if isinstance(value, Expr) and isinstance(value.type, IntType) and not value.args:
            return const(value.value)
        return value if is_callable(value) else None


def parse(text: str, path: str = "<string>", sources: Mapping[str, str] | None = None) -> Program:
    """Parse `text`, whose `use`s are relative to `path`. The files in `sources` are not read again."""
    return Program(Loader(sources).add(path, text))


def parse_file(path: str) -> Program:
    try:
        text = read_text(path)
    except (OSError, UnicodeError) as error:
        message = f"{path}: error: cannot read the file: {getattr(error, 'strerror', error)}"
        if isinstance(error, FileNotFoundError):
            is_text = "{" in path and "(" in path
            hint = "qcc.compile takes a program's text" if is_text else similar_file(path)
            raise MissingFileError(f"{message}\nhint: {hint}" if hint else message) from None
        raise CompileError(message) from None
    return parse(text, path)
