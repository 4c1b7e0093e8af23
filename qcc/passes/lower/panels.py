"""Packing the values of some columns into panels, a word of each column beside the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, cdiv, const, maximum, minimum
from qcc.ir.tensor import Tensor
from qcc.ir.types import Type, integer
from qcc.passes.contraction.plan import Contraction, Nest, Packing
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, rebind
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.placement import Placement
from qcc.passes.lower.threads import Scratch, Task
from qcc.passes.lower.writes import Store


class Source(NamedTuple):
    """What is packed, and the tensor [panel, word, column] that it goes to."""

    value: Expr
    nest: Nest
    panels: Tensor
    packing: Packing


@dataclass
class Packer:
    """Packs up to `steps` values of the outermost index, for the panels of one task."""

    emitter: Emitter
    tiled: Contraction
    source: Source
    words: Expr  # of one column
    panels: Scratch
    rows: Scratch | None  # for transposing: a vector's worth of columns, each in order
    _starts: tuple[Expr, Expr] = (ZERO, ZERO)

    @staticmethod
    def claim(
        emitter: Emitter, tiled: Contraction, source: Source, steps: Expr, count: Expr, workers: Expr
    ) -> Packer:
        nest, lanes, name = source.nest, emitter.machine.lanes, source.panels.name
        words = emitter.symbol("words", cdiv(steps * nest.words(1), lanes) * lanes)
        sizes = [count if source.packing is Packing.COPIED else ONE, words, const(tiled.tile.columns)]
        panels, rows = Scratch.claim(emitter, name, source.panels.type, sizes, workers), None
        if source.packing is Packing.TRANSPOSED:
            sizes = [const(lanes), (words + lanes) * nest.group]
            rows = Scratch.claim(emitter, f"{name}_in_order", _field_type(source), sizes, workers)
        return Packer(emitter, tiled, source, words, panels, rows)

    def start(self, task: Task, panels: Span) -> None:
        """Columns past the last are computed too, and stray subnormals in them would be slow."""
        emitter = self.emitter
        own = [scratch for scratch in (self.panels, self.rows) if scratch]
        starts = [scratch.start(emitter, task) for scratch in own]
        with emitter.when(panels.hi * self.tiled.tile.columns > self.tiled.roles.column.hi):
            for scratch, start in zip(own, starts, strict=True):
                scratch.clear(emitter, start)
        self._starts = starts[0], starts[-1]

    def pack(self, panels: Span, steps: Span) -> None:
        """Fill the scratch, and place the source's tensor there. Only copying takes several panels."""
        emitter, columns, nest = self.emitter, self.tiled.tile.columns, self.source.nest
        stride = self.words * columns if self.source.packing is Packing.COPIED else ZERO
        base = emitter.symbol(
            "panel_base", self._starts[0] - panels.lo * stride - steps.lo * nest.words(1) * columns
        )
        buffer = self.panels.buffer
        emitter.placements[self.source.panels] = Placement(
            buffer, buffer.element, (stride, const(columns), ONE), base
        )
        span = Span(panels.lo * columns, minimum(panels.hi * columns, self.tiled.roles.column.hi))
        with emitter.routine(f"pack_{self.source.panels.name}"):
            if self.source.packing is Packing.DECODED:
                self._decode(steps)
            elif self.source.packing is Packing.COPIED:
                self._copy(span, steps)
            else:
                self._transpose(span, steps)

    def _decode(self, steps: Span) -> None:
        tiled, (value, nest, target, _) = self.tiled, self.source
        store = Store(target, (tiled.panel, nest.word(), tiled.panel_column), value)
        lower_nest(
            self.emitter,
            store,
            (*nest.word_indices, tiled.panel_column),
            _outermost(nest.word_indices, steps),
        )

    def _copy(self, columns: Span, steps: Span) -> None:
        column, width, (value, nest, target, _) = (
            self.tiled.roles.column,
            self.tiled.tile.columns,
            self.source,
        )
        if nest.group > 1:
            # A last word repeats its last field; the rows have zeros there.
            last, word = nest.indices[-1], nest.word_indices[-1]
            fields = [
                rebind(value, {last: minimum(word * nest.group + at, last.hi - 1)})
                for at in range(nest.group)
            ]
            value = fields[-1] << 32 - nest.bits
            for at, field in enumerate(fields[:-1]):
                value = value | (field & (1 << nest.bits) - 1) << at * nest.bits
        store = Store(target, (column // width, nest.word(), column % width), value)
        spans = {**_outermost(nest.word_indices, steps), column.attr: columns}
        lower_nest(self.emitter, store, (*nest.word_indices, column), spans)

    def _transpose(self, columns: Span, steps: Span) -> None:
        emitter, lanes, column = self.emitter, self.emitter.machine.lanes, self.tiled.roles.column
        value, nest = self.source.value, self.source.nest
        assert self.rows is not None
        # One vector longer than it need be, so that the rows do not share cache sets.
        length, per_step = (self.words + lanes) * nest.group, nest.words(1)
        fields = steps
        if len(nest.indices) == 1:
            fields = Span(steps.lo * nest.group, minimum(steps.hi * nest.group, nest.indices[0].hi))
        in_order, buffer = Tensor(self.rows.buffer.name, value.type, (column.hi, length)), self.rows.buffer
        with emitter.steps("vector", columns.lo // lanes, cdiv(columns.hi, lanes)) as vector:
            first = vector * lanes
            base = self._starts[1] - first * length - steps.lo * per_step * nest.group
            emitter.placements[in_order] = Placement(buffer, buffer.element, (length, ONE), base)
            with emitter.loop(column, Span(first, minimum(first + lanes, columns.hi))), emitter.in_order():
                store = Store(in_order, (column, nest.field), value)
                lower_nest(emitter, store, nest.indices, _outermost(nest.indices, fields))
            with emitter.steps("block", 0, cdiv(maximum(steps.hi - steps.lo, 0) * per_step, lanes)) as block:
                width = self.tiled.tile.columns
                to = emitter.expr(self._starts[0] + first % width + block * (lanes * width))
                source = emitter.expr(self._starts[1] + block * (lanes * nest.group)), emitter.expr(length)
                emitter.emit(loops.Transpose(self.panels.buffer, to, const(width), buffer, *source))


def _field_type(source: Source) -> Type:
    return source.value.type if source.nest.group == 1 else integer(source.nest.bits, False)


def _outermost(indices: tuple[Expr, ...], span: Span) -> dict[object, Span]:
    return {over.attr: span for over in indices[:1]}
