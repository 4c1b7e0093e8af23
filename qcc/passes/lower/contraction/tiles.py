"""The register tile of a contraction: its kernel, copied for each row and each vector of columns."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir import loops, traverse
from qcc.ir.expr import TRUE, ZERO, Expr, Kind, cdiv, const, index, minimum, where
from qcc.ir.loops import MemoryAccess
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.tensor import Tensor
from qcc.passes.access import outer_reductions
from qcc.passes.contraction.plan import ColumnOperand, Contraction, Packing, Product, Variant
from qcc.passes.contraction.tiles import COLUMNS_ALONG, FEW_ROWS
from qcc.passes.contraction.words import assembled_word
from qcc.passes.lower.contraction.streams import (
    IN_ORDER,
    ONCE_A_BLOCK,
    Lead,
    Pace,
    leads_along,
    read_beside,
    reading_ahead,
)
from qcc.passes.lower.contraction.whole_words import read_whole_words, zipped_words
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.folds import Total, fold_into, granule, in_register
from qcc.passes.lower.lanes import Span, lane_index, rebind
from qcc.passes.lower.reads import split_offset
from qcc.passes.lower.reductions import along_lanes


class TileBuilder:
    """The tiles of one variant of a product. Each computes rows from `tiled.row` on, of `tiled.panel`."""

    def __init__(self, emitter: Emitter, tiled: Contraction, product: Product, variant: Variant) -> None:
        self.emitter, self.tiled, self.product = emitter, tiled, product
        self.packing = {operand: variant.packing[operand] for operand in product.column_operands}

    def _kernel(self, words: dict[Expr, Expr]) -> Expr:
        """Some words are simplified, and their indices have to be spelt alike."""
        return traverse.rewrite(
            traverse.replace(self.product.kernel, words),
            lambda node: self.emitter.facts.simplify(node) if node.kind is Kind.INDEX else node,
        )

    def _words(self, operand: ColumnOperand, columns: Sequence[Expr]) -> list[Expr]:
        """The operand's word in each vector of a panel."""
        emitter, tiled, packing = self.emitter, self.tiled, self.packing[operand]
        if packing is not Packing.UNPACKED:
            word = operand.stored.decoded if packing is Packing.IN_PLACE and operand.stored else operand.read
            return [rebind(word, {tiled.panel_column: column}) for column in columns]
        word, first = (
            assembled_word(operand.value, operand.nest, emitter.facts),
            tiled.panel * tiled.tile.columns,
        )
        return zipped_words(emitter, tiled, operand.value, operand.nest) or [
            emitter.facts.simplify(rebind(word, {tiled.roles.column: first + column})) for column in columns
        ]

    @property
    def granule(self) -> int:
        """A chunk starts on a multiple of so many steps."""
        if Packing.ALONG in self.packing.values():
            return 1
        return granule(self._kernels(self._columns(ZERO, self.tiled.tile.vectors))[0])

    def lower(self, height: int, rows: Span, steps: Span, paces: Sequence[Pace]) -> None:
        emitter, tile = self.emitter, self.tiled.tile
        with reading_ahead(emitter, self._leads(height, steps)):
            if Packing.ALONG in self.packing.values():
                self._along(height, rows)
            elif tile.turns == 1 or height < FEW_ROWS or Packing.UNPACKED in self.packing.values():
                self._across(height, ZERO, tile.vectors, steps, paces)
            else:
                vectors = tile.vectors // tile.turns
                with emitter.steps("turn", 0, tile.turns) as turn:
                    self._across(height, turn * vectors, vectors, steps, paces)

    def _leads(self, height: int, steps: Span) -> dict[Tensor, Lead]:
        """A short tile needs no help with codes that it takes a line at a time, with nothing to decode."""
        is_brief = height < FEW_ROWS and self.emitter.machine.lanes * 32 >= CACHE_LINE_BITS
        finest = max((operand.nest.indices for operand in self.packing), key=len)
        leads: dict[Tensor, Lead] = {}
        for operand, packing in self.packing.items():
            nest, stored = operand.nest, operand.stored
            if packing is Packing.UNPACKED:
                chunk = (steps.hi - steps.lo) * (nest.group if len(nest.indices) == 1 else 1)
                leads |= leads_along(self.emitter, operand.value, nest.indices[0], chunk)
            elif packing is Packing.IN_PLACE and stored:
                if not (is_brief and stored.is_direct):
                    leads |= dict.fromkeys(traverse.tensors_read(stored.decoded), IN_ORDER)
                coarse = [leaf for leaf in stored.leaves if leaf.nest.indices != finest]
                leads |= {plane.tensor: ONCE_A_BLOCK for leaf in coarse for plane in leaf.planes}
        return leads

    def _sum(self, row: Expr, column: Expr, is_vector: bool) -> Total:
        place = self.emitter.placement(self.product.sums)
        offset = self.emitter.offset(split_offset(place.offset((self.tiled.panel, row, column)))[0]).expr
        transfer = MemoryAccess(place.buffer, place.element, is_vector)
        return Total(
            loops.read(transfer, offset), lambda value: loops.Write(transfer, offset, value), is_vector
        )

    def _columns(self, first: Expr, vectors: int) -> list[Expr]:
        """Those of the panel's vectors from `first` on."""
        lanes, simplify = self.emitter.machine.lanes, self.emitter.facts.simplify
        return [simplify(lane_index(const(lanes)) + (first + at) * lanes) for at in range(vectors)]

    def _kernels(self, columns: Sequence[Expr]) -> list[Expr]:
        words = {operand.read: self._words(operand, columns) for operand in self.packing}
        return [
            self._kernel({self.tiled.panel_column: column, **{read: own[at] for read, own in words.items()}})
            for at, column in enumerate(columns)
        ]

    def _across(self, height: int, first: Expr, vectors: int, steps: Span, paces: Sequence[Pace]) -> None:
        """Lanes are columns."""
        emitter, tiled, columns = self.emitter, self.tiled, self._columns(first, vectors)
        kernels = self._kernels(columns)
        rows = [tiled.row + row for row in range(height)]
        copies = [rebind(kernel, {tiled.row: row}) for row in rows for kernel in kernels]
        sums = [self._sum(row, column, True) for row in rows for column in columns]
        if not self.product.can_resume:
            for total, value in zip(sums, emitter.values(copies), strict=True):
                emitter.emit(total.update(value.expr if value.is_vector else loops.splat(value.expr)))
            return

        def prefetch(step: Expr) -> None:
            for pace in paces:
                pace.prefetch(emitter, step)

        zero = const(0, self.product.kernel.type)
        is_nested = bool(outer_reductions(*self.product.kernel.args[1:]))
        if is_nested and 2 * len(copies) + vectors >= emitter.machine.registers:
            with emitter.when(steps.lo <= 0):
                for stored in sums:
                    emitter.emit(stored.update(loops.splat(zero)))
            fold_into(emitter, copies, sums, steps, prefetch)
            return
        totals = [in_register(emitter, zero, True) for _ in sums]
        with emitter.when(TRUE if self.product.rest else steps.lo > 0):
            for stored, total in zip(sums, totals, strict=True):
                emitter.emit(total.update(stored.value))
        fold_into(emitter, copies, totals, steps, prefetch)
        for stored, total in zip(sums, totals, strict=True):
            emitter.emit(stored.update(total.value))

    def _along(self, height: int, rows: Span) -> None:
        """Lanes are words of the reduction. Past the last column, it is repeated."""
        emitter, tiled, column = self.emitter, self.tiled, self.tiled.roles.column
        first = tiled.panel * tiled.tile.columns
        count = cdiv(minimum(column.hi - first, tiled.tile.columns), COLUMNS_ALONG)
        kernels = [self._kernel_along(ahead) for ahead in self._columns_ahead(height, rows)]
        with emitter.steps("columns", 0, count) as group:
            copies, sums = [], []
            for number, kernel in enumerate(kernels):
                own, at = index(column.name, column.lo, column.hi), group * COLUMNS_ALONG + number
                emitter.bind(own, minimum(first + at, column.hi - 1))
                for row in (tiled.row + row for row in range(height)):
                    copies.append(rebind(kernel, {column: own, tiled.row: row}))
                    sums.append(self._sum(row, at, False))
            for total, value in zip(sums, along_lanes(emitter, copies), strict=True):
                emitter.emit(total.update(value.expr))

    def _columns_ahead(self, height: int, rows: Span) -> list[Expr]:
        """How far each column of a group prefetches: to the next group or, if there are enough tiles of rows
        to ask for one column of the group each, to the next panel."""
        emitter, tiled = self.emitter, self.tiled
        if height < FEW_ROWS:
            return [const(COLUMNS_ALONG)] * COLUMNS_ALONG
        is_shared = rows.hi - rows.lo >= FEW_ROWS * COLUMNS_ALONG
        own = tiled.tile.columns + (tiled.row - rows.lo) // FEW_ROWS % COLUMNS_ALONG
        return [
            emitter.symbol("columns_ahead", where(is_shared, own - number, COLUMNS_ALONG))
            for number in range(COLUMNS_ALONG)
        ]

    def _kernel_along(self, columns_ahead: Expr) -> Expr:
        emitter, column, words = self.emitter, self.tiled.roles.column, {}
        for operand in self.packing:
            word = read_whole_words(emitter, operand.value, operand.nest, operand.nest.word_indices[0])
            words[operand.read] = word
            if "prefetch" not in emitter.disabled:
                read_beside(emitter, traverse.loads(word)[-1], column, columns_ahead)
        return self._kernel(words)
