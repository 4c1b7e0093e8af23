"""A contraction as tasks. Each takes blocks of rows and panels, and runs the products on them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from qcc.ir.expr import ONE, ZERO, Expr, cdiv, const, maximum, minimum, where
from qcc.passes.contraction.blocks import TaskCounts, choose_blocks, choose_steps
from qcc.passes.contraction.plan import ColumnOperand, Contraction, Packing, Product, Variant
from qcc.passes.lower.contraction.chunks import Chunks
from qcc.passes.lower.contraction.panels import Packer, Source
from qcc.passes.lower.contraction.sparse_rest import SparseRest
from qcc.passes.lower.contraction.tiles import TileBuilder
from qcc.passes.lower.emitter import Emitter, quote
from qcc.passes.lower.lanes import Span
from qcc.passes.lower.placement import Placement
from qcc.passes.lower.runs import each_run
from qcc.passes.lower.threads import (
    Scratch,
    Task,
    bind_flat,
    count_grains,
    count_points,
    count_workers,
    part_of,
    planning,
    tasks,
    wanted_tasks,
)

# Fetching a word of the columns takes about as long as this many rows take to use it.
_ROWS_A_FETCH = 12
# A tile gets through this many products in the time of one ordinary operation.
_AT_ONCE = 2


def lower_contraction(emitter: Emitter, tiled: Contraction) -> None:
    for operand in tiled.row_operands:
        stored, batch = emitter.placement(operand.stored), operand.words.rank - 2
        # The rows are dense, so the last of their axes steps through all of them.
        row_stride = stored.strides[-2] if tiled.roles.rows else ZERO
        strides = (*stored.strides[:batch], row_stride, const(operand.nest.group))
        emitter.placements[operand.words] = Placement(stored.buffer, operand.words.type, strides)
    rest = next((SparseRest(emitter, tiled, each.rest) for each in tiled.products if each.rest), None)
    if rest:
        rest.transpose_rows()
    lengths = [capacity for operand in tiled.column_operands for capacity in operand.nest.capacities]
    with planning(emitter, (*tiled.stage.axes, *lengths, *(product.over for product in tiled.products))):
        driver = _Driver(emitter, tiled, rest)
    quote(emitter, tiled.stage.origin)
    with tasks(emitter, tiled.stage.target.name, driver.task_count, driver.workers) as task:
        driver.run(task)


class _Driver:
    def __init__(self, emitter: Emitter, tiled: Contraction, rest: SparseRest | None) -> None:
        """Sizes the blocks, and claims the memory for them."""
        self.emitter, self.tiled, self.rest, symbol = emitter, tiled, rest, emitter.symbol
        batches = symbol("batches", count_points(emitter, tiled.roles.batch))
        self.rows, self.panels = symbol("rows", tiled.row.hi), symbol("panels", tiled.panel.hi)
        words = sum((operand.nest.words() for operand in tiled.column_operands), ONE)
        work = batches * (self.rows + _ROWS_A_FETCH) * self.panels * tiled.tile.columns * words // _AT_ONCE
        most = batches * self.panels * cdiv(self.rows, tiled.tile.rows) if _can_share(tiled) else ONE
        self.workers = count_workers(emitter, work, most)

        in_all = (
            self.workers,
            wanted_tasks(self.workers),
            wanted_tasks(self.workers, count_grains(emitter, work)),
        )
        counts = TaskCounts(*(symbol("tasks", cdiv(each, maximum(batches, 1)), lowest=1) for each in in_all))
        self.blocks = blocks = choose_blocks(tiled, self.rows, self.panels, counts, symbol)
        self.down = symbol("tasks_down", cdiv(self.rows, blocks.task_rows), lowest=0)
        self.across = symbol("tasks_across", cdiv(self.panels, blocks.task_panels), lowest=0)
        self.task_count = batches * self.down * self.across

        # The sparse rest starts whole vectors of rows.
        self.margin = emitter.machine.lanes if rest else 0
        self.room = blocks.rows + 2 * self.margin
        shape = [self.room, blocks.panels * tiled.tile.columns]
        self.sums = {
            p: Scratch.claim(emitter, p.sums.name, p.sums.type, shape, self.workers) for p in tiled.products
        }
        self.chunks = {
            variant: [self._plan_chunks(product, variant) for product in tiled.products]
            for variant in tiled.variants
        }

    def _plan_chunks(self, product: Product, variant: Variant) -> Chunks:
        emitter, tiled, blocks = self.emitter, self.tiled, self.blocks
        granule = TileBuilder(emitter, tiled, product, variant).granule
        steps = choose_steps(tiled, product, variant, blocks, granule, emitter.machine.lanes)
        steps = emitter.symbol("steps", steps, lowest=1)
        packers = [
            Packer.claim(emitter, tiled, _source(operand, variant), steps, blocks.panels, self.workers)
            for operand in product.column_operands
            if variant.packing[operand].needs_panels
        ]
        return Chunks(emitter, tiled, product, variant, steps, blocks.panels, packers)

    def run(self, task: Task) -> None:
        emitter, tiled, blocks = self.emitter, self.tiled, self.blocks
        outer = task.number // maximum(self.across, 1)
        bind_flat(emitter, tiled.roles.batch, outer // maximum(self.down, 1))
        rows = part_of(
            emitter, "row", outer % maximum(self.down, 1) * blocks.task_rows, blocks.task_rows, self.rows
        )
        first = task.number % maximum(self.across, 1) * blocks.task_panels
        share = part_of(emitter, "task_panel", first, blocks.task_panels, self.panels)
        starts = {product: scratch.start(emitter, task) for product, scratch in self.sums.items()}
        for chunks in chain(*self.chunks.values()):
            for packer in chunks.packers:
                packer.start(task, share)

        with (
            each_run(emitter, tiled.roles.rows, tiled.roles.keys, rows, blocks.rows) as run,
            emitter.steps("block", 0, cdiv(maximum(share.hi - share.lo, 0), blocks.panels)) as block,
        ):
            panels = part_of(emitter, "panel", share.lo + block * blocks.panels, blocks.panels, share.hi)
            for product in self.sums:
                self._place_sums(product, starts[product], run, panels)
            if self.rest:
                self.rest.start_sums(run, panels)
            for variant, own_rows, own_panels in self._each_variant(run, panels):
                for chunks in self.chunks[variant]:
                    chunks.lower(own_rows, own_panels)

    def _place_sums(self, product: Product, start: Expr, rows: Span, panels: Span) -> None:
        """A tile's sums are neighbours, so that one pointer reaches them all."""
        emitter, columns, buffer = self.emitter, self.tiled.tile.columns, self.sums[product].buffer
        base = start - (panels.lo * self.room + rows.lo - self.margin) * columns
        strides = (self.room * columns, const(columns), ONE)
        base = emitter.signed_symbol("sums_base", base)
        emitter.placements[product.sums] = Placement(buffer, product.sums.type, strides, base)

    def _each_variant(self, rows: Span, panels: Span) -> Iterator[tuple[Variant, Span, Span]]:
        """Each with its rows and panels. The one for few rows takes what fills no tile of the other."""
        emitter, tiled = self.emitter, self.tiled
        if len(tiled.variants) == 1:
            yield tiled.variants[0], rows, panels
            return
        few, general = tiled.variants
        assert few.most_rows is not None
        count = rows.hi - rows.lo
        fits = count <= emitter.facts.simplify(few.most_rows)
        if general.heights[-1] > 1:
            cut = emitter.symbol("cut", where(fits, rows.lo, rows.hi - count % general.heights[-1]))
            shares = (Span(rows.lo, cut), panels), (Span(cut, rows.hi), panels)
        else:
            end = panels.hi
            if Packing.UNPACKED in few.packing.values():
                end = maximum(minimum(end, tiled.roles.column.hi // tiled.tile.columns), panels.lo)
            cut = emitter.symbol("cut", where(fits, end, panels.lo))
            shares = (rows, Span(cut, panels.hi)), (rows, Span(panels.lo, cut))
        for variant, (own_rows, own_panels) in zip((general, few), shares, strict=True):
            with emitter.when((own_rows.lo < own_rows.hi) & (own_panels.lo < own_panels.hi)):
                yield variant, own_rows, own_panels


def _source(operand: ColumnOperand, variant: Variant) -> Source:
    value = operand.value if operand.stored is None else operand.stored.decoded
    return Source(value, operand.nest, operand.panels, variant.packing[operand])


def _can_share(tiled: Contraction) -> bool:
    """Whether different tasks write different bytes."""
    stage = tiled.stage
    return not stage.target.type.is_packed or stage.subscripts[-1] is tiled.roles.column
