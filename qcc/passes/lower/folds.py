"""Reductions that take one step at a time, each with an accumulator in a register."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from qcc.ir.expr import Expr, Kind, const, fma, index, intrinsic, maximum, minimum
from qcc.ir.traverse import BINDERS, walk
from qcc.ir.types import F32, I32, IntType
from qcc.passes.lower.builder import Value
from qcc.passes.lower.lanes import Span, lane_of, rebind, uses

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

LONGEST_UNROLL = 8


def identity(node: Expr) -> Expr:
    if node.attr in ("max", "min"):
        assert isinstance(node.type, IntType)
        return const(node.type.min if node.attr == "max" else node.type.max, node.type)
    return const(0, node.type)


def combine(node: Expr, total: Expr, term: Expr) -> Expr:
    if node.attr in ("max", "min"):
        return maximum(total, term) if node.attr == "max" else minimum(total, term)
    return total + term


def fold(
    emitter: Emitter, nodes: Sequence[Expr], starts: Sequence[Expr] = (), span: Span | None = None
) -> list[Value]:
    """`nodes` have one length. They go on from `starts`, over a `span` that starts on a whole unrolled step."""
    starts = starts or [node.args[1] if node.kind is Kind.FOLD else identity(node) for node in nodes]
    totals = [
        emitter.let("total", start.expr, lane_of(node) is not None, mutable=True)
        for node, start in zip(nodes, emitter.values(starts), strict=True)
    ]
    over, simplify = nodes[0].args[0], emitter.facts.simplify
    unroll = max(map(_unroll, nodes))
    with emitter.unless_empty(over, span):
        first = over.lo
        if unroll > 1:
            emitter.features.add("unrolled fold")
            whole = index(f"{over.name}_step", 0, simplify(maximum(over.hi, 0) // unroll))
            first = simplify(whole.hi * unroll)
            if not emitter.is_empty(whole):
                with emitter.loop(whole, span and Span(span.lo // unroll, span.hi // unroll)):
                    _advance(emitter, nodes, totals, [whole * unroll + part for part in range(unroll)])
        rest = index(over.name, first, over.hi)
        if not emitter.is_empty(rest):
            with emitter.loop(
                rest, span and Span(span.hi // unroll * unroll if unroll > 1 else span.lo, span.hi)
            ):
                _advance(emitter, nodes, totals, [rest])
    return totals


def _operands(node: Expr) -> tuple[Expr, ...]:
    return node.args[2:] if node.kind is Kind.FOLD else node.args[1:]


def _chain(node: Expr) -> int:
    """How many steps add up before they are widened."""
    if node.kind is not Kind.FOLD or node.attr.widen is None:
        return 1
    return min(1 << int(node.attr.chain).bit_length() - 1, LONGEST_UNROLL)


def _unroll(node: Expr) -> int:
    """Steps that take fields of one word go together, so that their shifts are constants."""
    parts = list(walk(*_operands(node), enter=lambda part: part.kind is not Kind.INDEX))
    if any(part.kind in BINDERS for part in parts):
        return 1
    periods = [
        part.args[1].value
        for part in parts
        if part.kind is Kind.MOD and part.args[1].kind is Kind.CONST and uses(part, node.args[0])
    ]
    return max([_chain(node), *(period for period in periods if period in (2, 4, LONGEST_UNROLL))])


def _advance(
    emitter: Emitter, nodes: Sequence[Expr], totals: Sequence[Value], positions: Sequence[Expr]
) -> None:
    moved: dict[tuple[Expr, Expr], Expr] = {}
    partials: dict[int, Expr] = {}

    def at(operand: Expr, over: Expr, position: Expr) -> Expr:
        if (operand, position) not in moved:
            result = rebind(operand, {over: position})
            moved[operand, position] = emitter.facts.simplify(result) if len(positions) > 1 else result
        return moved[operand, position]

    for count, position in enumerate(positions, 1):
        steps = [[at(operand, node.args[0], position) for operand in _operands(node)] for node in nodes]
        emitter.lower_reductions([operand for step in steps for operand in step])
        for number, (node, total, step) in enumerate(zip(nodes, totals, steps, strict=True)):
            operands = [emitter.expr(operand) for operand in step]
            if node.kind is not Kind.FOLD or node.attr.widen is None:
                emitter.assign(total, _step(node, total.expr, operands))
                continue
            partial = _step(node, partials.pop(number, const(0, I32)), operands)
            if count % _chain(node) and count < len(positions):
                partials[number] = emitter.let("partial", partial, total.is_vector).expr
            else:
                emitter.assign(total, intrinsic(node.attr.widen, I32, total.expr, partial))


def _step(node: Expr, total: Expr, operands: Sequence[Expr]) -> Expr:
    if node.kind is Kind.FOLD:
        return intrinsic(node.attr.intrinsic, I32, total, *operands)
    if node.attr != "dot":
        return combine(node, total, operands[0])
    return fma(operands[0], operands[1], total) if node.type == F32 else total + operands[0] * operands[1]
