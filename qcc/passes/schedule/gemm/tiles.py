"""Choose the register tile, MR x NR, and how B reaches the microkernels."""

from collections.abc import Sequence

from qcc.ir.expr import ZERO, Expr, Kind, const, equal, maximum, minimum, where
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine
from qcc.ir.traverse import loads, replace, walk
from qcc.ir.types import F32, I32
from qcc.passes.access import divisors_of, far_loads, is_nearly_along, outer_reductions, shares_accumulator
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Contraction, KLayout, Packing, Product, Tile, Variant
from qcc.passes.schedule.gemm.words import find_whole_words
from qcc.passes.schedule.reductions import SHORT_SUM

_STEPS_PER_ROW = 2  # the vector steps along K that repay one row's horizontal sums
_TABLE_REGISTERS = 9  # for decoding small floats
_SPARE_ALONG_K = 3  # registers for a row's words, a product and a constant


def choose_tile(context: Context, products: Sequence[Product]) -> Tile:
    """Return the tile with the fewest loads per product that leaves a register for each operand."""
    machine, facts, gemv_rows = context.machine, context.facts, context.tuning.gemv_rows
    codes = [o.value for product in products for o in product.column_operands if o.layout.group > 1]
    is_b_bound = all(map(context.is_bound, codes))
    live = max(_live_accumulators(product.kernel, facts, is_b_bound) for product in products)
    names = {name for product in products for name in product.instructions}
    has_tables = machine.bf16_dot in names
    temporaries = [dot.temporaries for dot in machine.dots if dot.name in names]
    spare = 1 + max([_TABLE_REGISTERS * has_tables, *temporaries])
    is_nested = all(outer_reductions(*product.kernel.args[1:]) for product in products)
    tiles = []
    for vectors in (4, 2):
        rows = min((machine.registers - spare - vectors) // (live * vectors), machine.tuning.max_mr)
        if vectors == 2 and is_nested:
            rows = max(rows, gemv_rows)  # if need be, with the outer accumulators in memory
        if rows:
            tiles.append(Tile(rows - rows % 2 * (rows > gemv_rows), vectors, vectors * machine.lanes))
    if has_tables:
        # Decoding is shared by as many rows as fit, but a single row needs a wide panel's accumulators.
        return Tile(tiles[-1].mr, tiles[0].vectors, tiles[0].nr, tiles[0].vectors // tiles[-1].vectors)
    # A stays in L1, and B comes from L2.
    return min(tiles, key=lambda tile: 2 / tile.mr + 1 / tile.vectors)


def _live_accumulators(kernel: Expr, facts: Facts, is_b_bound: bool) -> int:
    """Count the registers for each element of the tile. An outermost accumulator can stay in memory."""
    inner = outer_reductions(*kernel.args[1:])
    if shares_accumulator(kernel) or (len(inner) == 1 and (kernel.attr, kernel.type) == ("sum", F32)):
        return _live_accumulators(inner[0], facts, is_b_bound)  # a float sum's are on its stack
    if not inner:
        return 2 if kernel.kind is Kind.FOLD and kernel.attr.widen and kernel.attr.chain > 1 else 1
    is_deep = any(outer_reductions(*node.args[1:]) for node in inner)
    # After a short sum, the outer ones are needed so soon that they stay in registers.
    is_short = all(_is_integer_fold(node) and facts.range(node.args[0].hi).hi <= SHORT_SUM for node in inner)
    return 2 if is_deep or len(inner) > 1 or (is_short and is_b_bound) else 1


def _is_integer_fold(node: Expr) -> bool:
    return node.kind is Kind.FOLD and node.type == I32


def choose_variants(context: Context, tiled: Contraction) -> tuple[Variant, ...]:
    """Return one variant for every M, or a GEMV and a GEMM."""
    operands, machine, gemv_rows = tiled.column_operands, context.machine, context.tuning.gemv_rows
    mr, unit_axes = tiled.tile.mr if tiled.roles.rows else 1, context.unit_axes
    gemm = {own: choose_packing(context, tiled, own.value, own.layout) for own in operands if not own.stored}
    gemm |= {o: Packing.IN_PLACE if o.stored.is_direct else Packing.DECODED for o in operands if o.stored}
    general = Variant(gemm, edge_tiles(mr))

    kernels = [product.kernel for product in tiled.products]
    is_flat = all(map(_is_integer_fold, kernels))
    if is_flat and all(not o.stored and find_whole_words(o.value, o.layout, unit_axes) for o in operands):
        return _along_k(tiled, machine, mr), general
    in_registers = {Packing.DECODED: Packing.IN_PLACE, Packing.COPIED: Packing.UNPACKED}
    gemv = {operand: in_registers.get(packing, packing) for operand, packing in gemm.items()}
    if gemv == gemm or (not tiled.roles.rows and Packing.UNPACKED not in gemv.values()):
        return (Variant(gemv, edge_tiles(mr)),)
    short = edge_tiles(min(mr, gemv_rows))
    if is_flat and all(operand.stored and operand.layout.bits == 16 for operand in operands):
        short = tuple(range(mr, 0, -1))  # widening B takes as long as a row, and these microkernels are short
    if all(operand.stored for operand in operands) and any(map(_is_integer_fold, walk(*kernels))):
        return Variant(gemv, short, const(machine.tuning.gemv_rows_of_codes)), Variant(gemm, (mr,))
    return Variant(gemv, short, const(gemv_rows)), general


def edge_tiles(mr: int) -> tuple[int, ...]:
    """Return `mr`, and the smaller MRs that cover the rows left over."""
    return mr, *(count for count in (4, 2, 1) if count < mr)


def _along_k(tiled: Contraction, machine: Machine, mr: int) -> Variant:
    """Plan the GEMV that is vectorized along K.

    Each output needs a horizontal sum, so the largest M that uses it grows with K.
    """
    operands, gemv_rows = tiled.column_operands, machine.tuning.gemv_rows
    most = const(machine.tuning.gemv_rows_along_k)
    for layout in dict.fromkeys(operand.layout for operand in operands):
        length = layout.indices[0].hi
        repaid = maximum(length // (layout.group * machine.lanes * _STEPS_PER_ROW), gemv_rows)
        most = where(equal(length % layout.group, 0), minimum(most, repaid), 0)
    room = (machine.registers - _SPARE_ALONG_K) // machine.tuning.gemv_columns_along_k - 1
    return Variant(dict.fromkeys(operands, Packing.ALONG_K), edge_tiles(min(mr, room, gemv_rows)), most)


def choose_packing(context: Context, tiled: Contraction, value: Expr, layout: KLayout) -> Packing:
    """Pack by reading along whichever of N and K is contiguous in memory. A block's number does not count."""
    if not layout.indices:
        return Packing.COPIED
    k, unit_axes = layout.indices[-1], context.unit_axes
    in_block = replace(value, {k // size: ZERO for size in divisors_of(k, value) if size.kind is Kind.CONST})
    shuffled = sum(is_nearly_along(node, tiled.roles.column) for node in loads(value))
    is_along_k = (
        far_loads(in_block, k, unit_axes) < far_loads(value, tiled.roles.column, unit_axes) - shuffled
    )
    return Packing.TRANSPOSED if is_along_k else Packing.COPIED
