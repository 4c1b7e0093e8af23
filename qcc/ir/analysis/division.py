"""Quotients and remainders of `i64` polynomials: what tiling and splitting leave in subscripts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from qcc.ir.analysis.prover import Prover, atom_polynomial, divide_terms
from qcc.ir.expr import Expr, Kind, const
from qcc.ir.polynomial import Polynomial
from qcc.ir.types import I64


class _Division(NamedTuple):
    quotient: Polynomial
    remainder: Polynomial


def simplify_division(e: Expr, prover: Prover) -> Expr:
    """Move as much as possible out from under a FLOORDIV or a MOD."""
    dividend, divisor = Polynomial.of(e.args[0]), Polynomial.of(e.args[1])
    is_exact = prover.wrapping.is_exact
    if not is_exact(dividend) or not is_exact(divisor):
        return e
    if not divisor.is_constant:
        result = _by_variable(dividend, divisor, prover)
    else:
        result = _by_constant(dividend, divisor.constant, prover) if divisor.constant > 0 else None
    return e if result is None else (result.remainder if e.kind is Kind.MOD else result.quotient).to_expr()


def _as_it_is(p: Polynomial, divisor: Polynomial | int, prover: Prover) -> _Division | None:
    if not prover.wrapping.is_exact(p):
        return None
    left, right = p.to_expr(), Polynomial.of(divisor).to_expr()
    return _Division(atom_polynomial(left // right), atom_polynomial(left % right))


def _by_variable(p: Polynomial, divisor: Polynomial, prover: Prover) -> _Division | None:
    whole, rest = divide_terms(p, divisor)
    left, size = prover.lift(rest), prover.lift(divisor)
    if prover.is_nonnegative(left) and prover.is_nonnegative(size - 1 - left):
        return _Division(whole, rest)
    if whole.terms and prover.is_nonnegative(size - 1) and (inner := _as_it_is(rest, divisor, prover)):
        return _Division(whole + inner.quotient, inner.remainder)
    return None


def _split(p: Polynomial, divisor: int) -> _Division:
    """Return the terms that `divisor` divides, and the rest, whose constant is in `0..divisor`."""
    whole = {monomial: c // divisor for monomial, c in p.terms.items() if monomial and not c % divisor}
    rest = {monomial: c for monomial, c in p.terms.items() if monomial and c % divisor}
    whole[()], rest[()] = divmod(p.constant, divisor)
    return _Division(Polynomial(whole), Polynomial(rest))


def _settled(p: Polynomial, divisor: int, prover: Prover) -> _Division | None:
    """Return the answer, if what `divisor` does not divide stays between two of its multiples."""
    whole, rest = _split(p, divisor)
    for start in _starts(rest, divisor):
        offset = rest.plus(start, -divisor)
        lo, hi = prover.bounds(prover.lift(offset))
        if lo // divisor == hi // divisor:
            return _Division(whole + start + lo // divisor, offset - lo // divisor * divisor)
    return None


def _starts(p: Polynomial, divisor: int) -> Iterator[Polynomial]:
    """Yield zero, and then the quotient with each index at its lower bound, if that is not constant."""
    yield Polynomial()
    for atom in p.atoms:
        if atom.kind is Kind.INDEX and atom.lo.kind is not Kind.CONST:
            p = p.substitute(atom, Polynomial.of(atom.lo))
    if (start := _split(p, divisor).quotient).terms:
        yield start


def _by_constant(p: Polynomial, divisor: int, prover: Prover) -> _Division | None:
    if settled := _settled(p, divisor, prover):
        return settled
    whole, rest = _split(p, divisor)
    result = _in_two_steps(rest, divisor, prover) or _as_it_is(rest, divisor, prover)
    if result is None:
        return None
    quotient = _merged_quotient(rest, divisor, prover) or result.quotient
    return _Division(whole + quotient, _merged_remainder(rest, divisor, prover) or result.remainder)


def _in_two_steps(p: Polynomial, divisor: int, prover: Prover) -> _Division | None:
    """Divide by a factor first: `(16 * v + lane) // 128` is `v // 8`."""
    factors = {math.gcd(divisor, c) for monomial, c in p.terms.items() if monomial} - {1}
    for factor in sorted(factors, reverse=True):
        first = _settled(p, factor, prover)
        if first and (second := _by_constant(first.quotient, divisor // factor, prover)):
            return _Division(second.quotient, second.remainder * factor + first.remainder)
    return None


def _inner_divisor(atom: Expr, kind: Kind) -> int:
    """Return the positive constant by which `atom` divides, if it is of this kind; else 0."""
    return max(atom.args[1].value, 0) if atom.kind is kind and atom.args[1].kind is Kind.CONST else 0


def _merged_quotient(p: Polynomial, divisor: int, prover: Prover) -> Polynomial | None:
    """`a // 4 // 8` is `a // 32`, and `a % 32 // 16` is `a // 16 % 2`."""
    atoms = p.atoms
    if len(atoms) != 1 or p - p.constant != atom_polynomial(atoms[0]):
        return None
    atom = atoms[0]
    if (inner := _inner_divisor(atom, Kind.FLOORDIV)) and inner * divisor <= I64.max:
        dividend = Polynomial.of(atom.args[0])
        merged = _as_it_is(dividend + inner * p.constant, inner * divisor, prover)
        return merged.quotient if merged and prover.wrapping.is_exact(dividend) else None
    if (inner := _inner_divisor(atom, Kind.MOD)) and inner % divisor == 0 and not p.constant:
        return atom_polynomial(atom.args[0] // divisor % (inner // divisor))
    return None


def _merged_remainder(p: Polynomial, divisor: int, prover: Prover) -> Polynomial | None:
    """`a % 32 % 16` is `a % 16`."""
    for monomial, coefficient in p.terms.items():
        inner = _inner_divisor(monomial[0], Kind.MOD) if len(monomial) == 1 else 0
        if inner and inner * coefficient % divisor == 0:
            dividend = Polynomial.of(monomial[0].args[0])
            merged = _as_it_is(p + (dividend - atom_polynomial(monomial[0])) * coefficient, divisor, prover)
            if merged and prover.wrapping.is_exact(dividend):
                return merged.remainder
    return None


def recombined(p: Polynomial) -> Polynomial:
    """`32 * (a // 32) + a % 32` is `a`."""
    for atom in p.atoms:
        if (divisor := _inner_divisor(atom, Kind.MOD)) and (quotient := atom.args[0] // divisor) in p.atoms:
            joined = p.substitute(atom, Polynomial.of(atom.args[0]) - atom_polynomial(quotient) * divisor)
            if quotient not in joined.atoms:
                p = joined
    return p


def split_bitwise(e: Expr, prover: Prover) -> Expr | None:
    """Apply an `&` or a `^` with a constant apart to a block's start and to its index, such as a lane."""
    if e.type != I64 or (mask := e.args[1]).kind is not Kind.CONST:
        return None
    position = Polynomial.of(e.args[0])
    span, low = 1 << mask.value.bit_length(), position.constant
    if mask.value > 0 and all([count % span == 0 for term, count in position.terms.items() if term]):
        return const(low & mask.value) if e.kind is Kind.AND else e.args[0] + ((low ^ mask.value) - low)
    for within in (atom for atom in position.atoms if atom.kind is Kind.INDEX):
        lo, hi = prover.bounds(atom_polynomial(within))
        size = 1 << hi.bit_length()
        blocks, rest = _split(position, size)
        if lo >= 0 and blocks.terms and rest == atom_polynomial(within):
            start = e.with_args(((blocks * size).to_expr(), const(mask.value & -size)))
            return start + e.with_args((within, const(mask.value & size - 1)))
    return None
