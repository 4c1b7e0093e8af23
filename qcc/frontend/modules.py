"""Files, their declarations, and what `use` brings into each."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from qcc.frontend import syntax
from qcc.frontend.arguments import match_arguments
from qcc.frontend.budget import Budget
from qcc.frontend.library import library_file, library_paths
from qcc.frontend.limits import MAX_TEXT, TOO_LONG
from qcc.frontend.parser import parse_source
from qcc.frontend.source import Source, Span, read_text, suggestion
from qcc.frontend.well_formed import declarations_by_name
from qcc.ir.expr import Expr
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Tensor
from qcc.ir.types import Type

STD_FOLDER = Path(__file__).parent.parent / "std"

D = TypeVar("D", bound=syntax.Declaration, covariant=True)


class Fixed(NamedTuple):
    """A compile-time parameter that an alias gives, and the file in which its value is looked up."""

    name: str
    value: syntax.Node
    module: Module


@dataclass(frozen=True)
class Declared(Generic[D]):
    """A declaration, with the file in which its names are looked up."""

    node: D
    module: Module
    fixed: tuple[Fixed, ...] = ()

    @property
    def name(self) -> str:
        return self.node.name.text


class Module:
    """One file."""

    declarations: Mapping[str, syntax.Declaration]

    def __init__(self, source: Source, loader: Loader, is_shipped: bool = False) -> None:
        self.source = source
        self.loader = loader
        self.in_library = False  # whether `use std` brings it in
        self.values: dict[str, Type | Tensor | Expr] = {}  # its formats and constants, once worked out
        self._found: dict[str, Declared[syntax.Declaration] | None] = {}
        if is_shipped:
            self.declarations = file = library_file(source.path, source.text)
            self._uses, self._names = file.uses, set(file)
        else:
            tree = parse_source(source)
            self.declarations = declarations_by_name(tree)
            self._uses = [node for node in tree if isinstance(node, syntax.Use)]
            self._names = {n for n, node in self.declarations.items() if not isinstance(node, syntax.Export)}

    @cached_property
    def used(self) -> list[Module]:
        return list(dict.fromkeys(module for use in self._uses for module in self.loader.follow(use, self)))

    def find(
        self, name: str, span: Span | None = None, budget: Budget | None = None
    ) -> Declared[syntax.Declaration] | None:
        """Return the declaration that `name` means here: the file's own, else the one brought in."""
        if name not in self._found:
            private = name.startswith("_")
            owners = [self] if self._declares(name) else [] if private else self._owners(name)
            if len(owners) > 1:
                places = " and ".join(module.declarations[name].name.span.place for module in owners[:2])
                span = span or Span(self.source, 0, 1)
                raise span.error(f"{name} is declared in two files", f"see {places}; rename one of them")
            if owners == [self]:
                self._found[name] = self._own(self.declarations[name], budget or Budget())
            else:
                self._found[name] = owners[0].find(name, span, budget) if owners else None
        return self._found[name]

    @recursive
    def _own(self, node: syntax.Declaration, budget: Budget) -> Declared[syntax.Declaration]:
        """Resolve a declaration. An alias becomes its op, less the compile-time parameters that it fixes."""
        if not isinstance(node, syntax.Alias):
            return Declared(node, self)
        name, span = node.op.text, node.op.span
        budget.enter(node, span)
        budget.descend(span)
        op = self.find(name, span, budget)
        if op is None:
            hint = "it is in the library; write use std" if self.loader.library_declares(name) else None
            hint = hint or suggestion(name, self.visible_names()) or "name an op, as in op g = f<B = 32>"
            raise span.error(f"unknown op {name}", hint)
        if not isinstance(op.node, syntax.Op):
            raise span.error(f"{name} is not an op", "write an op that uses it")
        statics = {static.name.text: static for static in op.node.statics}
        given = match_arguments(name, list(statics), node.statics, "compile-time parameter")
        still_open = tuple(static for text, static in statics.items() if text not in given)
        fixed = (*op.fixed, *(Fixed(text, value, self) for text, value in given.items()))
        return Declared(replace(op.node, name=node.name, statics=still_open), op.module, fixed)

    def is_unambiguous(self, name: str) -> bool:
        return self._declares(name) or len(self._owners(name)) < 2

    def visible_names(self) -> set[str]:
        brought = {name for module in self.reachable() for name in module._names if not name.startswith("_")}
        return brought | self._names

    def reachable(self, stop_at: str | None = None) -> Iterator[Module]:
        """Yield this file and those that it uses, but none behind a file that declares `stop_at`."""
        queue, seen = [self], {self}
        for module in queue:
            yield module
            if module is self or not (stop_at and module._declares(stop_at)):
                queue += [other for other in module.used if other not in seen]
                seen.update(module.used)

    def _declares(self, name: str) -> bool:
        return name in self._names

    def _owners(self, name: str) -> list[Module]:
        """Return the files that declare `name`. The library gives way, so its growth breaks no program."""
        owners = [module for module in self.reachable(stop_at=name) if module._declares(name)]
        return [module for module in owners if not module.in_library] or owners


class Loader:
    """Reads each file once. With `stored`, used files come from there and not from the disk."""

    def __init__(self, stored: Mapping[str, str] | None = None) -> None:
        self.modules: dict[str, Module] = {}
        self._stored = stored
        self._length = 0
        self._identity = cache(_identity)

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
        if Path(path).is_relative_to(STD_FOLDER):
            return [self._add_shipped(path, text)]
        if self._length + len(text) > MAX_TEXT:
            raise use.span.error(f"with this file, {TOO_LONG}", "pass large tables as arguments")
        return [self.add(path, text)]

    def library_declares(self, name: str) -> bool:
        return not name.startswith("_") and any(name in module._names for module in self._library)

    @cached_property
    def _library(self) -> list[Module]:
        library = [
            self.modules.get(self._identity(path)) or self._add_shipped(path, read_text(path))
            for path in library_paths(STD_FOLDER)
        ]
        for module in library:
            module.in_library = True
        return library

    def _add_shipped(self, path: str, text: str) -> Module:
        module = self.modules[self._identity(path)] = Module(Source(path, text), self, is_shipped=True)
        return module

    def _read(self, path: str, span: Span) -> str:
        if self._stored is not None and path in self._stored:
            return self._stored[path]
        try:
            return read_text(path)
        except (OSError, UnicodeError) as error:
            hint = similar_file(path) or "the path is relative to the file that has the use"
            raise span.error(f"cannot read {path!r}: {getattr(error, 'strerror', error)}", hint) from None


def _identity(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return path


def similar_file(path: str) -> str | None:
    folder, name = os.path.split(path)
    try:
        return suggestion(name, (entry for entry in os.listdir(folder or ".") if entry.endswith(".q")))
    except (OSError, ValueError):
        return None
