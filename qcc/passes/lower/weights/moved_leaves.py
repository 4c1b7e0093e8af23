"""Storing leaves by their tables of moves, a word at a time. Leaves with one source fetch it together."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from qcc.ir.expr import (
    Expr,
    bitcast,
    cast,
    cdiv,
    const,
    index,
    intrinsic,
    load,
    maximum,
    minimum,
    reduce,
    where,
)
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import F32, I32, I64
from qcc.passes.contraction.plan import Contraction, Leaf
from qcc.passes.lower.contraction.streams import spread
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, lane_index
from qcc.passes.lower.placement import Placement
from qcc.passes.lower.threads import Scratch, Task
from qcc.passes.lower.weights.bit_moves import Move, MovedPlane, find_moves
from qcc.passes.lower.weights.bit_sources import Chunk, Source
from qcc.passes.lower.writes import Store, write_all

_CHUNK_BYTES = 24 << 10  # stays in the first-level cache
_MOVES_IN_REGISTERS = 4
_LEAST_SHARE = 1 / 4  # of a source's words, for which it pays to fetch them all


@dataclass
class Mover:
    """Fills the planes that come from one source. The first is the largest, and prefetches the next chunk."""

    emitter: Emitter
    tiled: Contraction
    source: Source
    planes: list[MovedPlane]

    def stores(self, leaf: Leaf) -> bool:
        return any(moved.leaf is leaf for moved in self.planes)

    @property
    def pays(self) -> bool:
        used = {
            start + move.word
            for moved in self.planes
            for start in range(0, self._period, moved.source_words)
            for recipe in moved.recipes
            for move in recipe.moves
        }
        return len(used) >= self._period * _LEAST_SHARE

    def claim(self, workers: Expr) -> Scratch:
        name, element = f"{self.planes[0].plane.tensor.name}_source", self.source.element
        size = const(self._chunk_words * self.tiled.tile.columns * 32 // element.bits)
        return Scratch.claim(self.emitter, name, element, [size], workers)

    def store_panel(self, scratch: Scratch, task: Task) -> None:
        emitter, tiled, count, width = self.emitter, self.tiled, self._chunk_words, self.tiled.tile.columns
        emitter.features.add("moved bits")
        words = Tensor(scratch.buffer.name, I32, (const(count), const(width)))
        step = 32 // self.source.element.bits
        strides = const(width * step), const(step)
        emitter.placements[words] = Placement(scratch.buffer, I32, strides, scratch.start(emitter, task))
        first = emitter.symbol("first_column", tiled.panel * width)
        columns = Span(first, emitter.symbol("end_column", minimum(first + width, tiled.roles.column.hi)))
        chunks = (
            cdiv(moved.length, count // moved.source_words * len(moved.recipes)) for moved in self.planes
        )
        with emitter.steps("chunk", 0, emitter.facts.simplify(functools.reduce(maximum, chunks))) as number:
            chunk = Chunk(columns, width, number * count, count)
            self.source.fetch(emitter, chunk, words)
            for moved in self.planes:
                self._store_chunk(moved, chunk, number, words)

    @property
    def _period(self) -> int:
        return math.lcm(*(moved.source_words for moved in self.planes))

    @property
    def _chunk_words(self) -> int:
        """Whole periods, and whole squares too if they fit."""
        room, lanes = _CHUNK_BYTES // (4 * self.tiled.tile.columns), self.emitter.machine.lanes
        both = math.lcm(self._period, lanes)
        return room // both * both or max(room // self._period, 1) * self._period

    def _store_chunk(self, moved: MovedPlane, chunk: Chunk, number: Expr, words: Tensor) -> None:
        """The periods are the inner loop, so that a word's moves stay in registers."""
        emitter, tensor = self.emitter, moved.plane.tensor
        count, periods = len(moved.recipes), chunk.size // moved.source_words
        panel = (*(axis - axis.lo for axis in moved.leaf.batch), self.tiled.panel)
        first = emitter.symbol("first_word", number * (count * periods))
        pace = None
        if moved is self.planes[0] and "prefetch" not in emitter.disabled:
            pace = spread(emitter, self.source.after(emitter, chunk), count * periods)
        lane = lane_index(const(emitter.machine.lanes))
        columns = [lane + start for start in range(0, chunk.width, emitter.machine.lanes)]
        with emitter.steps("word", 0, count) as word:
            left = cdiv(maximum(moved.length - first - word, 0), count)
            period = index("period", 0, emitter.symbol("periods", minimum(left, periods)))
            with emitter.each(period):
                if pace:
                    pace.prefetch(emitter, word * periods + period)
                values = _made_words(moved, word, words, period * moved.source_words, columns)
                stores = [
                    Store(
                        tensor,
                        (*panel, first + period * count + word, column),
                        _finished(moved, word, value, column, chunk),
                    )
                    for column, value in zip(columns, values, strict=True)
                ]
                write_all(emitter, stores, [lane] * len(stores))


def _made_words(moved: MovedPlane, word: Expr, words: Tensor, start: Expr, columns: list[Expr]) -> list[Expr]:
    """`word` of the period whose source begins at `start` in `words`, for each of `columns`."""
    most = max(1, *(len(recipe.moves) for recipe in moved.recipes))
    padded = [move for recipe in moved.recipes for move in (recipe.moves + [Move()] * most)[:most]]
    tables = [_table(moved, field, [getattr(move, field) for move in padded]) for field in Move._fields]

    def part(number: Expr, column: Expr) -> Expr:
        at, right, left, mask = (_entry(table, word * most + number) for table in tables)
        whole = load(words, start + cast(I64, at), column)
        return intrinsic("shift_right_unsigned", I32, whole, right) << left & mask

    if most > _MOVES_IN_REGISTERS:
        each = index("move", 0, most)
        return [reduce("sum", each, part(each, column)) for column in columns]
    return [
        functools.reduce(Expr.__or__, (part(const(each), column) for each in range(most)))
        for column in columns
    ]


def _finished(moved: MovedPlane, word: Expr, value: Expr, column: Expr, chunk: Chunk) -> Expr:
    if any(flips := [recipe.flips for recipe in moved.recipes]):
        # Columns past the last stay zero, which is a code that every leaf has.
        exists = cast(I32, column) < cast(I32, chunk.columns.hi - chunk.columns.lo)
        value = value ^ where(exists, _entry(_table(moved, "flips", flips), word), 0)
    return bitcast(F32, value) if moved.plane.tensor.type == F32 else value


def _table(moved: MovedPlane, name: str, numbers: Sequence[int]) -> Tensor:
    data = tuple(const(number, I32) for number in numbers)
    return Tensor(f"{moved.plane.tensor.name}_{name}", I32, (const(len(data)),), Role.CONSTANT, data=data)


def _entry(table: Tensor, at: Expr) -> Expr:
    return table.data[0] if len(set(table.data)) == 1 else load(table, at)


def find_movers(emitter: Emitter, tiled: Contraction, leaves: Sequence[Leaf]) -> list[Mover]:
    """For those of `leaves` that only move bits. The finest leaves come first."""
    movers: dict[object, Mover] = {}
    for leaf in leaves:
        if found := find_moves(emitter, leaf, tiled.roles.column):
            # Periods that differ by powers of two have a small common multiple.
            words = found.planes[0].source_words
            key = found.source, words // (words & -words)
            movers.setdefault(key, Mover(emitter, tiled, found.source, [])).planes.extend(found.planes)
    return [mover for mover in movers.values() if mover.pays]
