"""Extremes in fewer steps: once for each block, or on the codes of 16-bit floats, two to a lane."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from qcc.ir.expr import (
    ZERO,
    Expr,
    Kind,
    cast,
    const,
    from_code,
    index,
    intrinsic,
    load,
    maximum,
    reduce,
    where,
)
from qcc.ir.facts import Facts
from qcc.ir.tensor import Role
from qcc.ir.traverse import replace
from qcc.ir.types import F32, I32, FloatType
from qcc.passes.access import Stride, divisors_of, stride_along
from qcc.passes.legalize.primitives import as_bits, as_float
from qcc.passes.lower.lanes import is_long, rebind, uses

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

_MAX_HALVES = "max_halves"
_RUN = 32  # elements, at least; the runs are compared with each other first
_MOST_RUNS, _LONG_RUNS = 8, 4  # in a block, and in a row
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
    if node.type != F32 or not is_half or not _is_plain_read(emitter, source, over):
        return None
    if over.hi.kind is Kind.CONST and over.hi.value in range(_RUN, _RUN * _MOST_RUNS + 1, _RUN):
        return _peak_of_runs(emitter, source, over, over.hi.value // _RUN, const(_RUN // 2))
    if over.hi.free or not is_long(emitter, over):
        return None
    # Long runs, and then the few elements that are left.
    length, chunk = maximum(over.hi, 0), _RUN * _LONG_RUNS
    words = emitter.facts.simplify(length // chunk * (_RUN // 2))
    rest = index(over.name, 0, emitter.facts.simplify(length % chunk))
    left = as_bits(reduce("max", rest, rebind(operand, {over: words * (2 * _LONG_RUNS) + rest})))
    most = as_bits(_peak_of_runs(emitter, source, over, _LONG_RUNS, words))
    return as_float(where(words > 0, maximum(most, left), left))


def _peak_of_runs(emitter: Emitter, source: Expr, over: Expr, count: int, length: Expr) -> Expr:
    """Of the first `count` runs, each of `length` words."""
    emitter.features.add("peak of codes")
    words, pair = emitter.as_words(source.tensor), index(over.name, 0, length)
    runs = [
        load(words, *(rebind(at, {over: 2 * (run * length + pair)}) for at in source.args)) & _MAGNITUDES
        for run in range(count)
    ]
    both = functools.reduce(lambda a, b: intrinsic(_MAX_HALVES, I32, a, b), runs)
    return cast(F32, from_code(source.type, reduce("max", pair, maximum(both, both << 16)) >> 16))


def _is_plain_read(emitter: Emitter, source: Expr, over: Expr) -> bool:
    if _MAX_HALVES not in emitter.machine.intrinsics or over.lo is not ZERO:
        return False
    if source.kind is not Kind.LOAD or source.attr.guarded:
        return False
    is_in_order = stride_along(source.tensor, source.args, over, emitter.unit_axes) is Stride.UNIT
    return is_in_order and source.tensor.role is Role.INPUT
