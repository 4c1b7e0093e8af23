"""While tiles work on one chunk of the columns they prefetch the next, each its share, at an even pace."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, Kind, as_expr, cdiv, const, maximum, where
from qcc.ir.loops import Buffer
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import loads
from qcc.passes.access import outer_nodes
from qcc.passes.contraction.plan import ColumnOperand, Contraction
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, rebind, uses

_FRACTION = 256
_PROBE = 32  # steps over which an address is watched, since it may move only every few
# Fewer rows than this cannot hide a fetch, so tiles need not be able to ask for everything in so few.
_HIDING_ROWS = 6
_LONGEST_BURST = 32


class Lead(NamedTuple):
    """How far a prefetch runs ahead of its read, and the cache that it fills."""

    bytes: int | Expr
    level: Literal[1, 2]


# For more rows than the hardware follows.
SIDE_BY_SIDE = Lead(256, 1)
# For one stream with so much work to a line that too few of its reads would be under way at once.
# On a Zen 1, 1 KiB is 9% faster for f32 weights at one row; for quantized ones, no distance gains over 4%.
IN_ORDER = Lead(4096, 1)
# For the scales beside such a stream, whose lines are wanted too seldom for the hardware to keep ahead.
ONCE_A_BLOCK = Lead(512, 1)


class Stream(NamedTuple):
    """Cache line `i` of a panel's chunk is at `base + i // across * stride + i % across * gap`."""

    buffer: Buffer
    base: Expr
    lines: Expr
    lines_a_step: float
    stride: Expr
    across: int = 1
    gap: Expr = ZERO

    @property
    def is_in_order(self) -> bool:
        return self.across == 1 and self.stride is const(CACHE_LINE_BITS // self.buffer.element.bits)


class Pace(NamedTuple):
    """A stream as one tile fetches it: `burst` lines in each step, from `start + step * rate` on.

    That counts fractions of lines or, if the stream is in order, elements, which take no arithmetic.
    """

    stream: Stream
    burst: int
    start: Expr
    rate: Expr

    def prefetch(self, emitter: Emitter, step: Expr) -> None:
        stream = self.stream
        line = ((self.start + step * self.rate) >> (_FRACTION * self.burst).bit_length() - 1) * self.burst
        first = stream.base + (line >> stream.across.bit_length() - 1) * stream.stride
        if stream.is_in_order:
            first = self.start + step * self.rate
        elif stream.across > self.burst:
            first = first + (line & stream.across - 1) * stream.gap
        for more in range(self.burst):
            further = more // stream.across * stream.stride + more % stream.across * stream.gap
            offset = emitter.expr(first) + emitter.expr(emitter.facts.simplify(further))
            emitter.emit(loops.Prefetch(stream.buffer, offset))


def pace(
    emitter: Emitter, stream: Stream, tiled: Contraction, height: int, rows: Span, asking: Expr, steps: Span
) -> Pace:
    """The tiles of the first `asking` rows share the stream."""
    wanted = stream.lines_a_step * min(height / _HIDING_ROWS, 1)
    burst = min(1 << max(math.ceil(math.log2(wanted)), 0), _LONGEST_BURST)
    # One tile reads the columns once and in order, and so has only to read ahead.
    is_alone = rows.hi - rows.lo <= height
    per_row = emitter.symbol(
        "lines_a_row", where(is_alone, 0, stream.lines * _FRACTION // maximum(asking, 1))
    )
    first, share, length = (tiled.row - rows.lo) * per_row, per_row * height, maximum(steps.hi - steps.lo, 1)
    if stream.is_in_order:
        first = stream.base + first * stream.stride // _FRACTION
        rate = emitter.symbol("rate", cdiv(share * stream.stride, length * _FRACTION))
    else:
        rate = emitter.symbol("rate", share // length)
    start = emitter.signed_symbol("start", first - steps.lo * rate)
    return Pace(stream._replace(base=emitter.signed_symbol("next_chunk", stream.base)), burst, start, rate)


def spread(emitter: Emitter, stream: Stream, steps: int) -> Pace:
    """All of a stream of fixed length, in `steps` steps."""
    lines = stream.lines.value
    burst = min(1 << max(math.ceil(lines / steps) - 1, 0).bit_length(), _LONGEST_BURST)
    named = stream._replace(base=emitter.signed_symbol("next_chunk", stream.base))
    if stream.is_in_order:
        return Pace(named, burst, named.base, const(lines * stream.stride.value // steps))
    return Pace(named, burst, ZERO, const(lines * _FRACTION // steps))


def find_streams(
    emitter: Emitter, tiled: Contraction, operand: ColumnOperand, panel: Expr, steps: Span
) -> Iterator[Stream]:
    """The memory that `operand` reads for `panel` and `steps`, which need not exist."""
    nest, column, simplify = operand.nest, tiled.roles.column, emitter.facts.simplify
    fields_a_step = simplify(nest.words(1) * nest.group)
    if fields_a_step.kind is not Kind.CONST:
        return

    def at(node: Expr, step: Expr, own_column: Expr = ZERO) -> Expr:
        values = dict.fromkeys((*nest.indices, *nest.word_indices, tiled.panel_column), ZERO)
        values[nest.indices[0]] = step * (nest.group if len(nest.indices) == 1 else 1)
        values[nest.word_indices[0]] = step
        values |= {tiled.panel: panel, column: panel * tiled.tile.columns + own_column}
        return rebind(node, values)

    value = operand.stored.decoded if operand.stored else operand.value
    for node in (node for node in outer_nodes(value) if node.kind is Kind.LOAD):
        place = emitter.placement(node.tensor)
        if node.tensor.data or place.bytes or loads(*node.args) or not (uses(node, column) or operand.stored):
            continue
        offset, line = place.offset(node.args).to_expr(), CACHE_LINE_BITS // place.element.bits
        base = at(offset, steps.lo)
        extent = maximum((Polynomial.of(at(offset, steps.hi)) - Polynomial.of(base)).to_expr(), 0)
        moves = [simplify(at(subscript, const(_PROBE)) - at(subscript, ZERO)) for subscript in node.args]
        moving = [axis for axis, move in enumerate(moves) if move is not ZERO]
        if len(moving) != 1 or moves[moving[0]].kind is not Kind.CONST or moves[moving[0]].value < 0:
            continue
        per_step, stride = moves[moving[0]].value / _PROBE, place.strides[moving[0]]
        columns = tiled.tile.columns
        if operand.stored:
            yield Stream(place.buffer, base, extent // line, per_step * columns / line, const(line))
        elif any(
            uses(arg, column) and unit is ONE for arg, unit in zip(node.args, place.strides, strict=True)
        ):
            across = max(columns // line, 1)
            count = (steps.hi - steps.lo) * int(per_step * _PROBE) // _PROBE * across
            yield Stream(place.buffer, base, count, per_step * across, stride, across, const(line))
        else:
            gap = emitter.signed_symbol("gap", at(offset, steps.lo, ONE) - base)
            lines_a_step = fields_a_step.value * columns / line
            yield Stream(
                place.buffer, base, extent // line * columns, lines_a_step, const(line), columns, gap
            )


def prefetch_results(emitter: Emitter, tiled: Contraction, height: int) -> None:
    """The lines that a tile's results go to, for which the epilogue would otherwise wait."""
    stage, place = tiled.stage, emitter.placement(tiled.stage.target)
    is_in_order = (
        bool(place.strides) and place.strides[-1] is ONE and stage.subscripts[-1] is tiled.roles.column
    )
    if not is_in_order or place.bytes or len(tiled.roles.rows) != 1:
        return
    with emitter.steps("row", 0, height) as row:
        at = {tiled.roles.rows[0]: tiled.row + row, tiled.roles.column: tiled.panel * tiled.tile.columns}
        start = emitter.expr(rebind(place.offset(stage.subscripts).to_expr(), at))
        for offset in range(0, tiled.tile.columns, CACHE_LINE_BITS // place.element.bits):
            emitter.emit(loops.Prefetch(place.buffer, start + offset))


@contextmanager
def reading_ahead(emitter: Emitter, leads: Mapping[Tensor, Lead]) -> Iterator[None]:
    """In here each vector that is read of these tensors asks for a later one."""
    ordinary = {tensor: emitter.placement(tensor) for tensor in leads if not tensor.data}
    for tensor, place in ordinary.items() if "prefetch" not in emitter.disabled else ():
        distance = emitter.facts.simplify(as_expr(leads[tensor].bytes) * 8 // place.element.bits)
        emitter.placements[tensor] = replace(place, ahead=distance, ahead_level=leads[tensor].level)
    yield
    emitter.placements.update(ordinary)


def leads_along(emitter: Emitter, value: Expr, over: Expr, count: Expr) -> dict[Tensor, Lead]:
    """To what `value` reads `count` further along `over`. The hardware is slow to start on each new row."""
    leads = {}
    for node in outer_nodes(value):
        if node.kind is Kind.LOAD and uses(node, over) and not loads(*node.args):
            place, start = emitter.placement(node.tensor), dict.fromkeys(node.free, ZERO)
            here, there = (
                place.offset([rebind(at, start | {over: position}) for at in node.args])
                for position in (ZERO, count)
            )
            leads[node.tensor] = Lead((there - here).to_expr() * place.element.bits // 8, 2)
    return leads


def read_beside(emitter: Emitter, node: Expr, column: Expr, count: Expr) -> None:
    """Each vector that is read of the load's tensor asks for the same of the column `count` further on."""
    place = emitter.placement(node.tensor)
    stride = next((stride for at, stride in zip(node.args, place.strides, strict=True) if at is column), ZERO)
    emitter.placements[node.tensor] = replace(place, ahead=stride * count)
