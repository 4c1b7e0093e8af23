"""Division by a value that all lanes share, as a product with its reciprocal and one exact correction.

The correction gives the correctly rounded quotient (Brisebarre, Muller and Raina, 2004) as long as nothing
overflows or underflows, so a vector that holds a zero or an extreme value is divided after all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, bitcast, const, equal, fma, intrinsic, unary, where
from qcc.ir.types import BOOL, I32
from qcc.passes.access import outer_nodes
from qcc.passes.lower.builder import Value
from qcc.passes.lower.lanes import Step, lane_of, uses

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

_LARGEST_DIVISOR = 2.0**60
# Adding the first to a float's bits sets the second just if its magnitude is in [2^-63, 2^65).
_EXPONENT_SHIFT, _IS_MODERATE = 1 << 29, 1 << 30


def spare_divisions(emitter: Emitter, values: Sequence[Expr], step: Step) -> None:
    """The divider works beside the other units, so it keeps one division for each value, and no more."""
    if not emitter.machine.divides_slowly or "reciprocal" in emitter.disabled or step.is_tail:
        return
    slow = [n for n in outer_nodes(*values) if n.kind in (Kind.DIV, Kind.SQRT) and lane_of(n) is not None]
    steady = [
        node
        for node in slow
        if node.kind is Kind.DIV and lane_of(node.args[1]) is None and not uses(node.args[1], step.counter)
    ]
    emitter.by_reciprocal.update(steady[: max(len(slow) - len(values), 0)])


def divide_by_reciprocal(emitter: Emitter, node: Expr) -> Value:
    emitter.features.add("reciprocal")
    x, divisor = node.args
    size = unary(Kind.ABS, divisor)
    wanted = where((size >= 1 / _LARGEST_DIVISOR) & (size <= _LARGEST_DIVISOR), const(_IS_MODERATE, I32), 0)
    is_extreme = emitter.value(equal(bitcast(I32, x) + _EXPONENT_SHIFT & wanted, 0))
    if (lane := lane_of(x)) is not None and not emitter.is_whole(lane):
        is_extreme = emitter.compute(Kind.AND, BOOL, is_extreme, emitter.active_lanes(lane))
    reciprocal = 1.0 / divisor
    estimate = x * reciprocal
    corrected = emitter.value(fma(fma(-estimate, divisor, x), reciprocal, estimate))
    exact = emitter.expr(x) / emitter.expr(divisor)
    quotient = emitter.let("quotient", corrected.expr, corrected.is_vector, mutable=True)
    emitter.emit(
        loops.If(intrinsic("any", BOOL, is_extreme.expr), (loops.Assign(quotient.expr.attr, exact),))
    )
    return quotient
