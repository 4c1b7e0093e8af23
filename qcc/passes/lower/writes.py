"""Stores: whole vectors where their elements are neighbours, and otherwise a lane at a time, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import TRUE, ZERO, Expr, Kind, cast, const, convert, equal, index, load, where
from qcc.ir.loops import Buffer, MemoryAccess
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Role, Stage, Tensor
from qcc.ir.types import BOOL, F16, I32, U8, integer, register_type
from qcc.passes.legalize import stored_bits
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import lane_of, rebind
from qcc.passes.lower.placement import Placement
from qcc.passes.lower.reads import is_contiguous, split_offset


class Store(NamedTuple):
    """A stage's assignment, apart from its loops."""

    target: Tensor
    subscripts: tuple[Expr, ...]
    value: Expr
    condition: Expr = TRUE
    is_scatter: bool = False
    unroll: int = 1  # vectors that go together
    aligned_vectors: int = 1  # a span of the innermost axis starts on a multiple of this many
    rows: tuple[Mapping[Expr, Expr], ...] = ({},)  # values of outer indices that go together
    is_streamed: bool = False  # its innermost loop may well be long
    wanted_soon: tuple[Expr, ...] = ()  # loads to prefetch beside it, which may be out of range

    @staticmethod
    def of(stage: Stage) -> Store:
        return Store(stage.target, stage.subscripts, stage.value, stage.condition, stage.is_scatter)

    def at(self, emitter: Emitter, axis: Expr, position: Expr) -> Store:
        return self.map(lambda node: emitter.facts.simplify(rebind(node, {axis: position})))

    def map(self, function: Callable[[Expr], Expr]) -> Store:
        return self._replace(
            subscripts=tuple(map(function, self.subscripts)),
            value=function(self.value),
            condition=function(self.condition),
            wanted_soon=tuple(node.with_args(tuple(map(function, node.args))) for node in self.wanted_soon),
        )


def write_all(emitter: Emitter, stores: Sequence[Store], lanes: Sequence[Expr | None]) -> None:
    """All the values are computed before any is stored, so that they share loops and loads."""
    codes = [convert(I32, store.value) if store.value.type == BOOL else store.value for store in stores]
    codes = [
        stored_bits(code, emitter.facts) if _cuts_to_size(emitter, store) else code
        for store, code in zip(stores, codes, strict=True)
    ]
    for store in stores:
        prefetch(emitter, store)
    emitter.values(codes)
    for store, code, lane in zip(stores, codes, lanes, strict=True):
        store = store._replace(value=code)
        if lane is None:
            _write_scalar(emitter, store)
        elif lane_of(store.condition) is not None or not _write_vector(emitter, store, lane):
            _write_each_lane(emitter, store, lane)


def _cuts_to_size(emitter: Emitter, store: Store) -> bool:
    return emitter.placement(store.target).element.bits == store.value.type.bits


def prefetch(emitter: Emitter, store: Store) -> None:
    for node in store.wanted_soon:
        place, lane = emitter.placement(node.tensor), lane_of(node)
        first = [emitter.facts.simplify(rebind(at, {} if lane is None else {lane: ZERO})) for at in node.args]
        emitter.emit(loops.Prefetch(place.buffer, emitter.offset(place.offset(first)).expr))


def _write_scalar(emitter: Emitter, store: Store) -> None:
    place = emitter.placement(store.target)
    with emitter.when(store.condition):
        if place.bytes is not None:
            _write_field(emitter, store, emitter.placement(place.bytes))
        else:
            offset = emitter.offset(place.offset(store.subscripts)).expr
            transfer = MemoryAccess(place.buffer, place.element, is_vector=False)
            emitter.emit(_keeping_spare_bits(store, loops.Write(transfer, offset, emitter.expr(store.value))))


def _keeping_spare_bits(store: Store, write: loops.Write) -> loops.Write:
    """An element of an `inout` that does not fill its bytes leaves the rest as it is."""
    type_ = store.target.type
    if store.target.role is not Role.INOUT or type_ == BOOL or type_.bits >= write.transfer.element.bits:
        return write
    old = loops.read(write.transfer, write.offset, *(() if write.count is None else (ZERO, write.count)))
    return replace(write, value=old & -1 << type_.bits | write.value)


def _byte_offset(store: Store, place: Placement, position: Expr) -> Polynomial:
    per_byte = 8 // store.target.type.bits
    return place.offset((*store.subscripts[:-1], position // per_byte) if store.subscripts else ())


def _write_field(emitter: Emitter, store: Store, place: Placement) -> None:
    """A definition fills a row in rising order, so a byte's first field clears the others."""
    emitter.features.add("packed field write")
    bits, position = store.target.type.bits, store.subscripts[-1] if store.subscripts else ZERO
    shift, mask = cast(I32, position % (8 // bits) * bits), const((1 << bits) - 1, I32)
    others = mask << shift ^ -1
    kept = emitter.expr(others if store.is_scatter else where(equal(shift, 0), 0, others))
    offset = emitter.offset(_byte_offset(store, place, position)).expr
    transfer = MemoryAccess(place.buffer, U8, is_vector=False)
    field = (emitter.expr(store.value) & mask) << emitter.expr(shift)
    emitter.emit(loops.Write(transfer, offset, loops.read(transfer, offset) & kept | field))


def _write_vector(emitter: Emitter, store: Store, lane: Expr) -> bool:
    place, value = emitter.placement(store.target), store.value
    element = place.element
    if place.bytes is not None:
        place, element = emitter.placement(place.bytes), integer(store.target.type.bits, False)
        start = _packed_start(emitter, store, lane)
        if start is None:
            return False
        emitter.features.add("packed vector write")
        shared = _byte_offset(store, place, start)
    else:
        shared, varying = split_offset(place.offset(store.subscripts))
        if not is_contiguous(varying, place.step):
            return False
        source = emitter.resolve(value)
        if source.kind is Kind.INTRINSIC and source.attr == "float_to_half" and element.bits == 16:
            element, value = F16, source.args[0]
    lowered = emitter.value(value)
    with emitter.when(store.condition):
        count = None if emitter.is_whole(lane) else emitter.expr(lane.hi)
        vector = lowered.expr if lowered.is_vector else loops.splat(lowered.expr)
        write = loops.Write(
            MemoryAccess(place.buffer, element, True), emitter.offset(shared).expr, vector, count
        )
        if place.nontemporal is not None and count is None:
            write = replace(write, nontemporal=emitter.expr(place.nontemporal))
        emitter.emit(_keeping_spare_bits(store, write))
    return True


def _packed_start(emitter: Emitter, store: Store, lane: Expr) -> Expr | None:
    """Where the vector starts in its row, if that is on a byte and it disturbs no other element."""
    if not store.subscripts or any(lane_of(subscript) is not None for subscript in store.subscripts[:-1]):
        return None
    per_byte = 8 // store.target.type.bits
    start, varying = split_offset(Polynomial.of(store.subscripts[-1]))
    fills_bytes = emitter.facts.simplify(lane.hi % per_byte) is ZERO
    is_aligned = emitter.facts.simplify(start.to_expr() % per_byte) is ZERO
    is_safe = is_contiguous(varying, 1) and is_aligned and (fills_bytes or not store.is_scatter)
    return start.to_expr() if is_safe else None


def _write_each_lane(emitter: Emitter, store: Store, lane: Expr) -> None:
    emitter.features.add("write by lanes")
    lanes, held = emitter.machine.lanes, register_type(store.value.type)
    computed, one = emitter.value(store.value), index("lane", 0, lane.hi)
    value = store.value
    if lane_of(value) is not None:
        buffer = Buffer(f"{store.target.name}_lanes", held)
        spilled = Tensor(buffer.name, held, (const(lanes),))
        emitter.placements[spilled] = Placement(buffer, held, (const(1),))
        emitter.emit(loops.Local(buffer, lanes))
        vector = computed.expr if computed.is_vector else loops.splat(computed.expr)
        emitter.emit(loops.Write(MemoryAccess(buffer, held, is_vector=True), ZERO, vector))
        value = load(spilled, one)
    with emitter.loop(one), emitter.in_order():
        scalar = store._replace(value=ZERO).map(
            lambda part: emitter.facts.simplify(rebind(part, {lane: one}))
        )
        _write_scalar(emitter, scalar._replace(value=value))
