"""What `prepare` stores of a contraction's columns: each leaf is packed, then squeezed into its planes."""

from __future__ import annotations

from qcc.ir.expr import ONE, ZERO, Expr, cdiv, const, index, load, minimum
from qcc.ir.tensor import Tensor
from qcc.ir.types import I32
from qcc.passes.contraction.plan import Contraction, Leaf, Plane
from qcc.passes.contraction.tiles import choose_packing
from qcc.passes.contraction.words import repeated
from qcc.passes.guards import guard_unproven
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span
from qcc.passes.lower.nests import lower_nest
from qcc.passes.lower.panels import Packer, Source
from qcc.passes.lower.threads import bind_flat, count_points, count_workers, planning, tasks
from qcc.passes.lower.writes import Store

_OPERATIONS_A_FIELD = 8


def store_leaves(emitter: Emitter, tiled: Contraction) -> None:
    for leaf in tiled.leaves:
        _store_leaf(emitter, tiled, leaf)


def _store_leaf(emitter: Emitter, tiled: Contraction, leaf: Leaf) -> None:
    nest, axes, name = leaf.nest, (*leaf.batch, tiled.panel), leaf.planes[0].tensor.name
    # What only `run` checks cannot keep these loads in range.
    value = guard_unproven(leaf.value, emitter.facts)
    words = Tensor(f"{name}_words", value.type, (tiled.panel.hi, nest.words(), tiled.panel_column.hi))
    source = Source(value, nest, words, choose_packing(value, nest, tiled.roles.column, emitter.unit_axes))
    with planning(emitter, (*axes, *nest.capacities)):
        count = emitter.symbol("panels", count_points(emitter, axes))
        work = count * nest.words() * (nest.group * tiled.tile.columns * _OPERATIONS_A_FIELD)
        workers = count_workers(emitter, work, count)
        steps = emitter.symbol("steps", nest.word_capacities[0]) if nest.indices else ONE
        packer = Packer.claim(emitter, tiled, source, steps, ONE, workers)
    with emitter.when(steps > 0), tasks(emitter, name, count, workers) as task:
        bind_flat(emitter, axes, task.number)
        number = emitter.symbol("panel", tiled.panel)
        panel = Span(number, number + 1)
        packer.start(task, panel)
        packer.pack(panel, Span(ZERO, steps))
        emitter.bind(tiled.panel, number)
        for plane in leaf.planes:
            with emitter.in_order():
                _squeeze(emitter, tiled, leaf, words, plane)


def _squeeze(emitter: Emitter, tiled: Contraction, leaf: Leaf, words: Tensor, plane: Plane) -> None:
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
    lower_nest(emitter, Store(plane.tensor, subscripts, value), (word, tiled.panel_column))
