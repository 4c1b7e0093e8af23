"""The classes of accumulators: vectors, memory, a matrix instruction's tiles, and tile registers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ZERO, Expr, Kind, const, intrinsic
from qcc.ir.machine import MatrixInstruction, TileInstruction, tile_registers
from qcc.ir.polynomial import Polynomial
from qcc.ir.traverse import rebind
from qcc.ir.types import I32
from qcc.passes.vector.lanes import lane_index, lane_of, split_offset
from qcc.passes.vector.scopes import Value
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


_Totals = Sequence[Accumulator]


class MatrixTiles:
    """A microkernel's accumulators as a matrix instruction holds them. Its layouts give every shuffle."""

    def __init__(
        self, values: Values, nodes: Sequence[Expr], totals: _Totals, matrix: MatrixInstruction
    ) -> None:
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


class TileRegisters:
    """Holds one dot of a microkernel in a grid of tile registers. The dot's words are plain loads."""

    def __init__(self, values: Values, nodes: Sequence[Expr], totals: _Totals, tile: TileInstruction) -> None:
        self.values, self.name, self.over, lanes = values, tile.name, nodes[0].args[0], values.machine.lanes
        # For the first words of A and B in each tile, its rows' numbers and accumulators.
        self.tiles: dict[tuple[Expr, Expr], list[tuple[int, Accumulator]]] = defaultdict(list)
        for node, total in zip(nodes, totals, strict=True):
            a, b = (rebind(word, {node.args[0]: self.over}) for word in tile.a_and_b(*node.args[2:]))
            *batch, row, word = a.args
            number = Polynomial.of(row).constant % lanes
            first = (Polynomial.of(row) - Polynomial.of(const(number))).to_expr()
            self.tiles[a.with_args((*batch, first, word)), b].append((number, total))
        self.a, self.b = (list(dict.fromkeys(words)) for words in zip(*self.tiles, strict=True))
        self.is_in_memory = totals[0].value.kind is Kind.READ
        for words, rows in self.tiles.items():
            if self.is_in_memory:
                self._move("tile_load", words, rows)
            else:
                self._emit("tile_zero", words)

    def _registers(self, a: Expr, b: Expr) -> tuple[int, int, int]:
        return tile_registers(self.a.index(a), self.b.index(b))

    def _emit(
        self, name: str, words: tuple[Expr, Expr], buffer: loops.Buffer | None = None, *place: Expr
    ) -> None:
        self.values.emit(loops.OnTiles(name, self._registers(*words)[:1], buffer, *place))

    def _move(self, name: str, words: tuple[Expr, Expr], rows: Sequence[tuple[int, Accumulator]]) -> None:
        first, second = (dict(rows)[number].value for number in (0, 1))
        self._emit(name, words, first.attr.buffer, first.args[0], second.args[0] - first.args[0])

    def advance(self, positions: Sequence[Expr], beside: Beside) -> None:
        values, loaded = self.values, set[Expr]()
        for words in self.tiles:
            registers = self._registers(*words)
            for word, register in zip(words, registers[1:], strict=True):
                if word not in loaded:
                    view, first = values.view(word.tensor), values.at(word, self.over, positions[0])
                    offset = values.offset(split_offset(view.offset(first.args))[0]).expr
                    place = view.buffer, offset, values.expr(view.strides[-2])
                    values.emit(loops.OnTiles("tile_load", (register,), *place))
            loaded.update(words)
            values.emit(loops.OnTiles(self.name, registers))
        for position in positions:
            beside(position)

    def finish(self) -> None:
        values, lanes = self.values, self.values.machine.lanes
        for words, rows in self.tiles.items():
            if self.is_in_memory:
                self._move("tile_store", words, rows)
                continue
            stored = loops.MemoryAccess(values.local("tile", I32, lanes * lanes), I32, is_vector=True)
            self._emit("tile_store", words, stored.buffer, ZERO, const(lanes))
            for number, total in rows:
                values.emit(total.update(total.value + loops.read(stored, const(number * lanes))))
