"""A tile's folds through an instruction that multiplies two rows by two columns, two words at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, const, intrinsic
from qcc.ir.types import I32
from qcc.passes.lower.lanes import Span, lane_index, lane_of, rebind

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter
    from qcc.passes.lower.folds import Total

# Shuffles of two vectors of four lanes.
_HALVES = ((0, 1, 4, 5), (2, 3, 6, 7))
_IN_TURNS = ((0, 4, 1, 5), (2, 6, 3, 7))
_EVEN_AND_ODD = ((0, 2, 4, 6), (1, 3, 5, 7))


class Grid(NamedTuple):
    """Folds over `over` of each row's word with each vector of columns' words."""

    instruction: str
    row_first: bool
    over: Expr
    row_pairs: list[tuple[Expr, Expr]]
    vectors: list[Expr]
    totals: dict[tuple[Expr, Expr], Total]


def find_grid(emitter: Emitter, nodes: Sequence[Expr], totals: Sequence[Total]) -> Grid | None:
    first = nodes[0]
    if first.kind is not Kind.FOLD or any(node.attr != first.attr for node in nodes):
        return None
    instruction = next((dot.matrix for dot in emitter.machine.dots if dot.name == first.attr.intrinsic), None)
    if instruction is None:
        return None
    over, row_first = first.args[0], lane_of(first.args[2]) is None
    cells = {}
    for node, total in zip(nodes, totals, strict=True):
        a, b = (rebind(word, {node.args[0]: over}) for word in node.args[2:])
        cells[(a, b) if row_first else (b, a)] = total
    rows, vectors = (list(dict.fromkeys(side)) for side in zip(*cells, strict=True))
    is_whole = len(rows) * len(vectors) == len(cells) == len(nodes) and len(rows) % 2 == 0
    are_stored = all(row.kind is Kind.LOAD and over in row.free and lane_of(row) is None for row in rows)
    if not is_whole or not are_stored or any(lane_of(vector) is None for vector in vectors):
        return None
    return Grid(instruction, row_first, over, list(zip(rows[::2], rows[1::2], strict=True)), vectors, cells)


def multiply_matrices(
    emitter: Emitter,
    grid: Grid,
    counter: Expr,
    span: Span | None,
    positions: Sequence[Expr],
    beside: Callable[[Expr], None] | None,
) -> None:
    """A loop over `counter` that takes the steps at `positions`. In it the totals are 2 x 2 matrices."""
    emitter.features.add(grid.instruction)
    into, back = (_HALVES, _HALVES) if grid.row_first else (_IN_TURNS, _EVEN_AND_ODD)
    held = {}
    for pair, vector in product(grid.row_pairs, grid.vectors):
        upper, lower = (grid.totals[row, vector].value for row in pair)
        held[pair, vector] = [
            emitter.let("matrix", loops.shuffle(upper, lower, picks), True, mutable=True) for picks in into
        ]

    def word(operand: Expr, position: Expr) -> Expr:
        return emitter.expr(emitter.facts.simplify(rebind(operand, {grid.over: position})))

    def advance(position: Expr) -> None:
        run, rows = position + lane_index(const(emitter.machine.lanes)), {}
        for pair in grid.row_pairs:
            rows[pair] = emitter.let(
                "rows", loops.shuffle(word(pair[0], run), word(pair[1], run), _HALVES[0]), True
            )
        for vector in grid.vectors:
            words = word(vector, position), word(vector, position + 1)
            for half, picks in enumerate(_IN_TURNS):
                columns = emitter.let("columns", loops.shuffle(*words, picks), True).expr
                for pair in grid.row_pairs:
                    factors = (rows[pair].expr, columns) if grid.row_first else (columns, rows[pair].expr)
                    total = held[pair, vector][half]
                    emitter.assign(total, intrinsic(grid.instruction, I32, total.expr, *factors))

    with emitter.loop(counter, span):
        for position in positions[::2]:
            if beside is not None:
                beside(position)
                beside(position + 1)
            advance(position)
    for (pair, vector), (left, right) in held.items():
        for row, picks in zip(pair, back, strict=True):
            emitter.emit(grid.totals[row, vector].update(loops.shuffle(left.expr, right.expr, picks)))
