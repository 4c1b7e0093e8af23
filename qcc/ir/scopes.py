"""Where in a statement each node is evaluated: inside which loops, and under which conditions."""

from __future__ import annotations

from typing import NamedTuple

from qcc.ir.analysis.conditions import negation
from qcc.ir.expr import TRUE, Expr, Kind, load
from qcc.ir.tensor import Check, Stage
from qcc.ir.traverse import walk


class Use(NamedTuple):
    """`node` is evaluated for each value of `loops`, outermost first, where `condition` holds."""

    node: Expr
    loops: tuple[Expr, ...] = ()
    condition: Expr = TRUE


class Scope(NamedTuple):
    """What all the uses of a node have in common, and what any of them has."""

    conditions: tuple[Expr, ...] = ()
    loops: tuple[Expr, ...] = ()
    is_ever_conditional: bool = False
    loops_ever: frozenset[Expr] = frozenset()

    def inside(self, use: Use) -> Scope:
        if use.condition is TRUE and not use.loops:
            return self
        conditions = () if use.condition is TRUE else (use.condition,)
        return Scope(
            self.conditions + conditions,
            self.loops + use.loops,
            self.is_ever_conditional or bool(conditions),
            self.loops_ever.union(use.loops),
        )

    def merge(self, other: Scope) -> Scope:
        if other is self:
            return self
        return Scope(
            tuple([condition for condition in self.conditions if condition in other.conditions]),
            tuple([loop for loop in self.loops if loop in other.loops]),
            self.is_ever_conditional or other.is_ever_conditional,
            self.loops_ever | other.loops_ever,
        )


def operand_uses(node: Expr) -> list[Use]:
    """Return the uses of a node's operands. An index's bounds are evaluated where it is bound."""
    if node.kind is Kind.WHERE:
        test, chosen, otherwise = node.args
        return [Use(test), Use(chosen, (), test), Use(otherwise, (), negation(test))]
    if node.kind is Kind.REDUCE:
        over, *operands = node.args
        return [Use(over.lo), Use(over.hi), *[Use(operand, (over,)) for operand in operands]]
    return [] if node.kind is Kind.INDEX else [Use(arg) for arg in node.args]


def statement_uses(statement: Stage | Check) -> list[Use]:
    """Return the uses of a statement's expressions. The place that a scatter writes counts as a load."""
    if isinstance(statement, Check):
        return [Use(statement.condition)]
    axes, condition = statement.axes, statement.condition
    uses = [Use(axis.hi, axes[:position]) for position, axis in enumerate(axes)]
    uses += [Use(condition, axes), Use(statement.value, axes, condition)]
    if statement.is_scatter:
        uses.append(Use(load(statement.target, *statement.subscripts), axes, condition))
    return uses


def find_scopes(statement: Stage | Check) -> dict[Expr, Scope]:
    """Return the scope of each node that is evaluated, operands first."""
    scopes: dict[Expr, Scope] = {}

    def record(outer: Scope, uses: list[Use]) -> None:
        for use in uses:
            scope = outer.inside(use)
            scopes[use.node] = scopes[use.node].merge(scope) if use.node in scopes else scope

    roots = statement_uses(statement)
    record(Scope(), roots)
    nodes = list(walk(*[use.node for use in roots]))
    for node in reversed(nodes):
        if node in scopes:
            record(scopes[node], operand_uses(node))
    return {node: scopes[node] for node in nodes if node in scopes}
