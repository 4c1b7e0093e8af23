"""What happens between the lexer and the parser: line ends, brackets, `<`, `for`, and the limits on them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from lark import Token

from qcc.frontend.limits import MAX_LOOPS, MAX_NESTING, MAX_NODES, TOO_BIG, TOO_DEEP, TOO_MANY_LOOPS
from qcc.frontend.source import Source, Span

CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DECLARATIONS = frozenset({"OP", "FN", "CONST", "FORMAT", "USE", "EXPORT"})
_PREFIXES = frozenset({"PLUS", "MINUS", "TILDE", "NOT"})
_OPERAND_ENDS = frozenset({"NAME", "NUMBER", "RPAR", "RSQB"})
_LOOP_HEAD = re.compile(r"for[ \t\f]+\w+[ \t\f]+in\b")
_NAMED_STATIC = re.compile(r"<\s*\w+\s*=(?!=)")
_STATICS_THEN_CALL = re.compile(r"<([^<>\n#]*)>[ \t]*\(")


def span_of(token: Token) -> Span:
    span: Span = token.value
    return span


class Layout:
    """Filters one file's tokens, and gives each its span as its `value`."""

    def __init__(self, source: Source, offset: int) -> None:
        self.source = source
        self._offset = offset
        self.open: list[Token] = []
        self.recent: tuple[str, str] = ("", "")  # the types of the last two tokens
        self.declaration = ""  # the type of the keyword that began this declaration
        self._depths = [0]
        self._prefixes = 0
        self._operands = 0

    def filter(self, tokens: Iterable[Token]) -> Iterator[Token]:
        for token in tokens:
            start = self._offset + (token.start_pos or 0)
            token.value = Span(self.source, start, start + len(token))
            if token.type in ("_NEWLINE", "RBRACE") and self._ends_statement():
                self.recent = ("", "_NEWLINE")
                yield Token("_NEWLINE", Span(self.source, start, start + 1))
            if token.type == "_NEWLINE":
                continue
            if token.type == "LESS" and self._opens_statics(start):
                token.type = "_STATICS"
            if token == "for" and self._opens_loop(start):
                token.type = "FOR"
                if len(self.open) > MAX_LOOPS:
                    raise span_of(token).error(TOO_MANY_LOOPS, "merge two loops")
            yield token
            self._track(token)
            self.recent = (self.recent[1], token.type)

    def _ends_statement(self) -> bool:
        return self._in_statement() and self.recent[1] not in ("_NEWLINE", "LBRACE")

    def _in_statement(self) -> bool:
        return bool(self.open) and self.open[-1].type == "LBRACE"

    def _opens_loop(self, position: int) -> bool:
        starts_statement = self._in_statement() and self.recent[1] in ("_NEWLINE", "LBRACE")
        return starts_statement and _LOOP_HEAD.match(self.source.text, position) is not None

    def _opens_statics(self, position: int) -> bool:
        """Return whether a `<` opens compile-time arguments. `f<a>(b)` is no chain of comparisons."""
        before, last = self.recent
        if last != "NAME":
            return False
        if not self.open:
            return before in ("OP", "RENAMES")
        if not self._in_statement() or before not in ("EQUAL", "_NEWLINE", "LBRACE"):
            return False
        if _NAMED_STATIC.match(self.source.text, position):
            return True
        match = _STATICS_THEN_CALL.match(self.source.text, position)
        if not match or re.search(r"\b(and|or|if)\b", match[1]):
            return False
        return all(match[1].count(opener) == match[1].count(closer) for opener, closer in CLOSERS.items())

    def _track(self, token: Token) -> None:
        kind = token.type
        if kind in _DECLARATIONS and not self.open:
            self.declaration = kind
        if kind == "EQUAL" and self.recent in (("EXPORT", "NAME"), ("OP", "NAME")):
            token.type = "RENAMES"
        is_prefix = kind in _PREFIXES and self.recent[1] not in _OPERAND_ENDS
        depth = self._depths[-1] + self._prefixes + (is_prefix or kind in ("LPAR", "LSQB"))
        if depth > MAX_NESTING:
            raise span_of(token).error(TOO_DEEP, "give a part of it a name, in a statement of its own")
        self._prefixes = self._prefixes + 1 if is_prefix else 0
        if kind in ("LPAR", "LSQB", "LBRACE"):
            self.open.append(token)
            self._depths.append(depth)
        elif kind in ("RPAR", "RSQB", "RBRACE"):
            self.open.pop()
            self._depths.pop()
        if not self.open:
            self._operands = 0
        elif kind in ("NAME", "NUMBER") and self.open[0].type == "LBRACE":
            self._operands += 1
            if self._operands > MAX_NODES:
                raise span_of(token).error(TOO_BIG, "split the op")
