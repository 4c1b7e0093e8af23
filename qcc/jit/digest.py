"""Whether two kernels' `prepare`s do the same, so that one's table serves the other."""

from __future__ import annotations

import dataclasses
import hashlib

from qcc.ir import loops, nest
from qcc.ir.expr import Expr, Kind, Tensor
from qcc.ir.recursion import recursive
from qcc.ir.types import Type

_Shared = Expr | Tensor | loops.Buffer
_WITHOUT_EFFECT = loops.Comment | nest.Assume


def prepare_digest(program: nest.Program) -> str:
    """Hashes the scalar nest of `prepare`, without its names, comments and numbering of failures."""
    speller = _Speller(program)
    speller.lines.append(speller.spell((program.kept_slots, program.prepare)))
    return hashlib.sha256("\n".join(speller.lines).encode(errors="replace")).hexdigest()


class _Speller:
    """Spells each expression, tensor and buffer once, on a line whose number then stands for it."""

    def __init__(self, program: nest.Program) -> None:
        self.lines: list[str] = []
        self._numbers: dict[object, str] = {}
        self._serials: dict[int, int] = {}
        self._failures = program.failures

    def spell(self, item: object) -> str:
        if isinstance(item, _Shared):
            return self._numbers.get(item) or self._define(item)
        if isinstance(item, tuple | dict):
            parts = item.items() if isinstance(item, dict) else item
            return (
                f"({','.join([self.spell(part) for part in parts if not isinstance(part, _WITHOUT_EFFECT)])})"
            )
        if isinstance(item, loops.Fail) and item.status > 0:
            return repr(self._failures[item.status - 1])
        return (
            self._fields(item)
            if dataclasses.is_dataclass(item) and not isinstance(item, Type)
            else repr(item)
        )

    def _fields(self, item: object) -> str:
        kept = [part for name, part in vars(item).items() if name != "name" or not isinstance(part, str)]
        return type(item).__name__ + self.spell(tuple(kept))

    @recursive
    def _define(self, item: _Shared) -> str:
        if isinstance(item, Expr):
            attr = item.attr
            if item.kind is Kind.INDEX:
                attr = self._serials.setdefault(attr[1], len(self._serials)), *attr[2:]
            line = f"({item.kind.name},{item.type.name},{self.spell(item.args)},{self.spell(attr)})"
        else:
            line = self._fields(item)
        self._numbers[item] = f"#{len(self.lines)}"
        self.lines.append(line)
        return self._numbers[item]
