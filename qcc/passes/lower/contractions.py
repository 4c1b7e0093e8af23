"""A contraction as tasks. Each fills a block of sums from panels and tiles, and then finishes the statement."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from qcc.ir import loops, traverse
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, Kind, cdiv, const, equal, maximum, minimum, where
from qcc.passes.contraction.plan import ColumnOperand, Contraction, Packing, Product, Variant
from qcc.passes.contraction.tiles import Blocks, block_steps, task_blocks
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.panels import Packer, Source
from qcc.passes.lower.placement import Placement
from qcc.passes.lower.row_groups import quote
from qcc.passes.lower.threads import (
    Scratch,
    Task,
    bind_flat,
    count_points,
    count_workers,
    planning,
    tasks,
    wanted_tasks,
)
from qcc.passes.lower.tiles import lower_tile
from qcc.passes.lower.writes import Store

# Fetching a word of the columns takes about as long as this many rows take to use it.
_ROWS_A_FETCH = 12


def lower_contraction(emitter: Emitter, tiled: Contraction) -> None:
    for operand in tiled.row_operands:
        stored, group = emitter.placement(operand.stored), operand.nest.group
        batch = operand.words.rank - 2
        # The rows are dense, so the last of their axes steps through all of them.
        row_stride = stored.strides[-2] if tiled.roles.rows else ZERO
        strides = (*stored.strides[:batch], row_stride, const(group))
        emitter.placements[operand.words] = Placement(stored.buffer, operand.words.type, strides)
    lengths = [capacity for operand in tiled.column_operands for capacity in operand.nest.capacities]
    with planning(emitter, (*tiled.stage.axes, *lengths, *(product.over for product in tiled.products))):
        driver = _Driver(emitter, tiled)
    quote(emitter, tiled.stage.origin)
    with tasks(emitter, tiled.stage.target.name, driver.task_count, driver.workers) as task:
        driver.run(task)


class _Driver:
    def __init__(self, emitter: Emitter, tiled: Contraction) -> None:
        """Sizes the blocks, and claims the memory for them."""
        self.emitter, self.tiled, symbol = emitter, tiled, emitter.symbol
        batches = symbol("batches", count_points(emitter, tiled.roles.batch))
        self.rows, self.panels = symbol("rows", tiled.row.hi), symbol("panels", tiled.panel.hi)
        words = sum((operand.nest.words() for operand in tiled.column_operands), ONE)
        work = batches * (self.rows + _ROWS_A_FETCH) * self.panels * tiled.tile.columns * words
        most = batches * self.panels * cdiv(self.rows, tiled.tile.rows) if _can_share(tiled) else ONE
        self.workers = count_workers(emitter, work, most)

        wanted = symbol("wanted", cdiv(wanted_tasks(self.workers), maximum(batches, 1)), lowest=1)
        height, width = task_blocks(tiled, self.rows, self.panels, wanted, symbol)
        self.blocks = Blocks(symbol("block_rows", height, lowest=1), symbol("block_panels", width, lowest=1))
        self.row_blocks = symbol("row_blocks", cdiv(self.rows, self.blocks.rows))
        self.panel_blocks = symbol("panel_blocks", cdiv(self.panels, self.blocks.panels))
        self.task_count = batches * self.row_blocks * self.panel_blocks

        shape = [self.blocks.rows, self.blocks.panels * tiled.tile.columns]
        self.sums = {
            p: Scratch.claim(emitter, p.sums.name, p.sums.type, shape, self.workers) for p in tiled.products
        }
        self.steps: dict[tuple[Product, Variant], Expr] = {}
        self.packers: dict[tuple[Product, Variant], list[Packer]] = {}
        for product in tiled.products:
            for variant in tiled.variants:
                steps = symbol("steps", block_steps(tiled, product, variant, self.blocks), lowest=1)
                self.steps[product, variant] = steps
                self.packers[product, variant] = [
                    Packer.claim(
                        emitter, tiled, _source(operand, variant), steps, self.blocks.panels, self.workers
                    )
                    for operand in product.column_operands
                    if variant.packing[operand] is not Packing.IN_PLACE
                ]

    def run(self, task: Task) -> None:
        emitter, tiled, blocks = self.emitter, self.tiled, self.blocks
        outer = task.number // maximum(self.panel_blocks, 1)
        bind_flat(emitter, tiled.roles.batch, outer // maximum(self.row_blocks, 1))
        rows = self._part("row", outer % maximum(self.row_blocks, 1), blocks.rows, self.rows)
        panels = self._part("panel", task.number % maximum(self.panel_blocks, 1), blocks.panels, self.panels)
        width = tiled.tile.columns
        for product, scratch in self.sums.items():
            start, stride = scratch.start(emitter, task), blocks.panels * width
            scratch.clear(emitter, start)
            base = emitter.symbol("sums_base", start - rows.lo * stride - panels.lo * width)
            emitter.placements[product.sums] = Placement(
                scratch.buffer, product.sums.type, (stride, ONE), base
            )
        for packers in self.packers.values():
            for packer in packers:
                packer.start(task, panels)

        with self._each_run(rows) as run:
            for product in tiled.products:
                for variant in self._each_variant(run):
                    self._multiply(product, variant, run, panels)

        column = tiled.roles.column
        columns = Span(panels.lo * width, minimum(panels.hi * width, column.hi))
        with emitter.routine(f"finish_{tiled.stage.target.name}"), emitter.loop(tiled.row, rows):
            bind_flat(emitter, tiled.roles.rows, tiled.row)
            store = Store.of(tiled.stage)._replace(value=tiled.epilogue)
            lower_nest(emitter, store, (column,), {column.attr: columns})

    def _part(self, name: str, number: Expr, size: Expr, total: Expr) -> Span:
        first = self.emitter.symbol(f"first_{name}", number * size)
        return Span(first, self.emitter.symbol(f"end_{name}", minimum(first + size, total)))

    @contextmanager
    def _each_run(self, rows: Span) -> Iterator[Span]:
        """The stretches of rows that choose the same columns."""
        emitter, keys = self.emitter, self.tiled.roles.keys
        if not keys:
            yield rows
            return
        cursor, end = emitter.let("cursor", emitter.expr(rows.lo), mutable=True), emitter.expr(rows.hi)
        with emitter.nested(lambda body: loops.While(cursor.expr < end, body)), emitter.in_order():
            first = emitter.symbol_of("first", emitter.let("first", cursor.expr))
            chosen = [emitter.let(key.name, const(0), mutable=True) for key in keys]
            with self._at_row(first):
                for variable, value in zip(chosen, keys.values(), strict=True):
                    emitter.assign(variable, emitter.expr(value))
            for key, variable in zip(keys, chosen, strict=True):
                emitter.bind(key, emitter.symbol_of(key.name, variable))
            is_same = emitter.let("is_same", TRUE, mutable=True)
            with emitter.nested(lambda body: loops.While(is_same.expr & (cursor.expr < end), body)):
                with self._at_row(emitter.symbol_of("next", emitter.let("next", cursor.expr))):
                    for key, value in keys.items():
                        emitter.assign(is_same, is_same.expr & emitter.expr(equal(key, value)))
                emitter.assign(cursor, where(is_same.expr, cursor.expr + 1, cursor.expr))
            yield Span(first, emitter.symbol_of("end", emitter.let("end", cursor.expr)))

    @contextmanager
    def _at_row(self, row: Expr) -> Iterator[None]:
        with self.emitter.in_order():
            bind_flat(self.emitter, self.tiled.roles.rows, row)
            yield

    def _each_variant(self, rows: Span) -> Iterator[Variant]:
        fewer = 0
        for variant in self.tiled.variants:
            count, condition = rows.hi - rows.lo, TRUE
            if len(self.tiled.variants) > 1:
                condition = count > fewer if variant.most_rows is None else count <= variant.most_rows
            with self.emitter.when(condition):
                yield variant
            fewer = variant.most_rows or 0

    def _multiply(self, product: Product, variant: Variant, rows: Span, panels: Span) -> None:
        emitter, tiled, size = self.emitter, self.tiled, self.steps[product, variant]
        packers = self.packers[product, variant]
        in_place = [
            operand for operand in product.column_operands if variant.packing[operand] is Packing.IN_PLACE
        ]
        kernel = traverse.replace(product.kernel, {o.read: o.stored.decoded for o in in_place if o.stored})
        # The decoded words are simplified, so their indices have to be spelt alike.
        kernel = traverse.rewrite(kernel, lambda n: emitter.facts.simplify(n) if n.kind is Kind.INDEX else n)
        total = emitter.symbol("all_steps", maximum(product.over.hi, 0))
        with emitter.steps("block", 0, cdiv(total, size) if product.can_resume else ONE) as block:
            steps = self._part("step", block, size, total)
            for packer in packers:
                if packer.source.packing is Packing.COPIED:
                    packer.pack(panels, steps)
            with emitter.loop(tiled.panel, panels), emitter.in_order():
                for packer in packers:
                    if packer.source.packing is not Packing.COPIED:
                        packer.pack(Span(tiled.panel, tiled.panel + 1), steps)
                row = rows.lo
                for height in tiled.tile.heights(variant.most_rows):
                    count = emitter.symbol("tiles", maximum(rows.hi - row, 0) // height)
                    with emitter.steps("tile", 0, count) as number:
                        emitter.bind(tiled.row, row + number * height)
                        lower_tile(
                            emitter, tiled, product, kernel, height, steps if product.can_resume else None
                        )
                    row = emitter.symbol("next_row", row + count * height)


def _source(operand: ColumnOperand, variant: Variant) -> Source:
    value = operand.value if operand.stored is None else operand.stored.decoded
    return Source(value, operand.nest, operand.panels, variant.packing[operand])


def _can_share(tiled: Contraction) -> bool:
    """Whether different tasks write different bytes."""
    stage = tiled.stage
    return not stage.target.type.is_packed or stage.subscripts[-1] is tiled.roles.column
