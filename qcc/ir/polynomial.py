"""Polynomials over `i64` atoms: the canonical form of subscripts, bounds and sizes.

`Polynomial.of(e)` equals `e` modulo 2^64, so rewriting through it is always safe. Reasoning about order
also needs to know that nothing wraps, which is the prover's business.
"""

from __future__ import annotations

import zlib
from typing import Any

from qcc.ir.expr import ZERO, Expr, Kind, const
from qcc.ir.traverse import walk
from qcc.ir.types import I64

Monomial = tuple[Expr, ...]

# A node that would expand beyond these is an atom.
MAX_TERMS = 128
MAX_DEGREE = 8

_RING = frozenset({Kind.CONST, Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG})
_SHL, _CONST = Kind.SHL, Kind.CONST
_ATOM = object()  # the expansion of an atom, whose polynomial would keep it alive


def sort_key(e: Expr) -> tuple[Any, ...]:
    """Order nodes alike in every process: dimensions, then indices by age, then the rest."""
    if e.order is None:
        for node in walk(e, enter=lambda node: node.order is None):
            if node.order is None:
                node.order = _make_key(node)
    return e.order  # type: ignore[no-any-return]


def _make_key(node: Expr) -> tuple[Any, ...]:
    operands = tuple([arg.order for arg in node.args])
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

    def __init__(self, terms: dict[Monomial, int] | None = None) -> None:
        """Keep `terms`, which the caller must not change again."""
        if terms and 0 in terms.values():
            terms = {monomial: c for monomial, c in terms.items() if c}
        self.terms = terms or {}

    @staticmethod
    def of(e: Expr | int | Polynomial) -> Polynomial:
        if not isinstance(e, Expr):
            return e if isinstance(e, Polynomial) else Polynomial({(): e})
        if e.expansion is None:
            is_next = not any([_is_pending(arg) for arg in e.args])
            for node in (e,) if is_next else walk(e, enter=_is_pending):
                if node.expansion is None:
                    node.expansion = (is_arithmetic(node) and _expand(node)) or _ATOM
        return Polynomial({(e,): 1}) if e.expansion is _ATOM else e.expansion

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
        atoms = {atom for monomial in self.terms for atom in monomial}
        return sorted(atoms, key=sort_key) if len(atoms) > 1 else list(atoms)

    def linear_in(self, atom: Expr) -> tuple[Polynomial, Polynomial] | None:
        """Return `(slope, rest)` for `slope * atom + rest`, or None if a power of `atom` appears."""
        slope, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom not in monomial:
                rest[monomial] = coefficient
            elif monomial.count(atom) == 1:
                slope[_without(monomial, atom)] = coefficient
            else:
                return None
        return Polynomial(slope), Polynomial(rest)

    def substitute(self, atom: Expr, value: Polynomial) -> Polynomial:
        """Put `value` where `atom` is a factor. The insides of other atoms are left alone."""
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            if atom not in monomial:
                terms[monomial] = terms.get(monomial, 0) + coefficient
                continue
            term = Polynomial({_without(monomial, atom): coefficient})
            for _ in range(monomial.count(atom)):
                term *= value
            for product, c in term.terms.items():
                terms[product] = terms.get(product, 0) + c
        return Polynomial(terms)

    def to_expr(self) -> Expr:
        """Build the canonical expression: older indices' terms first, so that partial sums can be hoisted."""
        terms = _wrapped(self).terms
        if len(terms) == 1:
            return _term(*next(iter(terms.items())))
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

    def plus(self, other: Polynomial | int, times: int = 1) -> Polynomial:
        """Return `self + other * times`."""
        if not isinstance(other, Polynomial):
            return Polynomial({**self.terms, (): self.terms.get((), 0) + other * times}) if other else self
        terms = self.terms.copy()
        for monomial, coefficient in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + coefficient * times
        return Polynomial(terms)

    __add__ = plus

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self.plus(other, -1)

    def __rsub__(self, other: int) -> Polynomial:
        return -self + other

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -c for monomial, c in self.terms.items()})

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return self if other == 1 else Polynomial({m: c * other for m, c in self.terms.items()})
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
    """Return whether `e` is one of the operations that polynomials are made of."""
    return e.type is I64 and (e.kind in _RING or (e.kind is _SHL and e.args[1].kind is _CONST))


def _is_pending(e: Expr) -> bool:
    return e.expansion is None and is_arithmetic(e)


def _without(monomial: Monomial, atom: Expr) -> Monomial:
    return tuple([factor for factor in monomial if factor is not atom]) if len(monomial) > 1 else ()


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
    coefficients = polynomial.terms.values()
    if not coefficients or I64.min <= min(coefficients) <= max(coefficients) <= I64.max:
        return polynomial
    return Polynomial({m: (c - I64.min) % (1 << 64) + I64.min for m, c in polynomial.terms.items()})


def _term(monomial: Monomial, coefficient: int) -> Expr:
    if not monomial:
        return const(coefficient)
    product = monomial[0] if abs(coefficient) == 1 else coefficient * monomial[0]
    for atom in monomial[1:]:
        product = product * atom
    return -product if coefficient == -1 else product
