"""Narrow elements are stored a whole register at a time: a step computes several vectors, and joins them."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir import loops
from qcc.ir.expr import TRUE, Expr, code, intrinsic
from qcc.ir.loops import MemoryAccess
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.tensor import Role
from qcc.ir.types import BOOL, BUILTIN_TYPES, F16, I8, I32
from qcc.passes.access import Stride, stride_along
from qcc.passes.legalize import stored_bits
from qcc.passes.legalize.casts import plainly_rounded
from qcc.passes.legalize.encoding import split_sign
from qcc.passes.legalize.primitives import select_bits
from qcc.passes.lower.abreast import lower_abreast
from qcc.passes.lower.division import spare_divisions
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Step, is_long
from qcc.passes.lower.reads import split_offset
from qcc.passes.lower.writes import Store, prefetch, write_all

_JOINS = {8: "join_bytes", 16: "join_halves"}
_ROUNDING_JOINS = {BUILTIN_TYPES["bf16"]: "join_as_bf16", F16: "join_as_f16", I8: "join_as_i8"}
_TOP_BYTES = "join_top_bytes"


def joined_vectors(emitter: Emitter, store: Store, axis: Expr) -> int:
    """How many vectors make one write. Only a result's rows repay the longer code."""
    target, bits = store.target, store.target.type.bits
    if _JOINS.get(bits) not in emitter.machine.intrinsics or "joins" in emitter.disabled:
        return 1
    if target.role is not Role.RESULT or target.type == BOOL or store.condition is not TRUE:
        return 1
    is_in_order = stride_along(target, store.subscripts, axis, emitter.unit_axes) is Stride.UNIT
    return 32 // bits if is_in_order and not store.is_scatter and is_long(emitter, axis) else 1


def write_step(emitter: Emitter, store: Store, axis: Expr, step: Step) -> None:
    """The vectors of one step of a loop over `axis`."""
    parts = [
        _asking_once(emitter, store, step, number).at(emitter, axis, position)
        for number, position in enumerate(step.positions)
    ]
    spare_divisions(emitter, [part.value for part in parts], step)
    lower_abreast(emitter, [part.value for part in parts])
    count = joined_vectors(emitter, store, axis)
    if count == 1 or step.is_tail:
        write_all(emitter, parts, [step.lane] * len(parts))
        return
    for start in range(0, len(parts), count):
        _write_joined(emitter, parts[start : start + count])


def _asking_once(emitter: Emitter, store: Store, step: Step, number: int) -> Store:
    """Of the vectors of a step that share a cache line, only the first prefetches."""
    start = number * emitter.machine.lanes
    wanted = [node for node in store.wanted_soon if start * node.type.bits % CACHE_LINE_BITS == 0]
    return store._replace(wanted_soon=() if step.is_tail else tuple(wanted))


def _write_joined(emitter: Emitter, parts: Sequence[Store]) -> None:
    emitter.features.add("joined write")
    for part in parts:
        prefetch(emitter, part)
    place = emitter.placement(parts[0].target)
    joined = _joined(emitter, [part.value for part in parts])
    start, _ = split_offset(place.offset(parts[0].subscripts))
    hint = None if place.nontemporal is None else emitter.expr(place.nontemporal)
    transfer = MemoryAccess(place.buffer, I32, is_vector=True)
    emitter.emit(loops.Write(transfer, emitter.offset(start).expr, joined, nontemporal=hint))


def _joined(emitter: Emitter, values: Sequence[Expr]) -> Expr:
    """An expression of the loop IR, which is a vector even if no value is."""

    def join(name: str, operands: Sequence[Expr]) -> Expr:
        return intrinsic(name, I32, *map(emitter.expr, operands))

    type_ = values[0].type
    rounding = _ROUNDING_JOINS.get(type_, "")
    if rounding in emitter.machine.intrinsics:
        numbers = [number for value in values if (number := plainly_rounded(value)) is not None]
        if len(numbers) == len(values):
            return join(rounding, numbers)
    codes = [code(stored_bits(value, emitter.facts)) for value in values]
    if type_.bits == 8 and _TOP_BYTES in emitter.machine.intrinsics:
        parts = [part for word in codes if (part := split_sign(emitter.resolve(word)))]
        if len(parts) == len(codes):
            fields, signs = zip(*parts, strict=True)
            return select_bits(0x7F7F7F7F, join(_JOINS[8], fields), join(_TOP_BYTES, signs))
    return join(_JOINS[type_.bits], codes)
