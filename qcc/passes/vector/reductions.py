"""Emit reductions as their strategies say: vectorized along the index, or serial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

from qcc.ir import loops
from qcc.ir.expr import ZERO, Expr, Kind, const, index, where
from qcc.ir.loops import MemoryAccess
from qcc.ir.machine import TileInstruction
from qcc.ir.nest import Vectorization, strategy_of
from qcc.ir.polynomial import sort_key
from qcc.ir.recursion import recursive
from qcc.ir.traverse import rebind
from qcc.ir.types import F32, I32
from qcc.passes.access import PARTIAL_SUMS
from qcc.passes.vector.accumulators import Beside, in_register
from qcc.passes.vector.folds import combine, fold, identity, one_step, operands_of
from qcc.passes.vector.lanes import LANE, lane_of
from qcc.passes.vector.loops import Step, vector_loops
from qcc.passes.vector.partial_sums import partial_sums
from qcc.passes.vector.scopes import Scope, Value
from qcc.passes.vector.values import Values

_COMBINED_AT_ONCE = 4  # vectors, in registers

_Method = Callable[[Values, Sequence[Expr]], list[Value]]


@recursive
def reduce_together(values: Values, nodes: Sequence[Expr]) -> list[Value]:
    """Emit reductions. Those with one range and one method share a loop, if they belong in the same scope."""
    groups: dict[tuple[_Method, Scope, object], list[Expr]] = defaultdict(list)
    for node in nodes:
        scalars = sorted([free for free in node.free if free.attr is not LANE], key=sort_key)
        home, method = values.home([values.value(free) for free in scalars], can_fault=True), _method(node)
        lane = lane_of(node) if method is _lane_by_lane else None
        key = node.args[0].args, lane, _matrix_key(node)
        groups[method, home, key].append(node)
    found: dict[Expr, Value] = {}
    for (method, home, _), group in groups.items():
        with values.back_in(home):
            for node, value in zip(group, method(values, group), strict=True):
                found[node] = values.remember(node, value)
    return [found[node] for node in nodes]


def _matrix_key(node: Expr) -> object:
    """Return what the dots that share tiles agree in. Tile registers hold the copies of only one dot."""
    matrix = strategy_of(node).matrix
    if not isinstance(matrix, TileInstruction):
        return matrix and (matrix, lane_of(node.args[2]))
    a, b = matrix.a_and_b(*(rebind(word, {node.args[0]: ZERO}) for word in node.args[2:]))
    return a.tensor, a.args[:-2], a.args[-1], b.tensor, b.args[:-1]


def _method(node: Expr) -> _Method:
    """Take a vector of reductions lane by lane if they differ in length, or if each needs the lanes."""
    is_vector = strategy_of(node).is_vector
    if lane_of(node) is not None and (is_vector or lane_of(node.args[0]) is not None):
        return _lane_by_lane
    return _along_lanes if is_vector else partial_sums if node.attr == "sum" and node.type == F32 else fold


def _along_lanes(values: Values, nodes: Sequence[Expr]) -> list[Value]:
    return accumulate(values, nodes).finish()


def accumulate(values: Values, nodes: Sequence[Expr], beside: Beside = lambda _: None) -> VectorAccumulators:
    """Emit the loop of reductions that have one range, with their index in the lanes."""
    totals, over = VectorAccumulators(values, nodes), nodes[0].args[0]

    def body(step: Step) -> None:
        beside(step.vectors[0].position)
        totals.add(step)

    with values.unless_empty(over):
        vector_loops(values, over, None, Vectorization(totals.chains, strategy_of(nodes[0]).is_masked), body)
    return totals


class VectorAccumulators:
    """Holds the vector accumulators of some reductions; for a float sum, its 32 partial sums.

    The tail loop rotates them, which leaves the final tree's result unchanged.
    """

    def __init__(self, values: Values, nodes: Sequence[Expr]) -> None:
        self.chains = max([1, *(strategy_of(node).unroll // len(nodes) for node in nodes)])
        if any(node.type == F32 for node in nodes):
            self.chains = PARTIAL_SUMS // values.machine.lanes
        self._nodes, self._values = nodes, values
        self._totals = [[in_register(values, identity(n), True) for _ in range(self.chains)] for n in nodes]

    def add(self, step: Step) -> None:
        """Add the vectors of `step`. A whole step has a multiple of `chains`."""
        values, nodes = self._values, self._nodes
        for part, (position, lane, _) in enumerate(step.vectors):
            operands = [[values.at(arg, n.args[0], position) for arg in operands_of(n)] for n in nodes]
            values.reduce_together([operand for own in operands for operand in own])
            for node, own, args in zip(nodes, self._totals, operands, strict=True):
                advanced = one_step(node, own[part % self.chains].value, list(map(values.expr, args)))
                if not step.is_tail:
                    values.emit(own[part % self.chains].update(advanced))
                    continue
                advanced = where(values.active_lanes(lane).expr, advanced, own[0].value)
                rotated = [*(total.value for total in own[1:]), values.let("next", advanced, True).expr]
                for total, value in zip(own, rotated, strict=True):
                    values.emit(total.update(value))

    def vectors(self) -> list[Expr]:
        pairs = zip(self._nodes, self._totals, strict=True)
        return [_tree(node, [total.value for total in own]) for node, own in pairs]

    def finish(self) -> list[Value]:
        """Reduce the accumulators horizontally, which gives the reductions their values."""
        values, found = self._values, []
        for node, vector in zip(self._nodes, self.vectors(), strict=True):
            kind: Literal["sum", "min", "max"] = node.attr if node.attr in ("max", "min") else "sum"
            found.append(values.remember(node, values.let(kind, loops.across(kind, vector))))
        return found


def _tree(node: Expr, parts: list[Expr]) -> Expr:
    while len(parts) > 1:
        half = len(parts) // 2
        parts = [combine(node, low, high) for low, high in zip(parts[:half], parts[half:], strict=True)]
    return parts[0]


def _lane_by_lane(values: Values, nodes: Sequence[Expr]) -> list[Value]:
    values.selected.add("reduction for each lane")
    lane, lanes = lane_of(nodes[0]), values.machine.lanes
    assert lane is not None
    one = index("lane", 0, lane.hi)
    singles = [values.at(node, lane, one) for node in nodes]
    length = singles[0].args[0].hi if singles[0].kind is Kind.REDUCE else None
    in_vectors = all(_stays_in_lanes(values, single, length) for single in singles)
    width = lanes if in_vectors else 1
    buffers = [values.local("lanes", n.type, lanes * width, not values.is_whole(lane)) for n in nodes]
    with values.loop(one):
        if in_vectors:
            results = accumulate(values, singles).vectors()
        else:
            results = [value.expr for value in values.together(singles)]
        at = values.expr(one * width)
        for held, value in zip(buffers, results, strict=True):
            values.emit(loops.Write(MemoryAccess(held, held.element, in_vectors), at, value))
    pairs = ((node, MemoryAccess(held, node.type, True)) for node, held in zip(nodes, buffers, strict=True))
    return [values.let("total", _across_each(values, node, held, width), True) for node, held in pairs]


def _stays_in_lanes(values: Values, node: Expr, length: Expr | None) -> bool:
    if node.kind is not Kind.REDUCE or node.args[0].hi is not length or node.type not in (I32, F32):
        return False
    return values.resolve(node) is node and _method(node) is _along_lanes


def _across_each(values: Values, node: Expr, held: MemoryAccess, count: int) -> Expr:
    """Reduce each of `count` vectors horizontally, into a lane of its own. Two vectors share each step."""
    lanes = values.machine.lanes
    while count > 1:
        width = min(count, _COMBINED_AT_ONCE)
        count //= width
        with values.counting("part", ZERO, const(count)) as part:
            reads = (loops.read(held, (part.expr + count * at) * lanes) for at in range(width))
            vectors = [values.let("held", read, True).expr for read in reads]
            while half := len(vectors) // 2:
                pairs = zip(vectors[:half], vectors[half:], strict=True)
                vectors = [_fold_two(values, node, a, b, count * half) for a, b in pairs]
            values.emit(loops.Write(held, part.expr * lanes, vectors[0]))
    return loops.read(held, ZERO)


def _fold_two(values: Values, node: Expr, a: Expr, b: Expr, distance: int) -> Expr:
    """Combine lanes that are `distance` apart: those of `a` in the lower, and of `b` in the upper."""
    lanes = values.machine.lanes
    staying = [at + lanes * bool(at & distance) for at in range(lanes)]
    halves = loops.shuffle(a, b, staying), loops.shuffle(a, b, [at ^ distance for at in staying])
    return values.let("folded", combine(node, *halves), True).expr
