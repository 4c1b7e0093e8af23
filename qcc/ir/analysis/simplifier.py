"""Rewriting an expression, bottom up, into a simpler one with the same bits."""

from __future__ import annotations

from qcc.ir.analysis.division import recombined, split_bitwise
from qcc.ir.analysis.folding import fold
from qcc.ir.analysis.identities import RULES
from qcc.ir.analysis.ranges import Ranges
from qcc.ir.analysis.reductions import as_dot, simplify_reduction
from qcc.ir.expr import Expr, Kind, const, convert, load
from qcc.ir.polynomial import Polynomial, is_arithmetic, sort_key
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Role
from qcc.ir.types import BOOL, F32, I32, I64, TableType

# A constant in place of one of these would lose a loop, or turn a vector into a scalar.
_NEVER_CONSTANT = (Kind.INDEX, Kind.VECTOR, Kind.SPLAT)


class Simplifier:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self.cache: dict[Expr, Expr] = {}

    def simplify(self, e: Expr) -> Expr:
        result = self.cache.get(e)
        if result is None:
            if e.kind is Kind.CONST:
                return self.cache.setdefault(e, e)
            # Should the rules ever come back to a node, it stays as it is.
            self.cache[e] = e
            try:
                result = self._polynomial(e) if is_arithmetic(e) else self._node(e)
            finally:
                del self.cache[e]
            self.cache[e] = result
            self.cache.setdefault(result, result)
        return result

    def _polynomial(self, e: Expr) -> Expr:
        p = Polynomial.of(e)
        if (e,) in p.terms:
            return self._node(e)
        simple = {atom: self.simplify(atom) for atom in p.atoms}
        if any([atom is not value for atom, value in simple.items()]):
            p = Polynomial.of(_rebuilt(p, simple))
        result = recombined(p).to_expr()
        return result if result.free else self._constant(result)

    @recursive
    def _node(self, e: Expr) -> Expr:
        # Before its product is multiplied out.
        if e.kind is Kind.REDUCE and (dot := as_dot(e)) is not None:
            return self.simplify(dot)
        node = e.with_args(tuple([self.simplify(arg) for arg in e.args]))
        if e.kind is Kind.LOAD:
            node = self._load(e, node)
        if node is not e:
            return self.simplify(node)
        better = self._improve(e)
        return e if better is None or better is e else self.simplify(better)

    def _improve(self, e: Expr) -> Expr | None:
        if e.kind in _NEVER_CONSTANT:
            return None
        if (folded := fold(e)) is not None:
            return folded
        if (constant := self._constant(e)) is not e:
            return constant
        if e.kind is Kind.REDUCE:
            return simplify_reduction(e, self._ranges)
        better = RULES[e.kind](e, self._ranges) if e.kind in RULES else None
        if better is None and e.kind in (Kind.AND, Kind.XOR):
            return split_bitwise(e, self._ranges.prover)
        return better

    def _constant(self, e: Expr) -> Expr:
        """Return the one value that `e` can have, or else `e`."""
        if e.type not in (BOOL, I32, I64, F32) or e.kind in _NEVER_CONSTANT:
            return e
        known = self._ranges.of(e)
        return const(known.lo, e.type) if known.is_point and (known.lo or e.type != F32) else e

    def _load(self, old: Expr, new: Expr) -> Expr:
        """Keep a load safe wherever its own indices are in range, with no guard that it does not need."""
        if new.attr.guarded:
            return load(new.tensor, *new.args) if self._is_in_range(new) else new
        if new is not old and self._loses_a_loop(old, new) and not self._is_in_range(new):
            return load(new.tensor, *new.args, guarded=True)
        element = _constant_element(new)
        return new if element is None else element

    def _loses_a_loop(self, old: Expr, new: Expr) -> bool:
        """Return whether `new` no longer mentions an index that may have no values."""
        kept = {over.attr for over in new.free}
        lost = sorted([over for over in old.free if over.attr not in kept], key=sort_key)
        return any([not self._ranges.trips(self.simplify(over))[0] for over in lost])

    def _is_in_range(self, e: Expr) -> bool:
        for axis, subscript in enumerate(e.args):
            extent = self.simplify(e.tensor.extent(axis, e.args))
            if self._ranges.of(subscript).lo < 0 or not self._ranges.of(subscript < extent).lo:
                return False
        return True


def _rebuilt(p: Polynomial, atoms: dict[Expr, Expr]) -> Expr:
    total = const(p.constant)
    for monomial, coefficient in p.terms.items():
        if monomial:
            term = const(coefficient)
            for atom in monomial:
                term = term * atoms[atom]
            total = total + term
    return total


def _constant_element(e: Expr) -> Expr | None:
    tensor = e.tensor
    if tensor.role is not Role.CONSTANT or isinstance(tensor.type, TableType):
        return None
    position = 0
    for subscript, size in zip(e.args, tensor.shape, strict=True):
        if subscript.kind is not Kind.CONST or size.kind is not Kind.CONST:
            return None
        if not 0 <= subscript.value < size.value:
            return None
        position = position * size.value + subscript.value
    element = tensor.data[position]
    # A cast would change a NaN's bits, and might saturate an infinity.
    is_special = element.type == F32 and tensor.type != F32 and element.value - element.value != 0
    return None if is_special else convert(tensor.type, element)
