"""Make each word of a plane from a few packed words, shifted and masked. Tables hold one period's moves.

The packed words are a component's own, or those of its source if the component only moves the source's bits.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qcc.ir.analysis.conditions import conjunction
from qcc.ir.expr import Expr, Kind, bitcast, cast, cdiv, const, index, intrinsic, load, reduce, where
from qcc.ir.nest import LARGEST_SIZE, Store, alias, element_of
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import loads, rebind, uses, walk
from qcc.ir.types import F32, I32, I64
from qcc.passes.access import Stride, dense_strides, stride_along
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.bits import MEMORY, Array, trace_bits
from qcc.passes.schedule.gemm.record import Component, Contraction, Plane
from qcc.passes.schedule.nests import plan_nest
from qcc.passes.schedule.record import Nest, Rows

_MOST_FIELDS, _MOST_WORDS = 2048, 512  # in a period
_MOST_UNROLLED = 4  # moves


class Period(NamedTuple):
    """A stretch of the reduction that takes whole packed `words`, and fills whole words of each plane."""

    component: Component
    words: int
    origins: Array  # [field, bit]


def own_period(component: Component) -> Period:
    words = max(plane.per_word for plane in component.planes)
    return Period(component, words, MEMORY + 2 * np.arange(32 * words).reshape(-1, component.layout.bits))


def find_rows(context: Context, column: Expr, component: Component) -> Rows | None:
    """Find the one tensor that the component reads, if each column has a row of it, in fixed blocks."""
    reads, indices = loads(component.value), component.layout.indices
    if len({node.tensor for node in reads}) != 1 or not indices:
        return None
    tensor, subscripts = reads[0].tensor, reads[0].args
    depth = next((axis for axis, at in enumerate(subscripts) if any(uses(at, k) for k in indices)), 0)
    outer, shape = subscripts[:depth], [context.facts.simplify(size) for size in tensor.shape[depth:]]
    if any(node.args[:depth] != outer for node in reads) or any(n.kind is not Kind.CONST for n in shape[1:]):
        return None
    limits = (pair for node in reads for pair in zip(node.args[: depth + 1], tensor.shape, strict=False))
    if not all(context.facts.proves((at >= 0) & (at < size)) for at, size in limits):
        return None
    steps = [stride_along(tensor, outer, column, {tensor: axis}) for axis in range(depth)]
    if Stride.UNIT not in steps or tensor in context.unit_axes or tensor.rows or tensor.type.bits > 32:
        return None
    if tensor.type.is_packed:
        shape[-1] = context.facts.simplify(cdiv(shape[-1], 8 // tensor.type.bits))
    return Rows(tensor, outer, tuple(shape))


def trace_period(context: Context, component: Component, rows: Rows) -> Period | None:
    """Return the component's period in `rows`, if it has one and only moves their bits."""
    layout, value = component.layout, component.value
    # The zeros that fill A's last word would not hide a stray NaN.
    is_float = value.kind is Kind.CODE and value.args[0].type.bits == layout.bits
    has_stray = is_float and not context.facts.proves(layout.indices[-1].hi % layout.group < 1)
    if has_stray or any(size.kind is not Kind.CONST for size in layout.capacities[1:]):
        return None
    if sizes := [size.value for size in layout.capacities[1:]]:
        sizes[-1] += -sizes[-1] % layout.group
    whole = len(own_period(component).origins)
    divisions = (n.args for n in walk(value) if n.kind in (Kind.FLOORDIV, Kind.MOD) and n.type == I64)
    outermost = (by for at, by in divisions if len(at.free) == 1 and uses(at, layout.indices[0]))
    divisors = [by.value for by in outermost if by.kind is Kind.CONST]
    sizes.insert(0, math.lcm(whole // math.gcd(math.prod(sizes), whole), *divisors))
    if min(sizes) <= 0 or math.prod(sizes) > _MOST_FIELDS:
        return None
    turn, within = index("turn", 0, LARGEST_SIZE // sizes[0]), [index("within", 0, size) for size in sizes]
    places = dict(zip(layout.indices, (turn * sizes[0] + within[0], *within[1:]), strict=True))
    value = context.facts.simplify(rebind(value, places))
    slope = max((_address(rows, node).terms.get((turn,), 0) for node in loads(value)), default=0)
    firsts = {node: _first_bit(rows, node, turn * slope) for node in loads(value)}
    points = dict(zip(within, np.indices(sizes).reshape(len(sizes), -1), strict=True))
    origins = trace_bits(value, firsts, points, context.facts)[:, : component.bits]
    bits = math.lcm(slope, 32)
    if origins.min() < 0 or origins.max() >= MEMORY + 2 * slope or not 0 < bits <= 32 * _MOST_WORDS:
        return None
    turns = [origins + (origins >= MEMORY) * 2 * start for start in range(0, bits, slope)]
    return Period(component, bits // 32, np.concatenate(turns))


def _first_bit(rows: Rows, read: Expr, start: Expr) -> Expr:
    """Return the first bit that `read` takes after `start`, or -1 where it leaves its block."""
    limits = list(zip(read.args, read.tensor.shape, strict=True))[len(rows.subscripts) + 1 :]
    is_inside = conjunction([(at >= 0) & (at < size) for at, size in limits])
    return where(is_inside, (_address(rows, read) - Polynomial.of(start)).to_expr(), -1)


def _address(rows: Rows, read: Expr) -> Polynomial:
    bits = element_of(read.type).bits
    strides = [stride * bits for stride in dense_strides(rows.shape)[:-1]]
    strides.append(const(read.type.bits if read.type.is_packed else bits))
    return Polynomial.of(sum(map(Expr.__mul__, read.args[len(rows.subscripts) :], strides), const(0)))


def plan_moves(context: Context, tiled: Contraction, own: Period, plane: Plane, words: Tensor) -> Nest:
    """Plan the nest of `plane`. The periods are the inner loop, so a word's moves stay in registers."""
    # For each field, a plane's word has a part of that field in each of `per_word` words of the component.
    parts = own.origins[:, plane.shift : plane.shift + plane.bits]
    parts = parts.reshape(-1, plane.per_word, own.component.layout.group, plane.bits).swapaxes(1, 2)
    origins, count = parts.reshape(len(parts), -1).tolist(), len(parts)
    moves = [_find_moves(bits) for bits in origins]
    word, most = index("word", 0, count), max(1, *map(len, moves))
    period = index("period", 0, cdiv(plane.tensor.shape[-2] - word, count))
    tables = np.array([(some + [(0,) * 4] * most)[:most] for some in moves]).transpose(2, 0, 1)

    def moved(number: Expr | int) -> Expr:
        # A move that is unrolled has tables of its own, and a shift that is zero throughout one is left out.
        own_tables, row = (
            (tables[..., number], word) if isinstance(number, int) else (tables, word * most + number)
        )
        at, right, left, mask = (_look_up(table.ravel().tolist(), row) for table in own_tables)
        source = load(alias(words, I32), tiled.panel, period * own.words + cast(I64, at), tiled.panel_column)
        source = source if right is const(0, I32) else intrinsic("shift_right_unsigned", I32, source, right)
        return (source if left is const(0, I32) else source << left) & mask

    if most <= _MOST_UNROLLED or count == 1:
        value = functools.reduce(Expr.__or__, map(moved, range(most)))
    else:
        value = reduce("sum", move := index("move", 0, most), moved(move))
    value ^= _look_up([sum((bit & 1) << at for at, bit in enumerate(bits)) for bits in origins], word)
    batch = (axis - axis.lo for axis in own.component.batch)
    place = (*batch, tiled.panel, period * count + word, tiled.panel_column)
    store = Store(plane.tensor, place, bitcast(F32, value) if plane.tensor.type == F32 else value)
    return plan_nest(context, store, (word, period, tiled.panel_column), tiled.tile.vectors)


def _find_moves(origins: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the packed word, the shifts right and left, and the mask of each move that makes up a word."""
    masks: dict[tuple[int, int], int] = defaultdict(int)
    for position, origin in enumerate(origins):
        if origin >= MEMORY:
            word, bit = divmod((origin - MEMORY) // 2, 32)
            masks[word, bit - position] |= 1 << position
    moves = [(word, max(down, 0), max(-down, 0), mask) for (word, down), mask in masks.items()]
    return sorted(moves, key=lambda move: move[2] - move[1])


def _look_up(numbers: Sequence[int], at: Expr) -> Expr:
    data = tuple(const(number, I32) for number in numbers)
    table = Tensor("moves", I32, (const(len(data)),), Role.CONSTANT, data=data)
    return load(table, at) if len(set(data)) > 1 else data[0]
