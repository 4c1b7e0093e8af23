"""The vectors of a step go through a polynomial side by side.

One after the other, a chain's waiting operations would fill the CPU's queues before it saw the next chain.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from qcc.ir.expr import Expr, Kind
from qcc.ir.recursion import recursive
from qcc.ir.traverse import BINDERS
from qcc.passes.access import outer_nodes
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import is_long, lane_of, uses

_ABREAST = 4  # the cycles that a multiply-add takes
_LONG_CHAIN = 4


def vectors_abreast(emitter: Emitter, value: Expr, axis: Expr) -> int:
    """How many a step of the loop over `axis` should have."""
    if "abreast" in emitter.disabled or not is_long(emitter, axis):
        return 1
    has_function = any(node.kind is Kind.ELEMENTARY and uses(node, axis) for node in outer_nodes(value))
    return _ABREAST if has_function else 1


def lower_abreast(emitter: Emitter, values: Sequence[Expr]) -> None:
    if len(values) < 2 or "abreast" in emitter.disabled:
        return
    chains = [_multiply_adds(emitter, value) for value in values]
    if min(map(len, chains)) < _LONG_CHAIN:
        return
    emitter.features.add("chains abreast")
    for node in chain(*zip(*chains, strict=False)):
        # A temporary would be moved down to its one use.
        emitter.temporaries.discard(emitter.value(node).expr.attr)


def _multiply_adds(emitter: Emitter, value: Expr) -> list[Expr]:
    """Those that are still to be lowered, each after the ones that it needs."""
    found: list[Expr] = []
    seen: set[Expr] = set()

    @recursive
    def visit(node: Expr) -> None:
        if node in seen or lane_of(node) is None or emitter.recall(node) is not None:
            return
        seen.add(node)
        if (resolved := emitter.resolve(node)) is not node:
            visit(resolved)
        elif node.kind not in (Kind.INDEX, Kind.LOAD, *BINDERS):
            for arg in node.args:
                visit(arg)
            if node.kind is Kind.FMA:
                found.append(node)

    visit(value)
    return found
