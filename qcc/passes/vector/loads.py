"""Loads: one element, a run of neighbours, a fixed shuffle of runs, a table in registers, or a gather."""

from dataclasses import replace

import numpy as np

from qcc.ir import loops
from qcc.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    Kind,
    cast,
    const,
    convert,
    equal,
    index,
    load,
    maximum,
    minimum,
    unequal,
    where,
)
from qcc.ir.loops import MemoryAccess
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.narrow import low_bits
from qcc.ir.nest import View
from qcc.ir.polynomial import Polynomial
from qcc.ir.storage import encode
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import loads, rebind
from qcc.ir.types import BOOL, F16, F32, I32, I64, IntType, Type
from qcc.passes.guards import in_range
from qcc.passes.legalize.primitives import permutes, sign_extend
from qcc.passes.vector.lanes import is_contiguous, lane_index, lane_of, split_offset
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.shuffles import look_up_nibbles
from qcc.passes.vector.values import Values

# Up to this many vectors are read and shuffled in place of a gather.
_WIDEST_WINDOW = 4


def read(values: Values, node: Expr, element: Type | None = None) -> Value:
    """Read the code that `node` loads or, if `element` is `f16`, its value."""
    view = values.view(node.tensor)
    if view.bytes is not None:
        return values.value(values.facts.simplify(_unpacked(node, view)))
    raw = _Read(values, node, view, element or view.element).value()
    if node.type == BOOL:
        return values.compute(Kind.NE, BOOL, raw, values.constant(const(0, I32)))
    if view.is_foreign and node.type.bits < view.element.bits:
        return values.compute(Kind.AND, I32, raw, values.constant(const((1 << node.type.bits) - 1, I32)))
    return raw


def table_of(tensor: Tensor) -> tuple[int, ...]:
    """Return the codes of a constant tensor; an `f32` is given by its bits."""
    raw = [int(element.attr) for element in tensor.data]
    if isinstance(tensor.type, IntType):
        return tuple(const(value, I32).value if tensor.type.bits == 32 else value for value in raw)
    if tensor.type == F32:
        return tuple(raw)
    codes = encode(tensor.type, np.array(raw, np.uint32).view(np.float32), "even", False)
    return tuple(codes.astype(np.int32).tolist())


def _unpacked(node: Expr, view: View) -> Expr:
    assert view.bytes is not None
    bits, position = node.type.bits, node.args[-1] if node.args else ZERO
    at = (*node.args[:-1], position // (8 // bits)) if node.args else ()
    byte = convert(I32, load(view.bytes, *at, guarded=node.attr.guarded))
    field = byte >> cast(I32, position % (8 // bits) * bits)
    is_signed = isinstance(node.type, IntType) and node.type.signed
    field = sign_extend(field, bits) if is_signed else field & (1 << bits) - 1
    return where(in_range(node), field, 0) if node.attr.guarded else field


class _Read:
    """Selects the instructions of one load. A method that does not apply to it returns None."""

    def __init__(self, values: Values, node: Expr, view: View, element: Type) -> None:
        self.values, self.node, self.view, self.element = values, node, view, element
        self.shared, self.varying = split_offset(view.offset(node.args))
        self.tensor, self.access = node.tensor, MemoryAccess(view.buffer, element, is_vector=True)

    def value(self) -> Value:
        values, node = self.values, self.node
        lane = lane_of(node)
        if lane is None or not (self.varying.terms or node.attr.guarded):
            return self._scalar()
        if is_contiguous(self.varying, self.view.step) and (span := self._span(lane)) is not None:
            return self._run(0, *span)
        if node.attr.guarded:
            found = self._shuffled(lane) if self._stays_in_row else None
        else:
            found = self._from_registers() or look_up_nibbles(values, node) or self._from_row()
            found = found or self._shuffled(lane) or self._shuffled_if_dense(lane) or self._from_runs(lane)
        if found is None:
            values.selected.add("gather")
        return found or self._gather(lane)

    @property
    def _stays_in_row(self) -> bool:
        *outer, last = self.node.args
        fixed = [*outer, self.tensor.extent(len(outer), self.node.args)]
        is_dense = self.view.strides[-1] is ONE and lane_of(last) is not None
        return is_dense and all(lane_of(part) is None for part in fixed)

    def _guards(self) -> list[Value]:
        values, node = self.values, self.node
        return [values.value(values.facts.simplify(in_range(node)))] if node.attr.guarded else []

    def _scalar(self) -> Value:
        values, access = self.values, MemoryAccess(self.view.buffer, self.element, is_vector=False)
        operands = [values.offset(self.shared), *self._guards()]
        return values.place(loops.read(access, *[v.expr for v in operands]), operands, False, self.tensor)

    def _span(self, lane: Expr) -> tuple[Expr, ...] | None:
        """Return the first and the end lane, nothing if that is all, or None if they may be no run."""
        node = self.node
        if not node.attr.guarded:
            return () if self.values.is_whole(lane) or self.view.is_padded else (ZERO, lane.hi)
        first, end, others = ZERO, lane.hi, TRUE
        for axis, subscript in enumerate(node.args):
            extent = node.tensor.extent(axis, node.args)
            start, varying = split_offset(Polynomial.of(subscript))
            if lane_of(extent) is not None or (varying.terms and not is_contiguous(varying, 1)):
                return None
            if varying.terms:
                # Clamped first, so that nothing wraps.
                at = minimum(maximum(start.to_expr(), -self.values.machine.lanes), maximum(extent, 0))
                first, end = maximum(first, -at), minimum(end, maximum(extent - at, 0))
            else:
                others = others & (subscript >= ZERO) & (subscript < extent)
        self.values.selected.add("guarded read")
        return self.values.facts.simplify(first), self.values.facts.simplify(where(others, end, 0))

    def _run(self, start: int, *span: Expr) -> Value:
        values, view = self.values, self.view
        at, *_ = operands = [values.offset(self.shared + start), *map(values.value, span)]
        expr = loops.read(self.access, *[operand.expr for operand in operands])
        # Of the vectors that share a cache line, one prefetches.
        bit = (self.shared.constant + start) * view.buffer.element.bits % CACHE_LINE_BITS
        is_first = bit < values.machine.lanes * self.element.bits and values.recall(expr) is None
        if is_first and (ahead := values.prefetch_distance(self.node)) is not None:
            values.emit(loops.Prefetch(view.buffer, at.expr + values.expr(ahead), view.prefetch_level))
        return values.place(expr, operands, True, self.tensor)

    def _shuffled(self, lane: Expr) -> Value | None:
        """Read a few neighbouring vectors and shuffle them, if each lane's offset is a constant."""
        values, lanes = self.values, self.values.machine.lanes
        if self.view.step != 1 or (pattern := values.pattern(self.varying.to_expr())) is None:
            return None
        low, width = min(pattern), max(pattern) - min(pattern) + 1
        if width > _WIDEST_WINDOW * lanes or self.element == I64:
            return None
        end = const(width)
        if not values.is_whole(lane) and not self.node.attr.guarded:
            if list(pattern) != sorted(pattern):
                return None
            end = rebind(self.varying.to_expr(), {lane: lane.hi - 1}) + (1 - low)
        values.selected.add("shuffled read")
        result: Value | None = None
        for start in range(0, width, lanes):
            count = values.facts.simplify(minimum(maximum(end - start, 0), lanes))
            run = self._window(low + start, count)
            picks = values.constant(loops.vector(tuple((at - low) % lanes for at in pattern)))
            part = values.compute(Kind.PERMUTE, run.expr.type, run, picks)
            result = self._blended(part, result, [at - low >= start for at in pattern])
        return result

    def _shuffled_if_dense(self, lane: Expr) -> Value | None:
        """Read along the axis before a short last one, whose stride is unknown but usually that length."""
        values, view, tensor = self.values, self.view, self.tensor
        if tensor.rank < 2 or view.strides[-1] is not ONE or view.strides[-2].kind is not Kind.SETTING:
            return None
        (*outer, stride, _), length = view.strides, tensor.shape[-1]
        if length.kind is not Kind.CONST or not 0 < length.value <= _WIDEST_WINDOW or self.element == I64:
            return None
        dense = _Read(values, self.node, replace(view, strides=(*outer, length, ONE)), self.element)
        if not is_contiguous(dense.varying, length.value):
            return None
        values.selected.add("shuffled if dense")
        zero = const(0, F32 if self.element in (F16, F32) else I32)
        with values.back_in(values.home([values.offset(self.shared), values.value(lane.hi)], True)):
            result = values.let(tensor.name, zero, is_vector=True, mutable=True)
            with values.when(equal(stride, length)):
                values.assign(result, dense.value().expr)
            with values.when(unequal(stride, length)):
                values.assign(result, self._gather(lane).expr)
        return result

    def _window(self, start: int, count: Expr) -> Value:
        """Read `count` neighbours from `start` on. Those of a guarded load are zero outside the row."""
        node = self.node
        if not node.attr.guarded:
            return self._run(start, *(() if count is const(self.values.machine.lanes) else (ZERO, count)))
        first = (split_offset(Polynomial.of(node.args[-1]))[0] + start).to_expr()
        run = node.with_args((*node.args[:-1], first + lane_index(count)))
        return _Read(self.values, run, self.view, self.element).value()

    def _from_registers(self) -> Value | None:
        values, tensor, lanes = self.values, self.tensor, self.values.machine.lanes
        if not tensor.data or not permutes(len(tensor.data), values.machine):
            return None
        if self.element == I64 or self.element != self.view.element:
            return None
        values.selected.add("table in registers")
        type_, codes = F32 if self.element == F32 else I32, table_of(tensor)
        position = low_bits(values.facts.simplify((self.shared + self.varying).to_expr()), values.facts)
        if len(codes) <= lanes and position.kind is Kind.AND and position.args[1] is const(lanes - 1, I32):
            position = position.args[0]  # a permutation ignores the other bits
        tables = ((codes[at : at + lanes] + (0,) * lanes)[:lanes] for at in range(0, len(codes), lanes))
        vectors = [values.constant(Expr(Kind.VECTOR, type_, (), table)) for table in tables]
        return self._permuted(vectors, position)

    def _from_row(self) -> Value | None:
        """Look data up in a short row that all lanes share, by reading it whole and permuting it."""
        values, (*outer, last), length = self.values, self.node.args, self.tensor.shape[-1]
        lanes = values.machine.lanes
        if length.kind is not Kind.CONST or not 0 < length.value <= 2 * lanes:
            return None
        if any(lane_of(at) is not None for at in outer) or not loads(last) or self.element == I64:
            return None
        if self.view.strides[-1] is not ONE or self.view.step != 1 or self.tensor.data:
            return None
        values.selected.add("table in registers")
        row = _Read(values, load(self.tensor, *outer, 0), self.view, self.element)
        counts = {start: min(length.value - start, lanes) for start in range(0, length.value, lanes)}
        vectors = [row._run(start, *(() if n == lanes else (ZERO, const(n)))) for start, n in counts.items()]
        return self._permuted(vectors, low_bits(last, values.facts))

    def _permuted(self, vectors: list[Value], position: Expr) -> Value:
        values, type_ = self.values, vectors[0].expr.type
        parts = [values.compute(Kind.PERMUTE, type_, vector, values.value(position)) for vector in vectors]
        is_first = position < values.machine.lanes
        return values.compute(Kind.WHERE, type_, values.value(is_first), *parts) if parts[1:] else parts[0]

    def _from_runs(self, lane: Expr) -> Value | None:
        """Read the vectors of a code book, each of which fills a few neighbouring lanes."""
        values, lanes, last = self.values, self.values.machine.lanes, self.node.args[-1]
        pattern = values.pattern(split_offset(Polynomial.of(last))[1].to_expr()) or ()
        length = max(pattern, default=0) + 1
        if pattern != tuple(at % length for at in range(lanes)) or not 1 < lanes // length <= _WIDEST_WINDOW:
            return None
        if not values.is_whole(lane) or lanes % length or self.view.strides[-1] is not const(self.view.step):
            return None
        firsts, within = range(0, lanes, length), index("within", 0, length)
        starts = [values.at(self.node, lane, const(first)) for first in firsts]
        others = (values.at(at, lane, within + first) for at in self.node.args[:-1] for first in firsts)
        if any(within in at.free for at in others) or any(start.kind is not Kind.LOAD for start in starts):
            return None
        values.selected.add("runs read")
        result: Value | None = None
        for first, start in zip(firsts, starts, strict=True):
            span = const(first), const(first + length)
            run = _Read(values, start, self.view, self.element)._run(-first * self.view.step, *span)
            result = self._blended(run, result, [at >= first for at in range(lanes)])
        return result

    def _blended(self, own: Value, other: Value | None, mask: list[bool]) -> Value:
        is_own = self.values.constant(Expr(Kind.VECTOR, BOOL, (), tuple(map(int, mask))))
        return self.values.compute(Kind.WHERE, own.expr.type, is_own, own, other) if other else own

    def _gather(self, lane: Expr) -> Value:
        values = self.values
        varying, mask = self.varying.to_expr(), values.active_lanes(lane)
        if values.facts.range(varying).fits(I32):
            varying = low_bits(varying, values.facts)
        for guard in self._guards():
            mask = values.compute(Kind.AND, BOOL, mask, guard)
        args = [values.offset(self.shared), values.value(varying), mask]
        return values.place(loops.gather(self.access, *[arg.expr for arg in args]), args, True, self.tensor)
