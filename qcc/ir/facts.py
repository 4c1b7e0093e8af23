"""What can be known about the expressions of an op: ranges, proofs and simpler forms.

Each answer holds wherever the expression's own free indices are within their bounds, its plain loads are in
range, and the op's `require`s are true. Nothing is assumed about loops that it does not mention.
"""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir.analysis.conditions import conjuncts, disjuncts
from qcc.ir.analysis.prover import Known, is_integer_comparison
from qcc.ir.analysis.range import Range
from qcc.ir.analysis.ranges import Ranges
from qcc.ir.analysis.requires import learn
from qcc.ir.analysis.simplifier import Simplifier
from qcc.ir.expr import FALSE, TRUE, Expr
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Op

__all__ = ["Facts", "Range"]


class Facts:
    """Answers are cached for each node, so keep one `Facts` for as long as the op's stages are the same."""

    def __init__(self, op: Op | None = None) -> None:
        self._ranges = Ranges(op)
        self._simplifier = Simplifier(self._ranges)
        self._proofs: dict[tuple[Expr, ...], bool] = {}
        if op and op.requires:
            learn(self._ranges, [check.condition for check in op.requires])

    def range(self, e: Expr) -> Range:
        if e in self._ranges.cache:
            return self._ranges.cache[e]
        return self._ranges.of(e)

    def simplify(self, e: Expr) -> Expr:
        """Return an expression with the same bits. An index stays that index, with simpler bounds.

        A load that comes to mention fewer indices is given a guard, if only their loops kept it in range.
        """
        if e in self._simplifier.cache:
            return self._simplifier.cache[e]
        return self._simplifier.simplify(e)

    def proves(self, condition: Expr, given: Sequence[Expr] = ()) -> bool:
        """Return whether `condition` is certainly true wherever all of `given` are."""
        key = (condition, *given)
        if key not in self._proofs:
            self._proofs[key] = self._prove(condition, given)
        return self._proofs[key]

    def is_exact(self, p: Polynomial) -> bool:
        """Return whether computing `p` in `i64` gives its true value, with no wrapping."""
        return self._ranges.prover.wrapping.is_exact(p)

    def _prove(self, condition: Expr, given: Sequence[Expr]) -> bool:
        goal = self.simplify(condition)
        if goal is TRUE:
            return True
        mentioned = sorted(condition.free, key=lambda over: over.attr[1])
        premises = [self.simplify(premise) for premise in (*given, *[i.lo < i.hi for i in mentioned])]
        truths = {part for premise in premises for part in conjuncts(premise)}
        return FALSE in truths or self._follows(goal, truths, self._ranges.prover.facts_of(premises))

    def _follows(self, goal: Expr, truths: set[Expr], known: Known) -> bool:
        for part in conjuncts(goal):
            options = disjuncts(part)
            if len(options) > 1 and part not in truths:
                holds = any([self._is_known(option, truths, known) for option in options])
            else:
                holds = self._is_known(part, truths, known)
            if not holds:
                return False
        return True

    def _is_known(self, goal: Expr, truths: set[Expr], known: Known) -> bool:
        return goal in truths or (is_integer_comparison(goal) and self._ranges.prover.compares(goal, known))
