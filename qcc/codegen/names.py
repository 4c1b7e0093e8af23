"""Turning the user's text into C names and comments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

_KEYWORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern
    false float for goto if inline int long nullptr register restrict return short signed sizeof static
    static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile
    while
"""
# Predefined, or in a standard header that may come before the file.
_MACROS = """
    I and and_eq bitand bitor compl complex errno i386 imaginary linux math_errhandling mips noreturn not
    not_eq or or_eq pixel powerpc sparc stderr stdin stdout sun unix vector xor xor_eq
"""
_RESERVED = frozenset((_KEYWORDS + _MACROS).split())
_RESERVED_START = re.compile(r"[_0-9]|qcc_|vec_|QCC_|$")
_LIKE_MACRO_OR_TYPE = re.compile(r"[A-Z][A-Z0-9_].*[^_]|.*_t")
_LONGEST_NAME = 48
_BLANKS_BETWEEN_WORDS = bytes(byte if re.match(rb"\w", bytes([byte])) else ord(" ") for byte in range(256))


def words_in(code: str) -> Iterable[str]:
    """Return each name or number, once and in order. A regular expression is several times as slow."""
    return dict.fromkeys(code.encode(errors="replace").translate(_BLANKS_BETWEEN_WORDS).decode().split())


@lru_cache(maxsize=1024)
def safe_name(hint: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", hint)[:_LONGEST_NAME]
    if _RESERVED_START.match(name):
        name = "v" + name
    return name + "_" if name in _RESERVED or _LIKE_MACRO_OR_TYPE.fullmatch(name) else name


def comment_lines(text: str) -> list[str]:
    """Close a comment on each line, so that no backslash or trigraph can join it to the next."""
    lines = []
    for line in text.splitlines():
        line = "".join(char if char.isprintable() else " " for char in line).rstrip()
        line = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)
        lines.append(f"/* {line} */")
    return lines


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else safe_name(f"{name.rstrip('_')[: _LONGEST_NAME - 10]}_{number}")


class FileNames:
    """The names of functions and tables. No local has one of them, so none is ever hidden."""

    def __init__(self, exported: Iterable[str]) -> None:
        self.taken = set(exported)
        self.locals: set[str] = set()

    def new(self, hint: str, role: str) -> str:
        """Return an unused name. The `role` at its end keeps it apart from those of the C library."""
        base, number = f"{safe_name(hint).rstrip('_')}_{role}", 1
        name = base = "v" + base if _RESERVED_START.match(base) else base
        while name in self.taken or name in self.locals:
            number += 1
            name = f"{base}_{number}"
        self.taken.add(name)
        return name


class LocalNames:
    """The names in one function. A name is free again once its block has ended."""

    def __init__(self, file: FileNames, reserved: Iterable[str]) -> None:
        self._file = file
        self._live = set(reserved)
        self._last_number: dict[str, int] = {}
        self._declared: list[tuple[str, str, int]] = []

    def new(self, hint: str, *, lasting: bool = False) -> str:
        """Return a name for the current block or, if `lasting`, for the whole function."""
        base = safe_name(hint)
        before = self._last_number.get(base, 0)
        number = before + 1
        while (name := _numbered(base, number)) in self._live or name in self._file.taken:
            number += 1
        self._live.add(name)
        self._file.locals.add(name)
        if not lasting:
            self._last_number[base] = number
            self._declared.append((name, base, before))
        return name

    @contextmanager
    def block(self) -> Iterator[None]:
        outer = len(self._declared)
        yield
        while len(self._declared) > outer:
            name, base, self._last_number[base] = self._declared.pop()
            self._live.remove(name)
