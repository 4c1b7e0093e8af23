"""The nests that pack B into panels, a word of each column beside the next."""

from __future__ import annotations

from qcc.ir import loops, nest
from qcc.ir.analysis.conditions import conjunction
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, cdiv, const, equal, maximum, minimum, where
from qcc.ir.nest import Span, View
from qcc.ir.traverse import rebind
from qcc.ir.types import integer
from qcc.passes.access import count_points, dense_strides
from qcc.passes.nest.builder import Builder
from qcc.passes.nest.loops import emit_nest
from qcc.passes.nest.prefetch import reading_ahead
from qcc.passes.schedule.gemm.record import Contraction, Packing
from qcc.passes.schedule.record import Pack, Prepack, Rows


class Packer:
    """Packs one block at a time, into scratch for `steps` values of the outermost index in `count` panels."""

    def __init__(
        self, builder: Builder, tiled: Contraction, pack: Pack, steps: Expr, count: Expr, workers: Expr
    ) -> None:
        self.builder, self.tiled, self.pack = builder, tiled, pack
        layout, lanes, panels = pack.layout, builder.lanes, pack.panels
        # An odd number, so that panels do not share cache sets. The tail of `rows` may start at any word.
        spare = lanes + 1 if pack.rows else 1
        self.words = builder.let("words", cdiv(steps * layout.words(1), lanes) * lanes + spare)
        self.scratch = [
            builder.scratch(panels.name, panels.type, [count, self.words, const(tiled.tile.nr)], workers)
        ]
        if pack.method is Packing.TRANSPOSED:
            self.length = builder.let("length", (self.words + (lanes - 1)) * layout.group)
            field = panels.type if layout.group == 1 else integer(layout.bits, False)
            self.scratch.append(
                builder.scratch(f"{panels.name}_in_order", field, [const(lanes), self.length], workers)
            )

    def start(self, panels: Span) -> None:
        """Begin a task. Columns past the last are computed too, and stray subnormals there would be slow."""
        self.starts = [self.builder.start(scratch) for scratch in self.scratch]
        if self.pack.method is not Packing.DECODED:
            clears = (
                loops.Clear(own.buffer, start, own.size)
                for own, start in zip(self.scratch, self.starts, strict=True)
            )
            self.builder.emit(
                nest.If(panels.hi * self.tiled.tile.nr > self.tiled.roles.column.hi, tuple(clears))
            )

    def emit(self, panels: Span, steps: Span) -> None:
        """Fill the scratch, and place the pack's tensor there."""
        builder, tiled, pack, nr, buffer = (
            self.builder,
            self.tiled,
            self.pack,
            self.tiled.tile.nr,
            self.scratch[0].buffer,
        )
        base = builder.signed(
            "panel_base", self.starts[0] - (panels.lo * self.words + steps.lo * pack.layout.words(1)) * nr
        )
        builder.place(pack.panels, View(buffer, buffer.element, (self.words * nr, const(nr), ONE), base))
        columns = Span(panels.lo * nr, minimum(panels.hi * nr, tiled.roles.column.hi))
        spans = dict.fromkeys(pack.layout.word_indices[:1], steps)
        with builder.inside(nest.Outline(f"pack_{pack.panels.name}")):
            if pack.method is Packing.DECODED:
                emit_nest(builder, pack.copy, {**spans, tiled.panel: panels})
            elif pack.method is Packing.TRANSPOSED:
                self._transpose(columns, steps)
            else:
                emit_nest(builder, pack.copy, {**spans, tiled.roles.column: columns})

    def _transpose(self, columns: Span, steps: Span) -> None:
        builder, layout, lanes, nr = self.builder, self.pack.layout, self.builder.lanes, self.tiled.tile.nr
        buffer, per_step = self.scratch[1].buffer, layout.words(1)
        with builder.counting("vector", columns.lo // lanes, cdiv(columns.hi, lanes)) as vector:
            first = vector * lanes
            if self.pack.rows:
                steps = Span(self._transpose_rows(self.pack.rows, first, steps), steps.hi)
            base = self.starts[1] - first * self.length - steps.lo * per_step * layout.group
            with builder.inside(
                nest.For(self.tiled.roles.column, Span(first, minimum(first + lanes, columns.hi)))
            ):
                builder.place(
                    self.pack.copy.stores[0].target, View(buffer, buffer.element, (self.length, ONE), base)
                )
                self._put_in_order(steps)
            view = builder.view(self.pack.panels)
            panel = view.offset((first // nr, steps.lo * per_step, first % nr)).to_expr()
            with builder.counting(
                "block", 0, cdiv(maximum(steps.hi - steps.lo, 0) * per_step, lanes)
            ) as block:
                source = self.starts[1] + block * (lanes * layout.group)
                builder.emit(
                    loops.Transpose(
                        view.buffer, panel + block * (lanes * nr), const(nr), buffer, source, self.length
                    )
                )

    def _transpose_rows(self, rows: Rows, first: Expr, steps: Span) -> Expr:
        """Transpose the whole words of a whole vector of dense rows where they lie. Return the next step."""
        builder, layout, lanes, nr = self.builder, self.pack.layout, self.builder.lanes, self.tiled.tile.nr
        source, target = builder.view(rows.tensor), builder.view(self.pack.panels)
        column = self.tiled.roles.column
        is_dense = map(equal, source.strides[len(rows.subscripts) :], dense_strides(rows.shape))
        end = minimum(steps.hi, layout.indices[0].hi // layout.group)
        is_possible = conjunction([*is_dense, first + lanes <= column.hi, steps.lo + lanes <= end])
        end = builder.let("transposed", where(is_possible, end, steps.lo))
        row = source.offset((*rows.subscripts, *(ZERO for _ in rows.shape))).to_expr()
        start = rebind(row, {column: first})
        stride = builder.facts.simplify(rebind(row, {column: first + 1}) - start)
        with builder.counting("block", 0, cdiv(end - steps.lo, lanes)) as block:
            word = minimum(steps.lo + block * lanes, end - lanes)  # the last block overlaps the one before
            to, at = target.offset((first // nr, word, first % nr)).to_expr(), start + word * layout.group
            builder.emit(loops.Transpose(target.buffer, to, const(nr), source.buffer, at, stride))
            if source.prefetch is not None:
                with builder.counting("row", 0, lanes) as number:
                    builder.emit(loops.Prefetch(source.buffer, at + number * stride + source.prefetch))
        return end

    def _put_in_order(self, steps: Span) -> None:
        """Copy one column's fields."""
        builder, pack, group = self.builder, self.pack, self.pack.layout.group
        outermost, is_flat = pack.layout.indices[0], len(pack.layout.indices) == 1
        if pack.padding:
            with builder.inside(nest.If(steps.hi * group > outermost.hi if is_flat else TRUE)):
                emit_nest(builder, pack.padding, {outermost: steps})
        fields = Span(steps.lo * group, minimum(steps.hi * group, outermost.hi))
        emit_nest(builder, pack.copy, {outermost: fields if is_flat else steps})


def emit_prepack(builder: Builder, prepack: Prepack) -> None:
    tiled = prepack.contraction
    for plane in prepack.planes:
        builder.allocate(plane)
    builder.emit(*prepack.sizes)
    packers = [Packer(builder, tiled, own.pack, own.steps, ONE, prepack.workers) for own in prepack.packs]
    with builder.tasks(
        f"{tiled.stage.target.name}_kept", count_points(prepack.axes, builder.facts), prepack.workers
    ) as task:
        builder.bind_flat(prepack.axes, task)
        number = builder.let("panel", tiled.panel)
        for (pack, size, read_ahead, moves), packer in zip(prepack.packs, packers, strict=True):
            packer.start(panel := Span(number, number + 1))
            total = builder.let("steps", pack.layout.word_capacities[0]) if pack.layout.indices else ONE
            with builder.counting("block", 0, cdiv(total, size)) as block:
                steps = builder.part("step", block * size, size, total)
                with reading_ahead(builder, read_ahead):
                    packer.emit(panel, steps)
                builder.emit(nest.Bind(tiled.panel, number))
                for record, words in moves:
                    _, period, _ = record.axes
                    first, end = (cdiv(step * pack.layout.words(1), words) for step in steps)
                    emit_nest(builder, record, {period: Span(first, minimum(end, period.hi))})
