"""Build a GEMM's loop nest: tasks, MC x NC blocks, KC blocks, microkernels and the epilogue."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

from qcc.ir import loops, nest
from qcc.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Kind, cdiv, const, equal, index, maximum, minimum, where
from qcc.ir.nest import Span, Store, Vectorization, View, strategy_of, symbol
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import loads, rebind
from qcc.ir.types import I32
from qcc.passes.access import count_points, dense_strides
from qcc.passes.nest.builder import Builder
from qcc.passes.nest.loops import emit_nest, segments
from qcc.passes.nest.packs import Packer, Prepacker
from qcc.passes.nest.prefetch import next_block, next_block_distances, prefetch_results, reading_ahead
from qcc.passes.nest.residual import ResidualProduct
from qcc.passes.schedule.gemm.record import Packing, Variant
from qcc.passes.schedule.record import Gemm, KLoop, Microkernel

Hints = tuple[loops.Prefetch, ...]


class GemmNest:
    def __init__(self, builder: Builder, gemm: Gemm) -> None:
        """Claim the memory of the result, and of each worker's accumulators and panels."""
        self.builder, self.gemm, self.tiled = builder, gemm, gemm.contraction
        tiled, (mc, panels, _, _), workers = self.tiled, gemm.blocks, gemm.workers
        builder.allocate(tiled.stage.target)
        operands = dict.fromkeys(own for product in tiled.products for own in product.row_operands)
        for operand in (own for own in operands if not own.is_window):
            # A is dense, so the last of its row axes steps through all of them.
            stored, batch = builder.view(operand.stored), operand.words.rank - 2
            row_stride = stored.strides[-2] if tiled.roles.rows else ZERO
            strides = (*stored.strides[:batch], row_stride, const(operand.layout.group))
            builder.place(operand.words, View(stored.buffer, operand.words.type, strides, stored.base))
        self.residual = ResidualProduct(builder, gemm) if tiled.products[0].residual else None
        self.margin = builder.lanes if self.residual else 0  # it starts whole vectors of rows
        with builder.planning():
            builder.emit(*gemm.sizes)
            self.room, sums = mc + 2 * self.margin, [product.sums for product in tiled.products]
            shape = [self.room, panels * tiled.tile.nr]
            self.sums = {own: builder.scratch(own.name, own.type, shape, workers) for own in sums}
            packs = {pack: loop.kc for own in gemm.variants.values() for loop in own for pack in loop.packs}
            self.prepackers = [Prepacker(builder, own, workers) for own in gemm.prepacks]
            planes = {plane: [panels, *plane.shape[-2:]] for own in gemm.prepacks for plane in own.planes}
            self.planes = {t: builder.scratch(t.name, t.type, shape, workers) for t, shape in planes.items()}
            self.packers = {p: Packer(builder, tiled, p, kc, panels, workers) for p, kc in packs.items()}

    def emit(self) -> None:
        builder, tiled, (mc, _, task_rows, task_panels) = self.builder, self.tiled, self.gemm.blocks
        if self.residual:
            self.residual.transpose_a()
        batches = builder.let("batches", count_points(tiled.roles.batch, builder.facts))
        m, n = builder.let("rows", tiled.row.hi), builder.let("panels", tiled.panel.hi)
        down = builder.let("tasks_down", cdiv(m, task_rows))
        across = builder.let("tasks_across", cdiv(n, task_panels))
        builder.quote(tiled.stage.origin)
        packers = self.packers.values() if self.gemm.clears_once else ()
        cleared = [packer for packer in packers if not any(own.is_local for own in packer.scratch)]
        assert not (cleared and builder.worker), "it would clear the scratch of another worker"
        for packer in cleared:
            packer.clear(n, [ZERO] * len(packer.scratch), self.gemm.workers)
        with builder.tasks(tiled.stage.target.name, batches * down * across, self.gemm.workers) as task:
            outer, axes, keys = task // maximum(across, 1), tiled.roles.rows, tiled.roles.keys
            builder.bind_flat(tiled.roles.batch, outer // maximum(down, 1))
            rows = builder.part("row", outer % maximum(down, 1) * task_rows, task_rows, m)
            share = builder.part("task_panel", task % maximum(across, 1) * task_panels, task_panels, n)
            starts = {tensor: builder.start(own) for tensor, own in (self.sums | self.planes).items()}
            for packer in self.packers.values():
                packer.start(share, packer in cleared)
            with segments(builder, axes, [*keys.values()], rows, mc) if keys else nullcontext(rows) as rows:
                first = builder.unflatten(axes, rows.lo) if keys else {}
                builder.emit(*(nest.Bind(key, rebind(value, first)) for key, value in keys.items()))
                self._blocks(rows, share, starts)

    def _blocks(self, rows: Span, share: Span, starts: Mapping[Tensor, Expr]) -> None:
        builder, nr, count = self.builder, self.tiled.tile.nr, self.gemm.blocks.panels
        with builder.counting("block", 0, cdiv(maximum(share.hi - share.lo, 0), count)) as block:
            panels = builder.part("panel", share.lo + block * count, count, share.hi)
            self._prepack(panels, starts)
            for sums, start in ((sums, starts[sums]) for sums in self.sums):
                # A microkernel's accumulators are contiguous, so that one pointer reaches them all.
                base = builder.signed("base", start - (panels.lo * self.room + rows.lo - self.margin) * nr)
                strides = (self.room * nr, const(nr), ONE)
                builder.place(sums, View(self.sums[sums].buffer, sums.type, strides, base))
            if self.residual:
                self.residual.start_sums(rows, panels)
            self._variants(rows, panels)

    def _prepack(self, panels: Span, starts: Mapping[Tensor, Expr]) -> None:
        builder = self.builder
        for plane, (buffer, _, _) in self.planes.items():
            strides = dense_strides(plane.shape[-3:])
            base = builder.signed("base", starts[plane] - panels.lo * strides[0])
            builder.place(plane, View(buffer, plane.type, (*[ZERO] * (plane.rank - 3), *strides), base))
        for prepacker in self.prepackers:
            with builder.inside(nest.For(self.tiled.panel, panels), nest.Outline("prepack")):
                prepacker.emit()

    def _variants(self, rows: Span, panels: Span) -> None:
        """Emit each variant on its rows and panels. The GEMV also takes what the GEMM leaves over."""
        builder, tiled = self.builder, self.tiled
        if len(tiled.variants) == 1:
            self._products(tiled.variants[0], rows, panels)
            return
        gemv, gemm = tiled.variants
        assert gemv.most_rows is not None
        count = rows.hi - rows.lo
        fits = count <= builder.facts.simplify(gemv.most_rows)
        if gemm.heights[-1] > 1:
            cut = builder.let("cut", where(fits, rows.lo, rows.hi - count % gemm.heights[-1]))
            shares = (Span(rows.lo, cut), panels), (Span(cut, rows.hi), panels)
        else:
            end = panels.hi
            if Packing.UNPACKED in gemv.packing.values():
                end = maximum(minimum(end, tiled.roles.column.hi // tiled.tile.nr), panels.lo)
            cut = builder.let("cut", where(fits, end, panels.lo))
            shares = (rows, Span(cut, panels.hi)), (rows, Span(panels.lo, cut))
        for variant, (own_rows, own_panels) in zip((gemm, gemv), shares, strict=True):
            with builder.inside(nest.If((own_rows.lo < own_rows.hi) & (own_panels.lo < own_panels.hi))):
                self._products(variant, own_rows, own_panels)

    def _products(self, variant: Variant, rows: Span, panels: Span) -> None:
        """Emit the KC loops. The last runs the epilogue on each microkernel's rows while they are in L1."""
        builder, tiled = self.builder, self.tiled
        for loop in self.gemm.variants[variant]:
            total = builder.let("all_steps", maximum(loop.product.over.hi, 0))
            count = maximum(cdiv(total, loop.kc), 1) if loop.product.can_resume else ONE
            with self._tiles_configured(loop, rows), builder.counting("k_block", 0, count) as block:
                steps = builder.part("step", block * loop.kc, loop.kc, total)
                for pack in loop.packs:
                    self.packers[pack].emit(panels, steps)
                first, following = symbol("tile_row"), symbol("next_row")
                with builder.inside(nest.While(first, rows, following)):
                    builder.emit(nest.Let(following, first + _next_mr(loop, rows.hi - first)))
                    for kernel in loop.microkernels:
                        with builder.inside(nest.If(equal(following - first, kernel.mr))):
                            builder.emit(nest.Bind(tiled.row, first))
                            self._across_panels(loop, kernel, rows, panels, steps)
                    if loop.product is tiled.products[-1] and self.gemm.epilogue.transposed is None:
                        with builder.inside(nest.If(block + 1 >= count)):
                            self._epilogue(Span(first, following), panels)
        if self.gemm.epilogue.transposed is not None:
            self._transposing_epilogue(rows, panels)

    @contextmanager
    def _tiles_configured(self, loop: KLoop, rows: Span) -> Iterator[None]:
        """Configure the tile registers meanwhile, if a microkernel will use them."""
        builder = self.builder
        uses = [_takes(own, rows.hi - rows.lo) for own in loop.microkernels if own.tiles_repay is not None]
        if not uses:
            yield
            return
        builder.emit(loops.Local(saved := loops.Buffer("tile_state", I32), loops.TILE_STATE_WORDS))
        builder.emit(nest.If(uses[-1], (loops.OnTiles("tile_configure", buffer=saved),)))
        yield
        builder.emit(nest.If(uses[-1], (loops.OnTiles("tile_restore", buffer=saved),)))

    def _across_panels(self, loop: KLoop, kernel: Microkernel, rows: Span, panels: Span, steps: Span) -> None:
        """Emit a microkernel for each panel. With an unpacked B, its function has that loop too."""
        builder, tiled, each_panel = self.builder, self.tiled, nest.For(self.tiled.panel, panels)
        outline = nest.Outline(f"{tiled.stage.target.name}_microkernel_{kernel.mr}x{tiled.tile.nr}")
        if strategy_of(kernel.value).is_vector and kernel.value.kind is Kind.FOLD:
            with builder.inside(each_panel, outline):
                self._along_k(loop, kernel, rows)
        elif loop.unpacked:
            distances = next_block_distances(builder, loop, steps) if kernel.prefetch_share else {}
            with builder.inside(outline, each_panel), reading_ahead(builder, kernel.read_ahead | distances):
                self._microkernel(loop, kernel, steps, ())
        else:
            with builder.inside(each_panel):
                if kernel.prefetches_results is not FALSE:
                    is_last = steps.hi >= loop.product.over.hi
                    with builder.inside(nest.If(is_last & kernel.prefetches_results)):
                        prefetch_results(builder, tiled, kernel.mr)
                hints = tuple(next_block(builder, self.gemm, loop, kernel, rows, steps))
                with builder.inside(outline), reading_ahead(builder, kernel.read_ahead):
                    self._microkernel(loop, kernel, steps, hints)

    def _microkernel(self, loop: KLoop, kernel: Microkernel, steps: Span, hints: Hints) -> None:
        """Emit the MR x NR tile, whose lanes are columns."""
        builder, tiled, product = self.builder, self.tiled, loop.product
        turns = tiled.tile.nr // kernel.nr
        with builder.counting("turn", 0, turns) if turns > 1 else nullcontext(ZERO) as turn:
            column = index("column", 0, kernel.nr) if turns > 1 else tiled.panel_column
            at = turn * kernel.nr + column if turns > 1 else column
            place, value = (tiled.panel, tiled.row, at), rebind(kernel.value, {tiled.panel_column: at})
            body: nest.Statement = Store(product.sums, place, value)
            if product.can_resume:
                resumes = TRUE if product.residual else steps.lo > 0
                body = nest.Reduce(product.sums, place, value, steps, resumes, kernel.in_memory, hints)
            vectors = nest.For(column, None, Vectorization(kernel.nr // builder.lanes), None, (body,))
            builder.emit(nest.Jam(tuple({tiled.row: tiled.row + n} for n in range(kernel.mr)), (vectors,)))

    def _along_k(self, loop: KLoop, kernel: Microkernel, rows: Span) -> None:
        """Emit the GEMV whose lanes are words of K. Past the last column, it repeats that one."""
        builder, tiled, column, nr = self.builder, self.tiled, self.tiled.roles.column, kernel.nr
        first, at, sums = tiled.panel * tiled.tile.nr, symbol("at"), loop.product.sums
        # Enough tiles of rows share the prefetches of the next panel, a column of each group for each.
        is_shared = rows.hi - rows.lo >= kernel.mr * nr if kernel.mr >= self.gemm.gemv_rows else FALSE
        ahead, shared = symbol("ahead"), tiled.tile.nr + (tiled.row - rows.lo) // kernel.mr % nr
        leads = [
            builder.let("ahead", builder.facts.simplify(where(is_shared, shared - n, nr))) for n in range(nr)
        ]
        later = [
            rebind(node, {column: column + ahead}) for node in loads(kernel.value) if column in node.free
        ]
        hints = tuple(map(builder.prefetch, later)) if kernel.prefetch_share else ()
        with builder.counting("columns", 0, cdiv(minimum(column.hi - first, tiled.tile.nr), nr)) as group:
            copies: list[dict[Expr, Expr]] = []
            for number, lead in enumerate(leads):
                own, place = index(column.name, column.lo, column.hi), group * nr + number
                builder.emit(nest.Bind(own, minimum(first + place, column.hi - 1)))
                given = {column: own, at: place, ahead: lead}
                copies += [{**given, tiled.row: tiled.row + row} for row in range(kernel.mr)]
            body = nest.Reduce(sums, (tiled.panel, tiled.row, at), kernel.value, prefetches=hints)
            builder.emit(nest.Jam(tuple(copies), (body,)))

    def _epilogue(self, rows: Span, panels: Span) -> None:
        builder, tiled = self.builder, self.tiled
        column, axes = tiled.roles.column, tiled.roles.rows
        columns = Span(panels.lo * tiled.tile.nr, minimum(panels.hi * tiled.tile.nr, column.hi))
        with builder.inside(nest.Outline(f"{tiled.stage.target.name}_epilogue")):
            if len(axes) < 2:
                with builder.inside(nest.For(tiled.row, rows)):
                    builder.bind_flat(axes, tiled.row)
                    emit_nest(builder, self.gemm.epilogue, {column: columns})
                return
            with (
                self._lines(rows, symbol("rows")) as (line, start),
                builder.inside(nest.For(tiled.row, line)),
            ):
                builder.emit(nest.Bind(axes[-1], start + (tiled.row - line.lo)))
                emit_nest(builder, self.gemm.epilogue, {column: columns})

    @contextmanager
    def _lines(self, rows: Span, count: Expr) -> Iterator[tuple[Span, Expr]]:
        """Emit a loop over the runs of `count` rows along the last row axis, each found by one division."""
        builder, (*outer, last) = self.builder, self.tiled.roles.rows
        first, end = symbol("first"), symbol("end")
        with builder.inside(nest.While(first, rows, end)):
            place = builder.unflatten((*outer, last), first)
            builder.emit(*(nest.Bind(axis, place[axis]) for axis in outer))
            start = builder.let("start", place[last])
            builder.emit(
                nest.Let(count, minimum(last.hi - start, rows.hi - first)), nest.Let(end, first + count)
            )
            yield Span(first, end), start

    def _transposing_epilogue(self, rows: Span, panels: Span) -> None:
        """Emit the epilogue of a whole block, for one line of the last row axis at a time."""
        builder, tiled, epilogue = self.builder, self.tiled, self.gemm.epilogue
        outline = nest.Outline(f"{tiled.stage.target.name}_epilogue")
        with builder.inside(outline), self._lines(rows, epilogue.axes[-1].hi) as (line, start):
            builder.emit(nest.Bind(tiled.row, line.lo), nest.Bind(tiled.roles.rows[-1], start))
            emit_nest(builder, epilogue, {tiled.panel: panels})


def _next_mr(loop: KLoop, rows: Expr) -> Expr:
    """Return the MR of the microkernel that takes the first of so many `rows`."""
    if loop.evens_tiles:
        return cdiv(rows, maximum(cdiv(rows, loop.microkernels[0].mr), 1))
    height = const(loop.microkernels[-1].mr)
    for kernel in reversed(loop.microkernels[:-1]):
        height = where(_takes(kernel, rows), kernel.mr, height)
    return height


def _takes(kernel: Microkernel, rows: Expr) -> Expr:
    return rows >= kernel.mr if kernel.tiles_repay is None else (rows >= kernel.mr) & kernel.tiles_repay
