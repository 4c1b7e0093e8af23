"""Plan the packing of B into panels: for each KC block of a call, or once, in `bind`."""

from __future__ import annotations

import math
from dataclasses import replace

from qcc.ir.expr import ZERO, Expr, Kind, cdiv, const, index, load, minimum
from qcc.ir.nest import Store, Vectorization, alias
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import rebind, tensors_read
from qcc.ir.types import I32
from qcc.passes.access import count_points
from qcc.passes.guards import guard_unproven
from qcc.passes.legalize.primitives import repeated
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Component, Contraction, KLayout, Packing, Plane
from qcc.passes.schedule.gemm.tiles import choose_packing
from qcc.passes.schedule.gemm.words import assembled_word, find_whole_words, zipped_word
from qcc.passes.schedule.nests import plan_nest
from qcc.passes.schedule.record import ComponentPack, Nest, Pack, Prepack, ReadAhead
from qcc.passes.schedule.tasks import Sizes

_OPERATIONS_A_FIELD = 8
_L1_WORDS = 128  # of each column
_MOST_IN_A_WORD = 32


def plan_pack(
    context: Context, tiled: Contraction, value: Expr, layout: KLayout, panels: Tensor, method: Packing
) -> Pack:
    column, tile, words = tiled.roles.column, tiled.tile, layout.word_indices
    in_panel = (tiled.panel, layout.word(), tiled.panel_column)
    if method is Packing.DECODED:
        decode = plan_nest(context, Store(panels, in_panel, value), (tiled.panel, *words, tiled.panel_column))
        return Pack(panels, layout, method, decode)
    if method is Packing.TRANSPOSED:
        return _transposing(context, column, value, layout, panels)
    store = Store(
        panels,
        (column // tile.nr, layout.word(), column % tile.nr),
        assembled_word(value, layout, context.facts),
    )
    copy, zipped = (
        plan_nest(context, store, (*words, column), tile.vectors),
        zipped_word(context, tiled, value, layout),
    )
    if zipped is None:
        return Pack(panels, layout, method, copy)
    axes = (*words, tiled.panel, tiled.panel_column)
    return Pack(
        panels,
        layout,
        method,
        copy,
        Nest((Store(panels, in_panel, zipped),), axes, Vectorization(tile.vectors)),
    )


def _transposing(context: Context, column: Expr, value: Expr, layout: KLayout, panels: Tensor) -> Pack:
    """Plan the nests that put one column's fields in order. A vector of such columns is then transposed."""
    fields = Tensor(f"{panels.name}_in_order", value.type, (column.hi, layout.words() * layout.group))
    copy = plan_nest(context, Store(fields, (column, layout.field), value), layout.indices)
    bulk = padding = None
    if found := find_whole_words(value, layout, context.unit_axes):
        word = index("word", 0, context.facts.simplify(layout.indices[0].hi // layout.group))
        whole = found.word_at({layout.indices[0]: word * layout.group}, context.facts)
        bulk = plan_nest(context, Store(alias(fields, I32), (column, word * layout.group), whole), (word,))
        copy = replace(copy, vector=None)
    if layout.group > 1 and value.kind is Kind.CODE:
        # The zeros that fill A's last word would not hide a stray NaN.
        *outer, last = layout.indices
        spare = index("spare", 0, context.facts.simplify(-last.hi % layout.group))
        at = (column, rebind(layout.field, {last: last.hi + spare}))
        padding = plan_nest(context, Store(fields, at, const(0, I32)), (*outer, spare))
    return Pack(panels, layout, Packing.TRANSPOSED, copy, bulk, padding)


def plan_prepacks(context: Context, tiled: Contraction) -> list[Prepack]:
    """Plan what `bind` stores of a contraction's B. Components with the same batch axes share tasks."""
    prepacks = []
    for batch in dict.fromkeys(component.batch for component in tiled.components):
        # The finest reads the source in order, and leaves it in the cache for the others.
        own = [component for component in tiled.components if component.batch == batch]
        own.sort(key=lambda component: (len(component.layout.indices), component.layout.group), reverse=True)
        axes, sizes = (*batch, tiled.panel), Sizes()
        count = sizes.name("panels", count_points(axes, context.facts))
        fields = sum((component.layout.words() * component.layout.group for component in own), ZERO)
        workers = sizes.workers(context, count * fields * (tiled.tile.nr * _OPERATIONS_A_FIELD), count)
        planes = tuple(plane.tensor for component in own for plane in component.planes)
        packs = tuple(_component_pack(context, tiled, component) for component in own)
        prepacks.append(Prepack(tiled, axes, tuple(sizes), workers, planes, packs))
    return prepacks


def _component_pack(context: Context, tiled: Contraction, component: Component) -> ComponentPack:
    # What only `run` checks cannot keep these loads in range.
    value, layout = guard_unproven(component.value, context.facts), component.layout
    shape = (tiled.panel.hi, layout.words(), tiled.panel_column.hi)
    words = Tensor(f"{component.planes[0].tensor.name}_words", value.type, shape)
    method = choose_packing(value, layout, tiled.roles.column, context.unit_axes)
    sources = tensors_read(value) if method is Packing.TRANSPOSED and context.allows("prefetch") else []
    return ComponentPack(
        plan_pack(context, tiled, value, layout, words, method),
        const(_l1_steps(layout)),
        {tensor: ReadAhead(context.tuning.transposed_ahead) for tensor in sources if not tensor.data},
        tuple(
            (_squeeze(context, tiled, component, words, plane), plane.per_word) for plane in component.planes
        ),
    )


def _l1_steps(layout: KLayout) -> int:
    """Count the steps of the outermost index that stay in L1, and fill whole words of any plane."""
    sizes = [size.value for size in layout.word_capacities[1:] if size.kind is Kind.CONST]
    if len(sizes) < len(layout.indices[1:]):
        return _MOST_IN_A_WORD
    words = max(math.prod(sizes), 1)
    least = _MOST_IN_A_WORD // math.gcd(words, _MOST_IN_A_WORD)
    return int(max(_L1_WORDS // (least * words), 1) * least)


def _squeeze(context: Context, tiled: Contraction, component: Component, words: Tensor, plane: Plane) -> Nest:
    """Plan the nest that gathers a plane's bits from several packed words into each of its own."""
    count, mask = component.layout.words(), repeated((1 << plane.bits) - 1, component.layout.bits)
    word = index("word", 0, context.facts.simplify(cdiv(count, plane.per_word)))
    places = (minimum(word * plane.per_word + at, count - 1) for at in range(plane.per_word))
    value, *others = (load(words, tiled.panel, place, tiled.panel_column) for place in places)
    if others:
        value = value >> plane.shift & mask
    for at, other in enumerate(others, 1):
        value = value | (other >> plane.shift & mask) << at * plane.bits
    subscripts = (*(axis - axis.lo for axis in component.batch), tiled.panel, word, tiled.panel_column)
    return plan_nest(context, Store(plane.tensor, subscripts, value), (word, tiled.panel_column))
