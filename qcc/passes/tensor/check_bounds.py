"""Prove each subscript in range, or check it before any output changes.

Afterwards a load is safe wherever its own free indices are in range, once the checks before it have passed,
so later passes may evaluate both sides of a `where` and hoist out of loops.
"""

from collections.abc import Iterator
from dataclasses import replace

from qcc.ir.analysis.conditions import conjunction, disjunction, negation
from qcc.ir.analysis.existence import ever, guarded
from qcc.ir.expr import TRUE, Expr, Kind, index, where
from qcc.ir.facts import Facts
from qcc.ir.notation import format_expr
from qcc.ir.polynomial import sort_key
from qcc.ir.recursion import recursive
from qcc.ir.scopes import Scope, find_scopes
from qcc.ir.tensor import Check, Loop, Op, Stage, Statement
from qcc.ir.traverse import rewrite, substitute, walk
from qcc.ir.types import I64, IntType
from qcc.passes.access import mentioned
from qcc.passes.guards import subscript_limits
from qcc.passes.tensor.order_checks import checks_first, order_checks

_LONGEST_QUOTE = 80


def check_bounds(op: Op) -> Op:
    """Put a `Check` before each subscript that is not proven, and guard the loads that may be moved."""
    return order_checks(op.with_body(_checked(op)))


def _checked(op: Op) -> list[Statement]:
    facts = Facts(op)
    body: list[Statement] = []
    for statement in op.body:
        if isinstance(statement, Loop):
            body += checks_first(replace(statement, body=tuple(_checked(op.round_of(statement)))), facts)
            continue
        statement = _skip_unchosen_loops(statement)
        scopes = find_scopes(statement)
        body += _checks(statement, scopes, facts)
        body.append(_guard_exposed(statement, scopes, facts))
    return body


def _skip_unchosen_loops(statement: Stage | Check) -> Stage | Check:
    """Empty a reduction's range where it is not chosen, since its loaded bounds may be anything there."""
    scopes = find_scopes(statement)
    done: dict[Expr, Expr] = {}

    @recursive
    def visit(node: Expr) -> Expr:
        if node not in done:
            result = node.with_args(tuple([visit(arg) for arg in node.args]))
            bounds = node.args[0].args if node.kind is Kind.REDUCE and scopes[node].conditions else ()
            if any(part.kind is Kind.LOAD for part in mentioned(*bounds)):
                over = result.args[0]
                is_chosen = conjunction([visit(condition) for condition in scopes[node].conditions])
                gated = index(over.name, over.lo, where(is_chosen, over.hi, over.lo))
                result = result.with_args(tuple([substitute(arg, {over: gated}) for arg in result.args]))
            done[node] = result
        return done[node]

    return statement.map(visit)


def _not_empty(loops: tuple[Expr, ...] | frozenset[Expr]) -> list[Expr]:
    return [over.lo < over.hi for over in sorted(loops, key=sort_key)]


def _checks(statement: Stage | Check, scopes: dict[Expr, Scope], facts: Facts) -> Iterator[Check]:
    for node, scope in scopes.items():
        if node.kind is not Kind.LOAD or node.attr.guarded:
            continue
        given = [*scope.conditions, *_not_empty(scope.loops)]
        for axis, limits in enumerate(subscript_limits(node)):
            misses = [negation(limit) for limit in limits if not facts.proves(limit, given)]
            if misses:
                passes = facts.simplify(negation(ever(statement, scopes, node, disjunction(misses), facts)))
                if passes is not TRUE:
                    yield Check(passes, _message(node, axis), statement.origin)


def _message(access: Expr, axis: int) -> str:
    def as_written(node: Expr) -> Expr:
        is_widening = node.kind is Kind.CAST and node.type == I64 and isinstance(node.args[0].type, IntType)
        return node.args[0] if is_widening else node

    text = format_expr(rewrite(access.args[axis], as_written))
    quote = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
    name = access.tensor.name.partition(".")[0]  # without the number of an unrolled round
    return f"subscript `{quote}` is out of range for axis {axis} of {name}"


def _guard_exposed(statement: Stage | Check, scopes: dict[Expr, Scope], facts: Facts) -> Statement:
    """Guard the unproven loads that only a condition, or a loop that they do not mention, keeps in range."""
    done: dict[Expr, Expr] = {}
    for node in walk(*statement.expressions):
        result = node.with_args(tuple([done[arg] for arg in node.args]))
        if node.kind is Kind.LOAD and node.args:
            is_exposed = isinstance(statement, Check) or _is_exposed(node, scopes[node], facts)
            # The new node is the one to prove: a guard inside it may give a zero that the old could not.
            result = guarded(result) if is_exposed and not _is_safe(result, facts) else result
        done[node] = result
    return statement.map(done.__getitem__)


def _is_exposed(access: Expr, scope: Scope, facts: Facts) -> bool:
    return scope.is_ever_conditional or not all(map(facts.proves, _not_empty(scope.loops_ever - access.free)))


def _is_safe(access: Expr, facts: Facts) -> bool:
    given = _not_empty(access.free)
    return all(facts.proves(limit, given) for limits in subscript_limits(access) for limit in limits)
