"""The conditions under which a load is in range."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from qcc.ir.expr import TRUE, ZERO, Expr, Kind, load
from qcc.ir.facts import Facts
from qcc.ir.traverse import rewrite, walk


def _axes_in_range(node: Expr) -> Iterator[Expr]:
    for axis, subscript in enumerate(node.args):
        yield (ZERO <= subscript) & (subscript < node.tensor.extent(axis, node.args))  # noqa: SIM300


def in_range(node: Expr) -> Expr:
    return reduce(Expr.__and__, _axes_in_range(node), TRUE)


def guard_unproven(value: Expr, facts: Facts) -> Expr:
    """`value` with a guard on every load that `facts` cannot show to be in range."""

    def rule(node: Expr) -> Expr:
        if node.kind is Kind.LOAD and not facts.proves(in_range(node)):
            return load(node.tensor, *node.args, guarded=True)
        return node

    return rewrite(value, rule)


def guard_parts(value: Expr, whole: Expr, facts: Facts) -> Expr:
    """`value`, which stands for the load `whole`, with each of its own loads safe in fewer loops.

    A check of `whole` passes if any of its loops is empty, but those loads may be moved out of that loop.
    """
    axes = zip(whole.args, _axes_in_range(whole), strict=True)
    unproven = [subscript for subscript, condition in axes if not facts.proves(condition)]
    if not unproven:
        return value

    def rule(node: Expr) -> Expr:
        if node.kind is not Kind.LOAD or whole.free <= node.free or facts.proves(in_range(node)):
            return node
        is_chosen = not set(walk(*node.args)).isdisjoint(unproven)
        return load(node.tensor, *node.args, guarded=True) if is_chosen else node

    return rewrite(value, rule)
