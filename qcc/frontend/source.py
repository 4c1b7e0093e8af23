"""Source text, places in it, and the errors that point at them."""

from __future__ import annotations

import bisect
import json
import os
import re
import stat
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from qcc.frontend.limits import MAX_TEXT, TOO_LONG
from qcc.ir.errors import CompileError
from qcc.ir.misspellings import closest
from qcc.ir.tensor import Origin

UNDECODABLE = "\ufffd"
_SHOWN_COLUMNS = 160
_LONGEST_MESSAGE = 500
_MOST_NOTES = 3


class Source:
    """One file's text, without a byte order mark, and with every kind of line end as a newline."""

    def __init__(self, path: str, text: str) -> None:
        if len(text) > MAX_TEXT or len(text.encode(errors="replace")) > MAX_TEXT:
            raise CompileError(f"{path}:1:1: error: {TOO_LONG}\nhint: pass large tables as arguments")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.path = path
        self.text = text if text.isascii() else re.sub("[\ud800-\udfff]", UNDECODABLE, text)

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line(self, number: int) -> str:
        start = self.line_starts[number - 1]
        end = self.text.find("\n", start)
        return self.text[start:] if end < 0 else self.text[start:end]


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)

    @property
    def line(self) -> int:
        return bisect.bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    @property
    def place(self) -> str:
        return f"{self.source.path}:{self.line}:{self.column}"

    @property
    def text(self) -> str:
        """The text on one line, without comments."""
        raw = self.source.text[self.start : self.end]
        return " ".join(re.sub(r'("[^"\n]*")|#.*', r"\1", raw).split())

    @property
    def origin(self) -> Origin:
        return Origin(self.source.path, self.line, self.text)

    def error(self, message: str, hint: str) -> CompileError:
        head = f"{self.place}: error: {_shortened(message)}"
        return CompileError("\n".join([head, *self._excerpt(), f"hint: {_shortened(hint)}"]))

    def _excerpt(self) -> tuple[str, str]:
        """Return the line, or the part of a long one around the span, and carets to go under it."""
        line, start = self.source.line(self.line), self.column - 1
        if start > _SHOWN_COLUMNS - 20:
            line, start = "..." + line[start - 60 :], 63
        if len(line) > _SHOWN_COLUMNS:
            line = line[:_SHOWN_COLUMNS] + "..."
        line = "".join(c if c.isprintable() or c == "\t" else " " for c in line)
        width = max(1, min(self.end - self.start, len(line.rstrip()) - start))
        return line.rstrip(), re.sub(r"[^\t]", " ", line[:start]) + "^" * width


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."


def read_text(path: str) -> str:
    """Read a file, in whichever Unicode encoding it was saved. Raise `OSError` if that fails."""
    if "\0" in path:
        raise OSError(0, "a path cannot hold a NUL character")
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(0, "it is not a regular file")
    with open(path, "rb") as file:
        # Enough to pass the limit in any encoding.
        data = file.read(4 * MAX_TEXT + 8)
    return data.decode(json.detect_encoding(data), errors="replace")


def called_from(error: CompileError, call: Span) -> CompileError:
    """Add a note of the call that led to `error`. Of many, keep the innermost and the outermost."""
    lines = str(error).split("\n")
    if sum(line.startswith("note: ") for line in lines) == _MOST_NOTES:
        lines.pop()
    return CompileError("\n".join([*lines, f"note: called at {call.place}: {call.text[:_SHOWN_COLUMNS]}"]))


def suggestion(name: str, known: Iterable[str], aliases: Mapping[str, str] | None = None) -> str | None:
    """Return a hint that offers the known name which `name` most resembles."""
    close = (aliases or {}).get(name) or closest(name, known)
    return f"did you mean {close}?" if close else None


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
