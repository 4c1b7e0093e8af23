"""Whether two kernels' `prepare`s do the same, so that one's table serves the other."""

from __future__ import annotations

import hashlib

from qcc.ir import loops
from qcc.ir.expr import Expr
from qcc.ir.recursion import recursive

_Shared = Expr | loops.Variable | loops.Buffer


def prepare_digest(kernel: loops.Kernel) -> str:
    """A hash of `prepare` that is blind to names, comments and the numbering of failures."""
    speller = _Speller(kernel)
    speller.lines.append(speller.spell((kernel.kept_slots, kernel.prepare)))
    return hashlib.sha256("\n".join(speller.lines).encode(errors="replace")).hexdigest()


class _Speller:
    """Spells each expression, variable and buffer once, on a line whose number then stands for it."""

    def __init__(self, kernel: loops.Kernel) -> None:
        self.lines: list[str] = []
        self._numbers: dict[object, str] = {}
        self._tables = dict(kernel.tables)
        self._failures = kernel.failures

    def spell(self, item: object) -> str:
        if isinstance(item, _Shared):
            return self._numbers.get(item) or self._define(item)
        if isinstance(item, tuple):
            return f"({','.join([self.spell(part) for part in item if not isinstance(part, loops.Comment)])})"
        if not isinstance(item, loops.Instruction):
            return repr(item)
        if isinstance(item, loops.Fail) and item.status > 0:
            return repr(self._failures[item.status - 1])
        parts = [self.spell(part) for name, part in vars(item).items() if name != "name"]
        return f"{type(item).__name__}({','.join(parts)})"

    @recursive
    def _define(self, item: _Shared) -> str:
        if isinstance(item, Expr):
            operands = ",".join([self.spell(arg) for arg in item.args])
            line = f"({item.kind.name},{item.type.name},({operands}),{self.spell(item.attr)})"
        elif isinstance(item, loops.Variable):
            line = f"({item.type.name},{item.is_vector})"
        else:
            line = self.spell((item.element, self._tables.get(item)))
        self._numbers[item] = f"#{len(self.lines)}"
        self.lines.append(line)
        return self._numbers[item]
