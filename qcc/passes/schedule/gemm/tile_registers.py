"""Choose where a microkernel keeps its accumulators in tile registers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from qcc.ir.analysis.conditions import conjunction
from qcc.ir.expr import FALSE, Expr, Kind, const, equal, minimum
from qcc.ir.machine import TILE_GRID, TileInstruction
from qcc.ir.traverse import walk
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Contraction, Product
from qcc.passes.schedule.gemm.tiles import edge_tiles


class TileDots(NamedTuple):
    """Holds the instruction for each dot that may be long enough, and when all of those are."""

    instructions: Mapping[Expr, TileInstruction]
    when: Expr


def with_tile_registers(context: Context, tiled: Contraction) -> Contraction:
    """If a product can use tile registers, have the GEMM take all rows from one such tile on."""
    if all(find_tile_dots(context, tiled, own, own.kernel).when is FALSE for own in tiled.products):
        return tiled
    (*gemv, gemm), lanes = tiled.variants, context.machine.lanes
    gemv = [
        replace(own, most_rows=minimum(own.most_rows, lanes - 1)) for own in gemv if own.most_rows is not None
    ]
    variants = (*gemv, replace(gemm, heights=edge_tiles(tiled.tile.mr)))
    return replace(tiled, tile=tiled.tile._replace(mr=TILE_GRID * lanes), variants=variants)


def find_tile_dots(context: Context, tiled: Contraction, product: Product, kernel: Expr) -> TileDots:
    by_operands = {(own.dot, own.row_first): own for own in context.machine.tiles}
    found, conditions = {}, []
    # A tile's rows are one stride apart, and a window's are not.
    has_window = any(a.is_window and a.layout.group > 1 for own in tiled.products for a in own.row_operands)
    if tiled.roles.rows and not has_window and product.can_resume and context.allows("tile-registers"):
        for node in (node for node in walk(kernel) if node.kind is Kind.FOLD):
            instruction = by_operands.get((node.attr.intrinsic, tiled.row in node.args[2].free))
            if instruction and (condition := _repays(context, node.args[0].hi)) is not FALSE:
                found[node] = instruction
                conditions.append(condition)
    return TileDots(found, conjunction(conditions) if found else FALSE)


def _repays(context: Context, words: Expr) -> Expr:
    """Return when whole tiles gain more than the words that are left over lose."""
    depth = context.machine.lanes
    if words.free:  # only the last block is short
        words = const(int(min(context.facts.range(words).hi, 2 * depth)))
    return context.facts.simplify(equal(words, depth) | (words >= 2 * depth))
