"""Polynomials over `i64` atoms: the canonical form of subscripts, bounds and sizes.

`Polynomial.of(e)` equals `e` modulo 2^64, so rewriting through it is always safe. Reasoning about order
also needs to know that nothing wraps, which is the prover's business.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from qcc.ir.expr import ZERO, Expr, Kind, const
from qcc.ir.traverse import walk
from qcc.ir.types import I64

Monomial = tuple[Expr, ...]

# A node that would expand beyond these is an atom.
MAX_TERMS = 128
MAX_DEGREE = 8

_RING = frozenset({Kind.CONST, Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG})
_keys: WeakKeyDictionary[Expr, tuple[Any, ...]] = WeakKeyDictionary()
# None stands for an atom, whose polynomial would keep its own key alive.
_expansions: WeakKeyDictionary[Expr, Polynomial | None] = WeakKeyDictionary()


def sort_key(e: Expr) -> tuple[Any, ...]:
    """An order on nodes that is the same in every process: dimensions, then indices by age, then the rest."""
    key = _keys.get(e)
    if key is None:
        for node in walk(e, enter=lambda node: node not in _keys):
            if node not in _keys:
                _keys[node] = _make_key(node)
        key = _keys[e]
    return key


def _make_key(node: Expr) -> tuple[Any, ...]:
    operands = tuple([_keys[arg] for arg in node.args])
    label = node.name if node.kind is Kind.INDEX else repr(node.attr)
    text = f"{node.kind.name} {node.type} {label} {[operand[2] for operand in operands]}"
    digest = zlib.crc32(text.encode(errors="replace"))
    if node.kind is Kind.DIM:
        return (0, label, digest, operands)
    if node.kind is Kind.INDEX:
        return (1, node.attr[1], digest, operands)
    return (2, 0, digest, operands)


def _monomial_key(monomial: Monomial) -> tuple[Any, ...]:
    return (not monomial, [sort_key(atom) for atom in reversed(monomial)])


class Polynomial:
    """`terms` maps each monomial, a sorted tuple of atoms, to a coefficient that is not zero. Immutable."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int] | None = None) -> None:
        self.terms: dict[Monomial, int] = {m: c for m, c in terms.items() if c} if terms else {}

    @staticmethod
    def of(e: Expr | int | Polynomial) -> Polynomial:
        if isinstance(e, Polynomial):
            return e
        if isinstance(e, int):
            return Polynomial({(): e})
        if _is_pending(e):
            for node in walk(e, enter=_is_pending):
                if _is_pending(node):
                    _expansions[node] = _expand(node)
        known = _expansions.get(e)
        return Polynomial({(e,): 1}) if known is None else known

    @property
    def constant(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def is_constant(self) -> bool:
        return len(self.terms) == (() in self.terms)

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    @property
    def atoms(self) -> list[Expr]:
        return sorted({atom for monomial in self.terms for atom in monomial}, key=sort_key)

    def linear_in(self, atom: Expr) -> tuple[Polynomial, Polynomial] | None:
        """`(slope, rest)` such that this is `slope * atom + rest`; None if a power of `atom` appears."""
        slope, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            others = tuple([factor for factor in monomial if factor is not atom])
            if len(others) == len(monomial):
                rest[monomial] = coefficient
            elif len(others) == len(monomial) - 1:
                slope[others] = coefficient
            else:
                return None
        return Polynomial(slope), Polynomial(rest)

    def substitute(self, atom: Expr, value: Polynomial) -> Polynomial:
        """Put `value` where `atom` is a factor. The insides of other atoms are left alone."""
        result = Polynomial()
        for monomial, coefficient in self.terms.items():
            term = Polynomial({tuple([factor for factor in monomial if factor is not atom]): coefficient})
            for _ in range(monomial.count(atom)):
                term *= value
            result += term
        return result

    def to_expr(self) -> Expr:
        """The canonical expression: terms of older indices first, so that partial sums can be hoisted."""
        terms = _wrapped(self).terms
        total: Expr | None = None
        for monomial in sorted(terms, key=lambda monomial: (terms[monomial] < 0, _monomial_key(monomial))):
            coefficient = terms[monomial]
            if total is None:
                total = _term(monomial, coefficient)
            elif coefficient < 0:
                total = total - _term(monomial, -coefficient)
            else:
                total = total + _term(monomial, coefficient)
        return ZERO if total is None else total

    def __add__(self, other: Polynomial | int) -> Polynomial:
        terms = dict(self.terms)
        for monomial, coefficient in Polynomial.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return Polynomial(terms)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __rsub__(self, other: int) -> Polynomial:
        return -self + other

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial({monomial: c * other for monomial, c in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=sort_key)) if left and right else left + right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial | int) and self.terms == Polynomial.of(other).terms

    def __hash__(self) -> int:
        return hash(self.constant if self.is_constant else frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return repr(self.to_expr())


def is_arithmetic(e: Expr) -> bool:
    """Whether `e` is one of the operations that polynomials are made of."""
    is_ring = e.kind in _RING or (e.kind is Kind.SHL and e.args[1].kind is Kind.CONST)
    return is_ring and e.type == I64


def _is_pending(e: Expr) -> bool:
    return is_arithmetic(e) and e not in _expansions


def _expand(node: Expr) -> Polynomial | None:
    if node.kind is Kind.CONST:
        return Polynomial({(): node.value})
    left, right = Polynomial.of(node.args[0]), Polynomial.of(node.args[-1])
    if node.kind is Kind.MUL:
        if len(left.terms) * len(right.terms) > MAX_TERMS or left.degree + right.degree > MAX_DEGREE:
            return None
        result = left * right
    elif node.kind is Kind.SHL:
        result = left * (1 << right.constant % 64)
    elif node.kind is Kind.NEG:
        result = -left
    else:
        result = left + right if node.kind is Kind.ADD else left - right
    return _wrapped(result) if len(result.terms) <= MAX_TERMS else None


def _wrapped(polynomial: Polynomial) -> Polynomial:
    if all(I64.min <= c <= I64.max for c in polynomial.terms.values()):
        return polynomial
    return Polynomial({m: (c - I64.min) % (1 << 64) + I64.min for m, c in polynomial.terms.items()})


def _term(monomial: Monomial, coefficient: int) -> Expr:
    if not monomial:
        return const(coefficient)
    product = monomial[0] if abs(coefficient) == 1 else coefficient * monomial[0]
    for atom in monomial[1:]:
        product = product * atom
    return -product if coefficient == -1 else product
