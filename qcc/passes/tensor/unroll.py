"""Write out short sums and dots, such as a stencil's, so that their weights stay in registers."""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from qcc.ir import traverse
from qcc.ir.expr import Expr, Kind, const, fma
from qcc.ir.tensor import Op, Stage, Statement
from qcc.ir.types import F32
from qcc.passes.access import is_float_dot, outer_reductions

_LONGEST = 7  # a longer reduction may be vectorized along its own index
LONGEST_UNROLLED_DOT = 8  # of floats, which is serial at any length
_MOST_NODES = 400


def unroll_reductions(op: Op, pinned: Collection[Statement] = ()) -> Op:
    def rule(stage: Stage) -> list[Stage]:
        found = {node: traverse.rewrite(node, _unrolled) for node in outer_reductions(stage.value)}
        whole = {node: own for node, own in found.items() if not outer_reductions(own)}
        return [replace(stage, value=traverse.replace(stage.value, whole)) if whole else stage]

    return op.map_stages(rule, pinned)


def _unrolled(node: Expr) -> Expr:
    if node.kind is not Kind.REDUCE or node.attr not in ("sum", "dot"):
        return node
    over, *operands = node.args
    length = over.hi.value - over.lo.value if over.lo.kind is over.hi.kind is Kind.CONST else 0
    longest = LONGEST_UNROLLED_DOT if is_float_dot(node) else _LONGEST
    if not 0 < length <= longest or length * len(list(traverse.walk(*operands))) > _MOST_NODES:
        return node
    places = [{over: const(over.lo.value + step)} for step in range(length)]
    terms = [[traverse.substitute(operand, place) for operand in operands] for place in places]
    if node.type == F32 and node.attr == "dot":
        return reduce(lambda total, factors: fma(factors[0], factors[1], total), terms, const(0, F32))
    return _tree([reduce(Expr.__mul__, factors) for factors in terms]) + 0


def _tree(terms: list[Expr]) -> Expr:
    """Add in the order of a float sum's partial sums."""
    return _tree(terms[::2]) + _tree(terms[1::2]) if terms[1:] else terms[0]
