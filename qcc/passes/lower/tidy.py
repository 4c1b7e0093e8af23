"""Drop the variables that nothing uses, and put those used once back into their expression."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind
from qcc.ir.loops import Block, Instruction, Variable

_LEAVES = (Kind.VARIABLE, Kind.READ, Kind.GATHER)


def tidy(block: Block, temporaries: Collection[Variable]) -> Block:
    tidier = _Tidier(temporaries)
    return tidier.inlined(tidier.pruned(block))


def _mapped(instruction: Instruction, on_expr: Callable[[Expr], Expr]) -> Instruction:
    changes: dict[str, Any] = {}
    for name, item in vars(instruction).items():
        if isinstance(item, Expr) and (new := on_expr(item)) is not item:
            changes[name] = new
        elif name == "sizes":
            changes[name] = tuple(map(on_expr, item))
    return dataclasses.replace(instruction, **changes) if changes else instruction


def _leaves(root: Expr) -> list[Expr]:
    """Variables and reads, as often as they occur."""
    nodes = [root]
    for node in nodes:
        nodes += node.args
    return [node for node in nodes if node.kind in _LEAVES]


def _with_blocks(instruction: Instruction, on_block: Callable[[Block], Block]) -> Instruction:
    if isinstance(instruction, loops.For | loops.While | loops.If | loops.Parallel | loops.Routine):
        return dataclasses.replace(instruction, body=on_block(instruction.body))
    return instruction


class _Tidier:
    def __init__(self, temporaries: Collection[Variable]) -> None:
        self._temporaries = temporaries
        self._uses: Counter[Variable] = Counter()
        self._mutable: set[Variable] = set()

    def pruned(self, block: Block) -> Block:
        kept: list[Instruction] = []
        for instruction in reversed(block):
            if isinstance(instruction, loops.Let):
                if instruction.mutable:
                    self._mutable.add(instruction.variable)
                elif not self._uses[instruction.variable]:
                    continue
            instruction = _with_blocks(instruction, self.pruned)
            if isinstance(instruction, loops.For | loops.If) and not instruction.body:
                continue
            kept.append(_mapped(instruction, self._counted))
        return tuple(reversed(kept))

    def _counted(self, node: Expr) -> Expr:
        self._uses.update([leaf.attr for leaf in _leaves(node) if leaf.kind is Kind.VARIABLE])
        return node

    def inlined(self, block: Block) -> Block:
        result: dict[object, Instruction] = {}
        pending: dict[Variable, Expr] = {}
        unstable: list[Variable] = []

        def expanded(node: Expr) -> Expr:
            if node.kind is Kind.VARIABLE and node.attr in pending:
                del result[node.attr]
                return pending.pop(node.attr)
            return node.with_args(tuple([expanded(arg) for arg in node.args])) if node.args else node

        for position, instruction in enumerate(block):
            if pending and not isinstance(instruction, loops.While):
                instruction = _mapped(instruction, expanded)
            instruction = _without_needless_test(_with_blocks(instruction, self.inlined))
            if not isinstance(instruction, loops.Let):
                result[position] = instruction
                while unstable:
                    pending.pop(unstable.pop(), None)
                continue
            variable = instruction.variable
            result[variable] = instruction
            if variable in self._temporaries and self._uses[variable] == 1 and _is_short(instruction.value):
                pending[variable] = instruction.value
                if any(
                    n.kind is not Kind.VARIABLE or n.attr in self._mutable for n in _leaves(instruction.value)
                ):
                    unstable.append(variable)
        return tuple(result.values())


def _is_short(node: Expr, room: int = 6) -> bool:
    return room > 0 and all([_is_short(arg, room - 1) for arg in node.args])


def _without_needless_test(instruction: Instruction) -> Instruction:
    """A loop needs no test for being empty, if nothing was hoisted out of it."""
    if isinstance(instruction, loops.If) and len(instruction.body) == 1:
        loop = instruction.body[0]
        if isinstance(loop, loops.For) and instruction.condition is (loop.lo < loop.hi):
            return loop
    return instruction
