"""Schedule a loop. The axes along which its rounds are independent go outside it, as tiles for threads."""

from collections.abc import Callable, Collection
from dataclasses import replace
from math import prod
from typing import NamedTuple

from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, const, dim, index, load, maximum, minimum
from qcc.ir.loops import Setting, setting
from qcc.ir.nest import LARGEST_SIZE
from qcc.ir.tensor import Loop, Op, Stage, Tensor, stages_by_round, statements_in, with_stages
from qcc.ir.traverse import loads, rewrite, substitute, walk
from qcc.passes.access import can_fail, count_points, find_shift, is_dot, resizes
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.record import Body, Group, Phase, Rounds, Tasks, TileSize
from qcc.passes.schedule.tasks import Sizes, extent_of, stage_work, wanted_tasks

# Schedules the op of one round. The tensors are those that outlive it.
PlanRound = Callable[[Context, Op, Collection[Tensor]], Body]
_ROWS = 8  # enough chains to hide the latency of each; more might not fit one set of L1
_COLUMNS = 64  # a tile along the axis with stride 1 is a multiple of this


class _Rows(NamedTuple):
    """An axis along which a loop's rounds are independent. What lacks it is computed by every tile."""

    size: Expr
    axes: dict[Stage, Expr]
    positions: dict[Tensor, int]


def plan_loop(context: Context, op: Op, loop: Loop, plan_round: PlanRound) -> Phase:
    def rounds(context: Context, op: Op, loop: Loop) -> Rounds:
        body = plan_round(replace(context, is_in_loop=True), op.round_of(loop), loop.targets)
        return Rounds(loop, body, resizes(loop))

    may_tile = context.allows("loop-tiles") and loop.targets and not can_fail(loop)
    seeds = range(len(loop.stages[-1].axes) if may_tile else 0)
    found = {seed: rows for seed in seeds if (rows := _find_rows(loop, seed))}
    strided = [seed for seed, rows in found.items() if not _is_contiguous(context, loop, rows)]
    if not (chosen := strided or list(found)[:1]):
        return rounds(context, op, loop)
    sizes, axes, tile = Sizes(), list[Expr](), list[TileSize]()
    stages = [replace(stage, axes=(*outer, *stage.axes)) for outer, stage in stages_by_round([loop])]
    work = sum((stage_work(context, stage) for stage in stages), ZERO)
    workers = sizes.workers(context, work, prod((maximum(found[seed].size, 0) for seed in chosen), start=ONE))
    for seed in chosen:
        if (rows := _find_rows(loop, seed)) is None:
            continue
        name = f"{loop.index.name}.{rows.axes[loop.stages[-1]].name}{seed}"
        height, most = _height(context, loop, rows, workers) if seed == chosen[-1] else (ONE, 1)
        height = sizes.name("tile_rows", maximum(minimum(height, rows.size), 1), lowest=1)
        axes.append(index(f"{rows.axes[loop.stages[-1]].name}_tile", 0, cdiv(maximum(rows.size, 0), height)))
        first, count = dim(f"{name}_first"), ONE if most == 1 else dim(f"{name}_count")
        tile.append(TileSize(first, axes[-1] * height))
        tile += [TileSize(count, minimum(rows.size - first, height), height)] * (count is not ONE)
        op = op.assuming(count > 0, count <= most, first + count <= rows.size)
        loop = _in_tile(loop, rows, first, count)
    shares = minimum(count_points(axes, context.facts), wanted_tasks(context, workers))
    tasks = Tasks(workers, ONE if workers is ONE else sizes.name("shares", maximum(shares, 1), lowest=1))
    return Group((*axes,), [rounds(context.without("threads"), op, loop)], sizes, tasks, tile=tuple(tile))


def _find_rows(loop: Loop, seed: int) -> _Rows | None:
    """Follow an axis of the last stage back through the loop, while each row keeps to its own elements."""
    last, written = loop.stages[-1], loop.locals.union(loop.targets)
    indices = {inner.index for inner in statements_in([loop]) if isinstance(inner, Loop)}
    places: dict[Tensor, tuple[int, Expr] | None] = {}
    rows = _Rows(last.axes[seed].hi, {}, {})

    def is_invariant(value: Expr) -> bool:
        return not any(n in indices or (n.kind is Kind.LOAD and n.tensor in written) for n in walk(value))

    def fits(stage: Stage, axis: Expr | None) -> bool:
        own, nodes = dict(places), list(walk(*stage.expressions))
        if any(node.kind is Kind.INDEX and node is not axis and axis in node.free for node in nodes):
            return False
        for node in loads(load(stage.target, *stage.subscripts), *stage.expressions):
            if (tensor := node.tensor) in written:
                place = None if axis is None else find_shift(node.args, axis)
                if own.setdefault(tensor, place) != place:
                    return False
                if tensor in loop.locals:
                    is_right = place is None or (place[1] is ZERO and not tensor.rows)
                else:
                    is_packed = tensor.is_output and tensor.type.is_packed
                    shares_bytes = is_packed and place and place[0] == tensor.rank - 1
                    is_right = place is not None and is_invariant(place[1]) and not shares_bytes
                if not is_right:
                    return False
        if axis is not None and own[stage.target] is None:
            return False
        places.update(own)
        rows.axes.update({} if axis is None else {stage: axis})
        return True

    # The size is evaluated before the loop, where only a scalar is sure to be in range.
    is_scalar = not rows.size.free and not any(node.args for node in loads(rows.size))
    if not is_scalar or not is_invariant(rows.size) or not fits(last, last.axes[seed]):
        return None
    for stage in reversed(loop.stages[:-1]):
        if not any(fits(stage, axis) for axis in (*(a for a in stage.axes if a.hi is rows.size), None)):
            return None
    return rows._replace(positions={tensor: place[0] for tensor, place in places.items() if place})


def _is_contiguous(context: Context, loop: Loop, rows: _Rows) -> bool:
    """Return whether the rows are neighbours in all that the loop carries, and so make the best lanes."""
    return all(rows.positions[t] == context.unit_axes.get(t, t.rank - 1) for t in loop.targets)


def _height(context: Context, loop: Loop, rows: _Rows, workers: Expr) -> tuple[Expr, int]:
    """Return the rows of a tile and a bound on them: as many as keep a round in L1."""
    share, points = cdiv(rows.size, workers), ONE
    if not context.allows("grain"):
        return const(3), 3
    for stage, (_, counted) in zip(loop.stages, stages_by_round([loop]), strict=True):
        if (axis := rows.axes.get(stage)) is None:
            continue
        for dot in filter(is_dot, walk(stage.value)):
            if any(axis not in factor.free and factor.free - dot.args[0].free for factor in dot.args[1:]):
                return share, LARGEST_SIZE  # a GEMM has its own cache blocks, and each tile packs anew
        own = zip(counted.axes, stage.axes, strict=True)
        points = maximum(points, prod((extent_of(context, a) for a, b in own if b is not axis), start=ONE))
    fitting = minimum(setting(Setting("l1_bytes")) // 8 // context.facts.simplify(points), share)
    if _is_contiguous(context, loop, rows):
        return minimum(cdiv(fitting + 1, _COLUMNS), _COLUMNS) * _COLUMNS, _COLUMNS * _COLUMNS
    return minimum(fitting, _ROWS), _ROWS


def _in_tile(loop: Loop, rows: _Rows, first: Expr, count: Expr) -> Loop:
    """Rewrite `loop` for `count` rows from `first` on. What a round defines is only as large as the tile."""
    small = {
        tensor: replace(tensor, shape=(*tensor.shape[:at], count, *tensor.shape[at + 1 :]))
        for tensor, at in rows.positions.items()
        if tensor in loop.locals
    }

    def rewritten(stage: Stage) -> list[Stage]:
        if (axis := rows.axes.get(stage)) is None:
            return [stage]
        row = index(axis.name, 0, count)

        def local(node: Expr) -> Expr:
            if node.kind is not Kind.LOAD or node.tensor not in small:
                return node
            at = rows.positions[node.tensor]
            subscripts = (*node.args[:at], row, *node.args[at + 1 :])
            return load(small[node.tensor], *subscripts, guarded=node.attr.guarded)

        def moved(value: Expr) -> Expr:
            return rewrite(substitute(value, {axis: first + row}), local)

        place = moved(load(stage.target, *stage.subscripts))
        axes = tuple(row if own is axis else own for own in stage.axes)
        return [replace(stage.map(moved), target=place.tensor, axes=axes, subscripts=place.args)]

    return replace(loop, body=tuple(with_stages(loop.body, rewritten)))
