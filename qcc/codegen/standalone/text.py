"""Any text as a C string or a C comment."""

from __future__ import annotations

from collections.abc import Iterable

from qcc.codegen.names import comment_lines


def string_literal(text: str) -> str:
    codes = text.encode(errors="replace")
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\?' else f"\\{c:03o}" for c in codes) + '"'


def block_comment(lines: Iterable[str]) -> str:
    # Each line starts anew with ` *`, so a backslash before it cannot splice the comment's end together.
    inner = [comment[2:-3].rstrip() for comment in comment_lines("\n".join(lines))]
    return "/*" + "\n *".join(inner) + " */"
