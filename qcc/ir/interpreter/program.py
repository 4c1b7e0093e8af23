"""Expressions flattened into a list of NumPy steps, once, so that running them costs little."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from qcc.ir import elementary
from qcc.ir.errors import overflow_message
from qcc.ir.expr import Expr, Kind, is_ranked, load, summed_factors
from qcc.ir.interpreter import reductions
from qcc.ir.interpreter.arithmetic import Function, Value, constant, constant_elements, pointwise, reader
from qcc.ir.interpreter.memory import Fault, Memory, Outcome, merged, only_where, row_lengths
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import tensors_read
from qcc.ir.types import F32

MAX_POINTS = 1 << 15  # evaluated at once: enough to hide Python, and few enough to stay in the cache
_MAX_ELEMENTS = 1 << 24  # in all of a program's values together

Effect = Callable[[Memory, list[Value], list[Fault]], Outcome]


class _Recipe(NamedTuple):
    """How to get a node from `operands`: by a pure `function`, or by an `effect` that handles faults too."""

    operands: tuple[Expr, ...]
    function: Function | None = None
    effect: Effect | None = None
    size: int = 1


class Program:
    """Computes `roots` from the values of `inputs`.

    If it is the body of a reduction `over` an index, whatever does not depend on that becomes an input too.
    """

    def __init__(self, roots: Sequence[Expr], inputs: Sequence[Expr] = (), over: Expr | None = None) -> None:
        self.inputs = list(inputs)
        self.size = 1
        self._slots = {node: slot for slot, node in enumerate(inputs)}
        self._initial: list[Value] = [None] * len(inputs)
        self._steps: list[tuple[int, list[int], _Recipe]] = []
        self._flatten(roots, over)
        self._input_slots = [self._slots[node] for node in self.inputs]
        self._root_slots = [self._slots[root] for root in roots]

    @property
    def budget(self) -> int:
        """How many points to evaluate at once."""
        return max(min(MAX_POINTS, _MAX_ELEMENTS // self.size), 1)

    def _flatten(self, roots: Sequence[Expr], over: Expr | None) -> None:
        stack: list[tuple[Expr, _Recipe | None]] = [(root, None) for root in roots]
        while stack:
            node, recipe = stack.pop()
            if node in self._slots:
                continue
            if recipe is not None:
                operands = [self._slots[operand] for operand in recipe.operands]
                self._steps.append((self._add_slot(node), operands, recipe))
                self.size += recipe.size
            elif node.kind is Kind.CONST:
                self._add_slot(node, constant(node))
            elif over is not None and over not in node.free:
                self._add_slot(node)
                self.inputs.append(node)
            else:
                recipe = _recipe(node)
                stack.append((node, recipe))
                stack.extend([(operand, None) for operand in recipe.operands])

    def _add_slot(self, node: Expr, value: Value = None) -> int:
        slot = self._slots[node] = len(self._initial)
        self._initial.append(value)
        return slot

    @recursive
    def run(
        self, memory: Memory, inputs: Sequence[Value] = (), input_faults: Sequence[Fault] = ()
    ) -> tuple[list[Value], list[Fault]]:
        values = self._initial.copy()
        for slot, value in zip(self._input_slots, inputs, strict=True):
            values[slot] = value
        faults = {
            slot: fault
            for slot, fault in zip(self._input_slots, input_faults, strict=False)
            if fault is not None
        }
        for slot, operands, (_, function, effect, _) in self._steps:
            arguments = [values[operand] for operand in operands]
            if function is not None:
                values[slot] = function(*arguments)
                fault = merged(map(faults.get, operands)) if faults else None
            else:
                assert effect is not None
                values[slot], fault = effect(memory, arguments, list(map(faults.get, operands)))
            if fault is not None:
                faults[slot] = fault
        return [values[slot] for slot in self._root_slots], list(map(faults.get, self._root_slots))


# Nodes are interned, so an op shares most of its recipes with itself after a pass.
_recipes: WeakKeyDictionary[Expr, _Recipe] = WeakKeyDictionary()


def _recipe(node: Expr) -> _Recipe:
    recipe = _recipes.get(node)
    if recipe is None:
        recipe = _recipes[node] = _new_recipe(node)
    return recipe


def _new_recipe(node: Expr) -> _Recipe:
    match node.kind:
        case Kind.DIM:
            name = node.name
            return _Recipe((), effect=lambda memory, _, __: (np.int64(memory.dims[name]), None))
        case Kind.INDEX:
            raise TypeError(f"nothing binds the index {node.name}")
        case Kind.LOAD:
            return _load(node)
        case Kind.WHERE:
            return _where(node)
        case Kind.REDUCE:
            return _reduction(node)
        case Kind.ELEMENTARY:
            return _Recipe(node.args, _elementary(node.attr))
    return _Recipe(node.args, pointwise(node))


def _load(node: Expr) -> _Recipe:
    tensor, guarded = node.attr
    read = reader(tensor.type)

    def effect(memory: Memory, place: list[Value], faults: list[Fault]) -> Outcome:
        codes, missed = memory.load(tensor, place)
        return read(codes), merged((*faults[: tensor.rank], None if guarded else missed))

    return _Recipe(node.args + row_lengths(tensor, node.args), effect=effect)


def _where(node: Expr) -> _Recipe:
    select = pointwise(node)

    def effect(_: Memory, values: list[Value], faults: list[Fault]) -> Outcome:
        sides = only_where(values[0], faults[1]), only_where(~values[0], faults[2])
        return select(*values), merged((faults[0], *sides))

    return _Recipe(node.args, effect=effect)


@recursive
def _reduction(node: Expr) -> _Recipe:
    over, *operands = node.args
    ranks = [operands.pop()] if is_ranked(node) else []
    body = Program(summed_factors(node) or operands, [over], over)
    message = overflow_message(node.attr, over.name, node.type.name)
    reducer = reductions.Reducer(node.attr, operands[0].type, node.type, body.budget)

    def effect(memory: Memory, values: list[Value], faults: list[Fault]) -> Outcome:
        lo, hi, *outer = values
        on_overflow = None if memory.sums_wrap else partial(memory.fault, message=message)
        value, fault = reducer.reduce(partial(body.run, memory), lo, hi, outer, faults[2:], on_overflow)
        return value, merged((*faults[:2], fault))

    def ranked_effect(memory: Memory, values: list[Value], faults: list[Fault]) -> Outcome:
        lo, hi, *outer, rank = values
        value, fault = reducer.select(partial(body.run, memory), lo, hi, outer, faults[2:-1], rank)
        return value, merged((*faults[:2], fault, only_where(lo < hi, faults[-1])))

    inputs = (over.lo, over.hi, *body.inputs[1:], *ranks)
    return _Recipe(inputs, effect=ranked_effect if ranks else effect, size=body.size)


@cache
def _elementary(name: str) -> Function:
    argument = load(Tensor("x", F32, ()))
    definition = elementary.define(name, argument)
    tables = {t.name: constant_elements(t) for t in tensors_read(definition) if t is not argument.tensor}
    program = Program([definition], [argument])
    return lambda value: program.run(Memory({}, tables), [value])[0][0]
