"""Stores: whole vectors where their elements are neighbours, and otherwise a lane at a time, in order."""

from collections.abc import Sequence
from dataclasses import replace

from qcc.ir import loops
from qcc.ir.expr import ZERO, Expr, Kind, cast, code, const, convert, equal, index, intrinsic, load, where
from qcc.ir.loops import MemoryAccess
from qcc.ir.nest import Store, View
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import BOOL, BUILTIN_TYPES, F16, I8, I32, U8, integer, register_type
from qcc.passes.legalize.casts import plainly_rounded, stored_bits
from qcc.passes.legalize.encoding import split_sign
from qcc.passes.legalize.primitives import select_bits
from qcc.passes.vector.lanes import is_contiguous, lane_of, split_offset
from qcc.passes.vector.values import Values

_NARROWINGS = {8: "join_bytes", 16: "join_halves"}
_ROUNDING_NARROWINGS = {BUILTIN_TYPES["bf16"]: "join_as_bf16", F16: "join_as_f16", I8: "join_as_i8"}
_TOP_BYTES = "join_top_bytes"


def write_all(values: Values, stores: Sequence[Store], lanes: Sequence[Expr | None]) -> None:
    """Compute all the values before any is stored, so that they share loops and loads."""
    codes = [_stored(values, store) for store in stores]
    values.together(codes)
    for store, value, lane in zip(stores, codes, lanes, strict=True):
        store = replace(store, value=value)
        if lane is None:
            _write_scalar(values, store)
        elif lane_of(store.condition) is not None or not _write_vector(values, store, lane):
            _write_each_lane(values, store, lane)


def _stored(values: Values, store: Store) -> Expr:
    if store.value.type == BOOL:
        return convert(I32, store.value)
    is_cut_to_size = values.view(store.target).element.bits == store.value.type.bits
    return stored_bits(store.value, values.facts) if is_cut_to_size else store.value


def _write_scalar(values: Values, store: Store) -> None:
    view = values.view(store.target)
    with values.when(store.condition):
        if view.bytes is not None:
            _write_field(values, store, values.view(view.bytes))
        else:
            offset = values.offset(view.offset(store.subscripts)).expr
            access = MemoryAccess(view.buffer, view.element, is_vector=False)
            values.emit(_keeping_spare_bits(store, loops.Write(access, offset, values.expr(store.value))))


def _keeping_spare_bits(store: Store, write: loops.Write) -> loops.Write:
    """Keep the bits of an `inout` that its element does not fill."""
    type_ = store.target.type
    if store.target.role is not Role.INOUT or type_ == BOOL or type_.bits >= write.access.element.bits:
        return write
    old = loops.read(write.access, write.offset, *(() if write.count is None else (ZERO, write.count)))
    return replace(write, value=old & -1 << type_.bits | write.value)


def _byte_offset(store: Store, view: View, position: Expr) -> Polynomial:
    per_byte = 8 // store.target.type.bits
    return view.offset((*store.subscripts[:-1], position // per_byte) if store.subscripts else ())


def _write_field(values: Values, store: Store, view: View) -> None:
    """Store one packed field. A definition fills a row in rising order, so a first field clears its byte."""
    values.selected.add("packed field write")
    bits, position = store.target.type.bits, store.subscripts[-1] if store.subscripts else ZERO
    shift, mask = cast(I32, position % (8 // bits) * bits), const((1 << bits) - 1, I32)
    others = mask << shift ^ -1
    kept = values.expr(others if store.is_scatter else where(equal(shift, 0), 0, others))
    offset = values.offset(_byte_offset(store, view, position)).expr
    access = MemoryAccess(view.buffer, U8, is_vector=False)
    field = (values.expr(store.value) & mask) << values.expr(shift)
    values.emit(loops.Write(access, offset, loops.read(access, offset) & kept | field))


def _write_vector(values: Values, store: Store, lane: Expr) -> bool:
    view, value = values.view(store.target), store.value
    element = view.element
    if view.bytes is not None:
        view, element = values.view(view.bytes), integer(store.target.type.bits, False)
        start = _packed_start(values, store, lane)
        if start is None:
            return False
        values.selected.add("packed vector write")
        shared = _byte_offset(store, view, start)
    else:
        shared, varying = split_offset(view.offset(store.subscripts))
        if not is_contiguous(varying, view.step):
            return False
        source = values.resolve(value)
        if source.kind is Kind.INTRINSIC and source.attr == "float_to_half" and element.bits == 16:
            element, value = F16, source.args[0]
    lowered = values.value(value)
    with values.when(store.condition):
        count = None if values.is_whole(lane) else values.expr(lane.hi)
        vector = lowered.expr if lowered.is_vector else loops.splat(lowered.expr)
        access, offset = MemoryAccess(view.buffer, element, is_vector=True), values.offset(shared).expr
        hint = None if store.nontemporal is None or count is not None else values.expr(store.nontemporal)
        values.emit(_keeping_spare_bits(store, loops.Write(access, offset, vector, count, hint)))
    return True


def _packed_start(values: Values, store: Store, lane: Expr) -> Expr | None:
    """Return where the vector starts in its row, if that is on a byte and it disturbs no other element."""
    if not store.subscripts or any(lane_of(subscript) is not None for subscript in store.subscripts[:-1]):
        return None
    per_byte = 8 // store.target.type.bits
    start, varying = split_offset(Polynomial.of(store.subscripts[-1]))
    fills_bytes = values.facts.simplify(lane.hi % per_byte) is ZERO
    is_aligned = values.facts.simplify(start.to_expr() % per_byte) is ZERO
    is_safe = is_contiguous(varying, 1) and is_aligned and (fills_bytes or not store.is_scatter)
    return start.to_expr() if is_safe else None


def _write_each_lane(values: Values, store: Store, lane: Expr) -> None:
    values.selected.add("write by lanes")
    lanes, held = values.machine.lanes, register_type(store.value.type)
    computed, one = values.value(store.value), index("lane", 0, lane.hi)
    value = store.value
    if lane_of(value) is not None:
        buffer = values.local(f"{store.target.name}_lanes", held, lanes)
        values.views[spilled := Tensor(buffer.name, held, (const(lanes),))] = View(buffer, held, (const(1),))
        vector = computed.expr if computed.is_vector else loops.splat(computed.expr)
        values.emit(loops.Write(MemoryAccess(buffer, held, is_vector=True), ZERO, vector))
        value = load(spilled, one)
    with values.loop(one), values.in_order():
        scalar = replace(store, value=ZERO).map(lambda part: values.at(part, lane, one))
        _write_scalar(values, replace(scalar, value=value))


def write_narrowed(values: Values, parts: Sequence[Store]) -> None:
    """Store neighbouring vectors of narrow elements as one register."""
    first, view = parts[0], values.view(parts[0].target)
    narrowed = _narrowed(values, [part.value for part in parts])
    start = values.offset(split_offset(view.offset(first.subscripts))[0]).expr
    hint = None if first.nontemporal is None else values.expr(first.nontemporal)
    values.emit(loops.Write(MemoryAccess(view.buffer, I32, True), start, narrowed, nontemporal=hint))


def _narrowed(values: Values, nodes: Sequence[Expr]) -> Expr:
    def narrow(name: str, operands: Sequence[Expr]) -> Expr:
        return intrinsic(name, I32, *map(values.expr, operands))

    type_, intrinsics = nodes[0].type, values.machine.intrinsics
    if (rounding := _ROUNDING_NARROWINGS.get(type_, "")) in intrinsics:
        numbers = [number for node in nodes if (number := plainly_rounded(node)) is not None]
        if len(numbers) == len(nodes):
            return narrow(rounding, numbers)
    codes = [code(stored_bits(node, values.facts)) for node in nodes]
    if type_.bits == 8 and _TOP_BYTES in intrinsics:
        parts = [part for word in codes if (part := split_sign(values.resolve(word)))]
        if len(parts) == len(codes):
            fields, signs = zip(*parts, strict=True)
            return select_bits(0x7F7F7F7F, narrow(_NARROWINGS[8], fields), narrow(_TOP_BYTES, signs))
    return narrow(_NARROWINGS[type_.bits], codes)
