"""Taking conditions apart and putting them together."""

from __future__ import annotations

from collections.abc import Iterable

from qcc.ir.expr import FALSE, TRUE, Expr, Kind, binary, unary
from qcc.ir.types import BOOL, F32


def negation(condition: Expr) -> Expr:
    kind = condition.kind
    if kind is Kind.CONST:
        return FALSE if condition is TRUE else TRUE
    if kind is Kind.NOT:
        return condition.args[0]
    if kind in (Kind.EQ, Kind.NE):
        return binary(Kind.NE if kind is Kind.EQ else Kind.EQ, *condition.args)
    if kind in (Kind.LT, Kind.LE) and condition.args[0].type != F32:
        return binary(Kind.LE if kind is Kind.LT else Kind.LT, condition.args[1], condition.args[0])
    return unary(Kind.NOT, condition)


def _parts(condition: Expr, kind: Kind) -> tuple[Expr, ...]:
    """Return the operands of an AND or an OR in any form, or nothing if `condition` is not one."""
    if condition.kind is kind:
        return condition.args
    if condition.kind is Kind.NOT:
        return tuple(map(negation, _parts(condition.args[0], Kind.OR if kind is Kind.AND else Kind.AND)))
    if condition.kind is Kind.WHERE and condition.type == BOOL:
        test, chosen, otherwise = condition.args
        if kind is Kind.AND and otherwise is FALSE:
            return test, chosen
        if kind is Kind.OR and chosen is TRUE:
            return test, otherwise
    return ()


def _flatten(condition: Expr, kind: Kind) -> list[Expr]:
    seen: set[Expr] = set()
    leaves, stack = [], [condition]
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            parts = _parts(node, kind)
            stack.extend(reversed(parts))
            if not parts:
                leaves.append(negation(node.args[0]) if node.kind is Kind.NOT else node)
    return leaves


def conjuncts(condition: Expr) -> list[Expr]:
    return [leaf for leaf in _flatten(condition, Kind.AND) if leaf is not TRUE]


def disjuncts(condition: Expr) -> list[Expr]:
    return [leaf for leaf in _flatten(condition, Kind.OR) if leaf is not FALSE]


def conjunction(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in conditions:
        if condition is not TRUE:
            result = condition if result is TRUE else result & condition
    return result


def disjunction(conditions: Iterable[Expr]) -> Expr:
    result = FALSE
    for condition in conditions:
        if condition is not FALSE:
            result = condition if result is FALSE or result is condition else result | condition
    return result
