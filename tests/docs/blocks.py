"""The fenced blocks of the manual's pages."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```\n", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    line: int
    language: str  # a block that names none is .q
    text: str
    output: str | None  # the `text` block straight after it


def blocks_of(page):
    source = page.read_text("utf-8")
    found = list(_FENCED.finditer(source))
    assert 2 * len(found) == len(re.findall(r"^ *```", source, re.MULTILINE)), "a fence is not understood"
    for match, after in zip(found, [*found[1:], None], strict=False):
        is_shown = after and after[2] == "text" and not source[match.end() : after.start()].strip()
        line = source.count("\n", 0, match.start()) + 1
        yield Block(line, match[2] or "q", textwrap.dedent(match[3]), after[3] if is_shown else None)


def prose_of(page):
    return _FENCED.sub("", page.read_text("utf-8"))
