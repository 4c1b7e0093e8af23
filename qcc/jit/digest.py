"""Whether two kernels' `prepare`s do the same, so that one's table serves the other."""

from __future__ import annotations

import dataclasses
import hashlib

from qcc.ir import loops
from qcc.ir.expr import Expr
from qcc.ir.traverse import walk


def prepare_digest(kernel: loops.Kernel) -> str:
    """A hash of `prepare` that is blind to names, comments and the numbering of failures."""
    speller = _Speller(kernel)
    speller.lines.append(speller.spell((kernel.kept_slots, kernel.prepare)))
    return hashlib.sha256("\n".join(speller.lines).encode(errors="replace")).hexdigest()


class _Speller:
    """Spells each expression, variable and buffer once, on a line whose number then stands for it."""

    def __init__(self, kernel: loops.Kernel) -> None:
        self.lines: list[str] = []
        self._numbers: dict[object, int] = {}
        self._tables = dict(kernel.tables)
        self._failures = kernel.failures

    def spell(self, item: object) -> str:
        if isinstance(item, Expr | loops.Variable | loops.Buffer):
            if item not in self._numbers:
                self._define(item)
            return f"#{self._numbers[item]}"
        if isinstance(item, loops.Fail) and item.status > 0:
            return repr(self._failures[item.status - 1])
        if isinstance(item, tuple | list):
            return f"({','.join([self.spell(part) for part in item if not isinstance(part, loops.Comment)])})"
        if isinstance(item, loops.Instruction):
            parts = [getattr(item, field.name) for field in dataclasses.fields(item) if field.name != "name"]
            return type(item).__name__ + self.spell(parts)
        return repr(item)

    def _define(self, item: Expr | loops.Variable | loops.Buffer) -> None:
        if isinstance(item, loops.Variable):
            self._add(item, (item.type, item.is_vector))
        elif isinstance(item, loops.Buffer):
            self._add(item, (item.element, self._tables.get(item)))
        else:
            for node in walk(item, enter=lambda node: node not in self._numbers):
                if node not in self._numbers:
                    self._add(node, (node.kind.name, node.type, node.args, node.attr))

    def _add(self, item: object, parts: tuple[object, ...]) -> None:
        line = self.spell(parts)
        self._numbers[item] = len(self.lines)
        self.lines.append(line)
