"""Build a GEMM's prefetches. Each microkernel on a KC block of B prefetches its share of the next."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, Kind, as_expr, cdiv, const, maximum, where
from qcc.ir.loops import Buffer
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.nest import Span
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import loads, rebind, uses
from qcc.passes.access import outer_nodes
from qcc.passes.nest.builder import Builder
from qcc.passes.schedule.gemm.record import ColumnOperand, Contraction
from qcc.passes.schedule.record import Gemm, KLoop, Microkernel, ReadAhead

_FRACTION = 256  # of a line, in which rates are counted
_PROBE = 32  # steps over which an address is watched, since it may move only every few
_LONGEST_BURST = 32


class Stream(NamedTuple):
    """Locates a panel's KC block: runs of `across` cache lines, `stride` apart, from `base` on."""

    buffer: Buffer
    base: Expr
    lines: Expr
    lines_a_step: float
    stride: Expr
    across: int = 1
    gap: Expr | None = None  # between the lines of a run, if they are not neighbours


def next_block(
    builder: Builder, gemm: Gemm, loop: KLoop, kernel: Microkernel, rows: Span, steps: Span
) -> Iterator[loops.Prefetch]:
    """Yield a microkernel's prefetches of its panel's next KC block, or of the first of a later panel."""
    if not kernel.prefetch_share:
        return
    tiled, total = gemm.contraction, maximum(loop.product.over.hi, 0)
    later = builder.part("next_step", where(steps.hi >= total, 0, steps.hi), loop.kc, total)
    panel = builder.let("next_panel", tiled.panel + where(steps.hi >= total, gemm.blocks.panels, 0))
    count = rows.hi - rows.lo
    sharing = count - count % loop.microkernels[0].mr % gemm.gemv_rows  # the edge tiles prefetch nothing
    for operand in loop.product.column_operands:
        for stream in _streams(builder, tiled, operand, panel, later):
            yield from _paced(builder, stream, kernel, tiled.row, rows, sharing, steps)


def _paced(
    builder: Builder, stream: Stream, kernel: Microkernel, row: Expr, rows: Span, sharing: Expr, steps: Span
) -> list[loops.Prefetch]:
    """Return the prefetches of each of `steps`. The first `sharing` rows share the stream."""
    wanted, step = stream.lines_a_step * kernel.prefetch_share, kernel.value.args[0]
    burst = min(1 << max(math.ceil(math.log2(wanted)), 0), _LONGEST_BURST)
    # A single microkernel reads B once and in order, and so has only to read ahead.
    lines = where(rows.hi - rows.lo <= kernel.mr, 0, stream.lines * _FRACTION // maximum(sharing, 1))
    per_row = builder.let("lines_a_row", lines)
    first, share, length = (row - rows.lo) * per_row, per_row * kernel.mr, maximum(steps.hi - steps.lo, 1)
    gap = const(CACHE_LINE_BITS // stream.buffer.element.bits) if stream.gap is None else stream.gap
    if stream.across == 1 and stream.stride is gap:
        # A contiguous stream counts elements, which takes no more arithmetic.
        rate = builder.let("rate", cdiv(share * stream.stride, length * _FRACTION))
        start = builder.signed("start", stream.base + first * stream.stride // _FRACTION - steps.lo * rate)
        at = start + step * rate
    else:
        rate = builder.let("rate", share // length)
        fractions = builder.signed("start", first - steps.lo * rate) + step * rate
        line = (fractions >> (_FRACTION * burst).bit_length() - 1) * burst
        run = line >> stream.across.bit_length() - 1
        at = builder.signed("next_block", stream.base) + run * stream.stride
        at = at + (line & stream.across - 1) * gap if stream.across > burst else at
    further = (more // stream.across * stream.stride + more % stream.across * gap for more in range(burst))
    return [loops.Prefetch(stream.buffer, at + builder.facts.simplify(each)) for each in further]


def _streams(
    builder: Builder, tiled: Contraction, operand: ColumnOperand, panel: Expr, steps: Span
) -> Iterator[Stream]:
    """Yield the memory that `operand` reads for `panel` and `steps`, which need not exist."""
    layout, column, nr, simplify = operand.layout, tiled.roles.column, tiled.tile.nr, builder.facts.simplify
    if simplify(layout.words(1)).kind is not Kind.CONST:
        return

    def at(node: Expr, step: Expr) -> Expr:
        values = dict.fromkeys((*layout.indices, *layout.word_indices, tiled.panel_column), ZERO)
        values[layout.indices[0]] = step * (layout.group if len(layout.indices) == 1 else 1)
        return rebind(node, values | {layout.word_indices[0]: step, tiled.panel: panel, column: panel * nr})

    for node in _plain_loads(operand.stored.decoded if operand.stored else operand.value):
        view = builder.view(node.tensor)
        if view.bytes or not (uses(node, column) or operand.stored):
            continue
        offset, line = view.offset(node.args).to_expr(), CACHE_LINE_BITS // view.element.bits
        base = at(offset, steps.lo)
        extent = maximum((Polynomial.of(at(offset, steps.hi)) - Polynomial.of(base)).to_expr(), 0)
        moves = [simplify(at(subscript, const(_PROBE)) - at(subscript, ZERO)) for subscript in node.args]
        moving = [axis for axis, move in enumerate(moves) if move is not ZERO]
        if len(moving) != 1 or moves[moving[0]].kind is not Kind.CONST or moves[moving[0]].value < 0:
            continue
        per_step, stride = moves[moving[0]].value / _PROBE, view.strides[moving[0]]
        if operand.stored:
            yield Stream(view.buffer, base, extent // line, per_step * nr / line, const(line))
        elif any(uses(arg, column) for arg, unit in zip(node.args, view.strides, strict=True) if unit is ONE):
            across = max(nr // line, 1)
            count = (steps.hi - steps.lo) * int(per_step * _PROBE) // _PROBE * across
            yield Stream(view.buffer, base, count, per_step * across, stride, across)
        elif stride is ONE:
            gap = builder.signed("gap", at(rebind(offset, {column: column + 1}), steps.lo) - base)
            yield Stream(view.buffer, base, extent // line * nr, per_step * nr / line, const(line), nr, gap)


def _plain_loads(value: Expr) -> list[Expr]:
    """Return the loads of `value` whose addresses follow from the indices alone."""
    return [n for n in outer_nodes(value) if n.kind is Kind.LOAD and not n.tensor.data and not loads(*n.args)]


def prefetch_results(builder: Builder, tiled: Contraction, mr: int) -> None:
    """Prefetch the lines that a microkernel's results go to, as if its rows were along one axis."""
    stage, roles, view = tiled.stage, tiled.roles, builder.view(tiled.stage.target)
    at = builder.unflatten(roles.rows, tiled.row) | {roles.column: tiled.panel * tiled.tile.nr}
    with builder.counting("row", 0, mr) as row:
        at[roles.rows[-1]] += row
        start = rebind(view.offset(stage.subscripts).to_expr(), at)
        offsets = range(0, tiled.tile.nr, CACHE_LINE_BITS // view.element.bits)
        builder.emit(*(loops.Prefetch(view.buffer, start + offset) for offset in offsets))


@contextmanager
def reading_ahead(builder: Builder, distances: Mapping[Tensor, ReadAhead]) -> Iterator[None]:
    """Have each vector that is read of these tensors meanwhile prefetch a later one."""
    ordinary = {tensor: builder.view(tensor) for tensor in distances}
    for tensor, view in ordinary.items():
        distance = builder.facts.simplify(as_expr(distances[tensor].bytes) * 8 // view.element.bits)
        builder.place(tensor, replace(view, prefetch=distance, prefetch_level=distances[tensor].level))
    yield
    for tensor, view in ordinary.items():
        builder.place(tensor, view)


def next_block_distances(builder: Builder, loop: KLoop, steps: Span) -> dict[Tensor, ReadAhead]:
    """Return how far the next KC block of an unpacked B is. Hardware is slow to start on each new row."""
    distances = {}
    for value, layout in loop.unpacked.items():
        over, count = layout.indices[0], (steps.hi - steps.lo) * (1 if layout.indices[1:] else layout.group)
        for node in (node for node in _plain_loads(value) if uses(node, over)):
            view, start = builder.view(node.tensor), dict.fromkeys(node.free, ZERO)
            here, there = (view.offset(rebind(node, start | {over: k}).args) for k in (ZERO, count))
            distances[node.tensor] = ReadAhead((there - here).to_expr() * view.element.bits // 8, 2)
    return distances
