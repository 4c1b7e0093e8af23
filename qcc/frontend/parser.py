"""Text to syntax tree."""

from __future__ import annotations

import functools
import importlib.util
import os
from pathlib import Path

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from qcc.frontend import syntax
from qcc.frontend.source import Source, Span
from qcc.frontend.syntax_errors import bad_character, bad_token
from qcc.frontend.tokens import Layout
from qcc.frontend.tree import TreeBuilder


@functools.cache
def _lark() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    options = {"parser": "lalr", "lexer": "basic", "maybe_placeholders": True}
    return Lark(grammar, transformer=TreeBuilder(), cache=_tables_path(), **options)


def _tables_path() -> str | bool:
    """Return where the parser's tables are cached: with the bytecode, which is trusted as code is."""
    try:
        path = Path(importlib.util.cache_from_source(__file__)).with_suffix(".tables")
        path.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, NotImplementedError):
        return False
    return str(path) if os.access(path.parent, os.W_OK) or path.exists() else False


def parse_source(
    source: Source, start: int = 0, end: int | None = None
) -> list[syntax.Declaration | syntax.Use]:
    """Parse a file, or its part from `start` to `end`."""
    text = source.text[start:end]
    parser = _lark().parse_interactive(text)
    layout = Layout(source, start)
    end = start + len(text.rstrip())
    try:
        for token in layout.filter(parser.lexer_thread.lex(parser.parser_state)):  # type: ignore[no-untyped-call]
            parser.feed_token(token)
        declarations: list[syntax.Declaration | syntax.Use]
        declarations = parser.feed_token(Token("$END", Span(source, end, end + 1)))
    except UnexpectedCharacters as error:
        position = start + (error.pos_in_stream or 0)
        raise bad_character(Span(source, position, position + 1)) from None
    except UnexpectedToken as error:
        raise bad_token(error.token, parser.accepts(), layout) from None  # type: ignore[no-untyped-call]
    return declarations
