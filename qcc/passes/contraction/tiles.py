"""Register tiles from the number of registers, and how the columns reach them."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir.expr import Expr, Kind, const, equal, maximum, minimum, where
from qcc.ir.machine import Machine
from qcc.ir.traverse import BINDERS
from qcc.passes.access import UnitAxes, far_loads, outer_reductions
from qcc.passes.contraction.plan import ColumnOperand, Contraction, Nest, Packing, Product, Tile, Variant
from qcc.passes.contraction.words import find_whole_words

# Up to this many rows, working out the columns in registers is cheaper than storing a panel of them.
FEW_ROWS = 4
FEW_LIMIT = 4
FORCE = None
_TALLEST_TILE = 8
COLUMNS_ALONG = 4
_MOST_ROWS_ALONG, _STEPS_A_ROW_ALONG = 32, 2


def choose_tile(products: Sequence[Product], machine: Machine) -> Tile:
    """The tile with the fewest loads per product that leaves a register for each operand."""
    choices = [choice for product in products for choice in product.choices]
    sums = max(_live_sums(product.kernel) for product in products)
    spare = 1 + max((choice.instruction.temporaries for choice in choices), default=0)
    tiles = [
        Tile(min((machine.registers - spare - vectors) // (sums * vectors), _TALLEST_TILE), vectors, 0)
        for vectors in (2, 4)
    ]
    best = min((tile for tile in tiles if tile.rows), key=lambda tile: 1 / tile.rows + 1 / tile.vectors)
    best = Tile(*FORCE, 0) if FORCE else best
    return Tile(best.rows, best.vectors, best.vectors * machine.lanes)


def _live_sums(kernel: Expr) -> int:
    """Registers for each element of the tile. The outermost of nested sums can stay in memory."""
    inner = outer_reductions(*kernel.args[1:])
    if not inner:
        return 2 if kernel.kind is Kind.FOLD and kernel.attr.widen else 1
    is_deep = any(outer_reductions(*node.args[1:]) for node in inner if node.kind in BINDERS)
    return 2 if is_deep or len(inner) > 1 else 1


def choose_variants(contraction: Contraction, machine: Machine, unit_axes: UnitAxes) -> tuple[Variant, ...]:
    """The last variant takes what the one before it does not."""
    operands, column = contraction.column_operands, contraction.roles.column
    tallest = contraction.tile.rows if contraction.roles.rows else 1
    many: dict[ColumnOperand, Packing] = {}
    for operand in operands:
        if operand.stored is None:
            many[operand] = choose_packing(operand.value, operand.nest, column, unit_axes)
        else:
            many[operand] = Packing.IN_PLACE if operand.stored.is_direct else Packing.DECODED
    general = Variant(many, tallest)

    is_flat = all(product.kernel.kind is Kind.FOLD for product in contraction.products)
    if is_flat and all(not o.stored and find_whole_words(o.value, o.nest, unit_axes) for o in operands):
        return _along(operands, machine, tallest), general
    in_registers = {Packing.DECODED: Packing.IN_PLACE, Packing.COPIED: Packing.UNPACKED}
    few = {operand: in_registers.get(packing, packing) for operand, packing in many.items()}
    if few == many or (not contraction.roles.rows and Packing.UNPACKED not in few.values()):
        return (Variant(few, tallest),)
    return Variant(few, min(tallest, FEW_ROWS), const(FEW_LIMIT)), general


def _along(operands: Sequence[ColumnOperand], machine: Machine, tallest: int) -> Variant:
    """Each sum is folded across its lanes, so it takes long reductions to repay many rows."""
    most = const(_MOST_ROWS_ALONG)
    for nest in dict.fromkeys(operand.nest for operand in operands):
        length = nest.indices[0].hi
        repaid = maximum(length // (nest.group * machine.lanes * _STEPS_A_ROW_ALONG), FEW_ROWS)
        most = where(equal(length % nest.group, 0), minimum(most, repaid), 0)
    room = (machine.registers - COLUMNS_ALONG - 3) // COLUMNS_ALONG
    return Variant(dict.fromkeys(operands, Packing.ALONG), min(tallest, room, FEW_ROWS), most)


def choose_packing(value: Expr, nest: Nest, column: Expr, unit_axes: UnitAxes) -> Packing:
    """Read along whichever of the columns and the reduction lies in order in memory."""
    if nest.indices and far_loads(value, nest.indices[-1], unit_axes) < far_loads(value, column, unit_axes):
        return Packing.TRANSPOSED
    return Packing.COPIED
