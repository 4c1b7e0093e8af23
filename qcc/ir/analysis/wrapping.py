"""Deciding that an `i64` polynomial does not wrap.

Intervals alone cannot show it for `i * D + d`, since each dimension may be 2^48. But sizes that are
multiplied count the elements of something that exists, so their product is taken to be small enough for
a factor of 32 bits. Loaded values and scalars get no such credit. Nor do the products of hashes, which
count nothing: a size times a large constant, and a high power of one size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from qcc.ir.analysis import integer_ranges
from qcc.ir.analysis.range import LARGEST_STEP, Range, step_of
from qcc.ir.expr import Expr, Kind
from qcc.ir.polynomial import Monomial, Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.types import I64

_MODEST_FACTOR = 1 << 33
_MODEST_DEGREE = 4
_SMALL = 1 << 16
_LARGEST_STRIDE = 1 << 24
_REPEAT_FACTOR = 1 << 18  # leaves room for a square matrix, but not for a cube


class _Weight(NamedTuple):
    """A magnitude of at most `factor` times a product of `degree` sizes, each one of `dims`."""

    factor: int
    degree: int = 0
    dims: frozenset[Expr] = frozenset()


class Wrapping:
    def __init__(self, range_of: Callable[[Expr], Range]) -> None:
        self._range = range_of
        self._weights: dict[Expr, _Weight] = {}

    def interval(self, p: Polynomial) -> Range:
        """Return the range of `p` over the unbounded integers, with its atoms taken as independent."""
        lo = hi = 0
        step = LARGEST_STEP
        for monomial, coefficient in p.terms.items():
            term = self._product(monomial)
            ends = (term.lo * coefficient, term.hi * coefficient)
            lo, hi = lo + ends[coefficient < 0], hi + ends[coefficient > 0]
            step = min(step, term.step * step_of(coefficient))
        return Range(lo, hi, step)

    def _product(self, monomial: tuple[Expr, ...]) -> Range:
        if len(monomial) < 2:
            return self._range(monomial[0]) if monomial else Range(1, 1, 1)
        first = self._range(monomial[0])
        if monomial[0] is monomial[1]:
            return integer_ranges.multiply(integer_ranges.square(first), self._product(monomial[2:]))
        return integer_ranges.multiply(first, self._product(monomial[1:]))

    def is_exact(self, p: Polynomial) -> bool:
        """Return whether computing `p` in `i64` gives its true value."""
        if self.interval(p).fits(I64):
            return True
        weight = self._weigh(p)
        return weight.factor <= _MODEST_FACTOR and weight.degree <= _MODEST_DEGREE

    @recursive
    def _weigh(self, p: Polynomial) -> _Weight:
        terms = [self._weigh_term(monomial, abs(coefficient)) for monomial, coefficient in p.terms.items()]
        return _joined(terms, sum(term.factor for term in terms))

    def _weigh_term(self, monomial: Monomial, coefficient: int) -> _Weight:
        factor, degree, dims = _Weight(coefficient)
        for weight in map(self._weigh_atom, monomial):
            factor *= weight.factor * (1 if dims.isdisjoint(weight.dims) else _REPEAT_FACTOR)
            degree, dims = degree + weight.degree, dims | weight.dims
        return _Weight(I64.max if degree and coefficient > _LARGEST_STRIDE else factor, degree, dims)

    def _weigh_atom(self, atom: Expr) -> _Weight:
        if atom not in self._weights:
            weight = _Weight(self._range(atom).magnitude)
            if weight.factor > _SMALL and (sources := _sources(atom)):
                weights = [self._weigh(Polynomial.of(source)) for source in sources]
                derived = _joined(weights, max(own.factor for own in weights))
                weight = derived if derived.factor < weight.factor else weight
            self._weights[atom] = _Weight(1, 1, frozenset({atom})) if atom.kind is Kind.DIM else weight
        return self._weights[atom]


def _joined(weights: list[_Weight], factor: int) -> _Weight:
    degree = max([weight.degree for weight in weights], default=0)
    return _Weight(factor, degree, frozenset[Expr]().union(*[weight.dims for weight in weights]))


def _sources(atom: Expr) -> tuple[Expr, ...]:
    """Return operands of which one is at least as large as `atom`."""
    match atom.kind:
        case Kind.INDEX | Kind.MIN | Kind.MAX | Kind.ABS:
            return atom.args
        case Kind.FLOORDIV | Kind.SHR:
            return atom.args[:1]
        case Kind.MOD | Kind.WHERE:
            return atom.args[1:]
    return ()
