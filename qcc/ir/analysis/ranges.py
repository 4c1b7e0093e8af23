"""The range of any expression, wherever its free indices are within their bounds."""

from __future__ import annotations

import math

from qcc.ir.analysis import float_ranges, integer_ranges
from qcc.ir.analysis.cast_ranges import cast_range, code_range, decoded_range
from qcc.ir.analysis.prover import Known, Prover, is_integer_comparison
from qcc.ir.analysis.range import Range, range_of_values, step_of, type_range
from qcc.ir.expr import COMPARISONS, ZERO, Expr, Kind
from qcc.ir.polynomial import Polynomial, is_arithmetic
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Op, Role, Stage, Tensor
from qcc.ir.types import F32, I64, FloatType, IntType, TableType

MAX_DIM = 1 << 48
_TRUE, _FALSE, _EITHER = Range(1, 1, 1), Range(0, 0, 1), Range(0, 1, 1)


class Ranges:
    """Ranges and the prover call each other: each starts from what the other knows of the operands."""

    def __init__(self, op: Op | None) -> None:
        self.narrowed: dict[Expr, Range] = {}
        self.values: dict[Expr, Polynomial] = {}
        self.known: Known = ()
        self._stores: dict[Tensor, list[Stage]] = {}
        for stage in op.stages if op else ():
            self._stores.setdefault(stage.target, []).append(stage)
        self.refresh()

    def refresh(self) -> None:
        """Start again, after something was added to what is assumed."""
        self.cache: dict[Expr, Range] = {}
        self._contents: dict[Tensor, Range] = {}
        self.prover = Prover(self.of, self.values, self.known)

    def of(self, e: Expr) -> Range:
        result = self.cache.get(e)
        if result is None and e.kind is Kind.CONST and e.type is not F32:
            result = self.cache[e] = Range(e.attr, e.attr, step_of(e.attr))
        elif result is None:
            # A question that comes back to this node gets the best answer so far.
            result = self.cache[e] = self.narrowed.get(e) or type_range(e.type)
            if is_arithmetic(e) and (linear := self._linear(e)):
                result = self.cache[e] = integer_ranges.aligned(result.meet(linear))
                return result
            derived = self._derive(e)
            if derived is not None:
                result = self.cache[e] = result.meet(derived)
            if isinstance(e.type, IntType):
                result = self.cache[e] = integer_ranges.aligned(self._tighten(e, result))
        return result

    def trips(self, over: Expr) -> tuple[int, int]:
        """Return the least and the greatest trip count of an index."""
        least, most = self.prover.bounds(self.prover.exact(over.hi) - self.prover.exact(over.lo))
        return max(least, 0), max(most, 0)

    @recursive
    def _linear(self, e: Expr) -> Range | None:
        """A sum's range follows from its atoms, and its partial sums need none."""
        exact = self.prover.exact(e)
        return None if (e,) in exact.terms or exact.degree > 1 else self.prover.quick_range(exact)

    def _tighten(self, e: Expr, coarse: Range) -> Range:
        is_related = is_arithmetic(e) or (e.kind is Kind.MOD and e.type == I64) or e in self.narrowed
        if coarse.is_point or not is_related:
            return coarse
        return coarse.meet(self.prover.quick_range(self.prover.exact(e)))

    @recursive
    def _derive(self, e: Expr) -> Range | None:
        match e.kind:
            case Kind.CONST:
                return range_of_values([e.value])
            case Kind.DIM:
                return Range(0, MAX_DIM, 1)
            case Kind.INDEX:
                return Range(self.of(e.lo).lo, self.of(e.hi).hi - 1, 1)
            case Kind.LOAD:
                stored = self._tensor_range(e.tensor)
                return stored.union(_zero_bits(e)) if e.attr.guarded else stored
            case Kind.WHERE:
                test, chosen, otherwise = [self.of(arg) for arg in e.args]
                if e.args[0].kind is Kind.NE and e.args[0].args[0] is e.args[0].args[1] is e.args[2]:
                    otherwise = otherwise._replace(nan=False)
                return (chosen if test.lo else otherwise) if test.is_point else chosen.union(otherwise)
            case Kind.CAST:
                return cast_range(e.args[0].type, self.of(e.args[0]), e.type, e.attr)
            case Kind.CODE:
                return code_range(e.args[0].type, self.of(e.args[0]))
            case Kind.FROM_CODE | Kind.BITCAST:
                is_bits = isinstance(e.args[0].type, IntType)
                return decoded_range(self.of(e.args[0]), e.type) if is_bits else None
            case Kind.REDUCE:
                return self._reduction(e)
            case Kind.VECTOR:
                return None if e.type == F32 else range_of_values(e.attr)
            case Kind.SPLAT:
                return self.of(e.args[0])
            case Kind.ELEMENTARY:
                return float_ranges.elementary_range(e.attr, self.of(e.args[0]))
        return self._comparison(e) if e.kind in COMPARISONS else self._arithmetic(e)

    def _arithmetic(self, e: Expr) -> Range | None:
        operands = [self.of(arg) for arg in e.args]
        is_square = len(e.args) > 1 and e.args[0] is e.args[1]
        if not isinstance(e.type, IntType):
            return float_ranges.float_range(e.kind, operands, is_square)
        if e.kind is Kind.MUL and is_square:
            return integer_ranges.wrapped(integer_ranges.square(operands[0]), e.type)
        unbounded = integer_ranges.unbounded_range(e.kind, e.type.bits, operands)
        return unbounded and integer_ranges.wrapped(unbounded, e.type)

    def _comparison(self, e: Expr) -> Range:
        a, b = self.of(e.args[0]), self.of(e.args[1])
        nan = a.nan or b.nan
        is_same = e.args[0] is e.args[1] or (a.is_point and b.is_point and a.lo == b.lo)
        lo, hi = (0, 0) if is_same else (_order(b.lo, a.hi), _order(b.hi, a.lo))
        if lo < hi and is_integer_comparison(e):
            lo, hi = self.prover.bounds(self.prover.exact(e.args[1]) - self.prover.exact(e.args[0]))
        # The right side minus the left has a sign between those of `lo` and `hi`.
        signs = {sign for sign, can in ((-1, lo < 0), (0, lo <= 0 <= hi), (1, hi > 0)) if can}
        true_for = {Kind.LT: {1}, Kind.LE: {0, 1}, Kind.EQ: {0}, Kind.NE: {-1, 1}}[e.kind]
        outcomes = {sign in true_for for sign in signs} | ({e.kind is Kind.NE} if nan else set())
        return _EITHER if len(outcomes) != 1 else _TRUE if True in outcomes else _FALSE

    def _reduction(self, e: Expr) -> Range:
        over, first = e.args[0], self.of(e.args[1])
        least, most = self.trips(over)
        if e.attr in ("argmax", "argmin"):
            for rank in e.args[2:]:
                least = over.lo is ZERO and self.of(rank).lo >= 0 and self.of(rank < over.hi).lo > 0
            return self.of(over) if least else self.of(over).union(Range(-1, -1, 1))
        if e.attr in ("max", "min"):
            whole = type_range(e.type)
            identity = range_of_values([whole.lo if e.attr == "max" else whole.hi])
            return first if least else first.union(identity)
        if isinstance(e.type, IntType):
            term = first if e.attr == "sum" else integer_ranges.multiply(first, self.of(e.args[2]))
            return integer_ranges.wrapped(integer_ranges.multiply(term, Range(least, most, 1)), e.type)
        if e.attr == "dot":
            first = float_ranges.product(first, self.of(e.args[2]), e.args[1] is e.args[2])
        return float_ranges.sum_range(first, most)

    def _tensor_range(self, tensor: Tensor) -> Range:
        if tensor not in self._contents:
            whole = self._contents[tensor] = type_range(tensor.type)
            stages = self._stores.get(tensor, [])
            is_defined = tensor.role is not Role.INOUT and not all(stage.is_scatter for stage in stages)
            if tensor.role is Role.CONSTANT and tensor.data:
                self._contents[tensor] = range_of_values([element.value for element in tensor.data])
            elif is_defined and not any(stage.accumulates for stage in stages):
                # A stage that reads the tensor sees the whole type, so this holds after any number of rounds.
                stored = [self.of(stage.value) for stage in stages]
                for other in stored[1:]:
                    stored[0] = stored[0].union(other)
                self._contents[tensor] = whole.meet(_as_type(stored[0], tensor))
        return self._contents[tensor]


def _order(a: float, b: float) -> int:
    return (a > b) - (a < b)


def _as_type(r: Range, tensor: Tensor) -> Range:
    if isinstance(tensor.type, IntType):
        return Range(math.ceil(r.lo), math.floor(r.hi), max(int(r.step), 1))
    return Range(float(r.lo), float(r.hi), r.step, r.nan)


def _zero_bits(e: Expr) -> Range:
    if isinstance(e.type, FloatType | TableType):
        return range_of_values([e.type.decode(0)])
    return Range(0, 0, step_of(0))
