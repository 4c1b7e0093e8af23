"""Learning from an op's `require`s: narrower ranges, atoms that can be written in others, and facts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from qcc.ir.analysis.cast_ranges import keeps_value
from qcc.ir.analysis.conditions import conjuncts
from qcc.ir.analysis.prover import is_integer_comparison
from qcc.ir.analysis.range import Range
from qcc.ir.analysis.ranges import MAX_DIM, Ranges
from qcc.ir.expr import COMPARISONS, Expr, Kind
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Role
from qcc.ir.traverse import tensors_read, walk
from qcc.ir.types import IntType


def learn(ranges: Ranges, conditions: Sequence[Expr]) -> None:
    """Teach `ranges` some closed conditions that hold throughout."""
    parts = [part for condition in conditions for part in conjuncts(condition) if _is_lasting(part)]
    for part in parts:
        _narrow_sides(ranges, part)
    facts: list[Polynomial] = []
    for part in parts:
        if part.kind is Kind.EQ and is_integer_comparison(part):
            facts += _solve(ranges, _equation(ranges, part))
    prover = ranges.prover
    facts = [prover.lift(fact) for fact in facts] + list(prover.facts_of(parts))
    facts += [implied for fact in facts for implied in _through_operands(ranges, fact)]
    for fact in facts:
        _narrow_atom(ranges, fact)
    ranges.refresh()
    interval = ranges.prover.wrapping.interval
    ranges.known = tuple([fact for fact in dict.fromkeys(facts) if interval(fact).lo < 0])
    # These ranges and the facts depend on each other; keeping the ranges makes any order of questions good.
    for _ in range(2):
        mentioned = walk(*parts, *[atom for value in ranges.values.values() for atom in value.atoms])
        ranges.narrowed.update({node: ranges.of(node) for node in mentioned})
        ranges.refresh()


def _is_lasting(part: Expr) -> bool:
    """Return whether `part` reads only what never changes: inputs, and the stored bounds of loops."""
    roles = {tensor.role for tensor in tensors_read(part)}
    return part.kind in COMPARISONS and roles <= {Role.INPUT, Role.INTERMEDIATE}


def _through_operands(ranges: Ranges, fact: Polynomial) -> Iterator[Polynomial]:
    """Restate a bound by a minimum, a maximum or a quotient in terms of its operands."""
    for atom in fact.atoms:
        linear = fact.linear_in(atom) if atom.kind in (Kind.MIN, Kind.MAX, Kind.FLOORDIV) else None
        if linear is None or linear[0] != (-1 if atom.kind is Kind.MAX else 1):
            continue
        left, right = map(ranges.prover.exact, atom.args)
        if atom.kind is not Kind.FLOORDIV:
            yield from (fact.substitute(atom, operand) for operand in (left, right))
        elif right.is_constant and right.constant > 0:
            yield left + linear[1] * right


def _narrow_sides(ranges: Ranges, comparison: Expr) -> None:
    left, right = comparison.args
    a, b = ranges.of(left), ranges.of(right)
    gap = int(comparison.kind is not Kind.LE and isinstance(left.type, IntType))
    if comparison.kind is Kind.EQ:
        a = b = a.meet(b)._replace(nan=False)
    elif comparison.kind is not Kind.NE:
        a, b = a.meet(Range(a.lo, b.hi - gap)), b.meet(Range(a.lo + gap, b.hi))
    elif gap:
        a, b = _without(a, b), _without(b, a)
    for side, narrowed in ((left, a), (right, b)):
        ranges.narrowed[side] = narrowed
        while side.kind is Kind.CAST and _is_transparent(ranges, side):
            side = side.args[0]
            ranges.narrowed[side] = ranges.of(side).meet(narrowed)
    ranges.refresh()


def _without(r: Range, other: Range) -> Range:
    if not other.is_point or r.is_point:
        return r
    return Range(r.lo + (r.lo == other.lo), r.hi - (r.hi == other.lo), 1)


def _is_transparent(ranges: Ranges, cast: Expr) -> bool:
    source = cast.args[0]
    is_alike = isinstance(source.type, IntType) == isinstance(cast.type, IntType)
    return is_alike and keeps_value(source.type, ranges.of(source), cast.type, cast.attr)


def _equation(ranges: Ranges, equality: Expr) -> Polynomial:
    """Return a polynomial that is zero. `K % 32 == 0` gives `K - 32 * (K // 32)`."""
    prover = ranges.prover
    gap = prover.exact(equality.args[0]) - prover.exact(equality.args[1])
    for atom in gap.atoms:
        if atom.kind is Kind.MOD and ranges.of(atom.args[1]).lo > 0:
            dividend, divisor = atom.args
            multiple = prover.exact(divisor) * prover.exact(dividend // divisor)
            gap = gap.substitute(atom, prover.exact(dividend) - multiple)
    return gap


def _solve(ranges: Ranges, zero: Polynomial) -> list[Polynomial]:
    """Write one atom in terms of the others, if possible. Gives the facts that are left to remember."""
    scale = math.gcd(*zero.terms.values()) or 1
    zero = Polynomial({monomial: c // scale for monomial, c in zero.terms.items()})
    for atom in zero.atoms:
        linear = zero.linear_in(atom)
        if linear and linear[0] in (1, -1) and _can_define(ranges, atom, value := -linear[0] * linear[1]):
            old = ranges.of(atom)
            for other, definition in ranges.values.items():
                ranges.values[other] = definition.substitute(atom, value)
            ranges.values[atom] = value
            ranges.refresh()
            return [value - old.lo] + [old.hi - value] * (old.hi < MAX_DIM)
    return [zero, -zero]


def _can_define(ranges: Ranges, atom: Expr, value: Polynomial) -> bool:
    """An atom may be inside its value only as a dividend whose remainder is known."""
    others = [other for other in value.atoms if not _is_whole_quotient(ranges, other)]
    is_leaf = atom.kind in (Kind.DIM, Kind.LOAD) or _is_whole_quotient(ranges, atom)
    return is_leaf and not any(node is atom for node in walk(*others))


def _is_whole_quotient(ranges: Ranges, atom: Expr) -> bool:
    remainder = ranges.narrowed.get(atom.args[0] % atom.args[1]) if atom.kind is Kind.FLOORDIV else None
    return remainder is not None and remainder.is_point


def _narrow_atom(ranges: Ranges, fact: Polynomial) -> None:
    """A fact about a single atom is a bound on it."""
    if fact.degree == 1 and len(fact.atoms) == 1:
        (atom,) = fact.atoms
        slope, old = fact.terms[(atom,)], ranges.narrowed.get(atom) or ranges.of(atom)
        reach = fact.constant // abs(slope)
        ranges.narrowed[atom] = old.meet(Range(-reach, old.hi, 1) if slope > 0 else Range(old.lo, reach, 1))
