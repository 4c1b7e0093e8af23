"""The register tile of a contraction: its kernel, copied for each row and each vector of columns."""

from __future__ import annotations

from qcc.ir import loops
from qcc.ir.expr import Expr, const, load
from qcc.ir.loops import Transfer
from qcc.passes.contraction.plan import Contraction, Product
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.folds import fold
from qcc.passes.lower.lanes import Span, lane_index, rebind
from qcc.passes.lower.reads import split_offset


def lower_tile(
    emitter: Emitter, tiled: Contraction, product: Product, kernel: Expr, height: int, steps: Span | None
) -> None:
    """Computes `height` rows from `tiled.row` on. With `steps`, it adds only those to the sums so far."""
    lanes, tile = emitter.machine.lanes, tiled.tile
    lane = lane_index(const(lanes))
    points = [
        (tiled.row + row, lane + vector * lanes) for row in range(height) for vector in range(tile.vectors)
    ]
    with emitter.routine(f"{tiled.stage.target.name}_tile_{height}x{tile.columns}"):
        copies = [rebind(kernel, {tiled.row: row, tiled.panel_column: column}) for row, column in points]
        sums = [load(product.sums, row, tiled.panel * tile.columns + column) for row, column in points]
        totals = emitter.values(copies) if steps is None else fold(emitter, copies, sums, steps)
        place = emitter.placement(product.sums)
        for at, total in zip(sums, totals, strict=True):
            offset = emitter.offset(split_offset(place.offset(at.args))[0])
            value = total.expr if total.is_vector else loops.splat(total.expr)
            emitter.emit(loops.Write(Transfer(place.buffer, place.element, True), offset.expr, value))
