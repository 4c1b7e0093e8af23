"""The language's limits. A program past one gets an error that names it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qcc.frontend import syntax
    from qcc.frontend.source import Span

MAX_TEXT = 4 << 20
MAX_NESTING = 200
MAX_RANK = 8
MAX_NODES = 100_000

TOO_LONG = "the program is longer than the limit of 4 MB of text"
TOO_DEEP = f"this is past the limit of {MAX_NESTING} levels of nesting"
TOO_BIG = f"this is past the limit of {MAX_NODES:,} expression nodes in an op, after inlining"
TOO_MANY_AXES = f"this axis is past the limit of rank {MAX_RANK}"


class Budget:
    """What one op has used so far. An error abandons the op, so nothing is unwound."""

    def __init__(self) -> None:
        self.inlining: list[syntax.Declaration] = []
        self._nodes = 0
        self._depth = 0

    def spend(self, span: Span, nodes: int = 1) -> None:
        self._nodes += nodes
        if self._nodes > MAX_NODES:
            raise span.error(TOO_BIG, "give a repeated part a name, in a statement of its own")

    def descend(self, span: Span) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise span.error(
                f"{TOO_DEEP}, after inlining", "give a part of it a name, in a statement of its own"
            )

    def ascend(self) -> None:
        self._depth -= 1

    def enter(self, declaration: syntax.Declaration, span: Span) -> None:
        if declaration in self.inlining:
            cycle = [*self.inlining[self.inlining.index(declaration) :], declaration]
            path = " -> ".join(step.name.text for step in cycle)
            message = f"{declaration.name.text} uses itself, and recursion is not allowed"
            raise span.error(message, f"the cycle is {path}")
        self.inlining.append(declaration)

    def leave(self) -> None:
        self.inlining.pop()
