"""Telling when the ranges of a polynomial's atoms say all that a search could find."""

from __future__ import annotations

from collections.abc import Iterable

from qcc.ir.expr import Expr, Kind
from qcc.ir.polynomial import Polynomial, is_arithmetic
from qcc.ir.traverse import walk

_DIVISIONS = frozenset({Kind.FLOORDIV, Kind.MOD})
_MONOTONE = frozenset({Kind.INDEX, Kind.MIN, Kind.MAX})
_UNKNOWNS = frozenset({Kind.INDEX, Kind.DIM, Kind.LOAD})


class Independence:
    def __init__(self, related: Iterable[Expr]) -> None:
        """`related` are the atoms that `require`s tie to each other."""
        self._unknowns: dict[Expr, frozenset[Expr]] = {}
        self._tight: dict[Expr, bool] = {}
        self._related = frozenset[Expr]().union(*[self._unknowns_in(atom) for atom in related])

    def holds_for(self, p: Polynomial) -> bool:
        """Return whether `p` is a sum of unrelated atoms whose own ranges are tight."""
        seen: frozenset[Expr] = frozenset()
        for monomial in p.terms:
            if not monomial:
                continue
            atom = monomial[0]
            unknowns = self._unknowns_in(atom)
            if len(monomial) > 1 or not self._tight[atom] or not seen.isdisjoint(unknowns):
                return False
            if not self._related.isdisjoint(unknowns):
                if not atom.free:
                    return False
                unknowns |= self._related
            seen |= unknowns
        return True

    def _unknowns_in(self, e: Expr) -> frozenset[Expr]:
        if e not in self._unknowns:
            for node in walk(e, enter=lambda node: node not in self._unknowns):
                if node not in self._unknowns:
                    is_unknown = node.kind in _UNKNOWNS or (not node.args and node.kind is not Kind.CONST)
                    own = frozenset([node] if is_unknown else [])
                    self._unknowns[node] = own.union(*[self._unknowns[arg] for arg in node.args])
                    self._tight[node] = self._has_tight_range(node)
        return self._unknowns[e]

    def _has_tight_range(self, e: Expr) -> bool:
        if e.kind in _MONOTONE or (e.kind in _DIVISIONS and e.args[1].kind is Kind.CONST):
            return all([self._tight[arg] for arg in e.args])
        # The range of arithmetic has been through a search already.
        return e.kind is Kind.LOAD or not e.args or is_arithmetic(e)
