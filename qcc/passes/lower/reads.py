"""Loads: one element, a run of neighbours, a fixed shuffle of runs, a table in registers, or a gather."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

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
    load,
    maximum,
    minimum,
    unequal,
    where,
)
from qcc.ir.loops import MemoryAccess
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.narrow import low_bits
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Role
from qcc.ir.types import BOOL, F16, F32, I8, I16, I32, I64, IntType, Type, integer
from qcc.passes.guards import in_range
from qcc.passes.legalize.primitives import permutes, sign_extend
from qcc.passes.lower.builder import Value
from qcc.passes.lower.lanes import lane_index, lane_of, rebind
from qcc.passes.lower.placement import Placement, table_of

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

# Up to this many vectors are read and shuffled in place of a gather.
_WIDEST_WINDOW = 4


def read(emitter: Emitter, node: Expr, element: Type | None = None) -> Value:
    """The code that `node` loads or, if `element` is `f16`, its value."""
    place = emitter.placement(node.tensor)
    if place.bytes is not None:
        return emitter.value(emitter.facts.simplify(_unpacked(node, place)))
    raw = _Read(emitter, node, place, element or place.element).value()
    if node.type == BOOL:
        return emitter.compute(Kind.NE, BOOL, raw, emitter.constant(const(0, I32)))
    if place.is_foreign and node.type.bits < place.element.bits:
        return emitter.compute(Kind.AND, I32, raw, emitter.constant(const((1 << node.type.bits) - 1, I32)))
    return raw


def read_masked(emitter: Emitter, node: Expr) -> Value | None:
    """`load & mask` as an unsigned read, if the mask keeps just the element's bits."""
    source, mask = emitter.resolve(node.args[0]), node.args[1]
    if (
        source.kind is not Kind.LOAD
        or source.type not in (I8, I16)
        or mask is not const((1 << source.type.bits) - 1, I32)
    ):
        return None
    return read(emitter, source, integer(source.type.bits, signed=False))


def split_offset(offset: Polynomial) -> tuple[Polynomial, Polynomial]:
    """The terms that all lanes share, and the others."""
    varying = {term: c for term, c in offset.terms.items() if any(lane_of(atom) is not None for atom in term)}
    return offset - Polynomial(varying), Polynomial(varying)


def is_contiguous(varying: Polynomial, step: int) -> bool:
    if len(varying.terms) == 1:
        ((term, count),) = varying.terms.items()
        return count == step and len(term) == 1 and term[0] is lane_of(term[0])
    return False


def _unpacked(node: Expr, place: Placement) -> Expr:
    assert place.bytes is not None
    bits, position = node.type.bits, node.args[-1] if node.args else ZERO
    at = (*node.args[:-1], position // (8 // bits)) if node.args else ()
    byte = convert(I32, load(place.bytes, *at, guarded=node.attr.guarded))
    field = byte >> cast(I32, position % (8 // bits) * bits)
    is_signed = isinstance(node.type, IntType) and node.type.signed
    field = sign_extend(field, bits) if is_signed else field & (1 << bits) - 1
    return where(in_range(node), field, 0) if node.attr.guarded else field


class _Read:
    def __init__(self, emitter: Emitter, node: Expr, place: Placement, element: Type) -> None:
        self.emitter, self.node, self.place, self.element = emitter, node, place, element
        self.shared, self.varying = split_offset(place.offset(node.args))

    def value(self) -> Value:
        emitter, node = self.emitter, self.node
        lane = lane_of(node)
        if lane is None or not (self.varying.terms or node.attr.guarded):
            return self._scalar()
        if is_contiguous(self.varying, self.place.step) and (span := self._span(lane)) is not None:
            return self._run(0, *span)
        if not node.attr.guarded and (found := self._from_registers()) is not None:
            return found
        if self.place.step == 1 and (not node.attr.guarded or self._stays_in_row):
            pattern = emitter.pattern(self.varying.to_expr())
            if pattern is not None and (found := self._shuffled(pattern, lane)) is not None:
                return found
        if not node.attr.guarded and (found := self._shuffled_if_dense(lane)) is not None:
            return found
        emitter.features.add("gather")
        return self._gather(lane)

    @property
    def _stays_in_row(self) -> bool:
        *outer, last = self.node.args
        fixed = [*outer, self.node.tensor.extent(len(outer), self.node.args)]
        is_dense = self.place.strides[-1] is ONE and lane_of(last) is not None
        return is_dense and all(lane_of(part) is None for part in fixed)

    @property
    def _vector_bits(self) -> int:
        return self.emitter.machine.lanes * self.element.bits

    def _placed(self, expr: Expr, operands: list[Value], is_vector: bool) -> Value:
        tensor = self.node.tensor
        never_changes = tensor.role is Role.INPUT and not tensor.rank
        return self.emitter.place(expr, operands, is_vector, not never_changes, tensor.name)

    def _scalar(self) -> Value:
        operands = [self.emitter.offset(self.shared)]
        if self.node.attr.guarded:
            operands.append(self.emitter.value(self._guard()))
        transfer = MemoryAccess(self.place.buffer, self.element, is_vector=False)
        return self._placed(loops.read(transfer, *[operand.expr for operand in operands]), operands, False)

    def _guard(self) -> Expr:
        return self.emitter.facts.simplify(in_range(self.node))

    def _span(self, lane: Expr) -> tuple[Expr, ...] | None:
        """The first and the end lane to read, nothing if that is all, or `None` if they need not be a run."""
        node = self.node
        if not node.attr.guarded:
            return () if self.emitter.is_whole(lane) or self.place.is_padded else (ZERO, lane.hi)
        first, end, others = ZERO, lane.hi, TRUE
        for axis, subscript in enumerate(node.args):
            extent = node.tensor.extent(axis, node.args)
            start, varying = split_offset(Polynomial.of(subscript))
            if lane_of(extent) is not None or (varying.terms and not is_contiguous(varying, 1)):
                return None
            if varying.terms:
                # Clamped first, so that nothing wraps.
                at = minimum(maximum(start.to_expr(), -self.emitter.machine.lanes), maximum(extent, 0))
                first, end = maximum(first, -at), minimum(end, maximum(extent - at, 0))
            else:
                others = others & (subscript >= ZERO) & (subscript < extent)
        self.emitter.features.add("guarded read")
        return self.emitter.facts.simplify(first), self.emitter.facts.simplify(where(others, end, 0))

    def _run(self, start: int, *span: Expr) -> Value:
        emitter, place = self.emitter, self.place
        operands = [emitter.offset(self.shared + start), *map(emitter.value, span)]
        expr = loops.read(
            MemoryAccess(place.buffer, self.element, True), *[operand.expr for operand in operands]
        )
        # Of the vectors that share a cache line, one asks for the next.
        bit = (self.shared.constant + start) * place.buffer.element.bits
        is_first = bit % CACHE_LINE_BITS < self._vector_bits and emitter.recall(expr) is None
        if is_first and (ahead := emitter.distance_ahead(self.node)) is not None:
            emitter.emit(
                loops.Prefetch(place.buffer, operands[0].expr + emitter.expr(ahead), place.ahead_level)
            )
        return self._placed(expr, operands, True)

    def _shuffled(self, pattern: tuple[int, ...], lane: Expr) -> Value | None:
        emitter, lanes = self.emitter, self.emitter.machine.lanes
        low, width = min(pattern), max(pattern) - min(pattern) + 1
        if width > _WIDEST_WINDOW * lanes or self.element == I64:
            return None
        end = const(width)
        if not emitter.is_whole(lane) and not self.node.attr.guarded:
            if list(pattern) != sorted(pattern):
                return None
            end = rebind(self.varying.to_expr(), {lane: lane.hi - 1}) + (1 - low)
        emitter.features.add("shuffled read")
        result: Value | None = None
        for start in range(0, width, lanes):
            count = emitter.facts.simplify(minimum(maximum(end - start, 0), lanes))
            run = self._window(low + start, count)
            picks = emitter.constant(loops.vector(tuple((at - low) % lanes for at in pattern)))
            part = emitter.compute(Kind.PERMUTE, run.expr.type, run, picks)
            if result is not None:
                is_here = Expr(Kind.VECTOR, BOOL, (), tuple(int(at - low >= start) for at in pattern))
                part = emitter.compute(Kind.WHERE, run.expr.type, emitter.constant(is_here), part, result)
            result = part
        return result

    def _shuffled_if_dense(self, lane: Expr) -> Value | None:
        """Along the axis before a short last one, whose stride is not known but is usually that length."""
        emitter, place, tensor = self.emitter, self.place, self.node.tensor
        if tensor.rank < 2 or place.strides[-1] is not ONE or place.strides[-2].kind is not Kind.SETTING:
            return None
        (*outer, stride, _), length = place.strides, tensor.shape[-1]
        if length.kind is not Kind.CONST or not 0 < length.value <= _WIDEST_WINDOW or self.element == I64:
            return None
        dense = _Read(emitter, self.node, replace(place, strides=(*outer, length, ONE)), self.element)
        if not is_contiguous(dense.varying, length.value):
            return None
        emitter.features.add("shuffled if dense")
        zero = const(0, F32 if self.element in (F16, F32) else I32)
        with emitter.back_in(emitter.home([emitter.offset(self.shared), emitter.value(lane.hi)], True)):
            result = emitter.let(tensor.name, zero, is_vector=True, mutable=True)
            with emitter.when(equal(stride, length)):
                emitter.assign(result, dense.value().expr)
            with emitter.when(unequal(stride, length)):
                emitter.assign(result, self._gather(lane).expr)
        return result

    def _window(self, start: int, count: Expr) -> Value:
        """`count` neighbours from `start` on. Those of a guarded load are zero where they leave the row."""
        node = self.node
        if not node.attr.guarded:
            return self._run(start, *(() if count is const(self.emitter.machine.lanes) else (ZERO, count)))
        first = (split_offset(Polynomial.of(node.args[-1]))[0] + start).to_expr()
        run = node.with_args((*node.args[:-1], first + lane_index(count)))
        return _Read(self.emitter, run, self.place, self.element).value()

    def _from_registers(self) -> Value | None:
        emitter, tensor, lanes = self.emitter, self.node.tensor, self.emitter.machine.lanes
        if not tensor.data or not permutes(len(tensor.data), emitter.machine):
            return None
        if self.element == I64 or self.element != self.place.element:
            return None
        emitter.features.add("table in registers")
        type_, codes = F32 if self.element == F32 else I32, table_of(tensor)
        position = low_bits(emitter.facts.simplify((self.shared + self.varying).to_expr()), emitter.facts)
        if len(codes) <= lanes and position.kind is Kind.AND and position.args[1] is const(lanes - 1, I32):
            position = position.args[0]  # a permutation ignores the other bits
        parts = []
        for start in range(0, len(codes), lanes):
            entries = Expr(Kind.VECTOR, type_, (), (codes[start : start + lanes] + (0,) * lanes)[:lanes])
            parts.append(
                emitter.compute(Kind.PERMUTE, type_, emitter.constant(entries), emitter.value(position))
            )
        if len(parts) == 1:
            return parts[0]
        return emitter.compute(Kind.WHERE, type_, emitter.value(position < lanes), *parts)

    def _gather(self, lane: Expr) -> Value:
        emitter = self.emitter
        varying, mask = self.varying.to_expr(), emitter.active_lanes(lane)
        if emitter.facts.range(varying).fits(I32):
            varying = low_bits(varying, emitter.facts)
        if self.node.attr.guarded:
            mask = emitter.compute(Kind.AND, BOOL, mask, emitter.value(self._guard()))
        operands = [emitter.offset(self.shared), emitter.value(varying), mask]
        transfer = MemoryAccess(self.place.buffer, self.element, is_vector=True)
        return self._placed(loops.gather(transfer, *[operand.expr for operand in operands]), operands, True)
