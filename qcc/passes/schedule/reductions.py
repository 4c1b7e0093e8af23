"""Choose the `Strategy` of each reduction: which index the lanes go along, and how its loop is unrolled."""

from collections.abc import Mapping

from qcc.ir.expr import ZERO, Expr, Kind, const, dim, index, maximum, reduce, where
from qcc.ir.facts import Facts
from qcc.ir.machine import TileInstruction
from qcc.ir.nest import CODE_RUN, Strategy, strategy_of
from qcc.ir.polynomial import Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Role
from qcc.ir.traverse import BINDERS, loads, rebind, replace, uses, walk
from qcc.ir.types import F32, I16, I32, I64, FloatType
from qcc.passes.access import (
    PARTIAL_SUMS,
    Stride,
    can_transpose,
    dense_strides,
    divisors_of,
    holds_vectors,
    is_dot,
    is_float_dot,
    mentioned,
    outer_nodes,
    outer_reductions,
    overlaps,
    shares_accumulator,
    stride_along,
)
from qcc.passes.legalize.reductions import from_zero
from qcc.passes.schedule.context import Context

# A sum of up to this many words is unrolled whole, so that it overlaps with the work around it.
SHORT_SUM = 8
_ONE_ACCUMULATOR = 4  # vectors of an integer reduction, up to which a second accumulator is not worth it
_NARROWEST_TRANSPOSE = 4
_MOST_CODE_RUNS = 8
_MULTIPLY_AND_ADD = 2  # instructions

Indices = dict[tuple[Expr, Strategy], Expr]


def plan_reductions(context: Context, value: Expr, lane: Expr | None = None) -> Expr:
    """Give each reduction in `value` a strategy. `lane` is the vectorized index around it."""
    return ReductionPlanner(context).plan(value, lane)


class ReductionPlanner:
    """In a microkernel, `mr` copies of each reduction are jammed. The one `blocked` by KC stays serial.

    Microkernels share the `indices` that have equal strategies, so that later passes analyze them once.
    """

    def __init__(
        self,
        context: Context,
        mr: int = 1,
        blocked: Expr | None = None,
        indices: Indices | None = None,
        on_tiles: Mapping[Expr, TileInstruction] = {},
    ) -> None:
        self.context, self.facts, self.mr, self._blocked = context, context.facts, mr, blocked
        self._indices, self._on_tiles = indices, on_tiles
        self._planned: dict[tuple[Expr, Expr | None], Expr] = {}

    def plan(self, value: Expr, lane: Expr | None) -> Expr:
        keys = [(n, lane if lane is not None and uses(n, lane) else None) for n in outer_reductions(value)]
        self._planned |= {key: self._reduction(*key) for key in keys if key not in self._planned}
        return replace(value, {key[0]: self._planned[key] for key in keys}) if keys else value

    @recursive
    def _reduction(self, node: Expr, lane: Expr | None) -> Expr:
        node = _once_per_block(node, self.facts)
        over = node.args[0]
        length = self.facts.simplify(maximum(over.hi - over.lo, 0))
        if lane is not None and uses(length, lane):
            lane = None  # its lanes are taken one by one
        if node is not self._blocked and self._prefers_own_lanes(node, length, lane):
            strategy, lane = self._vector(node, length), over
        else:
            strategy = self._serial(node, length, lane)
        operands = [self.plan(arg, lane) for arg in node.args[1:]]
        if lane is not None and shares_accumulator(node.with_args((over, inner := operands[0]))):
            is_serial = not strategy.is_vector and not strategy_of(inner).is_vector
            strategy = strategy._replace(is_carried=is_serial and not uses(inner.args[0], lane))
        own = over.new_index(over.name, over.lo, over.hi, strategy)
        own = own if self._indices is None else self._indices.setdefault((over, strategy), own)
        return node.with_args((own, *[rebind(operand, {over: own}) for operand in operands]))

    def _prefers_own_lanes(self, node: Expr, length: Expr, lane: Expr | None) -> bool:
        context, (over, *operands) = self.context, node.args
        if node.kind is Kind.FOLD or is_float_dot(node) or not context.allows("vectorize"):
            return False
        if self.facts.range(length).hi < context.tuning.min_vector_reduction:
            return False
        inner = outer_reductions(*operands)
        is_wide = any(n.kind is Kind.LOAD and n.type == I64 and uses(n, over) for n in outer_nodes(*operands))
        is_ragged = any(uses(self.facts.simplify(part.args[0].hi - part.args[0].lo), over) for part in inner)
        if (context.optimizes_size and (inner or is_wide)) or (is_ragged and node.type != F32):
            return False
        return lane is None or self._gathers_less(node, lane)

    def _gathers_less(self, node: Expr, axis: Expr) -> bool:
        """Return whether lanes along the reduction's index gather less than lanes along `axis` do."""
        context, over, lanes = self.context, node.args[0], self.context.machine.lanes
        moving = [part for part in loads(node) if uses(part, axis)]
        if moving and all(self._stride(part, axis) is Stride.UNIT for part in moving):
            return False
        lane, own = index("lane", 0, lanes), index(over.name, 0, maximum(over.hi - over.lo, 0))
        vector = index("vector", 0, maximum(axis.hi, 0) // lanes) * lanes + lane
        parts = [rebind(rebind(operand, {over: over.lo + own}), {axis: vector}) for operand in node.args[1:]]
        parts = list(map(context.facts.simplify, parts))
        if not any(uses(part, lane) for part in parts):
            return True
        accesses = [part for part in loads(*parts) if not part.tensor.data]
        gathered = [part for part in accesses if self._is_gathered(part, lane)]
        transposed = [n for n in gathered if is_dot(node) and can_transpose(n, own, lane, context.unit_axes)]
        return sum(self._is_gathered(part, own) for part in accesses) < len(gathered) - len(transposed)

    def _stride(self, access: Expr, along: Expr) -> Stride:
        return stride_along(access.tensor, access.args, along, self.context.unit_axes)

    def _is_gathered(self, access: Expr, along: Expr) -> bool:
        """Return whether `access` moves by over two elements, or by a loaded amount, as `along` rises."""
        tensor, offset = access.tensor, Polynomial()
        strides = dense_strides([size if size.kind is Kind.CONST else dim("length") for size in tensor.shape])
        if tensor.role is not Role.INTERMEDIATE:
            unit = self.context.unit_axes.get(tensor, tensor.rank - 1)
            strides = tuple(strides[-1] if axis == unit else dim("stride") for axis in range(tensor.rank))
        for subscript, stride in zip(access.args, strides, strict=True):
            offset += Polynomial.of(subscript) * Polynomial.of(stride)
        moving = [(term, count) for term, count in offset.terms.items() if any(uses(a, along) for a in term)]
        parts = [n for n in mentioned(*(term[0] for term, _ in moving)) if n.kind in (Kind.LOAD, Kind.INDEX)]
        is_looked_up = any(uses(part, along) and part.attr is not along.attr for part in parts)
        return is_looked_up or any(len(term) > 1 or abs(count) > 2 for term, count in moving)

    def _vector(self, node: Expr, length: Expr) -> Strategy:
        context, lanes = self.context, self.context.machine.lanes
        is_short = context.optimizes_size or self.facts.range(length).hi <= _ONE_ACCUMULATOR * lanes
        unroll = PARTIAL_SUMS // lanes if node.attr == "sum" and node.type == F32 else 1 if is_short else 2
        return Strategy(True, unroll, context.optimizes_size, on_codes=self._is_16_bit_absmax(node, length))

    def _is_16_bit_absmax(self, node: Expr, length: Expr) -> bool:
        over, operand = node.args[:2]
        if node.attr != "max" or node.type != F32 or operand.kind is not Kind.ABS:
            return False
        source = operand.args[0].args[0] if operand.args[0].kind is Kind.CAST else operand
        type_ = source.type
        is_ieee = isinstance(type_, FloatType) and type_.signed and type_.special == "ieee"
        is_input = source.kind is Kind.LOAD and not source.attr.guarded and source.tensor.role is Role.INPUT
        is_block = CODE_RUN <= self.facts.range(length).hi <= _MOST_CODE_RUNS * CODE_RUN
        fits = is_ieee and type_.bits == 16 and "max_halves" in self.context.machine.intrinsics
        return fits and is_input and is_block and self._stride(source, over) is Stride.UNIT

    def _serial(self, node: Expr, length: Expr, lane: Expr | None) -> Strategy:
        context, (over, *operands) = self.context, node.args
        if node.attr == "sum" and node.type == F32:
            return Strategy()
        unroll, machine = _unroll_factor(node, length, self.mr), context.machine
        if node in self._on_tiles:
            return Strategy(unroll=machine.lanes, matrix=self._on_tiles[node])
        if node.kind is Kind.FOLD:
            fitting = (m for m in machine.matrices if m.dot == node.attr.intrinsic and lane is not None)
            matrix = next((own for own in fitting if not self.mr % max(own.shape[:2])), None)
            depth = matrix.shape[2] if matrix else 1
            return Strategy(unroll=depth if unroll % depth else unroll, matrix=matrix)
        strategy = Strategy(unroll=unroll, pair_dot=self._pair_dot(node, lane))
        if not context.allows("strip-mine"):
            return strategy
        if node is self._blocked:  # only for the rows of a window, which each find their own place
            places = [at for part in loads(*operands) for at in part.args if overlaps(at)]
            return strategy._replace(strip_mines=True, unroll=1) if divisors_of(over, *places) else strategy
        if any(holds_vectors(size, self.facts) for size in divisors_of(over, *operands)):
            ahead = context.tuning.steps_ahead * context.allows("prefetch")
            strategy = strategy._replace(strip_mines=True, prefetch_steps=ahead)
        if lane is None or self.facts.range(length).hi < _NARROWEST_TRANSPOSE:
            return strategy
        accesses = [part for part in outer_nodes(*operands) if part.kind is Kind.LOAD]
        transposes = any(can_transpose(part, over, lane, context.unit_axes) for part in accesses)
        return strategy._replace(transposes=transposes)

    def _pair_dot(self, node: Expr, lane: Expr | None) -> str | None:
        """Return an instruction for pairs of `i16`s that is no slower than a multiply and an add."""
        factors = node.args[1:]
        if lane is None or not is_dot(node) or node.type != I32 or all(uses(f, lane) for f in factors):
            return None
        dots = self.context.machine.dots if all(self.facts.range(f).fits(I16) for f in factors) else ()
        cheap = (dot for dot in dots if dot.cost <= _MULTIPLY_AND_ADD)
        return next((dot.name for dot in cheap if dot.a == dot.b == (I16.min, I16.max)), None)


def _unroll_factor(node: Expr, length: Expr, mr: int) -> int:
    """Unroll the steps that take fields of one word, so that their shifts are constants."""
    is_fold = node.kind is Kind.FOLD
    parts = list(mentioned(*node.args[1 + is_fold :]))
    remainders = [part for part in parts if part.kind is Kind.MOD and uses(part, node.args[0])]
    periods = [part.args[1].value for part in remainders if part.args[1].kind is Kind.CONST]
    if any(part.kind in BINDERS for part in parts) or (is_fold and not node.attr.intrinsic):
        is_short = length.kind is Kind.CONST and mr == 1 and node.type == I32
        return 2 if is_short and any(n.args == (node.args[0], const(2)) for n in remainders) else 1
    if (is_fold or is_dot(node)) and length.kind is Kind.CONST and 1 < length.value <= SHORT_SUM:
        return int(length.value)
    # One row's step of byte pairs is so short that its speed would depend on where the loop lies.
    least = max(node.attr.chain, 2 if mr == 1 else 1) if is_fold and node.attr.widen else 1
    short = [period for period in periods if period <= SHORT_SUM]
    return max([least, *([period for period in short if period in (2, 4, 8)] or short)])


def _once_per_block(node: Expr, facts: Facts) -> Expr:
    """Turn an extreme over `k` of what depends only on `k // size` into one over the blocks."""
    if node.attr not in ("max", "min") or not any(part.kind is Kind.FLOORDIV for part in walk(node.args[1])):
        return node
    over, operand = (node if node.args[0].lo is ZERO else from_zero(node, facts)).args
    for size in divisors_of(over, operand):
        if facts.range(size).lo >= 0:
            blocks = where(over.hi > 0, maximum(over.hi - 1, 0) // size + 1, 0)
            block = index(f"{over.name}_block", 0, facts.simplify(blocks))
            if not uses(per_block := replace(operand, {over // size: block}), over):
                return reduce(node.attr, block, per_block)
    return node
