"""Exact products of bytes with an instruction that clips the sum of each pair to 16 bits.

Few pairs of real weights are so large that any row could make them clip. `prepare` cuts those down to size,
and lists what it took off. If that list would be long, it leaves the weights to the instruction for halves.
"""

from __future__ import annotations

from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import Expr, Fold, Kind, const, convert, load, reduce, where
from qcc.ir.machine import DotInstruction, Machine
from qcc.ir.tensor import Tensor
from qcc.ir.types import I32, I64, U8
from qcc.passes.contraction.instructions import interval
from qcc.passes.contraction.operands import Operands
from qcc.passes.contraction.plan import (
    ColumnOperand,
    Contraction,
    Nest,
    Packing,
    Rest,
    Split,
    Stored,
    Variant,
)
from qcc.passes.contraction.tiles import heights_up_to

# With so many words to each entry, the rest takes about what the instruction saves, and a tenth more memory.
_WORDS_AN_ENTRY = 21
MIDDLE_CODE = 128


def find_split(tiled: Contraction, operands: Operands, machine: Machine) -> Split | None:
    """For one flat product on halves, of rows and of stored codes that would fit bytes."""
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


def _is_plane_of_bytes(columns: ColumnOperand, stored: Stored) -> bool:
    planes = [(leaf.value, plane.bits, plane.per_word) for leaf in stored.leaves for plane in leaf.planes]
    return columns.nest.bits == 16 and planes == [(columns.value, 8, 2)]


class _Splitter:
    """Σ row · code = Σ (row - lowest) · (safe + excess) + lowest · Σ (code - 128) + 128 · Σ row."""

    def __init__(
        self, tiled: Contraction, operands: Operands, instruction: DotInstruction, lowest: int, highest: int
    ) -> None:
        self.tiled, self.operands, self.instruction = tiled, operands, instruction
        self.lowest, self.span = lowest, highest - lowest
        (self.product,), self.name = tiled.products, tiled.stage.target.name
        self.nest: Nest = operands.packed(self.product.column_operands[0].nest, 8)

    def split(self) -> Split:
        tiled, operands, product, (over,) = self.tiled, self.operands, self.product, self.nest.indices
        value = convert(I32, load(product.row_operands[0].stored, *tiled.roles.rows, over))
        rows = operands.of_rows(value - self.lowest, self.nest, U8)
        row_term = self._row_term(reduce("sum", over, value) * MIDDLE_CODE)
        rest = self._rest()

        columns = self._columns()
        fold = Fold(self.instruction.name, self.instruction.widen, chain=1)
        kernel = Expr(
            Kind.FOLD, I32, (self.nest.word_indices[0], const(0, I32), rows.kernel, columns.read), fold
        )
        dense = replace(
            product, kernel=kernel, row_operands=operands.row_operands, column_operands=(columns,), rest=rest
        )
        sums = [node for node in traverse.loads(tiled.epilogue) if node.tensor is product.sums]
        column_term = load(rest.column_sums, tiled.roles.column) * self.lowest
        epilogue = traverse.replace(tiled.epilogue, {node: node + row_term + column_term for node in sums})
        variant = Variant(
            {columns: Packing.IN_PLACE}, heights_up_to(tiled.tile.rows if tiled.roles.rows else 1)
        )
        return Split(
            self._is_sparse(rest.starts),
            tuple(operands.row_stages),
            replace(tiled, products=(dense,), epilogue=epilogue, variants=(variant,)),
        )

    def _row_term(self, value: Expr) -> Expr:
        axes = self.tiled.roles.rows
        tensor = Tensor(f"{self.name}_row_sums", I32, tuple(axis.hi for axis in axes))
        self.operands.store(tensor, axes, axes, value)
        return load(tensor, *axes)

    def _columns(self) -> ColumnOperand:
        """The same plane, once `prepare` has rewritten it."""
        tiled, (halves,) = self.tiled, self.product.column_operands
        (plane,) = (plane.tensor for leaf in tiled.leaves for plane in leaf.planes)
        words = load(plane, tiled.panel, self.nest.word(), tiled.panel_column)
        return ColumnOperand(halves.value, self.nest, words, Stored((), words, is_direct=True))

    def _rest(self) -> Rest:
        tiled, name = self.tiled, f"{self.name}_rest"
        starts = Tensor(f"{name}_starts", I64, (tiled.panel.hi + 1,))
        length = where(self._is_sparse(starts), load(starts, tiled.panel.hi), 0)
        return Rest(
            self.product.instructions[0],
            self.span,
            starts,
            Tensor(name, I32, (length, const(2))),
            Tensor(f"{self.name}_column_sums", I32, (tiled.panel.hi * tiled.tile.columns,)),
        )

    def _is_sparse(self, starts: Tensor) -> Expr:
        tiled, words = self.tiled, self.nest.words()
        is_short = load(starts, tiled.panel.hi) * _WORDS_AN_ENTRY <= words * tiled.roles.column.hi
        return is_short & (words <= I32.max // tiled.tile.columns)
