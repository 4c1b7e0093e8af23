"""Reductions that take one step at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

from qcc.ir.expr import ONE, Expr, Kind, const, fma, index, intrinsic, maximum, minimum
from qcc.ir.loops import Assign, Instruction
from qcc.ir.traverse import BINDERS, walk
from qcc.ir.types import F32, I16, I32, IntType
from qcc.passes.access import SHORT_SUM, is_dot
from qcc.passes.lower.builder import Value
from qcc.passes.lower.lanes import Span, lane_of, rebind, uses
from qcc.passes.lower.matrices import find_grid, multiply_matrices
from qcc.passes.lower.stretches import in_stretches

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

_LONGEST_UNROLL = 8
_MULTIPLY_AND_ADD = 2  # instructions


class Total(NamedTuple):
    """The result so far, in a register or in memory."""

    value: Expr
    update: Callable[[Expr], Instruction]
    is_vector: bool


def in_register(emitter: Emitter, start: Expr, is_vector: bool) -> Total:
    variable = emitter.let("total", start, is_vector, mutable=True).expr
    return Total(variable, lambda value: Assign(variable.attr, value), is_vector)


def identity(node: Expr) -> Expr:
    if node.attr in ("max", "min"):
        assert isinstance(node.type, IntType)
        return const(node.type.min if node.attr == "max" else node.type.max, node.type)
    return const(0, node.type)


def combine(node: Expr, total: Expr, term: Expr) -> Expr:
    if node.attr in ("max", "min"):
        return maximum(total, term) if node.attr == "max" else minimum(total, term)
    return total + term


def operands_of(node: Expr) -> tuple[Expr, ...]:
    return node.args[2:] if node.kind is Kind.FOLD else node.args[1:]


def one_step(node: Expr, total: Expr, operands: Sequence[Expr]) -> Expr:
    if node.kind is Kind.FOLD:
        if node.attr.widen is None:
            for at in range(0, len(operands), 2):
                total = intrinsic(node.attr.intrinsic, node.type, total, *operands[at : at + 2])
            return total
        return intrinsic(
            node.attr.widen, I32, total, intrinsic(node.attr.intrinsic, I32, const(0, I32), *operands)
        )
    if node.attr != "dot":
        return combine(node, total, operands[0])
    return fma(operands[0], operands[1], total) if node.type == F32 else total + operands[0] * operands[1]


def fold(emitter: Emitter, nodes: Sequence[Expr]) -> list[Value]:
    """`nodes` have one length."""
    starts = emitter.values([node.args[1] if node.kind is Kind.FOLD else identity(node) for node in nodes])
    totals = [
        in_register(emitter, start.expr, lane_of(node) is not None)
        for node, start in zip(nodes, starts, strict=True)
    ]
    with in_stretches(emitter, nodes) as stretch:
        fold_into(emitter, stretch, totals)
    return [Value(total.value, emitter.scope, total.is_vector) for total in totals]


def fold_into(
    emitter: Emitter,
    nodes: Sequence[Expr],
    totals: Sequence[Total],
    span: Span | None = None,
    beside: Callable[[Expr], None] | None = None,
) -> None:
    """A `span` starts on a `granule`. `beside` is given each step, to emit other work there."""
    over, simplify = nodes[0].args[0], emitter.facts.simplify
    unroll, first = max(map(_unroll, nodes)), over.lo
    grid = find_grid(emitter, nodes, totals)
    if grid and unroll % 2:
        unroll = 2
    with emitter.unless_empty(over, span):
        if unroll > 1:
            emitter.features.add("unrolled fold")
            whole = index(f"{over.name}_step", 0, simplify(maximum(over.hi, 0) // unroll))
            first = simplify(whole.hi * unroll)
            if not emitter.is_empty(whole):
                positions = [whole * unroll + part for part in range(unroll)]
                steps = span and Span(span.lo // unroll, span.hi // unroll)
                if grid:
                    multiply_matrices(emitter, grid, whole, steps, positions, beside)
                else:
                    # The reads of a single step would all move ahead of it, and spill.
                    with emitter.loop(whole, steps), emitter.in_order() if whole.hi is ONE else nullcontext():
                        _advance(emitter, nodes, totals, positions, beside)
            span = span and Span(span.hi // unroll * unroll, span.hi)
        rest = index(over.name, first, over.hi)
        if not emitter.is_empty(rest):
            with emitter.loop(rest, span):
                _advance(emitter, nodes, totals, [rest], beside)


def granule(node: Expr) -> int:
    """A span of the steps of `node` starts on a multiple of this."""
    return math.lcm(_unroll(node), 2 if node.kind is Kind.FOLD else 1)


def _chain(node: Expr) -> int:
    """How many steps add up before they are widened."""
    if node.kind is not Kind.FOLD or node.attr.widen is None:
        return 1
    return min(1 << int(node.attr.chain).bit_length() - 1, _LONGEST_UNROLL)


def _unroll(node: Expr) -> int:
    """Steps that take fields of one word go together, so that their shifts are constants."""
    parts = list(walk(*operands_of(node), enter=lambda part: part.kind is not Kind.INDEX))
    if any(part.kind in BINDERS for part in parts):
        return 1
    length = node.args[0].hi
    if node.kind is Kind.FOLD and length.kind is Kind.CONST and 1 < length.value <= SHORT_SUM:
        return int(length.value)
    periods = [
        part.args[1].value
        for part in parts
        if part.kind is Kind.MOD and part.args[1].kind is Kind.CONST and uses(part, node.args[0])
    ]
    return max([_chain(node), *(period for period in periods if period in (2, 4, _LONGEST_UNROLL))])


def _by_halves(emitter: Emitter, node: Expr, total: Total, step: Sequence[Expr]) -> Expr | None:
    """An integer dot's step by an instruction for pairs of 16 bits; one pair has zero as its second."""
    if not is_dot(node) or node.type != I32 or not total.is_vector:
        return None
    shared, varying = sorted(step, key=lambda factor: lane_of(factor) is not None)
    if lane_of(shared) is not None or not all(emitter.facts.range(factor).fits(I16) for factor in step):
        return None
    for dot in emitter.machine.dots:
        if dot.a == dot.b == (I16.min, I16.max) and dot.cost <= _MULTIPLY_AND_ADD:
            return intrinsic(dot.name, I32, total.value, emitter.expr(varying), emitter.expr(shared & 0xFFFF))
    return None


def _advance(
    emitter: Emitter,
    nodes: Sequence[Expr],
    totals: Sequence[Total],
    positions: Sequence[Expr],
    beside: Callable[[Expr], None] | None,
) -> None:
    moved: dict[tuple[Expr, Expr], Expr] = {}
    partials: dict[int, Expr] = {}

    def at(operand: Expr, over: Expr, position: Expr) -> Expr:
        if (operand, position) not in moved:
            result = rebind(operand, {over: position})
            moved[operand, position] = emitter.facts.simplify(result) if len(positions) > 1 else result
        return moved[operand, position]

    for count, position in enumerate(positions, 1):
        if beside is not None:
            beside(position)
        steps = [[at(operand, node.args[0], position) for operand in operands_of(node)] for node in nodes]
        emitter.lower_reductions([operand for step in steps for operand in step])
        for number, (node, total, step) in enumerate(zip(nodes, totals, steps, strict=True)):
            if (product := _by_halves(emitter, node, total, step)) is not None:
                emitter.emit(total.update(product))
                continue
            operands = [emitter.expr(operand) for operand in step]
            if _chain(node) == 1:
                emitter.emit(total.update(one_step(node, total.value, operands)))
                continue
            partial = intrinsic(node.attr.intrinsic, I32, partials.pop(number, const(0, I32)), *operands)
            if count % _chain(node) and count < len(positions):
                partials[number] = emitter.let("partial", partial, total.is_vector).expr
            else:
                emitter.emit(total.update(intrinsic(node.attr.widen, I32, total.value, partial)))
