"""The operations and the bytes that a call cannot do without, counted on the op as it is written."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from qcc.ir.expr import ONE, ZERO, Expr, Kind, cast, maximum, minimum, reduce
from qcc.ir.interpreter import interpret
from qcc.ir.storage import Array
from qcc.ir.tensor import Loop, Op, Role, Stage, Tensor, stages_by_round
from qcc.ir.traverse import rewrite, walk
from qcc.ir.types import F32, I64
from qcc.passes.tensor.specialize import Bound, prefer_bound_dims

_LEAVES = (Kind.CONST, Kind.DIM, Kind.INDEX, Kind.LOAD)
_FREE = (*_LEAVES, Kind.CAST, Kind.BITCAST)

Indices = frozenset[Expr]


class Work(NamedTuple):
    """A multiplication and an addition are an operation each. Of an op that has contractions, only those of
    the innermost ones count, as is the custom. Of any other, all count but casts; `exp` is one."""

    integer_products: int  # the operations of integer contractions
    other: int
    read: int  # bytes
    written: int

    @property
    def operations(self) -> int:
        return self.integer_products + self.other

    @property
    def bytes(self) -> int:
        return self.read + self.written


def count_work(
    op: Op,
    codes: Mapping[str, Array],
    dims: Mapping[str, int],
    bound: frozenset[str],
    omitted: frozenset[str],
) -> Work:
    """Counts each value once for each point of the indices that it uses, unless `bind` can work it out."""
    op = prefer_bound_dims(op, bound)
    is_bound = Bound(op, bound)
    stages = {stage: rounds for rounds, stage in stages_by_round(op.body)}
    operations = Counter(
        (kind, indices.union(rounds))
        for s, rounds in stages.items()
        for kind, indices in _operations(s, is_bound)
    )
    loads = {node for stage in stages for node in walk(*stage.expressions) if node.kind is Kind.LOAD}
    inputs = [tensor for tensor in op.params if tensor.rank and tensor.name not in omitted]
    reads = [(node.tensor, _elements(node.tensor, node.args)) for node in loads if node.tensor in inputs]
    writes = [(s.target, _elements(s.target, s.subscripts)) for s in stages if s.target.is_output]
    lengths = [size for tensor in op.arguments for size in tensor.shape]
    counts = {indices: _points(indices) for _, indices in operations}
    values = _evaluate(op, [*counts.values(), *lengths, *(count for _, count in reads + writes)], codes, dims)

    def total(kind: str) -> int:
        return sum(n * values[counts[indices]] for (own, indices), n in operations.items() if own == kind)

    def touched(accesses: list[tuple[Tensor, Expr]], tensors: Collection[Tensor]) -> int:
        bits = 0
        for tensor in tensors:
            elements = sum(values[count] for accessed, count in accesses if accessed is tensor)
            size = math.prod(values[length] for length in tensor.shape)
            bits += min(elements, size) * tensor.type.storage_bits
        return -(-bits // 8)

    outputs = [tensor for tensor in op.arguments if tensor.is_output]
    other = total("float") if total("integer") or total("float") else total("other")
    return Work(total("integer"), other, touched(reads, inputs), touched(writes, outputs))


def _operations(stage: Stage, is_bound: Bound) -> Iterator[tuple[str, Indices]]:
    """Yields a kind and a loop nest for each operation. Subscripts are not counted."""
    yield from [("other", frozenset(stage.axes))] * stage.accumulates
    for node in walk(stage.value, stage.condition, enter=lambda node: node.kind not in _LEAVES):
        if node.kind in _FREE or is_bound(node):
            continue
        if node.kind is not Kind.REDUCE:
            is_on_indices = all(arg.type == I64 for arg in node.args)
            yield from [("other", node.free)] * (2 if node.kind is Kind.FMA else not is_on_indices)
            continue
        indices = node.free | node.args[0].free
        if _is_contraction(node):
            yield from [("float" if node.type == F32 else "integer", indices)] * 2
        else:
            yield from [("other", indices)] * (2 if node.attr == "dot" else 1)


def _is_contraction(node: Expr) -> bool:
    """Tells whether it is an innermost sum of products whose factors use different indices."""
    if node.kind is not Kind.REDUCE or any(inner.kind is Kind.REDUCE for inner in walk(*node.args[1:])):
        return False
    factors = node.args[1].args if node.attr == "sum" and node.args[1].kind is Kind.MUL else node.args[1:]
    return len({factor.free for factor in factors if node.args[0] in factor.free}) == 2


def _points(indices: Indices) -> Expr:
    """Counts the values that they take together. An index is summed over only if a bound uses it."""
    count = ONE
    for over in _inner_first(indices):
        count = reduce("sum", over, count) if over in count.free else count * maximum(over.hi - over.lo, 0)
    return count


def _elements(tensor: Tensor, subscripts: tuple[Expr, ...]) -> Expr:
    """Counts no fewer than the distinct elements that the subscripts name, and usually just as many."""
    box = ONE
    for size, subscript in zip(tensor.shape, subscripts, strict=True):
        reach = subscript.hi if subscript.kind is Kind.INDEX else _points(subscript.free)
        for over in _inner_first(reach.free):
            reach = reduce("max", over, reach)
        box = box * minimum(maximum(reach, 0), size)
    return minimum(box, _points(frozenset().union(*(subscript.free for subscript in subscripts))))


def _inner_first(indices: Indices) -> list[Expr]:
    return sorted(indices, key=lambda over: -len(over.free))


def _evaluate(
    op: Op, counts: list[Expr], codes: Mapping[str, Array], dims: Mapping[str, int]
) -> dict[Expr, int]:
    """Runs only the stages that give ragged lengths. A length that lives for one round counts as 0."""
    fleeting = {tensor for statement in op.body if isinstance(statement, Loop) for tensor in statement.locals}

    def lasting(node: Expr) -> Expr:
        return cast(node.type, ZERO) if node.kind is Kind.LOAD and node.tensor in fleeting else node

    results = {count: Tensor(f"count {n}", I64, (), Role.RESULT) for n, count in enumerate(counts)}
    stages = [Stage(result, (), (), rewrite(count, lasting)) for count, result in results.items()]
    read = {tensor for stage in stages for tensor in stage.reads}
    needed = []
    for statement in reversed(op.body):
        if not read.isdisjoint(statement.targets):
            read.update(statement.reads)
            needed.append(statement)
    kept = [result for result in op.results if result in read]
    counting = replace(op, results=(*kept, *results.values()), body=(*needed[::-1], *stages))
    outputs = interpret(counting, codes, dims)
    return {count: int(outputs[result.name]) for count, result in results.items()}
