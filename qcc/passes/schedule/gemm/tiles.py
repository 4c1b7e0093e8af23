"""Choose the register tile, MR x NR, and how B reaches the microkernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from qcc.ir.expr import Expr, Kind, const, equal, maximum, minimum, where
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine
from qcc.ir.traverse import BINDERS, walk
from qcc.ir.types import I32
from qcc.passes.access import UnitAxes, far_loads, outer_reductions
from qcc.passes.schedule.gemm.record import (
    ColumnOperand,
    Contraction,
    KLayout,
    Packing,
    Product,
    Tile,
    Variant,
)
from qcc.passes.schedule.gemm.words import find_whole_words
from qcc.passes.schedule.reductions import SHORT_SUM

_STEPS_A_ROW_ALONG = 2
_TABLE_REGISTERS = 9  # for decoding small floats
_SPARE_ALONG = 3  # registers for a row's words, a product and a constant


def choose_tile(
    products: Sequence[Product], machine: Machine, facts: Facts, is_bound: Callable[[Expr], bool]
) -> Tile:
    """Return the tile with the fewest loads per product that leaves a register for each operand."""
    few_rows = machine.tuning.gemv_rows
    codes = [o.value for product in products for o in product.column_operands if o.layout.group > 1]
    has_bound_columns = all(map(is_bound, codes))
    sums = max(_live_sums(product.kernel, facts, has_bound_columns) for product in products)
    names = {name for product in products for name in product.instructions}
    has_tables = machine.bf16_dot in names
    spare = 1 + max(
        [_TABLE_REGISTERS * has_tables, *(dot.temporaries for dot in machine.dots if dot.name in names)]
    )
    is_nested = all(outer_reductions(*product.kernel.args[1:]) for product in products)
    tiles = []
    for vectors in (4, 2):
        rows = min((machine.registers - spare - vectors) // (sums * vectors), machine.tuning.max_mr)
        if vectors == 2 and is_nested:
            rows = max(rows, few_rows)  # if need be, with the outer sums in memory
        if rows:
            tiles.append(Tile(rows - rows % 2 * (rows > few_rows), vectors, vectors * machine.lanes))
    if has_tables:
        # Decoding is shared by as many rows as fit, but a single row needs the sums of a wide panel.
        return Tile(tiles[-1].mr, tiles[0].vectors, tiles[0].nr, tiles[0].vectors // tiles[-1].vectors)
    # A stays in L1, and B comes from L2.
    return min(tiles, key=lambda tile: 2 / tile.mr + 1 / tile.vectors)


def _live_sums(kernel: Expr, facts: Facts, has_bound_columns: bool) -> int:
    """Count the registers for each element of the tile. The outermost of nested sums can stay in memory."""
    inner = outer_reductions(*kernel.args[1:])
    if not inner:
        return 2 if kernel.kind is Kind.FOLD and kernel.attr.widen and kernel.attr.chain > 1 else 1
    is_deep = any(outer_reductions(*node.args[1:]) for node in inner if node.kind in BINDERS)
    # After a short sum, the outer ones are needed so soon that they stay in registers.
    is_short = all(is_integer_fold(node) and facts.range(node.args[0].hi).hi <= SHORT_SUM for node in inner)
    return 2 if is_deep or len(inner) > 1 or (is_short and has_bound_columns) else 1


def is_integer_fold(node: Expr) -> bool:
    return node.kind is Kind.FOLD and node.type == I32


def choose_variants(contraction: Contraction, machine: Machine, unit_axes: UnitAxes) -> tuple[Variant, ...]:
    """Return one variant for every M, or a GEMV and a GEMM."""
    operands, column = contraction.column_operands, contraction.roles.column
    few_rows = machine.tuning.gemv_rows
    tallest = contraction.tile.mr if contraction.roles.rows else 1
    many: dict[ColumnOperand, Packing] = {}
    for operand in operands:
        if operand.stored is None:
            many[operand] = choose_packing(operand.value, operand.layout, column, unit_axes)
        else:
            many[operand] = Packing.IN_PLACE if operand.stored.is_direct else Packing.DECODED
    general = Variant(many, edge_tiles(tallest))

    kernels = [product.kernel for product in contraction.products]
    is_flat = all(map(is_integer_fold, kernels))
    if is_flat and all(not o.stored and find_whole_words(o.value, o.layout, unit_axes) for o in operands):
        return _along_k(operands, machine, tallest), general
    in_registers = {Packing.DECODED: Packing.IN_PLACE, Packing.COPIED: Packing.UNPACKED}
    few = {operand: in_registers.get(packing, packing) for operand, packing in many.items()}
    if few == many or (not contraction.roles.rows and Packing.UNPACKED not in few.values()):
        return (Variant(few, edge_tiles(tallest)),)
    short = edge_tiles(min(tallest, few_rows))
    if all(operand.stored for operand in operands) and any(map(is_integer_fold, walk(*kernels))):
        return Variant(few, short, const(machine.tuning.gemv_rows_of_codes)), Variant(many, (tallest,))
    return Variant(few, short, const(few_rows)), general


def edge_tiles(tallest: int) -> tuple[int, ...]:
    return tallest, *(count for count in (4, 2, 1) if count < tallest)


def _along_k(operands: Sequence[ColumnOperand], machine: Machine, tallest: int) -> Variant:
    """Plan the GEMV that is vectorized along K.

    Each output needs a horizontal sum, so the largest M that uses it grows with K.
    """
    few_rows = machine.tuning.gemv_rows
    most = const(machine.tuning.gemv_rows_along_k)
    for layout in dict.fromkeys(operand.layout for operand in operands):
        length = layout.indices[0].hi
        repaid = maximum(length // (layout.group * machine.lanes * _STEPS_A_ROW_ALONG), few_rows)
        most = where(equal(length % layout.group, 0), minimum(most, repaid), 0)
    room = (machine.registers - _SPARE_ALONG) // machine.tuning.gemv_columns_along_k - 1
    return Variant(dict.fromkeys(operands, Packing.ALONG_K), edge_tiles(min(tallest, room, few_rows)), most)


def choose_packing(value: Expr, layout: KLayout, column: Expr, unit_axes: UnitAxes) -> Packing:
    """Read along whichever of the columns and the reduction lies in order in memory."""
    if layout.indices and far_loads(value, layout.indices[-1], unit_axes) < far_loads(
        value, column, unit_axes
    ):
        return Packing.TRANSPOSED
    return Packing.COPIED
