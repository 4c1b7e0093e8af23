"""Emit a serial float sum, whose 32 partial sums are too many for registers.

They are computed one at a time, in the order of the leaves of their tree, and a stack holds the subtrees.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from qcc.ir import loops
from qcc.ir.expr import ZERO, Expr, cast, cdiv, const, index, maximum, minimum
from qcc.ir.traverse import rebind
from qcc.ir.types import F32, I32, I64
from qcc.passes.access import PARTIAL_SUMS, interval, outer_reductions
from qcc.passes.legalize.primitives import lookup
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.values import Values


def partial_sums(values: Values, nodes: Sequence[Expr]) -> list[Value]:
    values.selected.add("partial sums in memory")
    over, lanes = nodes[0].args[0], values.machine.lanes
    count = values.facts.simplify(minimum(maximum(over.hi, 0), PARTIAL_SUMS))
    (fewest, most), size = interval(count, values.facts), len(nodes) * lanes
    stack = values.local("subtrees", F32, max(most.bit_length(), 1) * size)
    top = values.let("top", ZERO, mutable=True)
    totals = [values.let("sum", const(0, F32), lane_of(node) is not None, mutable=True) for node in nodes]
    slots = [
        (loops.MemoryAccess(stack, F32, t.is_vector), top.expr + n * lanes) for n, t in enumerate(totals)
    ]
    step, leaf = index("step", 0, count), index(over.name, 0, count)
    entry = cast(I64, lookup("tree", I32, _table(fewest, most), (count - fewest) * most + step))
    with values.unless_empty(step), values.loop(step):
        with values.when(step > 0):
            for total, slot in zip(totals, slots, strict=True):
                values.emit(loops.Write(*slot, total.expr))
            values.assign(top, top.expr + size)
        values.bind(leaf, entry % PARTIAL_SUMS)
        _partial_sum(values, nodes, totals, leaf)
        with values.counting("merge", ZERO, values.expr(entry // PARTIAL_SUMS)):
            values.assign(top, top.expr - size)
            for total, slot in zip(totals, slots, strict=True):
                values.assign(total, total.expr + loops.read(*slot))
    return [values.let("sum", total.expr + 0.0, total.is_vector) for total in totals]  # never -0


def _partial_sum(values: Values, nodes: Sequence[Expr], totals: Sequence[Value], leaf: Expr) -> None:
    def terms(position: Expr) -> list[Value]:
        return values.together([rebind(node.args[1], {node.args[0]: position}) for node in nodes])

    length = nodes[0].args[0].hi
    is_short = values.facts.range(length).hi <= PARTIAL_SUMS
    # Peeling the first term saves an addition, but would double the loops inside it.
    peeled = int(is_short or not outer_reductions(*(node.args[1] for node in nodes)))
    for total, start in zip(totals, terms(leaf) if peeled else [None] * len(totals), strict=True):
        values.assign(total, start.expr if start else const(0, F32))
    if not is_short:
        with values.loop(turn := index("turn", peeled, cdiv(maximum(length - leaf, 1), PARTIAL_SUMS))):
            for total, term in zip(totals, terms(turn * PARTIAL_SUMS + leaf), strict=True):
                values.assign(total, total.expr + term.expr)


@cache
def _table(fewest: int, most: int) -> list[int]:
    """Return each step's leaf and merges, for each count of leaves."""

    def steps(count: int, first: int = 0, stride: int = 1, merges: int = 0) -> Iterator[int]:
        if first + stride >= count:
            yield first + merges * PARTIAL_SUMS
        else:
            yield from steps(count, first, 2 * stride, 0)
            yield from steps(count, first + stride, 2 * stride, merges + 1)

    rows = ([*steps(count), *[0] * most][:most] for count in range(fewest, most + 1))
    return [entry for row in rows for entry in row] or [0]
