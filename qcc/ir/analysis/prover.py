"""Lower bounds of integer polynomials, by eliminating one atom at a time, innermost first.

A *fact* is a polynomial that is never negative. Facts come from what an atom is (an index has bounds, a
quotient lies near its dividend) and from conditions that are known to hold. The polynomials here have their
true values, with no wrapping, and their atoms may be of any integer type.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

from qcc.ir.analysis.conditions import conjuncts, negation
from qcc.ir.analysis.independence import Independence
from qcc.ir.analysis.integer_ranges import unbounded_range
from qcc.ir.analysis.range import Range
from qcc.ir.analysis.wrapping import Wrapping
from qcc.ir.expr import COMPARISONS, Expr, Kind
from qcc.ir.polynomial import MAX_DEGREE, MAX_TERMS, Polynomial, is_arithmetic, sort_key
from qcc.ir.recursion import recursive
from qcc.ir.traverse import walk
from qcc.ir.types import I32, I64, IntType

Known = tuple[Polynomial, ...]

# Limits on one search, past which intervals give the answer.
_STEPS = 300
_QUICK_STEPS = 16
_DEPTH = 20


def atom_polynomial(atom: Expr) -> Polynomial:
    return Polynomial({(atom,): 1})


def divide_terms(p: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Return `(q, r)` with `p == divisor * q + r`, where `q` comes from the terms that `divisor` divides."""
    if len(divisor.terms) != 1:
        return (Polynomial.of(1), Polynomial()) if p == divisor else (Polynomial(), p)
    ((factors, scale),) = divisor.terms.items()
    quotient, remainder = {}, {}
    for monomial, coefficient in p.terms.items():
        left = list(monomial)
        for factor in factors:
            if factor in left:
                left.remove(factor)
        if len(left) + len(factors) == len(monomial) and coefficient % scale == 0:
            quotient[tuple(left)] = coefficient // scale
        else:
            remainder[monomial] = coefficient
    return Polynomial(quotient), Polynomial(remainder)


class Prover:
    def __init__(
        self, range_of: Callable[[Expr], Range], values: dict[Expr, Polynomial], known: Known
    ) -> None:
        """`values` are atoms that equal polynomials of other atoms; `known` are facts that always hold."""
        self._range = range_of
        self._known = known
        self.wrapping = Wrapping(range_of)
        polynomials = (*known, *values.values())
        self._independence = Independence([*values, *[atom for p in polynomials for atom in p.atoms]])
        self._exact: dict[Expr, Polynomial] = dict(values)
        self._facts: dict[Expr, list[Polynomial]] = {}
        self._heights: dict[Expr, int] = {}
        self._bounds: dict[tuple[Polynomial, Known], int] = {}
        self._steps_left = 0

    def exact(self, e: Expr) -> Polynomial:
        """Return the value of an integer expression. What may wrap or saturate is an atom."""
        if e not in self._exact:
            self._exact[e] = atom_polynomial(e)
            if (expanded := self._expand(e)) is not None:
                self._exact[e] = expanded
        return self._exact[e]

    def lift(self, p: Polynomial) -> Polynomial:
        """Replace the atoms of `p` by their `exact` values."""
        for atom in {atom: None for monomial in p.terms for atom in monomial}:
            value = self.exact(atom)
            if (atom,) not in value.terms and len(value.terms) ** p.degree * len(p.terms) <= 8 * MAX_TERMS:
                p = p.substitute(atom, value)
        return p

    @recursive
    def _expand(self, e: Expr) -> Polynomial | None:
        if e.kind is Kind.CONST:
            return Polynomial.of(e.value)
        if is_arithmetic(e):
            p = Polynomial.of(e)
            return self.lift(p) if self.wrapping.is_exact(p) else None
        if e.kind is Kind.CAST and isinstance(e.type, IntType) and isinstance(e.args[0].type, IntType):
            return self.exact(e.args[0]) if self._range(e.args[0]).fits(e.type) else None
        if e.kind is Kind.FLOORDIV and e.args[1].kind is Kind.CONST and e.args[1].value > 0:
            # Under `require K % 32 == 0`, this writes `K // 2` and `cdiv(K, 32)` in terms of `K // 32`.
            whole, rest = divide_terms(self.exact(e.args[0]), Polynomial.of(e.args[1]))
            return whole + rest.constant // e.args[1].value if rest.is_constant else None
        if e.type == I32 and e.kind in (Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG):
            unbounded = unbounded_range(e.kind, 32, [self._range(arg) for arg in e.args])
            if unbounded is not None and unbounded.fits(I32):
                return _combine(e.kind, self.exact(e.args[0]), self.exact(e.args[-1]))
        return None

    def facts_of(self, conditions: Iterable[Expr]) -> Known:
        """Return what the integer comparisons among some true conditions say."""
        facts = []
        for part in [part for condition in conditions for part in conjuncts(condition)]:
            if is_integer_comparison(part) and part.kind is not Kind.NE:
                gap = self.exact(part.args[1]) - self.exact(part.args[0])
                facts += [gap, -gap] if part.kind is Kind.EQ else [gap - (part.kind is Kind.LT)]
        return tuple([fact for fact in dict.fromkeys(facts) if self.wrapping.interval(fact).lo < 0])

    def compares(self, comparison: Expr, given: Known = ()) -> bool:
        """Return whether an integer comparison is certainly true."""
        gap = self.exact(comparison.args[1]) - self.exact(comparison.args[0])
        if comparison.kind is Kind.EQ:
            return self.is_nonnegative(gap, given) and self.is_nonnegative(-gap, given)
        if comparison.kind is Kind.NE:
            return self.is_nonnegative(gap - 1, given) or self.is_nonnegative(-gap - 1, given)
        return self.is_nonnegative(gap - (comparison.kind is Kind.LT), given)

    def is_nonnegative(self, p: Polynomial, given: Known = ()) -> bool:
        interval = self.wrapping.interval(p)
        return bool(interval.lo >= 0 or (interval.hi >= 0 and self.lowest(p, given) >= 0))

    def bounds(self, p: Polynomial) -> tuple[int, int]:
        if self._independence.holds_for(p):
            return self.wrapping.interval(p)[:2]
        return self.lowest(p), -self.lowest(-p)

    def quick_range(self, p: Polynomial) -> Range:
        """Bound `p` by a short search, since this is asked of every subscript and of each part of it."""
        interval = self.wrapping.interval(p)
        if self._independence.holds_for(p):
            return interval
        return Range(self.lowest(p, (), _QUICK_STEPS), -self.lowest(-p, (), _QUICK_STEPS), interval.step)

    def lowest(self, p: Polynomial, given: Known = (), steps: int = _STEPS) -> int:
        """Return a number that `p` is never below."""
        outer, self._steps_left = self._steps_left, steps
        # Only a search from the full depth keeps a bound that it had no steps left to improve.
        bound = self._search(p, given + self._known, _DEPTH - (steps < _STEPS))
        self._steps_left = outer
        return bound

    def _search(self, p: Polynomial, known: Known, depth: int) -> int:
        # Dividing by the common factor is what rounds bounds to integers.
        scale = math.gcd(*[c for monomial, c in p.terms.items() if monomial])
        if not scale:
            return p.constant
        core = Polynomial({monomial: c // scale for monomial, c in p.terms.items() if monomial})
        key = (core, known)
        bound = self._bounds.get(key)
        if bound is None:
            bound = self.wrapping.interval(core).lo
            if depth and self._steps_left > 0:
                self._steps_left -= 1
                self._bounds[key] = bound
                bound = self._bounds[key] = max([bound, *self._eliminate(core, known, depth - 1)])
                if self._steps_left <= 0 and depth < _DEPTH:
                    del self._bounds[key]
        return scale * bound + p.constant

    @recursive
    def _eliminate(self, p: Polynomial, known: Known, depth: int) -> list[int]:
        """Return lower bounds from the innermost atom in which `p` is monotone."""
        if (not known or known == self._known) and self._independence.holds_for(p):
            return []
        atoms = p.atoms
        if not known and not any([self._atom_facts(atom) or atom.kind is Kind.WHERE for atom in atoms]):
            return []
        for atom in sorted(atoms, key=self._nesting, reverse=True):
            linear = p.linear_in(atom)
            sign = self._sign(linear[0], known, depth) if linear else 0
            if linear and sign:
                return list(self._bounds_through(p, atom, linear[0] * sign, sign, known, depth))
        return []

    def _sign(self, p: Polynomial, known: Known, depth: int) -> int:
        """Return 1 if `p` is never negative, -1 if it is never positive, else 0."""
        if self._search(p, known, depth) >= 0:
            return 1
        return -1 if self._search(-p, known, depth) >= 0 else 0

    def _bounds_through(
        self, p: Polynomial, atom: Expr, slope: Polynomial, sign: int, known: Known, depth: int
    ) -> Iterator[int]:
        """`p` grows with `sign * atom` at the rate `slope`: try each thing that bounds that from below."""
        needs_range = True
        own = self._atom_facts(atom)
        for fact in (*own, *known):
            linear = fact.linear_in(atom)
            if linear and linear[0].terms:
                others = tuple([other for other in known if other is not fact])
                if self._sign(linear[0], others, depth) == sign:
                    yield from self._cancel(p, slope, fact, linear[0] * sign, others, depth)
                    is_tight = atom.kind is not Kind.MOD and linear[0].is_constant and fact in own
                    needs_range = needs_range and not is_tight
        if cases := self._cases(atom, sign):
            yield min([self._search(p.substitute(atom, v), more + known, depth) for v, more in cases])
        if needs_range or (atom.kind is not Kind.INDEX and not atom.free):
            end = self._range(atom).lo if sign > 0 else self._range(atom).hi
            yield self._search(p.substitute(atom, Polynomial.of(end)), known, depth)

    def _cancel(
        self, p: Polynomial, slope: Polynomial, fact: Polynomial, rate: Polynomial, known: Known, depth: int
    ) -> list[int]:
        """Subtract a multiple of `fact`, whose own slope is `rate`, so that the atom goes."""
        if max(len(slope.terms) * len(fact.terms), len(rate.terms) * len(p.terms)) > MAX_TERMS:
            return []
        if rate.is_constant:
            return [-(-self._search(p * rate - slope * fact, known, depth) // rate.constant)]
        multiple, left = divide_terms(slope, rate)
        if not left.terms and self._search(multiple, known, depth) >= 0:
            return [self._search(p - multiple * fact, known, depth)]
        for guess in (1, 0, -1):
            # With `rate >= 0`, `rate * (p - guess + 1) > 0` shows that `p >= guess`.
            if self._search(rate * (p - guess + 1) - slope * fact, known, depth) > 0:
                return [guess]
        return []

    def _cases(self, atom: Expr, sign: int) -> list[tuple[Polynomial, Known]]:
        """Return the values of which `atom` takes one, each with what is known when it does."""
        if atom.kind is Kind.WHERE:
            test, chosen, otherwise = atom.args
            sides = ((chosen, test), (otherwise, negation(test)))
            return [(self.exact(side), self.facts_of([condition])) for side, condition in sides]
        if atom.kind is (Kind.MIN if sign > 0 else Kind.MAX):
            return [(self.exact(arg), ()) for arg in atom.args]
        return []

    def _atom_facts(self, atom: Expr) -> list[Polynomial]:
        """Return the facts that relate an atom to other atoms."""
        if atom not in self._facts:
            self._facts[atom] = []
            self._facts[atom] = [fact for fact in self._describe(atom) if fact.atoms not in ([atom], [])]
        return self._facts[atom]

    def _describe(self, atom: Expr) -> list[Polynomial]:
        value = atom_polynomial(atom)
        match atom.kind:
            case Kind.INDEX:
                return [value - self.exact(atom.lo), self.exact(atom.hi) - 1 - value]
            case Kind.MIN:
                return [self.exact(arg) - value for arg in atom.args]
            case Kind.MAX:
                return [value - self.exact(arg) for arg in atom.args]
            case Kind.FLOORDIV | Kind.MOD:
                return self._describe_division(atom)
            case Kind.XOR if atom.type == I64 and atom.args[1].kind is Kind.CONST and atom.args[1].value >= 0:
                # It stays in its block.
                size = 1 << atom.args[1].value.bit_length()
                if size > I32.max:
                    return []
                start = self.exact(atom.args[0] // size) * size
                return [value - start, start + (size - 1) - value]
            case Kind.REDUCE if atom.attr in ("argmax", "argmin"):
                end = self.exact(atom.args[0].hi)
                return [end - 1 - value] if self.is_nonnegative(end) else []
        return []

    def _describe_division(self, atom: Expr) -> list[Polynomial]:
        dividend, divisor = self.exact(atom.args[0]), self.exact(atom.args[1])
        remainder = dividend - divisor * self.exact(atom.args[0] // atom.args[1])
        if not self.is_nonnegative(divisor - 1, () if divisor.is_constant else self.nonempty(atom)):
            # A zero divisor gives zero.
            is_natural = self.is_nonnegative(divisor) and self.is_nonnegative(dividend)
            return [remainder] if is_natural and atom.kind is Kind.FLOORDIV else []
        if atom.kind is Kind.FLOORDIV:
            return [remainder, divisor - 1 - remainder]
        value = atom_polynomial(atom)
        return [divisor - 1 - value, remainder - value, value - remainder]

    def nonempty(self, e: Expr) -> Known:
        """Return the facts that the loops which `e` mentions are not empty."""
        return self.facts_of([over.lo < over.hi for over in sorted(e.free, key=sort_key)])

    def _nesting(self, atom: Expr) -> tuple[int, bool, int]:
        """Return a key that is larger for an atom than for those that its facts mention.

        A remainder goes before a quotient, which then stays whole: `16 * (k // 32) + k % 16` needs that.
        """
        if atom not in self._heights:
            for node in walk(atom, enter=lambda node: node not in self._heights):
                if node not in self._heights:
                    self._heights[node] = 1 + max([self._heights[arg] for arg in node.args], default=0)
        is_leaf = not self._atom_facts(atom) and atom.kind is not Kind.WHERE
        return (-1, False, 0) if is_leaf else (len(atom.free), atom.kind is Kind.MOD, self._heights[atom])


def is_integer_comparison(e: Expr) -> bool:
    return e.kind in COMPARISONS and isinstance(e.args[0].type, IntType)


def _combine(kind: Kind, left: Polynomial, right: Polynomial) -> Polynomial | None:
    if len(left.terms) * len(right.terms) > MAX_TERMS or left.degree + right.degree > MAX_DEGREE:
        return None
    if kind is Kind.NEG:
        return -left
    return left * right if kind is Kind.MUL else left + right if kind is Kind.ADD else left - right
