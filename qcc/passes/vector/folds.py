"""Serial reductions, whose accumulators take one step at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, Fold, Kind, const, fma, intrinsic, maximum, minimum
from qcc.ir.machine import MatrixInstruction
from qcc.ir.nest import Span, strategy_of
from qcc.ir.traverse import rebind
from qcc.ir.types import F32, I32, IntType
from qcc.passes.access import is_dot, shares_accumulator
from qcc.passes.vector.lanes import lane_index, lane_of
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.strip_mining import strip_mined
from qcc.passes.vector.values import Values

# Emits the other work of a step, given the step's number.
Beside = Callable[[Expr], None]


class Accumulator(NamedTuple):
    """The result so far, in a register or in memory."""

    value: Expr
    update: Callable[[Expr], loops.Instruction]
    is_vector: bool


def in_register(values: Values, start: Expr, is_vector: bool) -> Accumulator:
    variable = values.let("total", start, is_vector, mutable=True).expr
    return Accumulator(variable, lambda value: loops.Assign(variable.attr, value), is_vector)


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
    Folder(values, nodes, totals, lambda _: None).run()
    return [Value(total.value, values.scope, total.is_vector) for total in totals]


class Folder(NamedTuple):
    """Adds the steps of reductions that have one range to their `totals`."""

    values: Values
    nodes: Sequence[Expr]
    totals: Sequence[Accumulator]
    beside: Beside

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
            tiles = _Tiles(self, matrix)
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
                Folder(values, inner, self.totals, lambda _: None).run()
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


class _Tiles:
    """A microkernel's accumulators as a matrix instruction holds them. Its layouts give every shuffle."""

    def __init__(self, folder: Folder, matrix: MatrixInstruction) -> None:
        values, nodes, totals, _ = folder
        self.values, self.name, self.over, self.depth = values, matrix.name, nodes[0].args[0], matrix.shape[2]
        self.order = order = 1 if lane_of(nodes[0].args[2]) is None else -1  # -1 if B is the first operand
        a, b = (matrix.a, matrix.b)[::order]
        (rows, columns), lanes = matrix.shape[:2][::order], len(matrix.c)
        cells, starts = [cell[::order] for cell in matrix.c], range(0, lanes, columns)
        self.a_picks = [row * lanes + word for row, word in a]
        self.b_picks = [[word * lanes + start + column for column, word in b] for start in starts]
        c_picks = [[row * lanes + start + column for row, column in cells] for start in starts]
        self.row_picks = [
            [column // columns * lanes + cells.index((row, column % columns)) for column in range(lanes)]
            for row in range(rows)
        ]
        by_b: dict[Expr, list[tuple[Expr, Accumulator]]] = defaultdict(list)
        for node, total in zip(nodes, totals, strict=True):
            a_word, b_word = (rebind(word, {node.args[0]: self.over}) for word in node.args[2:][::order])
            by_b[b_word].append((a_word, total))
        # For each vector of B, each tile's words of A, its rows' accumulators, and the vectors that hold it.
        self.tiles: dict[Expr, list[tuple[tuple[Expr, ...], tuple[Accumulator, ...], list[Value]]]] = {}
        for b_word, own in by_b.items():
            for start in range(0, len(own), rows):
                words, sums = zip(*own[start : start + rows], strict=True)
                held = [self._shuffle([total.value for total in sums], picks, True) for picks in c_picks]
                self.tiles.setdefault(b_word, []).append((words, sums, held))

    def _shuffle(self, vectors: Sequence[Expr], picks: Sequence[int], mutable: bool = False) -> Value:
        return self.values.let("tile", loops.shuffle(vectors[0], vectors[-1], picks), True, mutable)

    def advance(self, positions: Sequence[Expr], beside: Beside) -> None:
        values, lane = self.values, lane_index(const(self.values.machine.lanes))
        for start in range(0, len(positions), self.depth):
            steps = positions[start : start + self.depth]
            for position in steps:
                beside(position)
            a = {}
            for words in dict.fromkeys(words for tiles in self.tiles.values() for words, _, _ in tiles):
                rows = [values.expr(values.at(word, self.over, steps[0] + lane)) for word in words]
                a[words] = self._shuffle(rows, self.a_picks)
            for b_word, tiles in self.tiles.items():
                vectors = [values.expr(values.at(b_word, self.over, position)) for position in steps]
                for part, picks in enumerate(self.b_picks):
                    b = self._shuffle(vectors, picks)
                    for words, _, held in tiles:
                        factors = (a[words].expr, b.expr)[:: self.order]
                        values.assign(held[part], intrinsic(self.name, I32, held[part].expr, *factors))

    def finish(self) -> None:
        for _, sums, held in (tile for tiles in self.tiles.values() for tile in tiles):
            for total, picks in zip(sums, self.row_picks, strict=True):
                self.values.emit(total.update(loops.shuffle(held[0].expr, held[-1].expr, picks)))
