"""Find when plain loops finish a product before a GEMM has packed its B."""

from dataclasses import replace
from typing import NamedTuple

from qcc.ir.expr import ONE, Expr, cdiv
from qcc.passes.access import far_loads, outer_reductions
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.recognize import transposes_in_place
from qcc.passes.schedule.gemm.record import ColumnOperand, Contraction


class PlainCase(NamedTuple):
    """Holds when plain loops are faster, the same in words, and the context to plan them in."""

    condition: Expr
    reason: str
    context: Context


def find_plain_case(context: Context, tiled: Contraction) -> PlainCase | None:
    operands, plain = tiled.column_operands, replace(context, contractions={})
    if len(operands) != 1 or operands[0].stored or tiled.stage.axes[-1] is not tiled.roles.column:
        return None
    return _tiny_batch(plain, tiled, operands[0]) if tiled.roles.batch else _one_row(plain, tiled)


def _tiny_batch(context: Context, tiled: Contraction, b: ColumnOperand) -> PlainCase | None:
    if far_loads(b.value, tiled.roles.column, context.unit_axes):
        return None
    steps, vectors = tiled.row.hi * b.layout.words(), cdiv(tiled.roles.column.hi, context.machine.lanes)
    is_tiny = steps * b.layout.group * vectors <= context.tuning.tiny_product
    return PlainCase(is_tiny, "each product of the batch is tiny", context)


def _one_row(context: Context, tiled: Contraction) -> PlainCase | None:
    if tiled.roles.keys or not context.allows("one-row") or not context.is_long(tiled.products[0].over):
        return None
    dots = outer_reductions(tiled.stage.value)
    if not all(transposes_in_place(context, dot, tiled.roles.column) for dot in dots):
        return None
    return PlainCase(tiled.row.hi <= ONE, "there is one row", context.without("unroll-and-jam"))
