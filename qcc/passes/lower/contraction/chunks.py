"""One product on a block of sums: the columns go by in chunks, and each tile of rows runs over each chunk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from qcc.ir import loops
from qcc.ir.expr import ONE, Expr, cdiv, const, equal, maximum, minimum, where
from qcc.passes.contraction.plan import Contraction, Packing, Product, Variant
from qcc.passes.contraction.tiles import FEW_ROWS
from qcc.passes.lower.contraction.panels import Packer
from qcc.passes.lower.contraction.streams import Pace, find_streams, pace, prefetch_results
from qcc.passes.lower.contraction.tiles import TileBuilder
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.threads import bind_flat, part_of
from qcc.passes.lower.writes import Store


@dataclass(frozen=True)
class Chunks:
    emitter: Emitter
    tiled: Contraction
    product: Product
    variant: Variant
    chunk_steps: Expr
    block_panels: Expr
    packers: Sequence[Packer]

    def lower(self, rows: Span, panels: Span) -> None:
        """The last product finishes the statement on each tile of rows, while its sums are at hand."""
        emitter, tiled, size = self.emitter, self.tiled, self.chunk_steps
        total = emitter.symbol("all_steps", maximum(self.product.over.hi, 0))
        chunks = maximum(cdiv(total, size), 1) if self.product.can_resume else ONE
        with emitter.steps("chunk", 0, chunks) as chunk:
            steps = part_of(emitter, "step", chunk * size, size, total)
            for packer in self.packers:
                packer.pack(panels, steps)
            with self._each_tile(rows) as own:
                for height in self.variant.heights:
                    with emitter.when(equal(own.hi - own.lo, height)):
                        emitter.bind(tiled.row, own.lo)
                        self._across_panels(height, rows, panels, steps, total)
                if self.product is tiled.products[-1]:
                    with emitter.when(chunk + 1 >= chunks):
                        self._finish(own, panels)

    @contextmanager
    def _each_tile(self, rows: Span) -> Iterator[Span]:
        """Each is the tallest that fits."""
        emitter, (*taller, shortest) = self.emitter, self.variant.heights
        cursor, end = emitter.let("cursor", emitter.expr(rows.lo), mutable=True), emitter.expr(rows.hi)
        with emitter.nested(lambda body: loops.While(cursor.expr < end, body)), emitter.in_order():
            first, height = (
                emitter.symbol_of("tile_row", emitter.let("tile_row", cursor.expr)),
                const(shortest),
            )
            for count in reversed(taller):
                height = where(rows.hi - first >= count, count, height)
            following = emitter.symbol("next_row", first + height)
            yield Span(first, following)
            emitter.assign(cursor, emitter.expr(following))

    def _across_panels(self, height: int, rows: Span, panels: Span, steps: Span, total: Expr) -> None:
        """A tile is a function, so that it has all the registers, unless its steps are too few for a call."""
        emitter, tiled = self.emitter, self.tiled
        tiles = TileBuilder(emitter, tiled, self.product, self.variant)
        name = f"{tiled.stage.target.name}_tile_{height}x{tiled.tile.columns}"
        if Packing.UNPACKED in self.variant.packing.values():
            with emitter.routine(name), emitter.loop(tiled.panel, panels), emitter.in_order():
                tiles.lower(height, rows, steps, [])
            return
        with emitter.loop(tiled.panel, panels), emitter.in_order():
            paces = self._prefetch(height, rows, steps, total)
            with emitter.routine(name):
                tiles.lower(height, rows, steps, paces)

    def _prefetch(self, height: int, rows: Span, steps: Span, total: Expr) -> list[Pace]:
        """Asks for a tile's results, and gives its share of what stands for the panel in the next chunk."""
        emitter, tiled, product, is_last = self.emitter, self.tiled, self.product, steps.hi >= total
        is_along = Packing.ALONG in self.variant.packing.values()
        if "prefetch" in emitter.disabled or not product.can_resume or is_along or height < FEW_ROWS:
            return []
        if self.variant.most_rows is None and product is tiled.products[-1]:
            with emitter.when(is_last):
                prefetch_results(emitter, tiled, height)
        following = part_of(emitter, "next_step", where(is_last, 0, steps.hi), self.chunk_steps, total)
        panel = emitter.symbol("next_panel", tiled.panel + where(is_last, self.block_panels, 0))
        # The short tiles at the end ask for nothing.
        count = rows.hi - rows.lo
        asking = count - count % self.variant.heights[0] % FEW_ROWS
        return [
            pace(emitter, stream, tiled, height, rows, asking, steps)
            for operand in product.column_operands
            for stream in find_streams(emitter, tiled, operand, panel, following)
        ]

    def _finish(self, rows: Span, panels: Span) -> None:
        emitter, tiled, column = self.emitter, self.tiled, self.tiled.roles.column
        columns = Span(panels.lo * tiled.tile.columns, minimum(panels.hi * tiled.tile.columns, column.hi))
        with emitter.routine(f"finish_{tiled.stage.target.name}"), emitter.loop(tiled.row, rows):
            bind_flat(emitter, tiled.roles.rows, tiled.row)
            store = Store.of(tiled.stage)._replace(value=tiled.epilogue)
            lower_nest(emitter, store, (column,), {column.attr: columns})
