"""Decide the loops around a store: vectorization, unrolling, software pipelining and peeling."""

from collections.abc import Sequence
from dataclasses import replace

from qcc.ir.expr import TRUE, Expr, Kind, index, is_ranked, load, maximum
from qcc.ir.nest import Store, Vectorization, strategy_of
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Role, Stage
from qcc.ir.traverse import BINDERS, loads, rebind, uses, walk
from qcc.ir.types import BOOL, F32
from qcc.passes.access import (
    SHUFFLED_ROW,
    Stride,
    can_transpose,
    divisors_of,
    far_loads,
    find_shift,
    holds_vectors,
    is_dot,
    outer_nodes,
    outer_reductions,
    stride_along,
)
from qcc.passes.legalize.arithmetic import legalize_sum
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.record import Nest
from qcc.passes.schedule.reductions import plan_reductions

_LATENCIES = {Kind.DIV: 12, Kind.SQRT: 16, Kind.ELEMENTARY: 36}  # in cycles
_ROUNDING_LATENCY, _USUAL_LATENCY = 14, 3
_PIPELINE_EIGHTHS = 3  # of the registers, that may hold values between the stages of a pipeline


def plan_nest(context: Context, store: Store, axes: Sequence[Expr], unroll: int = 1) -> Nest:
    """Plan plain loops, whose last takes `unroll` vectors at a time."""
    is_vector = axes and _has_lanes(context, store, axes[-1])
    store = store.map(lambda part: plan_reductions(context, part, axes[-1] if is_vector else None))
    store = with_reciprocals(context, store, axes[-1]) if is_vector else store
    counts = {axis: _whole_blocks(context, store, axis, axes[at + 1 :]) for at, axis in enumerate(axes)}
    vector = Vectorization(unroll, context.optimizes_size) if is_vector else None
    return Nest((store,), tuple(axes), vector, {axis: n for axis, n in counts.items() if n is not None})


def _has_lanes(context: Context, store: Store, axis: Expr) -> bool:
    if store.accumulates and find_shift(store.subscripts, axis) is None:
        return False  # two lanes might add to one element
    if context.is_in_loop and store.is_scatter:
        # A column is loaded and stored an element at a time, which only much arithmetic repays.
        is_cheap = not any(node.kind in (*_LATENCIES, *BINDERS) for node in outer_nodes(store.value))
        parts = (load(store.target, *store.subscripts), store.value)
        if is_cheap and any(far_loads(part, axis, context.unit_axes) for part in parts):
            return False
    return context.facts.range(axis.hi - axis.lo).hi > 1 and context.allows("vectorize")


def plan_stage(context: Context, stage: Stage, depth: int, row: Expr | None = None, mr: int = 1) -> Nest:
    """Plan a stage's loops from `depth` on. `mr` values of `row` are jammed around the last."""
    if is_ranked(stage.value):
        return Nest((Store.of(stage),), stage.axes[depth:], origins=(stage.origin,))
    plain = replace(plan_nest(context, Store.of(stage), stage.axes[depth:]), origins=(stage.origin,))
    if plain.vector is None:
        return plain
    (store,), axis, reductions = plain.stores, stage.axes[-1], outer_reductions(stage.value)
    if len(plain.axes) > 1 and (inner := plain.axes[-2]).hi.free and is_transposing(context, stage, inner):
        return replace(plain, axes=(*plain.axes[:-2], axis), transposed=inner)
    if not reductions:
        store = with_narrowing(context, store, axis)
        return replace(plain, stores=(store,), vector=plan_stream(context, [store], axis))
    if not any(is_dot(node) and uses(node, axis) for node in reductions):
        return replace(plain, vector=_down_columns(context, stage, store, plain.vector))
    vectors, block = context.tuning.jammed_vectors, None
    if not store.is_scatter and not store.target.type.is_packed:
        sizes = [size for size in divisors_of(axis, store.value) if holds_vectors(size, context.facts)]
        block = next((size for size in sizes if row is None or not uses(size, row)), None)
    unroll = vectors if 2 * mr * vectors <= context.machine.registers else vectors // 2
    transposes = any(strategy_of(node).transposes for node in outer_reductions(store.value))
    if mr == 1 and block is None and transposes:
        # Each lane is a stream of its own, and prefetchers follow only so many.
        unroll = max(context.tuning.transposed_rows // context.machine.lanes, 1)
    prefetches = block is not None and context.allows("prefetch")
    vector = replace(plain.vector, unroll=unroll, block=block, prefetches_blocks=prefetches)
    if mr > 1 and not store.is_scatter and any(loads(*node.args) for node in loads(store.value)):
        vector = replace(vector, tail_unroll=unroll // 2)  # finding a row costs as much as using a vector
    return replace(plain, vector=vector)


def _down_columns(context: Context, stage: Stage, store: Store, vector: Vectorization) -> Vectorization:
    """Have each step of a reduction down the columns take several cache lines, and prefetch its lookups."""
    *rows, axis = stage.axes
    serial = [n for n in outer_reductions(store.value) if uses(n, axis) and not strategy_of(n).is_vector]
    is_strided = any(far_loads(node, node.args[0], context.unit_axes) for node in serial)
    if not is_strided or not context.is_long(axis) or context.optimizes_size:
        return vector
    is_ragged = any(node.kind is Kind.INDEX and node.hi.free for node in walk(axis, store.value))
    row = rows[-1] if rows and not is_ragged and context.allows("prefetch") else None
    unroll = context.tuning.column_vectors
    return replace(vector, unroll=unroll, looks_ahead=row, tail_unroll=1 if stage.is_scatter else unroll // 2)


def is_transposing(context: Context, stage: Stage, axis: Expr) -> bool:
    """Return whether a pointwise stage has a load that runs along `axis`, and not along its vector axis."""
    last, is_wanted = stage.axes[-1], context.allows("transpose", "vectorize") and not context.optimizes_size
    if not is_wanted or stage.is_scatter or stage.target.type.is_packed or outer_reductions(stage.value):
        return False
    if axis in last.free or any(context.facts.range(own.hi).hi <= SHUFFLED_ROW for own in (axis, last)):
        return False
    return any(can_transpose(node, axis, last, context.unit_axes) for node in loads(stage.value))


def plan_stream(context: Context, stores: Sequence[Store], axis: Expr, unroll: int = 1) -> Vectorization:
    """Plan a loop of pointwise stores. The first one's chain of operations decides its pipeline."""
    tuning, is_long = context.tuning, context.is_long(axis)
    functions = [[n for n in outer_nodes(s.value) if n.kind is Kind.ELEMENTARY] for s in stores]
    has_function = [any(uses(node, axis) for node in own) for own in functions]
    interleaves = is_long and any(has_function) and context.allows("interleave")
    unroll = max([unroll, *(store.narrowing for store in stores)])
    unroll = max(unroll, tuning.jammed_vectors) if interleaves and has_function[0] else unroll
    if is_long and any(at.kind is Kind.XOR for s in stores for n in loads(s.value) for at in n.args[-1:]):
        unroll = max(unroll, tuning.jammed_vectors)  # a butterfly's partner is then a vector of the same step
    room = max(context.machine.registers * _PIPELINE_EIGHTHS // 8 // unroll, 1)
    distance = min(tuning.pipeline_distance, room) if is_long and context.allows("pipeline") else 0
    early = _middle_of_chain(stores[0], axis) if distance and stores else None
    return Vectorization(unroll, context.optimizes_size, interleaves, early, 0 if early is None else distance)


def _middle_of_chain(store: Store, axis: Expr) -> Expr | None:
    """Find the slow operation nearest to the middle of the store's longest chain of dependencies.

    A CPU holds only so many waiting operations, so with the whole chain in one step its units would idle.
    """
    if store.is_scatter or store.condition is not TRUE:
        return None
    ready: dict[Expr, int] = {}
    for node in outer_nodes(store.value):
        if uses(node, axis):
            is_rounding = node.kind is Kind.CAST and node.args[0].type == F32
            latency = _ROUNDING_LATENCY if is_rounding else _LATENCIES.get(node.kind, _USUAL_LATENCY)
            ready[node] = latency + max([ready.get(arg, 0) for arg in node.args], default=0)
    slow = [n for n in ready if n.kind in _LATENCIES and n.type == F32 and n is not store.value]
    # A function that is legalized together with a sum cannot be cut from it.
    sums = {arg: n for n in ready if n.kind is Kind.ADD and legalize_sum(n) is not n for arg in n.args}
    cuts = [sums.get(node, node) for node in reversed(slow)]
    return min(cuts, key=lambda node: abs(2 * ready[node] - ready[store.value]), default=None)


def with_narrowing(context: Context, store: Store, axis: Expr) -> Store:
    """Have narrow elements stored a whole register at a time. Only a result's rows repay the longer code."""
    target, bits = store.target, store.target.type.bits
    if {8: "join_bytes", 16: "join_halves"}.get(bits) not in context.machine.intrinsics:
        return store
    is_plain = target.role is Role.RESULT and target.type != BOOL and not store.is_scatter
    is_in_order = stride_along(target, store.subscripts, axis, context.unit_axes) is Stride.UNIT
    is_worthwhile = is_plain and is_in_order and context.is_long(axis) and context.allows("narrow")
    return replace(store, narrowing=32 // bits) if is_worthwhile else store


def with_reciprocals(context: Context, store: Store, axis: Expr) -> Store:
    """Spare a slow divider all divisions but one. It works beside the other units, so that one is free."""
    if not context.tuning.divides_slowly or not context.allows("reciprocal"):
        return store
    slow = [n for n in outer_nodes(store.value) if n.kind in (Kind.DIV, Kind.SQRT) and uses(n, axis)]
    return replace(store, reciprocals=max(len(slow) - 1, 0))


def _whole_blocks(context: Context, store: Store, axis: Expr, inner: Sequence[Expr]) -> Expr | None:
    """Count the whole blocks of `axis`, if it runs over blocks and an innermost loop is fixed in those."""
    counts_blocks = axis.hi.kind is Kind.FLOORDIV and axis.hi.args[1].kind is Kind.CONST
    if not counts_blocks or not context.allows("peel"):
        return None
    (padded, size), simplify = axis.hi.args, context.facts.simplify
    if size.value < 2 or Polynomial.of(padded).constant < size.value - 1:
        return None
    whole = index(axis.name, axis.lo, simplify(maximum(padded - (size.value - 1), 0) // size))
    innermost = [*inner[-1:], *(node.args[0] for node in walk(store.value) if node.kind in BINDERS)]
    lengths = [simplify(over.hi - over.lo) for over in innermost]
    fixed = (simplify(rebind(length, {axis: whole})) for length in lengths if uses(length, axis))
    return whole.hi if any(length.kind is Kind.CONST for length in fixed) else None
