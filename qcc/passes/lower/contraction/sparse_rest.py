"""The product with the sparse rest of the weights, from which a block's sums start. Its lanes are rows."""

from __future__ import annotations

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, cast, cdiv, const, intrinsic, load, minimum
from qcc.ir.loops import Buffer, MemoryAccess
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.types import I32, I64
from qcc.passes.contraction.plan import Contraction, Rest
from qcc.passes.legalize.primitives import repeated
from qcc.passes.lower.contraction.streams import IN_ORDER
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span
from qcc.passes.lower.threads import count_workers, planning, tasks

# Vectors of rows that take an entry together.
_GROUPS = (4, 2, 1)
_OPERATIONS_A_WORD = 8


class SparseRest:
    def __init__(self, emitter: Emitter, tiled: Contraction, rest: Rest) -> None:
        self.emitter, self.tiled, self.rest, self.lanes = emitter, tiled, rest, emitter.machine.lanes
        (self.product,) = tiled.products
        # [vector of rows, word, lane]: the first field of each pair, as halves.
        self.rows = MemoryAccess(Buffer(f"{rest.entries.name}_rows", I32), I32, is_vector=True)
        with planning(emitter, (tiled.row, self.product.over)):
            self.vectors = emitter.symbol("vectors", cdiv(tiled.row.hi, self.lanes))
            self.squares = emitter.symbol("squares", cdiv(self.product.over.hi, self.lanes))
            sizes = self.vectors, self.squares, const(self.lanes**2)
            emitter.emit(loops.Allocate(self.rows.buffer, tuple(map(emitter.expr, sizes))))
            work = self.vectors * self.squares * (self.lanes**2 * _OPERATIONS_A_WORD)
            self.workers = count_workers(emitter, work, self.vectors)

    def _row_offset(self, vector: Expr, word: Expr) -> Expr:
        return self.emitter.expr((vector * self.squares * self.lanes + word) * self.lanes)

    def transpose_rows(self) -> None:
        emitter, lanes, (operand,) = self.emitter, self.lanes, self.product.row_operands
        place, held = (
            emitter.placement(operand.words),
            MemoryAccess(Buffer("square", I32), I32, is_vector=True),
        )
        with tasks(emitter, self.rows.buffer.name, self.vectors, self.workers) as task:
            emitter.emit(loops.Local(held.buffer, lanes**2))
            first = task.number * lanes
            with emitter.steps("square", 0, self.squares) as square:
                start = place.offset((first, square * lanes)).to_expr()
                block = (
                    start,
                    place.strides[0],
                    minimum(self.tiled.row.hi - first, lanes),
                    const(lanes * place.step),
                )
                emitter.emit(loops.PartialTranspose(held.buffer, place.buffer, *map(emitter.expr, block)))
                for word in range(lanes):
                    firsts = loops.read(held, const(word * lanes)) & repeated(0xFF, 16)
                    emitter.emit(
                        loops.Write(self.rows, self._row_offset(task.number, square * lanes + word), firsts)
                    )

    def start_sums(self, rows: Span, panels: Span) -> None:
        """For whole vectors of rows, so the sums need a margin of one on either side."""
        emitter, tiled = self.emitter, self.tiled
        emitter.features.add("sparse rest")
        with emitter.routine(f"start_{self.product.sums.name}"):
            first, end = rows.lo // self.lanes, cdiv(rows.hi, self.lanes)
            for size in _GROUPS:
                count = emitter.symbol("groups", (end - first) // size)
                with (
                    emitter.steps("group", 0, count) as group,
                    emitter.loop(tiled.panel, panels),
                    emitter.in_order(),
                ):
                    self._start_group(first + group * size, size)
                first = emitter.symbol("first_vector", first + count * size)

    def _start_group(self, first: Expr, size: int) -> None:
        emitter, rest, panel, lanes = self.emitter, self.rest, self.tiled.panel, self.lanes
        width, held = self.tiled.tile.columns, MemoryAccess(Buffer("by_column", I32), I32, is_vector=True)
        emitter.emit(loops.Local(held.buffer, size * width * lanes))
        with emitter.steps("part", 0, size * width) as part:
            emitter.emit(loops.Write(held, emitter.expr(part * lanes), loops.splat(const(0, I32))))
        start = emitter.symbol("first_entry", load(rest.starts, panel))
        with emitter.steps("entry", start, load(rest.starts, panel + 1)) as entry:
            place = emitter.symbol("place", cast(I64, load(rest.entries, entry, ZERO)))
            excess = emitter.expr(load(rest.entries, entry, ONE))
            if size == _GROUPS[0] and "prefetch" not in emitter.disabled:
                self._prefetch_rows(first + size, place // width)
            if size == 1 and "prefetch" not in emitter.disabled:
                self._prefetch_weights(entry, entry - start)
            for number in range(size):
                at = emitter.expr(place % width * lanes) + number * width * lanes
                fields = loops.read(self.rows, self._row_offset(first + number, place // width))
                total = intrinsic(rest.instruction, I32, loops.read(held, at), fields, excess)
                emitter.emit(loops.Write(held, at, total))
        sums = emitter.placement(self.product.sums)
        with emitter.steps("vector", 0, size) as vector, emitter.steps("part", 0, width // lanes) as part:
            to = emitter.expr(sums.offset((panel, (first + vector) * lanes, part * lanes)).to_expr())
            source = emitter.expr((vector * width + part * lanes) * lanes)
            emitter.emit(loops.Transpose(sums.buffer, to, const(width), held.buffer, source, const(lanes)))

    def _prefetch_rows(self, first: Expr, word: Expr) -> None:
        """Of the next group. Its entries read them in no order that the hardware could follow."""
        for number in range(_GROUPS[0]):
            self.emitter.emit(loops.Prefetch(self.rows.buffer, self._row_offset(first + number, word)))

    def _prefetch_weights(self, entry: Expr, done: Expr) -> None:
        """Few rows wait for memory, so the entries and the panel have to keep coming meanwhile."""
        emitter, lead = self.emitter, IN_ORDER.bytes // 4
        entries, plane = map(emitter.placement, (self.rest.entries, self.product.column_operands[0].panels))
        line = plane.offset((self.tiled.panel, ZERO, ZERO)).to_expr() + done * (CACHE_LINE_BITS // 32)
        for place, offset in ((entries, entries.offset((entry, ZERO)).to_expr()), (plane, line)):
            emitter.emit(loops.Prefetch(place.buffer, emitter.expr(offset + lead), IN_ORDER.level))
