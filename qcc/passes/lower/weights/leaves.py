"""What `prepare` stores of a contraction's columns.

A leaf that only moves bits goes a word at a time. Any other is packed, then squeezed into its planes.
"""

from __future__ import annotations

import math

from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, const, index, load, minimum
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import tensors_read
from qcc.ir.types import I32
from qcc.passes.contraction.plan import Contraction, Leaf, Nest, Packing, Plane
from qcc.passes.contraction.tiles import choose_packing
from qcc.passes.guards import guard_unproven
from qcc.passes.legalize.primitives import repeated
from qcc.passes.lower.contraction.panels import Packer, Source
from qcc.passes.lower.contraction.streams import SIDE_BY_SIDE, reading_ahead
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.threads import bind_flat, count_points, count_workers, planning, tasks
from qcc.passes.lower.weights.moved_leaves import find_movers
from qcc.passes.lower.writes import Store

_OPERATIONS_A_FIELD = 8
_CHUNK_WORDS = 128
_MOST_IN_A_WORD = 32


def store_leaves(emitter: Emitter, tiled: Contraction) -> None:
    for batch in dict.fromkeys(leaf.batch for leaf in tiled.leaves):
        # The finest leaf reads the source in order, and leaves it in the cache for the others.
        leaves = [leaf for leaf in tiled.leaves if leaf.batch == batch]
        leaves.sort(key=lambda leaf: (len(leaf.nest.indices), leaf.nest.group), reverse=True)
        _store_together(emitter, tiled, leaves, (*batch, tiled.panel))


def _store_together(emitter: Emitter, tiled: Contraction, leaves: list[Leaf], axes: tuple[Expr, ...]) -> None:
    """A task is a panel."""
    with planning(emitter, (*axes, *(size for leaf in leaves for size in leaf.nest.capacities))):
        count = emitter.symbol("panels", count_points(emitter, axes))
        fields = sum((leaf.nest.words() * leaf.nest.group for leaf in leaves), ZERO)
        workers = count_workers(emitter, count * fields * (tiled.tile.columns * _OPERATIONS_A_FIELD), count)
        movers = [(mover, mover.claim(workers)) for mover in find_movers(emitter, tiled, leaves)]
        packers = {
            leaf: Packer.claim(emitter, tiled, _source(emitter, tiled, leaf), _chunk(leaf.nest), ONE, workers)
            for leaf in leaves
            if not any(mover.stores(leaf) for mover, _ in movers)
        }
    with tasks(emitter, f"{tiled.stage.target.name}_kept", count, workers) as task:
        bind_flat(emitter, axes, task.number)
        number = emitter.symbol("panel", tiled.panel)
        for mover, scratch in movers:
            mover.store_panel(scratch, task)
        for leaf, packer in packers.items():
            packer.start(task, Span(number, number + 1))
            _store_panel(emitter, tiled, leaf, packer, number)


def _source(emitter: Emitter, tiled: Contraction, leaf: Leaf) -> Source:
    # What only `run` checks cannot keep these loads in range.
    value, nest = guard_unproven(leaf.value, emitter.facts), leaf.nest
    shape = (tiled.panel.hi, nest.words(), tiled.panel_column.hi)
    words = Tensor(f"{leaf.planes[0].tensor.name}_words", value.type, shape)
    return Source(value, nest, words, choose_packing(value, nest, tiled.roles.column, emitter.unit_axes))


def _chunk(nest: Nest) -> Expr:
    """Steps of the outermost index that stay in the first-level cache, and fill whole words of any plane."""
    sizes = [size.value for size in nest.word_capacities[1:] if size.kind is Kind.CONST]
    if len(sizes) < len(nest.indices[1:]):
        return const(_MOST_IN_A_WORD)
    words = max(math.prod(sizes), 1)
    least = _MOST_IN_A_WORD // math.gcd(words, _MOST_IN_A_WORD)
    return const(max(_CHUNK_WORDS // (least * words), 1) * least)


def _store_panel(emitter: Emitter, tiled: Contraction, leaf: Leaf, packer: Packer, panel: Expr) -> None:
    nest, size = leaf.nest, _chunk(leaf.nest)
    total = emitter.symbol("steps", nest.word_capacities[0]) if nest.indices else ONE
    sources = tensors_read(packer.source.value) if packer.source.packing is Packing.TRANSPOSED else []
    with emitter.steps("chunk", 0, cdiv(total, size)) as chunk:
        steps = Span(
            emitter.symbol("first_step", chunk * size),
            emitter.symbol("end_step", minimum(chunk * size + size, total)),
        )
        with reading_ahead(emitter, dict.fromkeys(sources, SIDE_BY_SIDE)):
            packer.pack(Span(panel, panel + 1), steps)
        emitter.bind(tiled.panel, panel)
        for plane in leaf.planes:
            with emitter.in_order():
                _squeeze(emitter, tiled, leaf, packer.source.panels, plane, steps)


def _squeeze(
    emitter: Emitter, tiled: Contraction, leaf: Leaf, words: Tensor, plane: Plane, steps: Span
) -> None:
    count = leaf.nest.words()
    word = index("word", 0, emitter.facts.simplify(cdiv(count, plane.per_word)))

    def part(at: int) -> Expr:
        whole = load(words, tiled.panel, minimum(word * plane.per_word + at, count - 1), tiled.panel_column)
        if plane.per_word == 1:
            return whole
        return (whole >> plane.shift & repeated((1 << plane.bits) - 1, leaf.nest.bits)) << const(
            at * plane.bits, I32
        )

    value = part(0)
    for at in range(1, plane.per_word):
        value = value | part(at)
    subscripts = (*(axis - axis.lo for axis in leaf.batch), tiled.panel, word, tiled.panel_column)
    span = Span(*(cdiv(step * leaf.nest.words(1), plane.per_word) for step in steps))
    lower_nest(emitter, Store(plane.tensor, subscripts, value), (word, tiled.panel_column), {word.attr: span})
