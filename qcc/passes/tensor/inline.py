"""Compute a stage where it is read, simplify what results, and drop the stages that nothing reads."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

from qcc.ir.analysis.reductions import as_dot
from qcc.ir.expr import Expr, Kind
from qcc.ir.facts import Facts
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Loop, Op, Role, Stage, Statement, Tensor, statements_in
from qcc.ir.traverse import loads, rebind, rewrite, tensors_read, walk
from qcc.passes.access import (
    can_fail,
    is_one_to_one,
    mentioned,
    mutable_tensors,
    outer_nodes,
    outer_reductions,
    overlaps,
)
from qcc.passes.guards import guard_parts

# Work that is no dearer to repeat than to store and load again.
_CHEAP_OPERATIONS = 1
# Longer chains stay apart, since the C compiler's time grows faster than an expression does.
_LARGEST_INLINED = 400


class _Cost(NamedTuple):
    """Holds what a stage costs once its own producers are inlined."""

    operations: int
    reduces: bool
    valid_until: int  # the position of the first later write to anything that it reads


def inline_stages(op: Op, pinned: Collection[Statement] = (), is_buffered: bool = False) -> Op:
    """Inline a stage if it is cheap, or if no element of it is read twice. Pinned statements stay as is.

    Once the op `is_buffered`, no read of a scatter's target may move back into that scatter.
    """
    op = remove_dead_stages(op)
    producers = inlinable_stages(op)
    readers: dict[Tensor, list[tuple[int, Expr]]] = defaultdict(list)
    writes: dict[Tensor, list[int]] = defaultdict(list)
    for position, statement in enumerate(op.body):
        for node in loads(*statement.expressions):
            readers[node.tensor].append((position, node))
        for target in statement.targets:
            writes[target].append(position)

    costs: dict[Tensor, _Cost] = {}
    for position, stage in enumerate(op.body):
        if not isinstance(stage, Stage) or stage.target not in producers or stage in pinned:
            continue
        later_writes = [at for tensor in stage.reads for at in writes[tensor] if at > position]
        cost = _cost(stage, costs, min(later_writes, default=len(op.body)))
        uses = [(op.body[at], node) for at, node in readers[stage.target]]
        # A loop reads again after it has written.
        last = readers[stage.target][-1][0]
        is_stale = last > cost.valid_until - (is_buffered or isinstance(op.body[last], Loop))
        if is_stale or any(reader in pinned for reader, _ in uses):
            continue
        is_cheap = (cost.operations <= _CHEAP_OPERATIONS and not cost.reduces) or _moves_rows(stage, costs)
        is_small = cost.operations <= _LARGEST_INLINED
        is_moved = len(uses) == 1 and is_small and _reads_once(*uses[0], stage, cost)
        if is_cheap or is_moved:
            costs[stage.target] = cost

    chosen, facts = {tensor: producers[tensor] for tensor in costs}, Facts(op)
    body = [s for s in op.body if not (isinstance(s, Stage) and s.target in chosen)]
    return op.with_body([s if s in pinned else s.map(lambda e: inline_loads(e, chosen, facts)) for s in body])


def inlinable_stages(op: Op) -> dict[Tensor, Stage]:
    """Return the stages of the intermediates whose loads mean exactly the stage's value."""
    excluded = mutable_tensors(op)
    for statement in op.body:
        excluded.update(node.tensor for node in loads(*statement.expressions) if node.attr.guarded)
    for stage in op.stages:
        excluded.update(tensors_read(*stage.target.shape))
    for loop in statements_in(op.body):
        excluded.update(tensors_read(loop.lo, loop.hi) if isinstance(loop, Loop) else ())
    stages = (s for s in op.stages if s.target.role is Role.INTERMEDIATE and s.subscripts == s.axes)
    return {stage.target: stage for stage in stages if stage.target not in excluded}


def inline_loads(value: Expr, producers: Mapping[Tensor, Stage], facts: Facts) -> Expr:
    """Replace each load of a producer in `value` by what the producer computes."""
    inlined: dict[Expr, Expr] = {}

    @cache
    @recursive
    def value_of(stage: Stage) -> Expr:
        """Simplify where two reshapes may cancel, while the axes still have their ranges."""
        inner = rewrite(stage.value, rule)
        is_reshape = inner is not stage.value and stage.value.kind is Kind.LOAD
        return facts.simplify(inner) if is_reshape else inner

    def computed(node: Expr) -> Expr:
        stage = producers[node.tensor]
        return rebind(value_of(stage), dict(zip(stage.axes, node.args, strict=True)))

    def rule(node: Expr) -> Expr:
        if node.kind is not Kind.LOAD or node.tensor not in producers:
            return node
        if node not in inlined:
            inlined[node] = guard_parts(computed(node), node, facts)
        return inlined[node]

    return rewrite(value, rule)


def simplify(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Simplify each statement with what the op's `require`s and its value ranges prove."""
    facts = Facts(op)
    return remove_dead_stages(op.with_body([s if s in pinned else s.map(facts.simplify) for s in op.body]))


def remove_dead_stages(op: Op) -> Op:
    needed = {stage.target for stage in op.stages}
    needed -= {stage.target for stage in op.stages if not stage.is_scatter and not stage.target.is_output}
    body: list[Statement] = []
    for statement in reversed(op.body):
        if can_fail(statement) or not needed.isdisjoint(statement.targets):
            needed.update(statement.reads)
            body.append(statement)
    return op.with_body(body[::-1])


def _moves_rows(stage: Stage, inlined: Collection[Tensor]) -> bool:
    """Return whether a stage only numbers the rows of a stored tensor in another way."""
    source, last = stage.value, stage.axes[-1:]
    if source.kind is not Kind.LOAD or source.tensor in inlined or source.args[-1:] != last:
        return False
    return not loads(*source.args) and not any(at.free & set(last) for at in source.args[:-1])


def _cost(stage: Stage, inlined: Mapping[Tensor, _Cost], valid_until: int) -> _Cost:
    nodes = list(mentioned(stage.value))
    parts = [inlined[node.tensor] for node in nodes if node.kind is Kind.LOAD and node.tensor in inlined]
    own = sum(node.kind not in (Kind.LOAD, Kind.CONST, Kind.INDEX, Kind.DIM) for node in nodes)
    own += sum(node.kind is Kind.ELEMENTARY for node in nodes)  # even alone, such a function is not cheap
    own += sum(at.kind is Kind.LOAD for node in nodes if node.kind is Kind.LOAD for at in node.args)
    reduces = bool(outer_reductions(stage.value)) or any(part.reduces for part in parts)
    read = (inlined[tensor] for tensor in stage.reads if tensor in inlined)  # in the bounds of indices too
    valid_until = min([valid_until, *(part.valid_until for part in read)])
    return _Cost(own + sum(part.operations for part in parts), reduces, valid_until)


def _reads_once(reader: Statement, node: Expr, producer: Stage, cost: _Cost) -> bool:
    """Return whether the load `node` gets another element at each point of the loops around it."""
    if not isinstance(reader, Stage) or node not in mentioned(reader.value):
        return False
    if any(part.kind in (Kind.FLOORDIV, Kind.MOD, Kind.SHR, Kind.AND) for part in outer_nodes(*node.args)):
        return False
    if any(map(overlaps, node.args)):
        return False
    around = [part.args[0] for part in walk(reader.value) if part.kind is Kind.REDUCE and node in walk(part)]
    if cost.reduces and not (is_one_to_one(reader) and all(_is_batch(k, node, producer) for k in around)):
        return False  # it would lose the axes by which it gets tiled
    return node.free.issuperset([*reader.axes, *around])


def _is_batch(over: Expr, node: Expr, producer: Stage) -> bool:
    """Return whether `over`, in the load `node`, is a batch axis of all the producer's dots."""
    axes = {axis for axis, subscript in zip(producer.axes, node.args, strict=True) if over in subscript.free}
    dots = [n if n.attr == "dot" else as_dot(n) for n in walk(producer.value) if n.kind is Kind.REDUCE]
    return bool(dots) and all(dot is not None and axes <= dot.args[1].free & dot.args[2].free for dot in dots)
