"""Text to syntax tree, and the messages for text that has none."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import unicodedata
from pathlib import Path

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from qcc.frontend import syntax
from qcc.frontend.source import UNDECODABLE, Source, Span, suggestion
from qcc.frontend.tokens import Layout, span_of
from qcc.frontend.tree import TreeBuilder
from qcc.ir.errors import CompileError

_DECLARATIONS = ("op", "fn", "const", "format", "use", "export")
KEYWORDS = frozenset({*_DECLARATIONS, "inout", "require", "in", "if", "and", "or", "not"})
_PUNCTUATION = {
    "RPAR": "')'",
    "RSQB": "']'",
    "COMMA": "','",
    "COLON": "':'",
    "EQUAL": "'='",
    "LPAR": "'('",
    "LBRACE": "'{'",
    "RBRACE": "'}'",
    "MORE": "'>'",
    "STRING": "a quoted string",
    "_NEWLINE": "the end of the line",
}
_FORMS = {
    "OP": "an op looks like op f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }",
    "FN": "a fn looks like fn twice(v) = 2 * v",
    "CONST": "a constant looks like const steps: i32[2] = [1, 3]",
    "FORMAT": "a format looks like format t = table(-1.0, 1.0)",
    "USE": 'write use std, or use "file.q"',
    "EXPORT": "an export looks like export g = f<X = f16> bind(w)",
}
_CHARACTER_HINTS = {
    ";": "a statement ends with its line",
    "'": "a string takes double quotes",
    '"': "a string ends with '\"' on the same line",
    "!": "write not, or != to compare",
    "?": "write where(condition, a, b)",
    "\\": "to continue on the next line, put the expression in parentheses",
    "\u2212": "write a plain '-'",
    "\u2013": "write a plain '-'",
    **dict.fromkeys("\u2018\u2019\u201c\u201d\u201e", "this is a curly quote; write a plain '\"'"),
}
# Habits from other languages, by the text that ends with the token at fault.
_HABITS = {
    r"\*\*": "there is no power operator; multiply, or use exp2",
    r"&&": "write and",
    r"\|\|": "write or",
    r"[-+*/]=|\][ \t]*[-+*/]": "write the update in full, as in y[i] = y[i] + ...",
    r"(^|\s)//|/\*": "a comment starts with #",
    r"\belse": "write where(condition, a, b)",
}


@functools.cache
def _lark() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    options = {"parser": "lalr", "lexer": "basic", "maybe_placeholders": True}
    return Lark(grammar, transformer=TreeBuilder(), cache=_tables_path(), **options)


def _tables_path() -> str | bool:
    """The parser's tables are kept with this file's bytecode, which is trusted as much as the code."""
    try:
        path = Path(importlib.util.cache_from_source(__file__)).with_suffix(".tables")
        path.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, NotImplementedError):
        return False
    return str(path) if os.access(path.parent, os.W_OK) or path.exists() else False


def parse_source(
    source: Source, start: int = 0, end: int | None = None
) -> list[syntax.Declaration | syntax.Use]:
    """The declarations of a file, or of the part from `start` to `end`."""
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
        raise _bad_character(Span(source, position, position + 1)) from None
    except UnexpectedToken as error:
        raise _bad_token(error.token, parser.accepts(), layout) from None  # type: ignore[no-untyped-call]
    return declarations


def _bad_character(span: Span) -> CompileError:
    character = span.source.text[span.start]
    if character == UNDECODABLE:
        return span.error("this is not UTF-8 text", "save the file as UTF-8")
    hint = _CHARACTER_HINTS.get(character)
    if character.isascii() and character.isprintable():
        return span.error(f"unexpected character {character!r}", hint or "it means nothing outside a comment")
    if not hint:
        invisible = character.isspace() or not character.isprintable()
        hint = (
            "delete it, or write a plain space" if invisible else "only comments and strings go beyond ASCII"
        )
    name = unicodedata.name(character, "a control character").lower()
    return span.error(f"unexpected character U+{ord(character):04X} ({name})", hint)


def _bad_token(token: Token, accepted: set[str], layout: Layout) -> CompileError:
    ends = {"_NEWLINE": "the end of the line", "$END": "the end of the file"}
    found = ends.get(token.type) or f"'{token[:40]}'"
    return span_of(token).error(
        f"expected {_expected(accepted)}, found {found}", _hint(token, accepted, layout)
    )


def _expected(accepted: set[str]) -> str:
    if "OP" in accepted:
        return "a declaration (op, fn, const, format, use or export)"
    if "REQUIRE" in accepted:
        return "a statement or '}'"
    if "NUMBER" in accepted:
        return "an expression"
    options = ["a name"] if "NAME" in accepted else []
    if "PLUS" in accepted:
        options, accepted = ["an operator"], accepted - {"LPAR", "MORE", "EQUAL"}
    options += [text for kind, text in _PUNCTUATION.items() if kind in accepted]
    return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))


def _hint(token: Token, accepted: set[str], layout: Layout) -> str:
    span = span_of(token)
    before = span.source.text[max(span.start - 20, 0) : span.end]
    for pattern, hint in _HABITS.items():
        if re.search(f"({pattern})\\Z", before):
            return hint
    if token.type == "_NEWLINE" or ("REQUIRE" in accepted and not token.isalpha() and token.type != "$END"):
        return "a statement ends with its line; to continue it, put the expression in parentheses"
    if "OP" in accepted:
        return suggestion(token, _DECLARATIONS) or "statements go in the body of an op"
    if token in KEYWORDS and "NAME" in accepted and not (token in _DECLARATIONS and span.column == 1):
        return f"{token!s} is a keyword, so it cannot be a name"
    if token.type == "EQUAL" and "PLUS" in accepted and len(layout.open) < 2:
        return "write == to compare"
    return layout.unclosed() or _FORMS.get(layout.declaration, _FORMS["OP"])
