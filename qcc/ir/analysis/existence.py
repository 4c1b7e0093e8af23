"""Asking whether a condition holds for some value of an index, with no loop where its ends decide."""

from __future__ import annotations

from qcc.ir.analysis.conditions import conjunction, conjuncts, disjunction, disjuncts
from qcc.ir.expr import FALSE, Expr, Kind, cast, load, reduce
from qcc.ir.facts import Facts
from qcc.ir.polynomial import Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.scopes import Scope, Use, operand_uses, statement_uses
from qcc.ir.tensor import Check, Stage
from qcc.ir.traverse import rewrite, substitute
from qcc.ir.types import I32, I64


def ever(statement: Stage | Check, scopes: dict[Expr, Scope], site: Expr, miss: Expr, facts: Facts) -> Expr:
    """Return whether the statement ever evaluates `site` where `miss` holds. Its loads are all guarded."""
    below = {site: miss}

    def through(uses: list[Use]) -> Expr:
        ways = []
        for node, loops, condition in uses:
            if node in below:
                way = conjunction([condition, below[node]])
                for over in reversed(loops):
                    way = for_some(over, way, facts)
                ways.append(way)
        return disjunction(ways)

    for node in scopes:
        if node is not site and (found := through(operand_uses(node))) is not FALSE:
            below[node] = found
    return rewrite(through(statement_uses(statement)), guarded)


def guarded(node: Expr) -> Expr:
    return load(node.tensor, *node.args, guarded=True) if node.kind is Kind.LOAD else node


def for_some(over: Expr, condition: Expr, facts: Facts) -> Expr:
    """Return whether `condition` holds for some value of `over`. Its loads must be safe anywhere."""
    if condition is FALSE:
        return FALSE
    direct = _Eliminator(over, facts).eliminate(condition)
    if direct is not None:
        return (over.lo < over.hi) & direct
    parts = conjuncts(condition)
    inner = conjunction([part for part in parts if over in part.free])
    return conjunction([*[part for part in parts if over not in part.free], _search(over, inner)])


def _search(over: Expr, condition: Expr) -> Expr:
    return reduce("max", over, cast(I32, condition)) > 0


class _Eliminator:
    def __init__(self, over: Expr, facts: Facts) -> None:
        self._over = over
        self._facts = facts
        self._done: dict[Expr, Expr | None] = {}

    def eliminate(self, condition: Expr) -> Expr | None:
        """Return the answer for a range that is not empty; None if it takes a loop."""
        if condition not in self._done:
            self._done[condition] = self._eliminate(condition) if self._over in condition.free else condition
        return self._done[condition]

    @recursive
    def _eliminate(self, condition: Expr) -> Expr | None:
        for split, join in ((disjuncts, disjunction), (conjuncts, conjunction)):
            parts = split(condition)
            if len(parts) > 1:
                if join is conjunction and sum([self._over in part.free for part in parts]) > 1:
                    return None
                answers = [answer for part in parts if (answer := self.eliminate(part)) is not None]
                return join(answers) if len(answers) == len(parts) else None
        if condition.kind not in (Kind.LT, Kind.LE) or condition.args[0].type != I64:
            return None
        left, right = map(Polynomial.of, condition.args)
        if not self._facts.is_exact(left) or not self._facts.is_exact(right):
            return None
        ends = self._highest_at(right - left)
        return disjunction([substitute(condition, {self._over: end}) for end in ends]) if ends else None

    def _highest_at(self, p: Polynomial) -> list[Expr]:
        """Return the ends at one of which `p` is highest; none if it is not known to be monotone."""
        first, last = self._over.lo, self._over.hi - 1
        moving = [atom for atom in p.atoms if self._over in atom.free]
        if not moving:
            return [first]
        linear = p.linear_in(moving[0])
        if len(moving) > 1 or linear is None or not self._is_monotone(moving[0]):
            return []
        if moving[0] is self._over and self._facts.is_exact(linear[0]):
            slope = self._facts.range(linear[0].to_expr())
            return [last] if slope.lo >= 0 else [first] if slope.hi <= 0 else [first, last]
        return [first, last]

    @recursive
    def _is_monotone(self, atom: Expr) -> bool:
        if atom.kind not in (Kind.FLOORDIV, Kind.MIN, Kind.MAX):
            return atom is self._over
        moving = [arg for arg in atom.args if self._over in arg.free]
        if len(moving) > 1 or (atom.kind is Kind.FLOORDIV and not self._is_plain_divisor(atom.args[1])):
            return False
        inner = Polynomial.of(moving[0])
        return self._facts.is_exact(inner) and bool(self._highest_at(inner))

    def _is_plain_divisor(self, divisor: Expr) -> bool:
        return self._over not in divisor.free and bool(self._facts.range(divisor).lo >= 0)
