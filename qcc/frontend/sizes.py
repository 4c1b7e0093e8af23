"""Whether two sizes are equal: as polynomials, or by the equations that an op requires.

This decides only which programs are accepted. It may pass over wrapping, since every subscript is still
proven in range or checked.
"""

from __future__ import annotations

import math

from qcc.ir.analysis.conditions import conjuncts
from qcc.ir.expr import FALSE, ZERO, Expr, Kind, const, convert, dim
from qcc.ir.polynomial import Polynomial, is_arithmetic, sort_key
from qcc.ir.recursion import recursive
from qcc.ir.traverse import walk
from qcc.ir.types import I32, I64

_WIDENED_THROUGH = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG, Kind.FLOORDIV, Kind.MOD, Kind.MIN, Kind.MAX)


class Equations:
    def __init__(self) -> None:
        self._solved: dict[Expr, Expr] = {}
        self._zeros: list[Expr] = []  # the equations that could not be solved for one name
        self._normal: dict[Expr, Expr] = {}

    def learn(self, condition: Expr) -> None:
        for left, right in _equalities(condition):
            zero = _primitive(self.polynomial(convert(I64, left) - convert(I64, right)))
            if solution := _solve(zero, dim(f"?{len(self._solved)}")):
                self._solved[solution[0]] = solution[1]
                self._normal.clear()
            else:
                self._zeros.append(zero.to_expr())

    def are_equal(self, a: Expr, b: Expr) -> bool:
        if a is b:
            return True
        rest = self.polynomial(a - b)
        pending = [self.polynomial(zero) for zero in self._zeros] if rest.terms else []
        while pending:
            if (zero := pending.pop()).terms:
                rest, *pending = [_eliminate(p, zero) for p in (rest, *pending)]
        return not rest.terms

    def polynomial(self, e: Expr) -> Polynomial:
        return Polynomial.of(self._normalize(e))

    def _normalize(self, e: Expr) -> Expr:
        if e not in self._normal:
            self._normal[e] = self._rewrite(e)
        return self._normal[e]

    @recursive
    def _rewrite(self, e: Expr) -> Expr:
        if e.kind is Kind.CAST and e.type == I64 and (inside := _widened_inside(e.args[0])) is not None:
            return self._normalize(inside)
        if e.kind is not Kind.INDEX:
            e = e.with_args(tuple([self._normalize(arg) for arg in e.args]))
        if e.type == I64 and e.kind in (Kind.FLOORDIV, Kind.MOD):
            a, b = e.args
            quotient = _quotient(Polynomial.of(a), Polynomial.of(b))
            return (
                quotient if e.kind is Kind.FLOORDIV else ZERO if Polynomial.of(b) == 0 else a - b * quotient
            )
        if not is_arithmetic(e) and e.kind is not Kind.INDEX:
            args = [Polynomial.of(arg).to_expr() if is_arithmetic(arg) else arg for arg in e.args]
            e = e.with_args(tuple(sorted(args, key=sort_key) if e.kind in (Kind.MIN, Kind.MAX) else args))
        return self._normalize(self._solved[e]) if e in self._solved else e


def plainest(size: Expr) -> Expr:
    """Return the number or the dimension that `size` comes to, as `K // 1` does; else `size` itself.

    Of a `where` whose condition is constant, only the chosen side is kept.
    """
    if size.kind is Kind.WHERE and size.args[0].kind is Kind.CONST:
        return plainest(size.args[2 if size.args[0] is FALSE else 1])
    if not size.args or any(node.kind is Kind.LOAD for node in walk(size)):
        return size
    simple = Equations().polynomial(size).to_expr()
    return size if simple.args else simple


def _widened_inside(e: Expr) -> Expr | None:
    """Return `i64(e)`, with the cast moved toward the leaves."""
    if e.type == I32 and e.kind in _WIDENED_THROUGH:
        return Expr(e.kind, I64, tuple([convert(I64, arg) for arg in e.args]))
    if e.type == I32 and e.kind is Kind.CAST and e.args[0].kind is Kind.FLOORDIV:
        return convert(I64, e.args[0])
    return const(e.value) if e.type == I32 and e.kind is Kind.CONST else None


def _equalities(condition: Expr) -> list[tuple[Expr, ...]]:
    return [e.args for e in conjuncts(condition) if e.kind is Kind.EQ and e.args[0].type in (I32, I64)]


def _quotient(a: Polynomial, b: Polynomial) -> Expr:
    if b == 0:
        return ZERO
    if not b.is_constant or b.constant < 0:
        return a.to_expr() // b.to_expr()
    divisor = b.constant
    whole = Polynomial({m: c // divisor for m, c in a.terms.items() if not m or c % divisor == 0})
    rest = a - whole * divisor
    if rest.is_constant:
        return whole.to_expr()
    common = math.gcd(divisor, *[c for m, c in rest.terms.items() if m])
    rest = Polynomial({m: c // common for m, c in rest.terms.items()})
    return whole.to_expr() + rest.to_expr() // (divisor // common)


def _primitive(p: Polynomial) -> Polynomial:
    common = math.gcd(*p.terms.values())
    return Polynomial({m: c // common for m, c in p.terms.items()})


def _eliminate(p: Polynomial, zero: Polynomial) -> Polynomial:
    monomial, coefficient = next(iter(zero.terms.items()))
    return _primitive(p * coefficient - zero * p.terms[monomial]) if monomial in p.terms else p


def _solve(zero: Polynomial, fresh: Expr) -> tuple[Expr, Expr] | None:
    """Solve `zero == 0` for one name, if possible. `K % 32 == 0` makes `K` 32 times `fresh`."""
    for atom in zero.atoms:
        sign = zero.terms.get((atom,))
        if sign not in (1, -1) or atom.kind is Kind.FLOORDIV:
            continue
        value = Polynomial.of(atom) - zero * sign
        if atom not in set(walk(*value.atoms)):
            return atom, value.to_expr()
        for divisor in value.terms.values():
            if divisor > 0 and value == Polynomial.of(atom // divisor) * divisor:
                return atom, fresh * divisor
    return None
