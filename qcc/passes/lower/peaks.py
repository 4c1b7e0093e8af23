"""Extremes in fewer steps: once for each block, or on the codes of 16-bit floats, two to a lane."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from qcc.ir.expr import ZERO, Expr, Kind, cast, from_code, index, intrinsic, load, maximum, reduce, where
from qcc.ir.facts import Facts
from qcc.ir.tensor import Role
from qcc.ir.traverse import replace
from qcc.ir.types import F32, I32, FloatType
from qcc.passes.access import Stride, divisors_of, stride_along
from qcc.passes.lower.lanes import rebind, uses

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

_MAX_HALVES = "max_halves"
_WORDS = 16  # in a run; the runs of a block are compared with each other first
_MOST_RUNS = 8
_MAGNITUDES = 0x7FFF7FFF


def once_per_block(node: Expr, facts: Facts) -> Expr | None:
    """An extreme over `k` of what depends only on `k // size`, as one over the blocks."""
    over = node.args[0]
    if node.attr not in ("max", "min") or over.lo is not ZERO:
        return None
    for size in divisors_of(over, node.args[1]):
        if facts.range(size).lo >= 0:
            blocks = where(over.hi > 0, maximum(over.hi - 1, 0) // size + 1, 0)
            block = index(f"{over.name}_block", 0, facts.simplify(blocks))
            if not uses(operand := replace(node.args[1], {over // size: block}), over):
                return reduce(node.attr, block, operand)
    return None


def peak_of_codes(emitter: Emitter, node: Expr) -> Expr | None:
    """The greatest magnitude in a block of 16-bit floats, from their codes, which rise with it up to NaN."""
    over, operand = node.args[:2]
    if node.attr != "max" or operand.kind is not Kind.ABS or operand.args[0].kind is not Kind.CAST:
        return None
    source = operand.args[0].args[0]
    type_ = source.type
    is_half = isinstance(type_, FloatType) and type_.bits == 16 and type_.signed and type_.special == "ieee"
    if node.type != F32 or not is_half or not _is_plain_block(emitter, source, over):
        return None
    emitter.features.add("peak of codes")
    words, pair = emitter.as_words(source.tensor), index(over.name, 0, _WORDS)
    runs = [
        load(words, *(rebind(at, {over: start + 2 * pair}) for at in source.args)) & _MAGNITUDES
        for start in range(0, over.hi.value, 2 * _WORDS)
    ]
    both = functools.reduce(lambda a, b: intrinsic(_MAX_HALVES, I32, a, b), runs)
    return cast(F32, from_code(source.type, reduce("max", pair, maximum(both, both << 16)) >> 16))


def _is_plain_block(emitter: Emitter, source: Expr, over: Expr) -> bool:
    if _MAX_HALVES not in emitter.machine.intrinsics or over.lo is not ZERO or over.hi.kind is not Kind.CONST:
        return False
    runs, rest = divmod(over.hi.value, 2 * _WORDS)
    if rest or not 0 < runs <= _MOST_RUNS or source.kind is not Kind.LOAD or source.attr.guarded:
        return False
    is_in_order = stride_along(source.tensor, source.args, over, emitter.unit_axes) is Stride.UNIT
    return is_in_order and source.tensor.role is Role.INPUT
