"""Tile a chain of GEMMs, such as attention's, so that only a tile of each intermediate is held.

A chain starts with a product, reduces along its rows, and ends in a product over those rows. It is rewritten
for one tile of rows, as an op of its own whose sizes are the tile's. A ragged row is as long as the tile's
longest, where it is written. Where it is summed, the GEMM takes the tile's shortest, and each row then goes
on from that sum: a masked term is skipped, never multiplied by zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from qcc.ir import traverse
from qcc.ir.expr import (
    ZERO,
    Expr,
    Kind,
    Reduction,
    cdiv,
    dim,
    fold,
    index,
    load,
    maximum,
    minimum,
    reduce,
    where,
)
from qcc.ir.tensor import Op, Role, Stage, Statement, Tensor
from qcc.ir.traverse import loads, rebind, uses, walk
from qcc.passes.access import (
    bounds_read,
    count_points,
    is_dot,
    mentioned,
    mutable_tensors,
    outer_reductions,
    redirected,
)
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.fuse import Kept
from qcc.passes.schedule.groups import FINER_IF_RAGGED
from qcc.passes.schedule.record import Group, Tasks, TileSize, Window
from qcc.passes.schedule.tasks import Sizes, stage_work, wanted_tasks


@dataclass(frozen=True, eq=False)
class Chain:
    """Stages with the leading axes `shared`, of which `row` is the M of their products."""

    stages: tuple[Stage, ...]
    shared: tuple[Expr, ...]
    row: Expr
    last_axes: tuple[Expr, ...]  # those of the last stage, which may have them in another order
    lasting: tuple[Tensor, ...]  # its targets that are results, or are read after it
    is_worthwhile: Expr


def find_chains(context: Context, op: Op) -> tuple[Op, list[Chain]]:
    """Return the chains, and `op` with the stages of each next to one another."""
    body, chains, start, mutable = list(op.body), [], 0, mutable_tensors(op)
    while start < len(body):
        chain = _chain_from(body[start:], mutable, context)
        end = start + 1 if chain is None else body.index(chain.stages[-1]) + 1
        if chain:
            body[start:end] = [*(s for s in body[start:end] if s not in chain.stages), *chain.stages]
            chains.append(chain)
        start = end
    return op.with_body(body), chains


def _products(stage: Stage) -> list[Expr]:
    return [node for node in outer_reductions(stage.value) if is_dot(node) and uses(node, stage.axes[-1])]


def _chain_from(body: Sequence[Statement], mutable: set[Tensor], context: Context) -> Chain | None:
    first = body[0]
    if not isinstance(first, Stage) or len(first.axes) < 2 or not _products(first):
        return None
    shared, stages = first.axes[:-1], list[Stage]()
    for stage in body:
        written = {other.target for other in stages}
        if not isinstance(stage, Stage) or stage.target in mutable:
            return None
        if stages and written.isdisjoint(stage.reads):
            continue
        reads = [node.args[: len(shared)] for node in loads(*stage.expressions) if node.tensor in written]
        own = reads[0] if reads else shared
        if not _keeps_to_its_row(stage, own, shared, written):
            return None
        stages.append(stage)
        is_product = len(stage.axes) == len(first.axes) and _products(stage)
        if is_product and any(len(other.axes) == len(shared) for other in stages):
            break
        if own != stage.axes[: len(shared)]:
            return None
    else:
        return None
    read = {tensor for later in body[body.index(stage) + 1 :] for tensor in later.reads}
    lasting = tuple(s.target for s in stages if s.target.is_output or s.target in read)
    columns = [n for s in (first, stage) for n in loads(*_products(s)) if s.axes[-1] in mentioned(n)]
    pairs = zip(shared, own, strict=True)
    rows = [pair[0] for pair in pairs if set(pair).isdisjoint(mentioned(*columns))]
    if not rows or first.target in lasting or any(t.rows or t.type.is_packed for t in lasting):
        return None
    depth, tuning = _products(first)[0].args[0].hi, context.tuning
    if depth.free or any(map(context.is_bound, columns)):
        return None
    is_worthwhile = (rows[-1].hi >= tuning.min_chained_rows) & (depth <= tuning.max_chained_k)
    return Chain(tuple(stages), shared, rows[-1], own, lasting, is_worthwhile)


def _keeps_to_its_row(stage: Stage, own: Sequence[Expr], shared: Sequence[Expr], written: Kept) -> bool:
    if len(stage.axes) < len(shared) or set(own) != set(stage.axes[: len(shared)]):
        return False
    if [axis.hi for axis in own] != [axis.hi for axis in shared] or any(axis.hi.free for axis in own):
        return False
    reads = [node for node in loads(*stage.expressions) if node.tensor in written]
    if any(node.args[: len(own)] != own or node.attr.guarded for node in reads):
        return False
    indices = (*_ragged_indices(stage, own), *stage.axes)
    is_plain = all(over.lo is ZERO and over.hi.free <= set(own) for over in indices)
    return is_plain and stage.subscripts == stage.axes and not any(t in written for t in bounds_read(stage))


def _ragged_indices(stage: Stage, shared: Sequence[Expr]) -> list[Expr]:
    indices = (node for node in walk(*stage.expressions) if node.kind is Kind.INDEX and node not in shared)
    return [over for over in indices if not over.free.isdisjoint(shared)]


def whole_chain(op: Op, chain: Chain) -> tuple[Op, Group]:
    """Return the chain as an op of its own, and a group with no members yet that gives it its results."""
    results = {tensor: replace(tensor, role=Role.RESULT) for tensor in chain.lasting}
    body = redirected(chain.stages, results)
    windows = {own: Window(t, (ZERO,) * t.rank, tuple(range(t.rank))) for t, own in results.items()}
    return replace(op, results=tuple(windows), body=tuple(body)), Group((), (), windows=windows)


def tiled_chain(context: Context, op: Op, chain: Chain, name: str) -> tuple[Op, Group]:
    """Return the op of one tile, and a group with no members yet that runs it on each."""
    tiler = _Tiler(context, chain, name)
    body = [part for stage in chain.stages for part in tiler.rewritten(stage)]
    axes, sizes = (*(axis for axis in chain.shared if axis is not chain.row), tiler.tile), Sizes()
    count = sizes.name("tiles", count_points(axes, context.facts))
    workers = sizes.workers(context, sum((stage_work(context, stage) for stage in chain.stages), ZERO), count)
    wanted = where(workers > 1, wanted_tasks(context, workers) * FINER_IF_RAGGED, 1)
    tasks = Tasks(workers, sizes.name("shares", maximum(minimum(count, wanted), 1), lowest=1))
    group = Group(axes, (), sizes, tasks, tile=tuple(tiler.sizes.values()), windows=tiler.windows)
    return replace(op, results=tuple(tiler.windows), body=tuple(body)), group


class _Tiler:
    """Rewrites stages for one tile. Its place and lengths become dimensions that start with `name`."""

    def __init__(self, context: Context, chain: Chain, name: str) -> None:
        self.chain, self.name, height, row = chain, name, context.tuning.chained_rows, chain.row
        self.sizes: dict[object, TileSize] = {}
        self.windows: dict[Tensor, Window] = {}
        self._tensors: dict[Tensor, Tensor] = {}
        self.tile = index(f"{row.name}_tile", 0, cdiv(row.hi, height))
        starts = {axis: self.tile * height if axis is row else axis for axis in chain.shared}
        self._start = {axis: self._size(f"first_{axis.name}", start) for axis, start in starts.items()}
        rows = self._size("rows", minimum(row.hi - self._start[row], height), minimum(row.hi, height))
        self._row = index(row.name, 0, rows)
        self._place = {**self._start, row: self._start[row] + self._row}

    def _size(self, name: str, value: Expr, capacity: Expr | None = None, key: object = None) -> Expr:
        size = TileSize(dim(f"{self.name}.{name}{len(self.sizes)}"), value, capacity)
        return self.sizes.setdefault(key or len(self.sizes), size).dim

    def _length(self, extreme: Reduction, length: Expr) -> Expr:
        """Return the "max" or the "min" of a ragged length over the tile's rows."""
        in_tile, most = rebind(length, self._place), length
        for axis in reversed(self.chain.shared):
            most = reduce("max", axis, most) if uses(most, axis) else most
        value = reduce(extreme, self._row, in_tile) if uses(in_tile, self._row) else in_tile
        return self._size(f"{extreme}_length", maximum(value, 0), maximum(most, 0), (extreme, length))

    def rewritten(self, stage: Stage) -> list[Stage]:
        shared, row = self.chain.shared, self.chain.row
        own = self.chain.last_axes if stage is self.chain.stages[-1] else stage.axes
        stage = stage.map(partial(rebind, values=dict(zip(own, shared, strict=False))))
        for over in _ragged_indices(stage, shared):
            is_joint = any({over, row} <= set(mentioned(node)) for node in loads(stage.value))
            if not uses(over, row) or (over is stage.axes[-1] and _products(stage) and not is_joint):
                widest = index(over.name, 0, self._length("max", over.hi))
                stage = stage.map(partial(traverse.replace, replacements={over: widest}))
        stages: list[Stage] = []
        is_rectangle = len(stage.axes) == len(shared) + 1 and not stage.axes[-1].hi.free
        for product in _products(stage) if is_rectangle else ():
            if (over := product.args[0]) in _ragged_indices(stage, shared):
                common = self._length("min", over.hi)
                ranges = index(over.name, 0, common), index(over.name, common, over.hi)
                head, tail = (traverse.replace(product, {over: own}) for own in ranges)
                sums = Tensor(f"{stage.target.name}_common", head.type, tuple(a.hi for a in stage.axes))
                stages.append(replace(stage, target=sums, value=head))
                rest = fold(ranges[1], load(sums, *stage.axes), *tail.args[1:])
                stage = replace(stage, value=traverse.replace(stage.value, {product: rest}))
        return [self._in_tile(each) for each in (*stages, stage)]

    def _in_tile(self, stage: Stage) -> Stage:
        shared, target = self.chain.shared, stage.target
        inner = stage.axes[len(shared) :]
        shape = (self._row.hi, *(self._length("max", axis.hi) if axis.hi.free else axis.hi for axis in inner))
        role = Role.RESULT if target in self.chain.lasting else Role.INTERMEDIATE
        own = self._tensors[target] = Tensor(target.name, target.type, shape, role)
        if role is Role.RESULT:
            axes = (stage.axes.index(self.chain.row), *range(len(shared), target.rank))
            self.windows[own] = Window(target, tuple(self._start.get(at, ZERO) for at in stage.axes), axes)

        def local(node: Expr) -> Expr:
            held = self._tensors.get(node.tensor) if node.kind is Kind.LOAD else None
            return load(held, self._row, *node.args[len(shared) :]) if held else node

        value, *inner_axes = (traverse.rewrite(rebind(e, self._place), local) for e in (stage.value, *inner))
        return Stage(own, (self._row, *inner_axes), (self._row, *inner_axes), value, stage.origin)
