"""Build the conditions under which a load is in range, and guard the loads that may not be."""

from functools import reduce

from qcc.ir.analysis.existence import guarded
from qcc.ir.expr import TRUE, ZERO, Expr, Kind
from qcc.ir.facts import Facts
from qcc.ir.traverse import rewrite, walk


def subscript_limits(node: Expr) -> list[tuple[Expr, Expr]]:
    """Return the lower and the upper condition that each subscript of a load must meet."""
    return [(at >= ZERO, at < node.tensor.extent(axis, node.args)) for axis, at in enumerate(node.args)]


def in_range(node: Expr) -> Expr:
    return reduce(Expr.__and__, (lower & upper for lower, upper in subscript_limits(node)), TRUE)


def _is_unproven(node: Expr, facts: Facts) -> bool:
    return node.kind is Kind.LOAD and not facts.proves(in_range(node))


def guard_unproven(value: Expr, facts: Facts) -> Expr:
    """Guard every load in `value` that `facts` cannot prove to be in range."""
    return rewrite(value, lambda node: guarded(node) if _is_unproven(node, facts) else node)


def guard_parts(value: Expr, whole: Expr, facts: Facts) -> Expr:
    """Guard the loads that could be hoisted out of range in `value`, which replaces the load `whole`.

    A check of `whole` passes if any of its loops is empty, but those loads may be moved out of that loop.
    """
    axes = zip(whole.args, subscript_limits(whole), strict=True)
    unproven = [subscript for subscript, (lower, upper) in axes if not facts.proves(lower & upper)]
    if not unproven:
        return value

    def rule(node: Expr) -> Expr:
        may_stray = not whole.free <= node.free and _is_unproven(node, facts)
        return guarded(node) if may_stray and not set(walk(*node.args)).isdisjoint(unproven) else node

    return rewrite(value, rule)
