"""Division by a value that all lanes share, as a product with its reciprocal and one exact correction.

The correction gives the correctly rounded quotient (Brisebarre, Muller and Raina, 2004) as long as nothing
overflows or underflows, so a vector that holds a zero or an extreme value is divided after all.
"""

from collections.abc import Sequence

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, bitcast, const, equal, fma, intrinsic, unary, where
from qcc.ir.types import BOOL, I32
from qcc.passes.access import outer_nodes
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.values import Values

_LARGEST_DIVISOR = 2.0**60
# Adding the first to a float's bits sets the second just if its magnitude is in [2^-63, 2^65).
_EXPONENT_SHIFT, _IS_MODERATE = 1 << 29, 1 << 30


def mark_reciprocals(values: Values, roots: Sequence[Expr], count: int, counter: Expr | None) -> None:
    """Mark `count` divisions for each of `roots`, of those whose divisor is the same in every step."""
    vectors = [node for node in outer_nodes(*roots) if node.kind is Kind.DIV and lane_of(node) is not None]
    steady = [node for node in vectors if lane_of(node.args[1]) is None and counter not in node.args[1].free]
    values.by_reciprocal.update(steady[: count * len(roots)])


def divide_by_reciprocal(values: Values, node: Expr) -> Value:
    x, divisor = node.args
    size = unary(Kind.ABS, divisor)
    wanted = where((size >= 1 / _LARGEST_DIVISOR) & (size <= _LARGEST_DIVISOR), const(_IS_MODERATE, I32), 0)
    is_extreme = values.expr(equal(bitcast(I32, x) + _EXPONENT_SHIFT & wanted, 0))
    reciprocal = 1.0 / divisor
    estimate = x * reciprocal
    corrected = values.value(fma(fma(-estimate, divisor, x), reciprocal, estimate))
    exact = values.expr(x) / values.expr(divisor)
    quotient = values.let("quotient", corrected.expr, corrected.is_vector, mutable=True)
    values.emit(loops.If(intrinsic("any", BOOL, is_extreme), (loops.Assign(quotient.expr.attr, exact),)))
    return quotient
