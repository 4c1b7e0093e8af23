"""The files of the operator library, of which only the declarations that are wanted get parsed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from qcc.frontend import syntax
from qcc.frontend.parser import parse_source
from qcc.frontend.source import Source, Span

# In the library, declarations start their lines and nothing else does but comments and closing brackets.
_HEAD = re.compile(r'\n(?:(?:op|fn|const|format) +(\w+)|use +(?:"(.*?)"|std\b))')


class LibraryFile(Mapping[str, syntax.Declaration]):
    def __init__(self, source: Source) -> None:
        heads = list(_HEAD.finditer(f"\n{source.text}"))
        ends = [*(head.start() for head in heads), len(source.text)][1:]
        parts = [(head, Span(source, head.start(), end)) for head, end in zip(heads, ends, strict=True)]
        self.uses = [syntax.Use(span, head[2]) for head, span in parts if not head[1]]
        self._spans = {head[1]: span for head, span in parts if head[1]}
        self._parsed: dict[str, syntax.Declaration] = {}

    def __getitem__(self, name: str) -> syntax.Declaration:
        if name not in self._parsed:
            (node,) = parse_source(*self._spans[name])
            assert isinstance(node, syntax.Declaration)
            self._parsed[name] = node
        return self._parsed[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)


@lru_cache(maxsize=256)
def library_file(path: str, text: str) -> LibraryFile:
    """Return the one `LibraryFile` that all of a process's programs share."""
    return LibraryFile(Source(path, text))


def library_paths(folder: Path) -> Iterator[str]:
    """Yield the files of `use std`. A folder with an `all.q` is a library of its own, and is skipped."""
    for path in sorted(folder.iterdir()):
        if path.suffix == ".q":
            yield str(path)
        elif path.is_dir() and not (path / "all.q").exists():
            yield from library_paths(path)
