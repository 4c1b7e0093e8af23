"""Fuse the loops of stages that go along the same row, so that one's arithmetic hides another's waits."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from qcc.ir.expr import ZERO, Expr
from qcc.ir.nest import Store, strategy_of
from qcc.ir.tensor import Role, Stage, Tensor
from qcc.ir.traverse import loads, rebind
from qcc.passes.access import Stride, outer_reductions, stride_along
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.fuse import Kept
from qcc.passes.schedule.nests import plan_stage, plan_stream, with_narrowing, with_reciprocals
from qcc.passes.schedule.record import Nest
from qcc.passes.schedule.reductions import plan_reductions

_FRACTION = 256
# Stages that share a loop: pointwise ones, and then perhaps one that reduces the row.
Loop = Sequence[Stage]


def plan_row(context: Context, stages: Loop, depth: int, private: Kept) -> tuple[list[Nest], bool]:
    """Return the nests of one row, and whether rows are software pipelined.

    A row's first loop waits for memory and its last for arithmetic, so where it can, the last also does the
    first one of the next row.
    """
    fuser = _Fuser(context, depth)
    loops: list[list[Stage]] = []
    for stage in stages:
        if loops and fuser.can_follow(stage, loops[-1]):
            loops[-1].append(stage)
        else:
            loops.append([stage])
    is_pipelined = fuser.can_pipeline(loops, {tensor for tensor in private if tensor.rank > depth})
    nests = [fuser.plan(loop) for loop in loops[is_pipelined : len(loops) - is_pipelined]]
    if is_pipelined:
        first = fuser.fused(loops[0], loops[-1][0].axes[-1])
        unrolls = [strategy_of(node).unroll for node in outer_reductions(first.all_stores[-1].value)]
        unroll = max([*unrolls, *(store.narrowing for store in first.stores)])
        nests = [first, *nests, fuser.fused(loops[-1], first.axes[0], unroll)]
    wanted = _next_rows(context, loops, depth, is_pipelined) if context.allows("prefetch") else {}
    prefetches = [tuple(wanted.get(loop[0], ())) for loop in loops]
    return [replace(nest, prefetches=own) for nest, own in zip(nests, prefetches, strict=True)], is_pipelined


class _Fuser:
    def __init__(self, context: Context, depth: int) -> None:
        self.context, self.depth = context, depth

    def plan(self, loop: Loop) -> Nest:
        if len(loop) > 1:
            return self.fused(loop, loop[0].axes[-1])
        return plan_stage(self.context, loop[0], self.depth)

    def fused(self, loop: Loop, axis: Expr, least_unroll: int = 1) -> Nest:
        context, pointwise = self.context, [stage for stage in loop if len(stage.axes) > self.depth]
        stores = [Store.of(stage).map(partial(rebind, values={stage.axes[-1]: axis})) for stage in pointwise]
        stores = [with_narrowing(context, with_reciprocals(context, store, axis), axis) for store in stores]
        total = Store.of(loop[-1]).map(partial(plan_reductions, context)) if len(stores) < len(loop) else None
        reductions = outer_reductions(total.value) if total else []
        unroll = max([least_unroll, *(strategy_of(node).unroll for node in reductions)])
        vector, origins = plan_stream(context, stores, axis, unroll), tuple(stage.origin for stage in loop)
        return Nest(tuple(stores), (axis,), vector, total=total, origins=origins)

    def can_follow(self, stage: Stage, loop: Loop) -> bool:
        written = {other.target for other in loop}
        is_wanted = self.context.allows("fuse-loops", "vectorize") and not written.isdisjoint(stage.reads)
        return is_wanted and self._fills_row(loop[-1]) and self._fits(stage, loop[0].axes[-1], written)

    def can_pipeline(self, loops: Sequence[Loop], scratch: Collection[Tensor]) -> bool:
        """Return whether the last loop can take in the next row's first, which overwrites `scratch`."""
        first, last = loops[0], loops[-1]
        if len(loops) < 2 or not self.context.allows("pipeline-rows", "fuse-loops", "vectorize"):
            return False
        if not all(map(self._fills_row, last)) or (column := last[0].axes[-1]).hi.free:
            return False
        is_first_fit = len(first[-1].axes) == self.depth and all(self._fits(s, column, ()) for s in first)
        return is_first_fit and all(self._fits(stage, column, scratch) for stage in last)

    def _fits(self, stage: Stage, column: Expr, changing: Collection[Tensor]) -> bool:
        """Return whether a loop over `column` can do `stage` with only its own element of `changing`."""

        def keeps_pace(value: Expr, over: Expr) -> bool:
            own = [node for node in loads(value) if node.tensor in changing]
            return over.args == column.args and all(n.args == (*stage.axes[: self.depth], over) for n in own)

        def can_accumulate(node: Expr) -> bool:
            strategy, is_flat = strategy_of(node), not outer_reductions(*node.args[1:])
            is_short = strategy.is_vector and strategy.unroll <= self.context.tuning.jammed_vectors
            is_plain = is_flat and not strategy.on_codes and node.attr not in ("argmax", "argmin")
            return is_short and is_plain and keeps_pace(node, node.args[0])

        if self._fills_row(stage):
            return keeps_pace(stage.value, stage.axes[-1])
        if len(stage.axes) != self.depth or stage.is_scatter:
            return False
        nodes = outer_reductions(plan_reductions(self.context, stage.value))
        return bool(nodes) and all(map(can_accumulate, nodes))

    def _fills_row(self, stage: Stage) -> bool:
        if len(stage.axes) != self.depth + 1 or stage.is_scatter or stage.target.type.is_packed:
            return False
        is_pointwise = stage.subscripts == stage.axes and not outer_reductions(stage.value)
        return is_pointwise and stage.axes[-1].lo is ZERO and self.context.is_long(stage.axes[-1])


def _next_rows(context: Context, loops: Sequence[Loop], depth: int, ahead: bool) -> dict[Stage, list[Expr]]:
    """Share the prefetches of a later row among this one's loops, in most of which memory would idle.

    Each loop is named by its first stage. The first loop may be a row `ahead` already.
    """
    hosts = [loop[0] for loop in loops[ahead:] if len(loop[0].axes) > depth > 0]
    wanted: dict[Stage, list[Expr]] = {host: [] for host in hosts}
    seen, rows_ahead = set[tuple[Expr, ...]](), context.tuning.rows_ahead
    for loop in loops:
        for node in loads(*(stage.value for stage in loop)):
            offers = {h: found for h in hosts if (found := _as_read_by(context, node, h, depth)) is not None}
            if offers.keys() <= {loop[0]} or tuple(offers.values()) in seen:
                continue
            seen.add(tuple(offers.values()))
            share = -(-_FRACTION // len(offers))  # a shift is cheaper than a division
            for part, (host, found) in enumerate(offers.items()):
                row, column = host.axes[depth - 1], host.axes[-1]
                later, at = row + rows_ahead + ahead, (column.hi * part + column) * share // _FRACTION
                wanted[host].append(rebind(found, {row: later, column: at}))
    return wanted


def _as_read_by(context: Context, node: Expr, host: Stage, depth: int) -> Expr | None:
    """Return the load `node` in the indices of `host`, if it then goes along an input's row."""
    shared, column = host.axes[:depth], host.axes[-1]
    own = node.free.difference(shared)
    if len(own) == 1 and all(over.hi is column.hi for over in own):
        options = [rebind(node, dict.fromkeys(own, column))]
    else:
        options = [other for other in loads(host.value) if other.tensor is node.tensor]
    for found in options if node.tensor.role is Role.INPUT and not node.type.is_packed else ():
        is_in_order = stride_along(found.tensor, found.args, column, context.unit_axes) is Stride.UNIT
        follows_row = shared[-1] in found.free and found.free.issubset(host.axes)
        if follows_row and is_in_order and not loads(*found.args):
            return found
    return None
