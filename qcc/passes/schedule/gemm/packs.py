"""Plan the packing of B into panels: for each KC block of a call, or once, in `bind`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from qcc.ir.expr import ONE, ZERO, Expr, Kind, const, convert, index, load
from qcc.ir.facts import Facts
from qcc.ir.nest import Store, alias, element_of
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import rebind
from qcc.ir.types import I32, integer
from qcc.passes.access import count_points, dense_strides
from qcc.passes.guards import guard_unproven
from qcc.passes.legalize.primitives import repeated
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.moves import Period, find_rows, own_period, plan_moves, trace_period
from qcc.passes.schedule.gemm.record import Component, Contraction, KLayout, Packing
from qcc.passes.schedule.gemm.tiles import choose_packing
from qcc.passes.schedule.gemm.words import assembled_word, find_whole_words
from qcc.passes.schedule.nests import plan_nest
from qcc.passes.schedule.record import ComponentPack, Pack, Prepack, Rows
from qcc.passes.schedule.tasks import Sizes

_OPERATIONS_A_FIELD = 8
_L1_BYTES = 24 << 10
_LEAST_SHARE = 1 / 4  # of the bits of rows, for which it pays to pack them all
_MOST_IN_A_WORD = 32
_Source = tuple[list[Period], Rows | None]


def plan_pack(
    context: Context, tiled: Contraction, value: Expr, layout: KLayout, panels: Tensor, method: Packing
) -> Pack:
    column, nr, words = tiled.roles.column, tiled.tile.nr, layout.word_indices
    if method is Packing.TRANSPOSED:
        return _with_rows(context, tiled, value, _transposing(context, column, value, layout, panels, None))
    if method is Packing.DECODED:
        store = Store(panels, (tiled.panel, layout.word(), tiled.panel_column), value)
        decode = plan_nest(context, store, (tiled.panel, *words, tiled.panel_column))
        return Pack(panels, layout, method, decode)
    word = assembled_word(value, layout, context.facts)
    store = Store(panels, (column // nr, layout.word(), column % nr), word)
    return Pack(panels, layout, method, plan_nest(context, store, (*words, column), tiled.tile.vectors))


def _with_rows(context: Context, tiled: Contraction, value: Expr, pack: Pack) -> Pack:
    """Name the operand's rows, if its words lie in memory as a panel holds them, but for flipped bits."""
    column, layout, nr = tiled.roles.column, pack.layout, tiled.tile.nr
    found = find_whole_words(value, layout, context.unit_axes)
    if not found or found.load.type.bits != layout.bits:
        return pack
    if [at for at in found.load.args if column in at.free] != [column]:
        return pack
    rows, flip = Rows(found.load.tensor, rebind(found.load, {layout.indices[0]: ZERO}).args), None
    if found.flip:
        word = load(pack.panels, column // nr, layout.word(), column % nr)
        store = Store(pack.panels, word.args, word ^ repeated(found.flip, layout.bits))
        flip = plan_nest(context, store, (*layout.word_indices, column))
    return replace(pack, rows=rows, flip=flip)


def _transposing(
    context: Context, column: Expr, value: Expr, layout: KLayout, panels: Tensor, rows: Rows | None
) -> Pack:
    """Plan the nests that put one column's fields in order. A vector of such columns is then transposed."""
    fields = Tensor(f"{panels.name}_in_order", value.type, (column.hi, layout.words() * layout.group))
    copy, padding = plan_nest(context, Store(fields, (column, layout.field), value), layout.indices), None
    if layout.group > 1 and value.kind is Kind.CODE:
        # The zeros that fill A's last word would not hide a stray NaN.
        *outer, last = layout.indices
        spare = index("spare", 0, context.facts.simplify(-last.hi % layout.group))
        at = (column, rebind(layout.field, {last: last.hi + spare}))
        padding = plan_nest(context, Store(fields, at, const(0, I32)), (*outer, spare))
    return Pack(panels, layout, Packing.TRANSPOSED, copy, padding, rows)


def plan_prepacks(context: Context, tiled: Contraction) -> list[Prepack]:
    """Plan what `bind` stores of a contraction's B. Components with the same batch axes share tasks."""
    prepacks = []
    for batch in dict.fromkeys(component.batch for component in tiled.components):
        own = [component for component in tiled.components if component.batch == batch]
        axes, sizes = (*batch, tiled.panel), Sizes()
        count = sizes.name("panels", count_points(axes, context.facts))
        fields = sum((component.layout.words() * component.layout.group for component in own), ZERO)
        workers = sizes.workers(context, count * fields * (tiled.tile.nr * _OPERATIONS_A_FIELD), count)
        planes = tuple(plane.tensor for component in own for plane in component.planes)
        packs = tuple(_component_pack(context, tiled, each) for each in _sources(context, tiled, own))
        prepacks.append(Prepack(tiled, axes, sizes, workers, planes, packs))
    return prepacks


def _sources(context: Context, tiled: Contraction, parts: list[Component]) -> Iterator[_Source]:
    """Yield the source's rows once for the components that only move their bits, and each other component."""
    sharing, moved = defaultdict(list), set[Component]()
    for component in parts:
        rows = find_rows(context, tiled.roles.column, component)
        if rows and (period := trace_period(context, component, rows)):
            # Periods that differ by powers of two have a small common multiple.
            sharing[rows, period.words // (period.words & -period.words)].append(period)
    for (rows, _), periods in sharing.items():
        if sum(own.origins.size / (32 * own.words) for own in periods) >= _LEAST_SHARE:
            moved.update(own.component for own in periods)
            yield periods, rows
    yield from (([own_period(own)], None) for own in parts if own not in moved)


def _elements_of(rows: Rows, facts: Facts) -> tuple[Expr, KLayout]:
    """Return the bits of each element of a row, and a layout that keeps them in order."""
    count, bits = facts.simplify(math.prod(rows.shape, start=ONE)), element_of(rows.tensor.type).bits
    element, strides = index("element", 0, count), dense_strides(rows.shape)
    inner = [element // strides[0], *(element % outer // stride for outer, stride in pairwise(strides))]
    read = load(alias(rows.tensor, integer(bits, bits == 32)), *rows.subscripts, *map(facts.simplify, inner))
    return convert(I32, read), KLayout((element,), (count,), bits)


def _component_pack(context: Context, tiled: Contraction, source: _Source) -> ComponentPack:
    (periods, rows), nr, column = source, tiled.tile.nr, tiled.roles.column
    first, facts = periods[0].component, context.facts
    # What only `run` checks cannot keep the component's own loads in range.
    value, layout = _elements_of(rows, facts) if rows else (guard_unproven(first.value, facts), first.layout)
    name, count = f"{first.planes[0].tensor.name}_words", layout.words()
    words = Tensor(name, value.type, (tiled.panel.hi, count, const(nr)))
    if rows:
        pack = _transposing(context.without("vectorize"), column, value, layout, words, rows)
        pack = replace(pack, prefetches=context.allows("prefetch"))
    else:
        pack = plan_pack(context, tiled, value, layout, words, choose_packing(context, tiled, value, layout))
    steps = _l1_steps(layout, math.lcm(*(own.words for own in periods)), context.machine.lanes, nr)
    planes = [(own, plane) for own in periods for plane in own.component.planes]
    moves = [(plan_moves(context, tiled, own, plane, words), own.words) for own, plane in planes]
    return ComponentPack(pack, const(steps), tuple(moves))


def _l1_steps(layout: KLayout, period: int, lanes: int, nr: int) -> int:
    """Count the outermost steps that stay in L1. They hold whole periods, and whole vectors if those fit."""
    sizes = [size.value for size in layout.word_capacities[1:] if size.kind is Kind.CONST]
    if len(sizes) < len(layout.indices[1:]):
        return _MOST_IN_A_WORD
    words = max(math.prod(sizes), 1)
    least, better = (math.lcm(words, period, more) // words for more in (1, lanes))
    room = _L1_BYTES // (4 * nr * words)
    return int(room // better * better or max(room // least, 1) * least)
