"""Serial reductions, whose accumulators take one step at a time."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

from qcc.ir.expr import ONE, ZERO, Expr, Fold, Kind, const, fma, intrinsic, maximum, minimum
from qcc.ir.machine import MatrixInstruction
from qcc.ir.nest import Span, strategy_of
from qcc.ir.traverse import rebind
from qcc.ir.types import F32, I32, IntType
from qcc.passes.access import is_dot, shares_accumulator
from qcc.passes.vector.accumulators import Accumulator, Beside, MatrixTiles, TileRegisters, in_register
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.strip_mining import strip_mined
from qcc.passes.vector.values import Values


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
    if is_dot(node):
        return fma(operands[0], operands[1], total) if node.type == F32 else total + operands[0] * operands[1]
    if node.kind is Kind.REDUCE:
        return combine(node, total, operands[0])
    if node.attr.widen:
        narrow = intrinsic(node.attr.intrinsic, I32, const(0, I32), *operands)
        return intrinsic(node.attr.widen, I32, total, narrow)
    for at in range(0, len(operands), 2):
        total = intrinsic(node.attr.intrinsic, node.type, total, *operands[at : at + 2])
    return total


def fold(values: Values, nodes: Sequence[Expr]) -> list[Value]:
    """Emit reductions that have one range."""
    starts = values.together([node.args[1] if node.kind is Kind.FOLD else identity(node) for node in nodes])
    pairs = zip(nodes, starts, strict=True)
    totals = [in_register(values, start.expr, lane_of(node) is not None) for node, start in pairs]
    Folder(values, nodes, totals).run()
    return [Value(total.value, values.scope, total.is_vector) for total in totals]


class Folder(NamedTuple):
    """Adds the steps of reductions that have one range to their `totals`."""

    values: Values
    nodes: Sequence[Expr]
    totals: Sequence[Accumulator]
    beside: Beside = lambda _: None

    def run(self, span: Span | None = None) -> None:
        """Emit the loops. `span` starts on a multiple of the unroll factor."""
        with strip_mined(self.values, self.nodes, span) as (nodes, position, span):
            beside = self.beside if position is ZERO else lambda step: self.beside(position + step)
            self._replace(nodes=nodes, beside=beside)._loops(span)

    def _loops(self, span: Span | None) -> None:
        values, over, simplify = self.values, self.nodes[0].args[0], self.values.facts.simplify
        unroll, first = max(strategy_of(node).unroll for node in self.nodes), over.lo
        with values.unless_empty(over, span):
            if unroll > 1:
                whole = values.index(over, "_step", ZERO, simplify(maximum(over.hi, 0) // unroll))
                if not values.is_empty(whole):
                    self._unrolled(whole, unroll, span and Span(span.lo // unroll, span.hi // unroll))
                first, span = simplify(whole.hi * unroll), span and Span(span.hi // unroll * unroll, span.hi)
            if not values.is_empty(rest := values.index(over, "", first, over.hi)):
                with values.loop(rest, span):
                    self._advance([rest])

    def _unrolled(self, whole: Expr, unroll: int, steps: Span | None) -> None:
        values, positions = self.values, [whole * unroll + part for part in range(unroll)]
        if matrix := strategy_of(self.nodes[0]).matrix:
            own = values, self.nodes, self.totals
            tiles = (
                MatrixTiles(*own, matrix)
                if isinstance(matrix, MatrixInstruction)
                else TileRegisters(*own, matrix)
            )
            with values.loop(whole, steps):
                tiles.advance(positions, self.beside)
            tiles.finish()
        else:
            # The reads of a single step would all move ahead of it, and spill.
            with values.loop(whole, steps), values.in_order() if whole.hi is ONE else nullcontext():
                self._advance(positions)

    def _advance(self, positions: Sequence[Expr]) -> None:
        values, nodes, partials = self.values, self.nodes, dict[int, Expr]()
        at = cache(values.at if len(positions) > 1 else lambda node, over, to: rebind(node, {over: to}))
        for count, position in enumerate(positions, 1):
            self.beside(position)
            steps = [[at(operand, node.args[0], position) for operand in operands_of(node)] for node in nodes]
            inner = [step[0] for step in steps]
            if all(map(_carries, nodes, inner)) and len({own.args[0].args for own in inner}) == 1:
                Folder(values, inner, self.totals).run()
                continue
            values.reduce_together([operand for step in steps for operand in step])
            for number, (node, total, step) in enumerate(zip(nodes, self.totals, steps, strict=True)):
                name, widen, chain = node.attr if node.kind is Kind.FOLD else Fold()
                if (pair_dot := strategy_of(node).pair_dot) and total.is_vector:
                    shared, varying = sorted(step, key=lambda factor: lane_of(factor) is not None)
                    words = values.expr(varying), values.expr(shared & 0xFFFF)  # the second pair adds zero
                    values.emit(total.update(intrinsic(pair_dot, I32, total.value, *words)))
                elif name and widen and chain > 1:
                    own = intrinsic(name, I32, partials.pop(number, const(0, I32)), *map(values.expr, step))
                    if count % chain and count < len(positions):
                        partials[number] = values.let("partial", own, total.is_vector).expr
                    else:
                        values.emit(total.update(intrinsic(widen, I32, total.value, own)))
                else:
                    values.emit(total.update(one_step(node, total.value, list(map(values.expr, step)))))


def _carries(node: Expr, operand: Expr) -> bool:
    return strategy_of(node).is_carried and shares_accumulator(node.with_args((node.args[0], operand)))
