"""Build the nests that list a sparse residual, and that start accumulators from its product with A."""

from qcc.ir import loops, nest
from qcc.ir.expr import ONE, ZERO, Expr, cast, cdiv, const, index, intrinsic, load, minimum, reduce, unequal
from qcc.ir.nest import Span, Store, Strategy, Vectorization, symbol
from qcc.ir.tensor import Tensor
from qcc.ir.types import I32, I64
from qcc.passes.nest.builder import Builder
from qcc.passes.schedule.record import Gemm, Sparsify

_FIRST_FIELDS = 0x00FF00FF  # of each pair of bytes, as `i16`s


def _vectors(over: Expr, store: Store) -> nest.For:
    return nest.For(over, vector=Vectorization(), body=(store,))


def emit_sparsify(builder: Builder, phase: Sparsify) -> None:
    tiled, residual, column = phase.contraction, phase.residual, phase.contraction.panel_column
    builder.allocate(residual.entries)
    builder.emit(*phase.sizes)
    with builder.tasks(residual.entries.name, tiled.panel.hi, phase.workers) as task:
        builder.emit(nest.Bind(tiled.panel, task))
        excess, cursor = builder.local("excess", I32, tiled.tile.nr), builder.local("cursor", I64)
        builder.emit(Store(cursor, (), load(residual.starts, tiled.panel)))
        with builder.inside(nest.For(phase.word)):
            builder.emit(_vectors(column, Store(excess, (column,), phase.excess)))
            builder.emit(_vectors(column, phase.safe))
            each = Expr.new_index(column.name, column.lo, column.hi, Strategy(is_vector=True))
            entry = (
                Store(residual.entries, (load(cursor), ZERO), cast(I32, phase.word * tiled.tile.nr + column)),
                Store(residual.entries, (load(cursor), ONE), load(excess, column)),
                Store(cursor, (), load(cursor) + 1),
            )
            listing = nest.For(column, body=(nest.If(unequal(load(excess, column), 0), entry),))
            count = reduce("sum", each, cast(I32, unequal(load(excess, each), 0)))
            builder.emit(nest.If(count > 0, (listing,)))


class ResidualProduct:
    """The product of A with the residual. Its lanes are rows, so it needs a transposed copy of A."""

    def __init__(self, builder: Builder, gemm: Gemm) -> None:
        self.builder, self.gemm, self.tiled, self.lanes = builder, gemm, gemm.contraction, builder.lanes
        (self.product,), lanes = self.tiled.products, self.lanes
        assert self.product.residual is not None
        self.residual, self.lane = self.product.residual, index("lane", 0, lanes)
        shape = cdiv(self.tiled.row.hi, lanes), cdiv(self.product.over.hi, lanes) * lanes, const(lanes)
        self.a = Tensor(f"{self.residual.entries.name}_rows", I32, shape)

    def transpose_a(self) -> None:
        builder, lanes, (operand,) = self.builder, self.lanes, self.product.row_operands
        builder.allocate(self.a)
        source = builder.view(operand.words)
        with builder.tasks(self.a.name, self.a.shape[0], self.gemm.residual_workers) as task:
            block, first = builder.local("block", I32, lanes, lanes), task * lanes
            with builder.counting("strip", 0, cdiv(self.product.over.hi, lanes)) as strip:
                start = source.offset((first, strip * lanes)).to_expr()
                rows = minimum(self.tiled.row.hi - first, lanes)
                extent = source.strides[0], rows, const(lanes * source.step)
                target, word = builder.view(block).buffer, index("word", 0, lanes)
                builder.emit(loops.PartialTranspose(target, source.buffer, start, *extent))
                fields = load(block, word, self.lane) & _FIRST_FIELDS
                copy = _vectors(self.lane, Store(self.a, (task, strip * lanes + word, self.lane), fields))
                builder.emit(nest.Jam(tuple({word: const(at)} for at in range(lanes)), (copy,)))

    def start_sums(self, rows: Span, panels: Span) -> None:
        """Start the accumulators of whole vectors of rows, for which they need a margin on either side."""
        vector, vectors = symbol("vector"), Span(rows.lo // self.lanes, cdiv(rows.hi, self.lanes))
        outline = nest.Outline(f"start_{self.product.sums.name}")
        with self.builder.inside(outline, nest.For(vector, vectors), nest.For(self.tiled.panel, panels)):
            self._start_vector(vector)

    def _start_vector(self, vector: Expr) -> None:
        builder, residual, lanes = self.builder, self.residual, self.lanes
        panel, nr = self.tiled.panel, self.tiled.tile.nr
        held, every = builder.local("by_column", I32, nr, lanes), index("part", 0, nr * lanes)
        builder.emit(_vectors(every, Store(nest.alias(held, I32), (ZERO, every), const(0, I32))))
        first, end = (load(residual.starts, at) for at in (panel, panel + 1))
        with builder.counting("entry", first, end) as entry:
            place = builder.let("place", cast(I64, load(residual.entries, entry, ZERO)))
            at = (place % nr, self.lane)
            factors = load(self.a, vector, place // nr, self.lane), load(residual.entries, entry, ONE)
            total = intrinsic(residual.instruction, I32, load(held, *at), *factors)
            builder.emit(_vectors(self.lane, Store(held, at, total)))
        sums, source = builder.view(self.product.sums), builder.view(held)
        with builder.counting("part", 0, nr // lanes) as part:
            to = sums.offset((panel, vector * lanes, part * lanes)).to_expr()
            at_part = source.offset((part * lanes, ZERO)).to_expr()
            builder.emit(loops.Transpose(sums.buffer, to, const(nr), source.buffer, at_part, const(lanes)))
