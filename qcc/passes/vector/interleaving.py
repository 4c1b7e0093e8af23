"""Interleave the FMA chains of unrolled vectors, so that each hides the others' latency."""

from collections.abc import Sequence
from itertools import chain

from qcc.ir.expr import Expr, Kind
from qcc.ir.recursion import recursive
from qcc.ir.traverse import BINDERS
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.values import Values


def interleave(values: Values, nodes: Sequence[Expr]) -> None:
    chains = [_multiply_adds(values, node) for node in nodes] if len(nodes) > 1 else []
    for node in chain(*zip(*chains, strict=False)):
        # A temporary would be moved down to its one use.
        values.temporaries.discard(values.value(node).expr.attr)


def _multiply_adds(values: Values, root: Expr) -> list[Expr]:
    """Return the FMAs that have no value yet, each after the ones that it needs."""
    found: list[Expr] = []
    seen: set[Expr] = set()

    @recursive
    def visit(node: Expr) -> None:
        if node in seen or lane_of(node) is None or values.recall(node) is not None:
            return
        seen.add(node)
        if (resolved := values.resolve(node)) is not node:
            visit(resolved)
        elif node.kind not in (Kind.INDEX, Kind.LOAD, *BINDERS):
            for arg in node.args:
                visit(arg)
            if node.kind is Kind.FMA:
                found.append(node)

    visit(root)
    return found
