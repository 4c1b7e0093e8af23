"""Counting an op's nodes and nesting against the language's limits."""

from __future__ import annotations

from qcc.frontend import syntax
from qcc.frontend.limits import MAX_NESTING, MAX_NODES, TOO_BIG, TOO_DEEP
from qcc.frontend.source import Span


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
