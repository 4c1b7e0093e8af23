"""How `prepare` takes the sparse rest off a product's weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qcc.ir import loops
from qcc.ir.expr import (
    ZERO,
    Expr,
    cast,
    const,
    load,
    maximum,
    minimum,
    reduce,
    unequal,
    where,
)
from qcc.ir.loops import Buffer
from qcc.ir.tensor import Tensor
from qcc.ir.types import I16, I32, I64
from qcc.passes.contraction.plan import Contraction, Split
from qcc.passes.contraction.sparse_rest import MIDDLE_CODE
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import rebind
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.placement import Placement
from qcc.passes.lower.threads import count_workers, planning, tasks
from qcc.passes.lower.writes import Store

_OPERATIONS_A_WORD = 32


class WeightSplitter:
    """Runs once the plane of `tiled` is stored."""

    def __init__(self, emitter: Emitter, tiled: Contraction, split: Split) -> None:
        self.emitter, self.tiled, self.split = emitter, tiled, split
        (dense,) = split.dense.products
        assert dense.rest is not None
        self.rest, (self.safe,), self.word = dense.rest, dense.column_operands, dense.over
        self.weights = [self._weight(at) for at in range(self.safe.nest.group)]
        # For the first weight of each pair. Those of unlike signs never add up to too much.
        least, most = -(-I16.min // self.rest.largest_row), I16.max // self.rest.largest_row
        pairs = [a + b for a, b in zip(self.weights[::2], self.weights[1::2], strict=True)]
        self.excess = [pair - minimum(maximum(pair, least), most) for pair in pairs]

    def _weight(self, at: int) -> Expr:
        """A field of the word, counted from the middle code; or zero, past the end of either axis."""
        tiled, (halves,) = self.tiled, self.tiled.column_operands
        assert halves.stored is not None
        word = rebind(halves.stored.decoded, {halves.nest.word_indices[0]: self.word * 2 + at // 2})
        exists = (self.word * 4 + at < halves.nest.indices[0].hi) & (self._column < tiled.roles.column.hi)
        return self.emitter.facts.simplify(where(exists, (word >> at % 2 * 16 & 255) - MIDDLE_CODE, 0))

    @property
    def _column(self) -> Expr:
        return self.tiled.panel * self.tiled.tile.columns + self.tiled.panel_column

    def lower(self, allocate: Callable[[Tensor], None]) -> None:
        emitter, rest, panel = self.emitter, self.rest, self.tiled.panel
        allocate(rest.starts)
        allocate(rest.column_sums)
        with self._each_panel("count"):
            has_excess = cast(I32, unequal(self.excess[0] | self.excess[1], 0))
            count = reduce("sum", self.word, cast(I64, reduce("sum", self.tiled.panel_column, has_excess)))
            self._store(rest.starts, (panel + 1,), count)
        self._store(rest.starts, (ZERO,), ZERO)
        with emitter.loop(panel), emitter.in_order():
            self._store(rest.starts, (panel + 1,), load(rest.starts, panel) + load(rest.starts, panel + 1))
        with emitter.in_order():
            allocate(rest.entries)
            with emitter.when(self.split.is_sparse), self._each_panel("split"):
                self._split_panel()

    @contextmanager
    def _each_panel(self, name: str) -> Iterator[None]:
        emitter, tiled = self.emitter, self.tiled
        with planning(emitter, (tiled.panel, self.word)):
            count = emitter.symbol("panels", tiled.panel.hi)
            workers = count_workers(
                emitter, count * self.word.hi * (tiled.tile.columns * _OPERATIONS_A_WORD), count
            )
        with tasks(emitter, f"{self.rest.entries.name}_{name}", count, workers) as task:
            emitter.bind(tiled.panel, task.number)
            yield

    def _store(self, tensor: Tensor, at: tuple[Expr, ...], value: Expr, *axes: Expr) -> None:
        with self.emitter.in_order():
            lower_nest(self.emitter, Store(tensor, at, value), axes)

    def _split_panel(self) -> None:
        emitter, rest, column, width = (
            self.emitter,
            self.rest,
            self.tiled.panel_column,
            self.tiled.tile.columns,
        )
        (a, b, c, d), (first, second) = self.weights, self.excess
        self._store(rest.column_sums, (self._column,), reduce("sum", self.word, a + b + c + d), column)
        held, buffer = Tensor("excess", I32, (const(width),)), Buffer("excess", I32)
        emitter.emit(loops.Local(buffer, width))
        emitter.placements[held] = Placement(buffer, I32, (const(1),))
        cursor = emitter.let("cursor", emitter.expr(load(rest.starts, self.tiled.panel)), mutable=True)
        with emitter.loop(self.word), emitter.in_order():
            self._store(held, (column,), first & 0xFFFF | second << 16, column)
            safe = a - first & 255 | (b & 255) << 8 | (c - second & 255) << 16 | d << 24
            self._store(self.safe.panels, self.safe.read.args, safe, column)
            has_excess = unequal(load(held, column), 0)
            is_any = reduce("sum", column, cast(I32, has_excess)) > 0
            with emitter.in_order(), emitter.when(is_any), emitter.loop(column), emitter.when(has_excess):
                entry = emitter.symbol_of("entry", emitter.let("entry", cursor.expr))
                self._store(rest.entries, (entry, ZERO), cast(I32, self.word * width + column))
                self._store(rest.entries, (entry, const(1)), load(held, column))
                emitter.assign(cursor, cursor.expr + 1)
