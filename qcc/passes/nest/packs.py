"""Build the nests that pack B into panels, a word of each column beside the next."""

from qcc.ir import loops, nest
from qcc.ir.analysis.conditions import conjunction
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, cdiv, const, equal, maximum, minimum, where
from qcc.ir.loops import Buffer
from qcc.ir.nest import Span, View
from qcc.ir.traverse import rebind
from qcc.ir.types import integer
from qcc.passes.access import count_points, dense_strides
from qcc.passes.nest.builder import Builder
from qcc.passes.nest.loops import emit_nest
from qcc.passes.schedule.gemm.record import Contraction, Packing
from qcc.passes.schedule.record import Pack, Prepack, Rows


class Packer:
    """Packs one block at a time, into scratch for `steps` values of the outermost index in `count` panels."""

    def __init__(
        self, builder: Builder, tiled: Contraction, pack: Pack, steps: Expr, count: Expr, workers: Expr
    ) -> None:
        self.builder, self.pack, self.panel = builder, pack, tiled.panel
        self.column, self.nr = tiled.roles.column, tiled.tile.nr
        layout, lanes, name, type_ = pack.layout, builder.lanes, pack.panels.name, pack.panels.type
        # An odd number, so that panels do not share cache sets. The tail of `rows` may start at any word.
        spare = lanes + 1 if pack.rows else 1
        self.words = builder.let("words", cdiv(steps * layout.words(1), lanes) * lanes + spare)
        self.scratch = [builder.scratch(name, type_, [count, self.words, const(self.nr)], workers)]
        if pack.method is Packing.TRANSPOSED:
            self.length = builder.let("length", (self.words + (lanes - 1)) * layout.group)
            field = type_ if layout.group == 1 else integer(layout.bits, False)
            self.scratch += [builder.scratch(f"{name}_in_order", field, [const(lanes), self.length], workers)]

    def start(self, panels: Span, is_cleared: bool = False) -> None:
        """Begin a task. Columns past the last are computed too, and stray subnormals there would be slow."""
        self.starts = [self.builder.start(scratch) for scratch in self.scratch]
        if not is_cleared:
            self.clear(panels.hi, self.starts, ONE)

    def clear(self, end_panel: Expr, starts: list[Expr], workers: Expr) -> None:
        if self.pack.method is not Packing.DECODED:
            with self.builder.inside(nest.If(end_panel * self.nr > self.column.hi)):
                for own, start in zip(self.scratch, starts, strict=True):
                    self.builder.emit(loops.Clear(own.buffer, start, own.size * workers))

    def emit(self, panels: Span, steps: Span) -> None:
        """Fill the scratch, and place the pack's tensor there."""
        builder, pack, nr, column = self.builder, self.pack, self.nr, self.column
        first_word, buffer = panels.lo * self.words + steps.lo * pack.layout.words(1), self.scratch[0].buffer
        base = builder.signed("panel_base", self.starts[0] - first_word * nr)
        builder.place(pack.panels, View(buffer, buffer.element, (self.words * nr, const(nr), ONE), base))
        columns = Span(panels.lo * nr, minimum(panels.hi * nr, column.hi))
        with builder.inside(nest.Outline(f"pack_{pack.panels.name}")):
            if pack.method is Packing.TRANSPOSED:
                self._transpose(columns, steps)
            else:
                spans = dict.fromkeys(pack.layout.word_indices[:1], steps)
                emit_nest(builder, pack.copy, {**spans, self.panel: panels, column: columns})

    def _transpose(self, columns: Span, steps: Span) -> None:
        builder, pack, lanes, buffer = self.builder, self.pack, self.builder.lanes, self.scratch[1].buffer
        per_step, group, start = pack.layout.words(1), pack.layout.group, self.starts[1]
        with builder.counting("vector", columns.lo // lanes, cdiv(columns.hi, lanes)) as vector:
            first, fields = vector * lanes, pack.copy.stores[0].target
            if pack.rows:
                done = Span(steps.lo, self._transpose_rows(pack.rows, first, steps))
                steps, own = Span(done.hi, steps.hi), Span(first, first + lanes)
                if pack.flip:
                    emit_nest(builder, pack.flip, {pack.flip.axes[0]: done, self.column: own})
            base = start - first * self.length - steps.lo * per_step * group
            with builder.inside(nest.For(self.column, Span(first, minimum(first + lanes, columns.hi)))):
                builder.place(fields, View(buffer, buffer.element, (self.length, ONE), base))
                self._put_in_order(steps)
            count = cdiv(maximum(steps.hi - steps.lo, 0) * per_step, lanes)
            with builder.counting("block", 0, count) as block:
                word = steps.lo * per_step + block * lanes
                self._transpose_block(first, word, buffer, start + block * (lanes * group), self.length)

    def _transpose_block(self, column: Expr, word: Expr, source: Buffer, start: Expr, stride: Expr) -> None:
        view = self.builder.view(self.pack.panels)
        to = view.offset((column // self.nr, word, column % self.nr)).to_expr()
        self.builder.emit(loops.Transpose(view.buffer, to, const(self.nr), source, start, stride))

    def _transpose_rows(self, rows: Rows, first: Expr, steps: Span) -> Expr:
        """Transpose the whole words of a whole vector of dense rows where they lie. Return the next step."""
        builder, layout, lanes, column = self.builder, self.pack.layout, self.builder.lanes, self.column
        source = builder.view(rows.tensor)
        is_dense = map(equal, source.strides[len(rows.subscripts) :], dense_strides(rows.shape))
        end = minimum(steps.hi, layout.indices[0].hi // layout.group)
        if self.pack.copy.vector:  # the copy of a last, partial word starts on a whole vector
            end = where(end < steps.hi, end // lanes * lanes, end)
        is_possible = conjunction([*is_dense, first + lanes <= column.hi, steps.lo + lanes <= end])
        end = builder.let("transposed", where(is_possible, end, steps.lo))
        row = source.offset((*rows.subscripts, *(ZERO for _ in rows.shape))).to_expr()
        start = rebind(row, {column: first})
        stride = builder.facts.simplify(rebind(row, {column: first + 1}) - start)
        with builder.counting("block", 0, cdiv(end - steps.lo, lanes)) as block:
            word = minimum(steps.lo + block * lanes, end - lanes)  # the last block overlaps the one before
            self._transpose_block(first, word, source.buffer, start + word * layout.group, stride)
            if self.pack.prefetches:
                with builder.counting("row", self.nr, self.nr + lanes) as later:
                    builder.emit(loops.Prefetch(source.buffer, start + word * layout.group + later * stride))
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


class Prepacker:
    """Fills the planes of one panel at a time."""

    def __init__(self, builder: Builder, prepack: Prepack, workers: Expr) -> None:
        self.builder, self.packs, tiled = builder, prepack.packs, prepack.contraction
        self.packers = [Packer(builder, tiled, own.pack, own.steps, ONE, workers) for own in self.packs]
        self.panel = tiled.panel

    def emit(self) -> None:
        builder = self.builder
        number = builder.let("panel", self.panel)
        for (pack, size, moves), packer in zip(self.packs, self.packers, strict=True):
            packer.start(panel := Span(number, number + 1))
            total = builder.let("steps", pack.layout.word_capacities[0]) if pack.layout.indices else ONE
            with builder.counting("block", 0, cdiv(total, size)) as block:
                steps = builder.part("step", block * size, size, total)
                packer.emit(panel, steps)
                builder.emit(nest.Bind(self.panel, number))
                for record, words in moves:
                    _, period, _ = record.axes
                    first, end = (cdiv(step * pack.layout.words(1), words) for step in steps)
                    emit_nest(builder, record, {period: Span(first, minimum(end, period.hi))})


def emit_prepack(builder: Builder, prepack: Prepack) -> None:
    for plane in prepack.planes:
        builder.allocate(plane)
    builder.emit(*prepack.sizes)
    prepacker, count = Prepacker(builder, prepack, prepack.workers), count_points(prepack.axes, builder.facts)
    with builder.tasks(f"{prepack.contraction.stage.target.name}_kept", count, prepack.workers) as task:
        builder.bind_flat(prepack.axes, task)
        prepacker.emit()
