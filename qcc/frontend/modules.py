"""Files, their declarations, and what `use` brings into each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Generic, TypeVar

from qcc.frontend import syntax
from qcc.frontend.limits import MAX_TEXT, TOO_LONG
from qcc.frontend.parser import parse_source
from qcc.frontend.source import Source, Span, read_text, suggestion
from qcc.ir.expr import Expr
from qcc.ir.tensor import Tensor
from qcc.ir.types import BUILTIN_TYPES, Type

STD_FOLDER = Path(__file__).parent.parent / "std"
_DECLARED_NAME = re.compile(r"\b(?:op|fn|const|format)\s+(?=(\w+))")
_USED_PATH = re.compile(r'^use (?:"(.*?)"|std\b)', re.MULTILINE)

D = TypeVar("D", bound=syntax.Declaration, covariant=True)


@dataclass(frozen=True)
class Declared(Generic[D]):
    """A declaration, with the file in which its names are looked up."""

    node: D
    module: Module

    @property
    def name(self) -> str:
        return self.node.name.text


def refuse_reserved(name: syntax.Name) -> None:
    if name.text in BUILTIN_TYPES:
        raise name.span.error(f"{name.text} is a type, so it cannot be a name", "choose another name")


def duplicate(name: syntax.Name, first: syntax.Name) -> Exception:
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
            raise duplicate(name, seen[name.text])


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


@lru_cache(maxsize=64)
def _parse_library_file(path: str, text: str) -> list[syntax.Declaration | syntax.Use]:
    return parse_source(Source(path, text))


class Module:
    """One file. A library file is parsed only once a name that it declares is wanted."""

    def __init__(self, source: Source, loader: Loader, in_library: bool = False) -> None:
        self.source = source
        self.loader = loader
        self.in_library = in_library
        self.values: dict[str, Type | Tensor | Expr] = {}  # its formats and constants, once worked out
        self._found: dict[str, Declared[syntax.Declaration] | None] = {}

    @cached_property
    def tree(self) -> list[syntax.Declaration | syntax.Use]:
        if self.in_library:
            return _parse_library_file(self.source.path, self.source.text)
        return parse_source(self.source)

    @cached_property
    def declarations(self) -> dict[str, syntax.Declaration]:
        declarations: dict[str, syntax.Declaration] = {}
        for node in self.tree:
            if isinstance(node, syntax.Declaration):
                refuse_reserved(node.name)
                first = declarations.setdefault(node.name.text, node)
                if first is not node:
                    raise duplicate(node.name, first.name)
                _check_parameters(node)
        return declarations

    @cached_property
    def used(self) -> list[Module]:
        if self.in_library:
            found = _USED_PATH.finditer(self.source.text)
            uses = [syntax.Use(Span(self.source, *match.span()), match[1]) for match in found]
        else:
            uses = [node for node in self.tree if isinstance(node, syntax.Use)]
        return list(dict.fromkeys(module for use in uses for module in self.loader.follow(use, self)))

    def find(self, name: str, span: Span | None = None) -> Declared[syntax.Declaration] | None:
        """The declaration that `name` means here: the file's own, else the one brought in."""
        if name not in self._found:
            private = name.startswith("_")
            owners = [self] if self._declares(name) else [] if private else self._owners(name)
            if len(owners) > 1:
                places = " and ".join(module.declarations[name].name.span.place for module in owners[:2])
                span = span or Span(self.source, 0, 1)
                raise span.error(f"{name} is declared in two files", f"see {places}; rename one of them")
            self._found[name] = Declared(owners[0].declarations[name], owners[0]) if owners else None
        return self._found[name]

    def is_unambiguous(self, name: str) -> bool:
        return self._declares(name) or len(self._owners(name)) < 2

    def visible_names(self) -> set[str]:
        brought = {name for module in self.reachable() for name in module._names if not name.startswith("_")}
        return brought | self._names

    def reachable(self, stop_at: str | None = None) -> Iterator[Module]:
        """This file and those that it uses, but not those behind a file that declares `stop_at`."""
        queue, seen = [self], {self}
        for module in queue:
            yield module
            if module is self or not (stop_at and module._declares(stop_at)):
                queue += [other for other in module.used if other not in seen]
                seen.update(module.used)

    @cached_property
    def _names(self) -> set[str]:
        if self.in_library:
            return set(_DECLARED_NAME.findall(re.sub(r'#.*|".*"', "", self.source.text)))
        return {name for name, node in self.declarations.items() if not isinstance(node, syntax.Export)}

    def _declares(self, name: str) -> bool:
        return name in self._names and name in self.declarations

    def _owners(self, name: str) -> list[Module]:
        """The library gives way, so that what it gains later breaks no program."""
        owners = [module for module in self.reachable(stop_at=name) if module._declares(name)]
        return [module for module in owners if not module.in_library] or owners


class Loader:
    """Reads each file once. With `stored`, used files come from there and not from the disk."""

    def __init__(self, stored: Mapping[str, str] | None = None) -> None:
        self.modules: dict[str, Module] = {}
        self._stored = stored
        self._length = 0

    def add(self, path: str, text: str) -> Module:
        self._length += len(text)
        module = self.modules[self._identity(path)] = Module(Source(path, text), self)
        return module

    def follow(self, use: syntax.Use, user: Module) -> list[Module]:
        if use.path is None:
            return self._library
        path = os.path.normpath(os.path.join(os.path.dirname(user.source.path), use.path))
        if known := self.modules.get(self._identity(path)):
            return [known]
        text = self._read(path, use.span)
        if self._length + len(text) > MAX_TEXT:
            raise use.span.error(f"with this file, {TOO_LONG}", "pass large tables as arguments")
        return [self.add(path, text)]

    def library_declares(self, name: str) -> bool:
        return not name.startswith("_") and any(name in module._names for module in self._library)

    @cached_property
    def _library(self) -> list[Module]:
        library = []
        for path in _library_paths(STD_FOLDER):
            identity = self._identity(path)
            if identity not in self.modules:
                self.modules[identity] = Module(Source(path, read_text(path)), self, in_library=True)
            library.append(self.modules[identity])
        return library

    def _identity(self, path: str) -> str:
        try:
            return os.path.realpath(path)
        except (OSError, ValueError):
            return path

    def _read(self, path: str, span: Span) -> str:
        if self._stored is not None and path in self._stored:
            return self._stored[path]
        try:
            return read_text(path)
        except (OSError, UnicodeError) as error:
            hint = similar_file(path) or "the path is relative to the file that has the use"
            raise span.error(f"cannot read {path!r}: {getattr(error, 'strerror', error)}", hint) from None


def _library_paths(folder: Path) -> Iterator[str]:
    """A folder that has an `all.q` is a library of its own, which is used by that path."""
    for path in sorted(folder.iterdir()):
        if path.suffix == ".q":
            yield str(path)
        elif path.is_dir() and not (path / "all.q").exists():
            yield from _library_paths(path)


def similar_file(path: str) -> str | None:
    folder, name = os.path.split(path)
    try:
        return suggestion(name, (entry for entry in os.listdir(folder or ".") if entry.endswith(".q")))
    except (OSError, ValueError):
        return None
