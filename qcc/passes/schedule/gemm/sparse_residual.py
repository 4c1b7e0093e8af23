"""Exact products of bytes with an instruction that clips the sum of each pair to 16 bits.

Few pairs of real weights are so large that any row could make them clip. `prepare` cuts those down to size,
and lists what it took off. If that list would be long, it leaves the weights to the instruction for `i16`s.
"""

from __future__ import annotations

from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import (
    Expr,
    Fold,
    Kind,
    cast,
    const,
    convert,
    index,
    load,
    maximum,
    minimum,
    reduce,
    unequal,
    where,
)
from qcc.ir.machine import DotInstruction, Machine
from qcc.ir.nest import Store
from qcc.ir.tensor import Stage, Tensor
from qcc.ir.types import I16, I32, I64, U8
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.fuse import Fusion
from qcc.passes.schedule.gemm.instructions import interval
from qcc.passes.schedule.gemm.operands import Operands
from qcc.passes.schedule.gemm.record import (
    ColumnOperand,
    Contraction,
    KLayout,
    Packing,
    Prepacked,
    Residual,
    SparseVariant,
    Variant,
)
from qcc.passes.schedule.gemm.tiles import edge_tiles
from qcc.passes.schedule.groups import plan_group
from qcc.passes.schedule.record import Body, Choice, Phase, Sparsify
from qcc.passes.schedule.tasks import Sizes

# At so many words an entry, the residual takes about what the instruction saves, and a tenth more memory.
_WORDS_AN_ENTRY = 21
_OPERATIONS_A_WORD = 32
MIDDLE_CODE = 128
IS_SPARSE = "few pairs of weights could clip"


def find_sparse_variant(tiled: Contraction, operands: Operands, machine: Machine) -> SparseVariant | None:
    """Plan a `vpmaddubsw` variant of an int8 GEMM that would use `vpmaddwd`.

    Return None unless it is a single unbatched product with prepacked 8-bit weights.
    """
    instruction = next((dot for dot in machine.dots if dot.widen), None)
    (product, *others), roles = tiled.products, tiled.roles
    if instruction is None or others or roles.batch or roles.keys or product.kernel.kind is not Kind.FOLD:
        return None
    (rows, *_), (columns, *_) = product.row_operands, product.column_operands
    if columns.stored is None or not _is_plane_of_bytes(columns, columns.stored):
        return None
    value = next(stage.value for stage in operands.row_stages if stage.target is rows.stored)
    lowest, highest = interval(value, operands.facts)
    if highest - lowest > U8.max or highest == lowest:
        return None
    own = Operands(tiled.stage, roles, operands.facts, tiled.row, tiled.panel, tiled.panel_column)
    return _Splitter(tiled, own, instruction, lowest, highest).split()


def _is_plane_of_bytes(columns: ColumnOperand, stored: Prepacked) -> bool:
    planes = [
        (component.value, plane.bits, plane.per_word)
        for component in stored.components
        for plane in component.planes
    ]
    return columns.layout.bits == 16 and planes == [(columns.value, 8, 2)]


class _Splitter:
    """Σ row · code = Σ (row - lowest) · (safe + excess) + lowest · Σ (code - 128) + 128 · Σ row."""

    def __init__(
        self, tiled: Contraction, operands: Operands, instruction: DotInstruction, lowest: int, highest: int
    ) -> None:
        self.tiled, self.operands, self.instruction = tiled, operands, instruction
        self.lowest, self.span = lowest, highest - lowest
        (self.product,), self.name = tiled.products, tiled.stage.target.name
        self.layout: KLayout = operands.packed(self.product.column_operands[0].layout, 8)

    def split(self) -> SparseVariant:
        tiled, operands, product, (over,) = self.tiled, self.operands, self.product, self.layout.indices
        value = convert(I32, load(product.row_operands[0].stored, *tiled.roles.rows, over))
        rows = operands.of_rows(value - self.lowest, self.layout, U8)
        row_term = self._row_term(reduce("sum", over, value) * MIDDLE_CODE)
        residual = self._residual()

        columns = self._columns()
        fold = Fold(self.instruction.name, self.instruction.widen, chain=1)
        kernel = Expr(
            Kind.FOLD, I32, (self.layout.word_indices[0], const(0, I32), rows.kernel, columns.read), fold
        )
        dense = replace(
            product,
            kernel=kernel,
            row_operands=operands.row_operands,
            column_operands=(columns,),
            residual=residual,
        )
        sums = [node for node in traverse.loads(tiled.epilogue) if node.tensor is product.sums]
        column_term = load(residual.column_sums, tiled.roles.column) * self.lowest
        epilogue = traverse.replace(tiled.epilogue, {node: node + row_term + column_term for node in sums})
        variant = Variant({columns: Packing.IN_PLACE}, edge_tiles(tiled.tile.mr if tiled.roles.rows else 1))
        return SparseVariant(
            self._is_sparse(residual.starts),
            tuple(operands.row_stages),
            replace(tiled, products=(dense,), epilogue=epilogue, variants=(variant,)),
            residual,
        )

    def _row_term(self, value: Expr) -> Expr:
        axes = self.tiled.roles.rows
        tensor = Tensor(f"{self.name}_row_sums", I32, tuple(axis.hi for axis in axes))
        self.operands.store(tensor, axes, axes, value)
        return load(tensor, *axes)

    def _columns(self) -> ColumnOperand:
        """Return the operand that reads the same plane, once `prepare` has rewritten it."""
        tiled, (wide,) = self.tiled, self.product.column_operands
        (plane,) = (plane.tensor for component in tiled.components for plane in component.planes)
        words = load(plane, tiled.panel, self.layout.word(), tiled.panel_column)
        return ColumnOperand(wide.value, self.layout, words, Prepacked((), words, is_direct=True))

    def _residual(self) -> Residual:
        tiled, name = self.tiled, f"{self.name}_residual"
        starts = Tensor(f"{name}_starts", I64, (tiled.panel.hi + 1,))
        return Residual(
            self.product.instructions[0],
            self.span,
            starts,
            Tensor(name, I32, (load(starts, tiled.panel.hi), const(2))),
            Tensor(f"{self.name}_column_sums", I32, (tiled.panel.hi * tiled.tile.nr,)),
        )

    def _is_sparse(self, starts: Tensor) -> Expr:
        tiled, words = self.tiled, self.layout.words()
        is_short = load(starts, tiled.panel.hi) * _WORDS_AN_ENTRY <= words * tiled.roles.column.hi
        return is_short & (words <= I32.max // tiled.tile.nr)


def plan_sparsify(context: Context, tiled: Contraction, sparse: SparseVariant) -> list[Phase]:
    """Return the phases of `prepare` that count the residual, and take a sparse one off the weights."""
    residual, panel, column, width = sparse.residual, tiled.panel, tiled.panel_column, tiled.tile.nr
    ((wide,), (dense,), simplify) = tiled.column_operands, sparse.dense.products, context.facts.simplify
    (safe,), word = dense.column_operands, dense.over

    def weight(at: int) -> Expr:
        """Return a field of the word, counted from the middle code; or zero, past the end of either axis."""
        assert wide.stored is not None
        fields = traverse.rebind(wide.stored.decoded, {wide.layout.word_indices[0]: word * 2 + at // 2})
        exists = (word * 4 + at < wide.layout.indices[0].hi) & (
            panel * width + column < tiled.roles.column.hi
        )
        return simplify(where(exists, (fields >> at % 2 * 16 & 255) - MIDDLE_CODE, 0))

    def each_panel(target: Tensor, at: Expr, value: Expr, *axes: Expr) -> Phase:
        return plan_group(context.without("unroll-and-jam"), Fusion((Stage(target, axes, (at,), value),), 1))

    # The first weight of a pair gives up its excess. Those of unlike signs never add up to too much.
    a, b, c, d = map(weight, range(4))
    least, most = -(-I16.min // residual.largest_row), I16.max // residual.largest_row
    first, second = (pair - minimum(maximum(pair, least), most) for pair in (a + b, c + d))
    counts = Tensor(f"{residual.entries.name}_counts", I64, (panel.hi,))
    later = index("later", 0, panel.hi + 1)
    in_word, before = reduce("sum", column, cast(I32, unequal(first | second, 0))), index("before", 0, later)
    sizes = Sizes()
    workers = sizes.workers(context, panel.hi * word.hi * (width * _OPERATIONS_A_WORD), panel.hi)
    store = Store(
        safe.panels, safe.read.args, a - first & 255 | (b & 255) << 8 | (c - second & 255) << 16 | d << 24
    )
    phases = (
        each_panel(
            residual.column_sums, panel * width + column, reduce("sum", word, a + b + c + d), panel, column
        ),
        Sparsify(tiled, residual, word, store, first & 0xFFFF | second << 16, tuple(sizes), workers),
    )
    return [
        each_panel(counts, panel, reduce("sum", word, cast(I64, in_word)), panel),
        each_panel(residual.starts, later, reduce("sum", before, load(counts, before)), later),
        Choice(sparse.is_sparse, IS_SPARSE, Body(phases, context.facts)),
    ]
