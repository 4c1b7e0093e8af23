"""One C function while it is being printed: its lines, its names, and what it takes from outside."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from qcc.codegen.helpers import c_type
from qcc.codegen.names import FileNames, LocalNames
from qcc.codegen.operators import Code, Level
from qcc.ir.loops import Buffer, Setting, Variable
from qcc.ir.tensor import Op


class EntryParameter(NamedTuple):
    name: str
    c_type: str


CONTEXT = EntryParameter("context", "const qcc_context *")
ARGUMENTS = EntryParameter("arguments", "const qcc_tensor *")
KEPT = EntryParameter("kept", "void **")
ENTRY_PARAMETERS = (CONTEXT, ARGUMENTS, KEPT)

Named = Variable | Buffer | Setting | EntryParameter


def declaration(thing: Named, name: str) -> str:
    match thing:
        case Variable():
            return f"{c_type(thing.type, thing.is_vector)} {name}"
        case Buffer():
            return f"qcc_{thing.element} *{name}"
        case Setting():
            return f"int64_t {name}"
        case EntryParameter():
            return thing.c_type + name


def wrapped(start: str, items: list[str], end: str, indentation: int = 0, width: int = 110) -> list[str]:
    """Print a list with commas, on as many lines as it needs."""
    lines = [start]
    for position, item in enumerate(items):
        item += "," if position < len(items) - 1 else ""
        if position and indentation + len(lines[-1]) + len(item) + len(end) >= width:
            lines.append("        " + item)
        else:
            lines[-1] += " " + item if position else item
    lines[-1] += end
    return lines


class Function:
    def __init__(self, op: Op, file_names: FileNames, tables: Mapping[Buffer, str]) -> None:
        self.op = op
        self.tables = tables
        self.names = LocalNames(file_names, reserved=[parameter.name for parameter in ENTRY_PARAMETERS])
        self.lines: list[str] = []
        self.captured: dict[Named, str] = {}  # used here, but declared elsewhere
        self._scopes: list[dict[Named, str]] = [{}]

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self._scopes) + text)

    def list_line(self, start: str, items: list[str], end: str) -> None:
        for text in wrapped(start, items, end, 4 * len(self._scopes)):
            self.line(text)

    @contextmanager
    def block(self) -> Iterator[None]:
        """Open an indented scope. The caller prints its braces."""
        self._scopes.append({})
        with self.names.block():
            yield
        self._scopes.pop()

    def declare(self, thing: Variable | Buffer) -> str:
        name = self._scopes[-1][thing] = self.names.new(thing.name)
        return name

    def is_local(self, thing: Named) -> bool:
        return any(thing in scope for scope in self._scopes)

    def name_of(self, thing: Named) -> str:
        for scope in reversed(self._scopes):
            if thing in scope:
                return scope[thing]
        if isinstance(thing, Buffer) and thing in self.tables:
            return self.tables[thing]
        if thing not in self.captured:
            is_fixed = isinstance(thing, EntryParameter)
            hint = self._hint(thing)
            self.captured[thing] = hint if is_fixed else self.names.new(hint, lasting=True)
        return self.captured[thing]

    def temporary(self, value: Code, hint: str = "v") -> Code:
        """Compute `value` here, and return its name."""
        name = self.names.new(hint)
        self.line(f"{c_type(value.type, value.is_vector)} {name} = {value.text};")
        return Code(name, value.type, value.is_vector, Level.ATOM)

    def _hint(self, thing: Named) -> str:
        if not isinstance(thing, Setting):
            return thing.name
        if thing.field not in ("shape", "stride"):
            return thing.field
        return f"{self.op.arguments[thing.slot].name}_{thing.field}{thing.axis}"
