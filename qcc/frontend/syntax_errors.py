"""The messages for text that does not parse."""

from __future__ import annotations

import re
import unicodedata

from lark import Token

from qcc.frontend.source import UNDECODABLE, Span, suggestion
from qcc.frontend.tokens import CLOSERS, Layout, span_of
from qcc.ir.errors import CompileError

_DECLARATIONS = ("op", "fn", "const", "format", "use", "export")
_KEYWORDS = frozenset({*_DECLARATIONS, "inout", "require", "in", "if", "and", "or", "not"})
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
NO_POWER = "there is no power operator; multiply, or use exp2"
_LOOP = "a loop looks like for i in 0..N { ... }"
# Habits from other languages, by the text that ends with the token at fault.
_HABITS = {
    r"\*\*": NO_POWER,
    r"&&": "write and",
    r"\|\|": "write or",
    r"[-*/]=|\][ \t]*[-*/]": "only += accumulates; write the update in full, as in y[i] = y[i] * ...",
    r"(^|\s)//|/\*": "a comment starts with #",
    r"\belse|\n[ \t]*if": "write where(condition, a, b)",
    r"\b(for|while) +\w+": _LOOP,
    r"[\w)]\.\.[=.]": "a range is lo..hi, which stops before hi",
    r"\b(break|continue)\s": "a loop runs all its rounds; give its updates a condition, with if",
    r"\breturn +\S+": "assign each result by its name, as in y[i] = ...",
    r"\bassert +\w+": "write require",
    r"\]\[": "one pair of brackets holds all the axes, as in x[i, j]",
    r"\bas": "a cast looks like i8(v)",
    r"\b(import|include)": _FORMS["USE"],
}


def bad_character(span: Span) -> CompileError:
    character = span.source.text[span.start]
    if span.start == 0 and "\0\0" in span.source.text:
        return span.error("this file is not text", "name a .q file")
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


def bad_token(token: Token, accepted: set[str], layout: Layout) -> CompileError:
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
    if "LBRACE" in accepted and layout.open:
        return _LOOP
    if token.type == "_NEWLINE" or ("REQUIRE" in accepted and not token.isalpha() and token.type != "$END"):
        return "a statement ends with its line; to continue it, put the expression in parentheses"
    if "OP" in accepted:
        if re.fullmatch(r"[^\s{}]+\.q", span.source.text):
            return "this looks like a path; qcc.load takes one, and qcc.compile takes a program's text"
        return suggestion(token, _DECLARATIONS) or "statements go in the body of an op"
    if token in _KEYWORDS and "NAME" in accepted and not (token in _DECLARATIONS and span.column == 1):
        return f"{token!s} is a keyword, so it cannot be a name"
    if token.type == "COLON" and "EQUAL" in accepted and layout.open[-1:] == ["{"]:
        return "a name takes the type of its value; write a cast, as in s = f32(0)"
    if token.type == "EQUAL" and "PLUS" in accepted and len(layout.open) < 2:
        return "write == to compare"
    if layout.open and not _is_closed(span_of(bracket := layout.open[-1])):
        return f"the '{bracket!s}' on line {span_of(bracket).line} has no '{CLOSERS[bracket]}' yet"
    return _form(layout)


def _is_closed(bracket: Span) -> bool:
    """Return whether the rest of the text has the bracket's other half, in its place."""
    wanted = []
    for found in re.findall(r'"[^"\n]*"|#.*|[][(){}]', bracket.source.text[bracket.start :]):
        if found in CLOSERS:
            wanted.append(CLOSERS[found])
        elif found in CLOSERS.values() and found != wanted.pop():
            return False
        if not wanted:
            return True
    return False


def _form(layout: Layout) -> str:
    """Return an example of the innermost construct that is open."""
    in_body, innermost = layout.open[:1] == ["{"], "".join(layout.open[-1:])
    if innermost == "[" and in_body:
        return "subscripts look like x[i, j + 1], and reductions like sum[k in 0..n](...)"
    if innermost == "[" and layout.declaration == "OP":
        return "a shape looks like [M, 2 * K] or, with any leading axes, [*T, K]"
    if in_body:
        return "a statement looks like y[i] = i8(x[i] / max[k](abs(x[k])), round = floor)"
    return _FORMS.get(layout.declaration, _FORMS["OP"])
