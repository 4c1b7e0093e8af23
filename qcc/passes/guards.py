"""The conditions under which a load is in range."""

from __future__ import annotations

from functools import reduce

from qcc.ir.expr import TRUE, ZERO, Expr, Kind, load
from qcc.ir.facts import Facts
from qcc.ir.traverse import rewrite


def in_range(node: Expr) -> Expr:
    conditions = (
        (ZERO <= subscript) & (subscript < node.tensor.extent(axis, node.args))  # noqa: SIM300
        for axis, subscript in enumerate(node.args)
    )
    return reduce(Expr.__and__, conditions, TRUE)


def guard_unproven(value: Expr, facts: Facts) -> Expr:
    """`value` with a guard on every load that `facts` cannot show to be in range."""

    def rule(node: Expr) -> Expr:
        if node.kind is Kind.LOAD and not facts.proves(in_range(node)):
            return load(node.tensor, *node.args, guarded=True)
        return node

    return rewrite(value, rule)
