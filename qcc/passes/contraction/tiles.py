"""Register tiles from the number of registers, and cache blocks from the sizes of the caches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from qcc.ir.expr import ZERO, Expr, cdiv, maximum, minimum, where
from qcc.ir.loops import Setting, setting
from qcc.ir.machine import Machine
from qcc.ir.traverse import BINDERS, walk
from qcc.passes.access import UnitAxes, far_loads
from qcc.passes.contraction.plan import ColumnOperand, Contraction, Nest, Packing, Product, Tile, Variant

# Up to this many rows, decoding weights in registers is cheaper than decoding a panel.
FEW_ROWS = 4
# Blocks of steps start at multiples of this, so that unrolled steps see constant shifts.
STEP_ALIGNMENT = 16
_TALLEST_TILE = 8

# Gives a number a name and a lower bound.
Namer = Callable[[str, Expr, int], Expr]


def choose_tile(products: Sequence[Product], machine: Machine) -> Tile:
    """The tile with the fewest loads per product that leaves a register for each operand."""
    choices = [choice for product in products for choice in product.choices]
    is_nested = any(
        node.kind in BINDERS for product in products for node in walk(*product.kernel.args[1:])
    ) or any(choice.instruction.widen for choice in choices)
    # Levels beyond the second are touched so seldom that they may live in memory.
    sums = 2 if is_nested else 1
    spare = 1 + max((choice.instruction.temporaries for choice in choices), default=0)
    tiles = [
        Tile(min((machine.registers - spare - vectors) // (sums * vectors), _TALLEST_TILE), vectors, 0)
        for vectors in (2, 4)
    ]
    best = min((tile for tile in tiles if tile.rows), key=lambda tile: 1 / tile.rows + 1 / tile.vectors)
    return Tile(best.rows, best.vectors, best.vectors * machine.lanes)


def choose_variants(contraction: Contraction, unit_axes: UnitAxes) -> tuple[Variant, ...]:
    def packing(operand: ColumnOperand, few: bool) -> Packing:
        if operand.stored is not None:
            return Packing.IN_PLACE if few or operand.stored.is_direct else Packing.DECODED
        return choose_packing(operand.value, operand.nest, contraction.roles.column, unit_axes)

    few, many = (
        {operand: packing(operand, few) for operand in contraction.column_operands} for few in (1, 0)
    )
    if not contraction.roles.rows:
        return (Variant(1, few),)
    return (Variant(None, many),) if few == many else (Variant(FEW_ROWS, few), Variant(None, many))


def choose_packing(value: Expr, nest: Nest, column: Expr, unit_axes: UnitAxes) -> Packing:
    """Read along whichever of the columns and the reduction lies in order in memory."""
    if nest.indices and far_loads(value, nest.indices[-1], unit_axes) < far_loads(value, column, unit_axes):
        return Packing.TRANSPOSED
    return Packing.COPIED


class Blocks(NamedTuple):
    """The share of one task."""

    rows: Expr
    panels: Expr


def _cache(level: int) -> Expr:
    return maximum(setting(Setting("l1_bytes" if level == 1 else "l2_bytes")), 1 << 14)


def task_blocks(contraction: Contraction, rows: Expr, panels: Expr, wanted: Expr, name: Namer) -> Blocks:
    """A block of sums that takes a quarter of the second-level cache, or less to make `wanted` blocks."""
    tile, rows, panels = contraction.tile, maximum(rows, 1), maximum(panels, 1)
    words = _cache(2) // 16
    most_rows = maximum(words // 256 // tile.rows, 1) * tile.rows
    row_blocks = name("row_blocks", maximum(cdiv(rows, most_rows), cdiv(wanted, panels)), 1)
    block_rows = name("block_rows", minimum(cdiv(cdiv(rows, row_blocks), tile.rows) * tile.rows, rows), 1)

    block_panels = words // (maximum(block_rows, 32) * tile.columns)
    if Packing.COPIED not in contraction.variants[-1].packing.values():
        # With few rows there is nothing to gain from a wide block, and each panel is best read in one go.
        block_panels = minimum(block_panels, cdiv(block_rows, 32))
    across = name("across", cdiv(wanted, name("down", cdiv(rows, block_rows), 1)), 1)
    return Blocks(block_rows, maximum(minimum(block_panels, panels // across), 1))


def block_steps(contraction: Contraction, product: Product, variant: Variant, blocks: Blocks) -> Expr:
    """How many steps of the outermost reduction make a panel that stays in the first-level cache."""
    tile, whole = contraction.tile, maximum(product.over.hi, 1)
    if not product.can_resume:
        return whole
    step_words = sum((operand.nest.words(1) for operand in product.column_operands), ZERO)
    step_bytes = maximum(step_words * (4 * tile.columns), 1)
    steps = _cache(1) * 2 // 3 // step_bytes
    packings = {variant.packing[operand] for operand in product.column_operands}
    if Packing.COPIED in packings:
        # Rows of the operand are streams, and the prefetchers follow only so many.
        steps = minimum(steps, minimum(_cache(2) // 4 // (step_bytes * blocks.panels), blocks.rows * 2))
    is_flat = any(len(operand.nest.indices) == 1 for operand in product.column_operands)
    alignment = STEP_ALIGNMENT if is_flat else 1
    steps = minimum(maximum(steps // alignment, 1) * alignment, whole)
    return where(blocks.rows <= tile.rows, whole, steps) if packings == {Packing.IN_PLACE} else steps
