"""Drop the variables that nothing uses, and put those used once back into their expression."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind
from qcc.ir.loops import Block, Instruction, Variable
from qcc.ir.recursion import recursive

_READS = (Kind.READ, Kind.GATHER)
_WithBody = loops.For | loops.While | loops.If


def _expressions(instruction: Instruction) -> list[Expr]:
    if isinstance(instruction, loops.Let | loops.Assign):
        return [instruction.value]
    if isinstance(instruction, loops.Allocate):
        return list(instruction.sizes)
    return [item for item in vars(instruction).values() if isinstance(item, Expr)]


def _mapped(instruction: Instruction, on_expr: Callable[[Expr], Expr]) -> Instruction:
    if isinstance(instruction, loops.Let):
        return loops.Let(instruction.variable, on_expr(instruction.value), instruction.mutable)
    if isinstance(instruction, loops.Allocate):
        return dataclasses.replace(instruction, sizes=tuple(map(on_expr, instruction.sizes)))
    parts: list[Any] = [on_expr(own) if isinstance(own, Expr) else own for own in vars(instruction).values()]
    return type(instruction)(*parts)


def _unfolded(nodes: list[Expr]) -> list[Expr]:
    """Extend `nodes` by all their parts, as often as they occur."""
    for node in nodes:
        nodes += node.args
    return nodes


class Cleaner:
    def __init__(self, temporaries: Collection[Variable]) -> None:
        self._temporaries, self._uses, self._mutable = temporaries, Counter[Variable](), set[Variable]()
        self._used_by: dict[Instruction, list[Variable]] = {}

    def clean(self, block: Block) -> Block:
        """Clean a function's body. The functions that are outlined in it were cleaned before."""
        return self._inlined(self._pruned(block))

    @recursive
    def _pruned(self, block: Block) -> Block:
        kept: list[Instruction] = []
        for instruction in reversed(block):
            if isinstance(instruction, loops.Let):
                if instruction.mutable:
                    self._mutable.add(instruction.variable)
                elif instruction.variable not in self._uses:
                    continue
            elif isinstance(instruction, _WithBody):
                instruction = dataclasses.replace(instruction, body=self._pruned(instruction.body))
                if isinstance(instruction, loops.For | loops.If) and not instruction.body:
                    continue
            nodes = _unfolded(_expressions(instruction))
            self._used_by[instruction] = [node.attr for node in nodes if node.kind is Kind.VARIABLE]
            self._uses.update(self._used_by[instruction])
            kept.append(instruction)
        return tuple(reversed(kept))

    @recursive
    def _inlined(self, block: Block) -> Block:
        result: dict[object, Instruction] = {}
        pending: dict[Variable, Expr] = {}
        unstable: list[Variable] = []  # whose values the next write or assignment may change

        def expanded(node: Expr) -> Expr:
            if node.args:
                return node.with_args(tuple([expanded(arg) for arg in node.args]))
            if node.attr in pending:
                del result[node.attr]
                return pending.pop(node.attr)
            return node

        for position, instruction in enumerate(block):
            takes_values = not pending.keys().isdisjoint(self._used_by[instruction])
            if takes_values and not isinstance(instruction, loops.While):
                instruction = _mapped(instruction, expanded)
            if isinstance(instruction, _WithBody):
                instruction = dataclasses.replace(instruction, body=self._inlined(instruction.body))
                instruction = _without_needless_test(instruction)
            if not isinstance(instruction, loops.Let):
                result[position] = instruction
                while unstable:
                    pending.pop(unstable.pop(), None)
                continue
            variable, value = instruction.variable, instruction.value
            result[variable] = instruction
            if variable in self._temporaries and self._uses.get(variable) == 1 and _is_short(value):
                pending[variable] = value
                if any([node.kind in _READS or node.attr in self._mutable for node in _unfolded([value])]):
                    unstable.append(variable)
        return tuple(result.values())


def _is_short(node: Expr, room: int = 6) -> bool:
    return room > 0 and all([_is_short(arg, room - 1) if arg.args else room > 1 for arg in node.args])


def _without_needless_test(instruction: Instruction) -> Instruction:
    """Drop the test for a loop's being empty, if nothing was hoisted out of that loop."""
    if isinstance(instruction, loops.If) and len(instruction.body) == 1:
        loop = instruction.body[0]
        if isinstance(loop, loops.For) and instruction.condition is (loop.lo < loop.hi):
            return loop
    return instruction
