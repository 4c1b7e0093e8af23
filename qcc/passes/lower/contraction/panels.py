"""Packing the values of some columns into panels, a word of each column beside the next."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, Kind, cdiv, const, index, maximum, minimum
from qcc.ir.tensor import Tensor
from qcc.ir.types import I32, Type, integer
from qcc.passes.contraction.plan import Contraction, Nest, Packing
from qcc.passes.contraction.words import assembled_word, find_whole_words
from qcc.passes.lower.contraction.whole_words import read_whole_words, zipped_words
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, lane_index, rebind
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.placement import Placement
from qcc.passes.lower.threads import Scratch, Task
from qcc.passes.lower.writes import Store, write_all


class Source(NamedTuple):
    """What is packed, and the tensor [panel, word, column] that it goes to."""

    value: Expr
    nest: Nest
    panels: Tensor
    packing: Packing


@dataclass
class Packer:
    """Packs one chunk at a time, for the tasks of one worker."""

    emitter: Emitter
    tiled: Contraction
    source: Source
    words: Expr  # the room for one column
    panels: Scratch
    rows: Scratch | None  # for transposing: a vector's worth of columns, each in order
    _starts: tuple[Expr, Expr] = (ZERO, ZERO)

    @staticmethod
    def claim(
        emitter: Emitter, tiled: Contraction, source: Source, steps: Expr, count: Expr, workers: Expr
    ) -> Packer:
        """Room for `steps` values of the outermost index, in `count` panels."""
        nest, lanes, name = source.nest, emitter.machine.lanes, source.panels.name
        # An odd number, so that panels do not share cache sets.
        words = emitter.symbol("words", cdiv(steps * nest.words(1), lanes) * lanes + 1)
        sizes = [count, words, const(tiled.tile.columns)]
        panels, rows = Scratch.claim(emitter, name, source.panels.type, sizes, workers), None
        if source.packing is Packing.TRANSPOSED:
            sizes = [const(lanes), (words + (lanes - 1)) * nest.group]
            rows = Scratch.claim(emitter, f"{name}_in_order", _field_type(source), sizes, workers)
        return Packer(emitter, tiled, source, words, panels, rows)

    def start(self, task: Task, panels: Span) -> None:
        """Columns past the last are computed too, and stray subnormals in them would be slow."""
        emitter = self.emitter
        own = [scratch for scratch in (self.panels, self.rows) if scratch]
        starts = [scratch.start(emitter, task) for scratch in own]
        if self.source.packing is not Packing.DECODED:
            with emitter.when(panels.hi * self.tiled.tile.columns > self.tiled.roles.column.hi):
                for scratch, start in zip(own, starts, strict=True):
                    scratch.clear(emitter, start)
        self._starts = starts[0], starts[-1]

    def pack(self, panels: Span, steps: Span) -> None:
        """Fill the scratch, and place the source's tensor there."""
        emitter, columns, nest, buffer = (
            self.emitter,
            self.tiled.tile.columns,
            self.source.nest,
            self.panels.buffer,
        )
        base = self._starts[0] - (panels.lo * self.words + steps.lo * nest.words(1)) * columns
        base = emitter.signed_symbol("panel_base", base)
        strides = (self.words * columns, const(columns), ONE)
        emitter.placements[self.source.panels] = Placement(buffer, buffer.element, strides, base)
        span = Span(panels.lo * columns, minimum(panels.hi * columns, self.tiled.roles.column.hi))
        with emitter.routine(f"pack_{self.source.panels.name}"):
            if self.source.packing is Packing.DECODED:
                self._decode(panels, steps)
            elif self.source.packing is Packing.COPIED:
                self._copy(panels, span, steps)
            else:
                self._transpose(span, steps)

    def _decode(self, panels: Span, steps: Span) -> None:
        tiled, (value, nest, target, _) = self.tiled, self.source
        store = Store(target, (tiled.panel, nest.word(), tiled.panel_column), value)
        spans = {**_outermost(nest.word_indices, steps), tiled.panel.attr: panels}
        lower_nest(self.emitter, store, (tiled.panel, *nest.word_indices, tiled.panel_column), spans)

    def _copy(self, panels: Span, columns: Span, steps: Span) -> None:
        emitter, tiled, (value, nest, target, _) = self.emitter, self.tiled, self.source
        column, width, spans = tiled.roles.column, tiled.tile.columns, _outermost(nest.word_indices, steps)
        if (zipped := zipped_words(emitter, tiled, value, nest)) is not None:
            whole = Span(panels.lo, maximum(columns.hi // width, panels.lo))
            self._write_panels(zipped, whole, spans)
            columns = Span(minimum(whole.hi * width, columns.hi), columns.hi)
        word = assembled_word(value, nest, emitter.facts)
        store = Store(target, (column // width, nest.word(), column % width), word, unroll=tiled.tile.vectors)
        with emitter.when(columns.lo < columns.hi):
            lower_nest(emitter, store, (*nest.word_indices, column), {**spans, column.attr: columns})

    def _write_panels(self, vectors: list[Expr], panels: Span, spans: dict[object, Span]) -> None:
        emitter, panel, (_, nest, target, _) = self.emitter, self.tiled.panel, self.source
        lanes = emitter.machine.lanes
        lane = lane_index(const(lanes))
        with ExitStack() as stack:
            for over in nest.word_indices:
                stack.enter_context(emitter.each(over, spans.get(over.attr)))
            stack.enter_context(emitter.each(panel, panels))
            at = ((panel, nest.word(), lane + lanes * number) for number in range(len(vectors)))
            write_all(
                emitter,
                [Store(target, *pair) for pair in zip(at, vectors, strict=True)],
                [lane] * len(vectors),
            )

    def _transpose(self, columns: Span, steps: Span) -> None:
        emitter, lanes, column = self.emitter, self.emitter.machine.lanes, self.tiled.roles.column
        nest, width = self.source.nest, self.tiled.tile.columns
        assert self.rows is not None
        buffer, per_step = self.rows.buffer, nest.words(1)
        length = emitter.symbol("length", (self.words + (lanes - 1)) * nest.group)
        with emitter.steps("vector", columns.lo // lanes, cdiv(columns.hi, lanes)) as vector:
            first = vector * lanes
            base = self._starts[1] - first * length - steps.lo * per_step * nest.group
            with emitter.loop(column, Span(first, minimum(first + lanes, columns.hi))), emitter.in_order():
                self._put_in_order(Placement(buffer, buffer.element, (length, ONE), base), steps)
            panel = emitter.placement(self.source.panels).offset(
                (first // width, steps.lo * per_step, first % width)
            )
            with emitter.steps("block", 0, cdiv(maximum(steps.hi - steps.lo, 0) * per_step, lanes)) as block:
                to = emitter.expr(panel.to_expr() + block * (lanes * width))
                source = emitter.expr(self._starts[1] + block * (lanes * nest.group)), emitter.expr(length)
                emitter.emit(loops.Transpose(self.panels.buffer, to, const(width), buffer, *source))

    def _put_in_order(self, place: Placement, steps: Span) -> None:
        """One column's fields."""
        emitter, column, (value, nest, target, _) = self.emitter, self.tiled.roles.column, self.source
        fields = Tensor(target.name, value.type, (column.hi, nest.words() * nest.group))
        emitter.placements[fields] = place
        self._clear_last_words(fields, steps)
        store = Store(fields, (column, nest.field), value)
        if len(nest.indices) != 1:
            lower_nest(emitter, store, nest.indices, _outermost(nest.indices, steps))
            return
        (over,), group = nest.indices, nest.group
        if find_whole_words(value, nest, emitter.unit_axes) is None:
            lower_nest(
                emitter,
                store,
                (over,),
                {over.attr: Span(steps.lo * group, minimum(steps.hi * group, over.hi))},
            )
            return
        emitter.features.add("whole words")
        word, words = index("word", 0, emitter.facts.simplify(over.hi // group)), replace(fields)
        emitter.placements[words] = replace(place, element=I32)
        whole = Store(words, (column, word * group), read_whole_words(emitter, value, nest, word))
        lower_nest(emitter, whole, (word,), {word.attr: Span(steps.lo, minimum(steps.hi, word.hi))})
        with emitter.when(steps.hi > word.hi), emitter.loop(over, Span(word.hi * group, over.hi)):
            lower_nest(emitter, store, ())

    def _clear_last_words(self, fields: Tensor, steps: Span) -> None:
        """Where a word is not full. The zeros of the rows would not hide a stray NaN."""
        emitter, nest = self.emitter, self.source.nest
        if nest.group == 1 or self.source.value.kind is not Kind.CODE:
            return
        *outer, last = nest.indices
        spare = index("spare", 0, emitter.facts.simplify(-last.hi % nest.group))
        at = (self.tiled.roles.column, rebind(nest.field, {last: last.hi + spare}))
        with emitter.when(TRUE if outer else steps.hi * nest.group > last.hi):
            lower_nest(
                emitter, Store(fields, at, const(0, I32)), (*outer, spare), _outermost(tuple(outer), steps)
            )


def _field_type(source: Source) -> Type:
    return source.value.type if source.nest.group == 1 else integer(source.nest.bits, False)


def _outermost(indices: tuple[Expr, ...], span: Span) -> dict[object, Span]:
    return {over.attr: span for over in indices[:1]}
