"""Reductions: with lanes along their index, step by step, or once for each lane of their result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from qcc.ir import loops
from qcc.ir.expr import ZERO, Expr, Kind, const, index, maximum, where
from qcc.ir.facts import Facts
from qcc.ir.loops import Buffer, MemoryAccess
from qcc.ir.polynomial import sort_key
from qcc.ir.recursion import recursive
from qcc.ir.traverse import loads, walk
from qcc.ir.types import F32, I32, I64
from qcc.passes.access import is_dot, is_float_dot, outer_nodes, outer_reductions
from qcc.passes.lower.builder import Scope, Value
from qcc.passes.lower.folds import combine, fold, identity, in_register, one_step, operands_of
from qcc.passes.lower.lanes import LANE, Step, lane_of, rebind, uses, vector_loops
from qcc.passes.lower.stretches import row_loads

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

PARTIAL_SUMS = 32
# Independent accumulators of an integer reduction, unless it has so few vectors that one will do.
_CHAINS, _LONGEST_CHAIN = 2, 4
# Shorter reductions do not repay the fold across lanes.
_SHORTEST_VECTOR = 8
_FOLDED_AT_ONCE = 4  # vectors, in registers

Strategy = Callable[["Emitter", Sequence[Expr]], list[Value]]


def from_zero(node: Expr, facts: Facts) -> Expr:
    over = node.args[0]
    own = index(over.name, 0, facts.simplify(maximum(over.hi - over.lo, 0)))
    shifted = node.with_args(
        (own, *[facts.simplify(rebind(arg, {over: over.lo + own})) for arg in node.args[1:]])
    )
    return where(over.lo < over.hi, over.lo + shifted, -1) if node.attr in ("argmax", "argmin") else shifted


@recursive
def lower_together(emitter: Emitter, nodes: Sequence[Expr]) -> list[Value]:
    """Reductions of one length that belong in the same scope share a loop."""
    teams: dict[tuple[Strategy, Expr, Scope, Expr | None], list[Expr]] = defaultdict(list)
    for node in nodes:
        scalars = sorted([free for free in node.free if free.attr is not LANE], key=sort_key)
        home = emitter.home([emitter.value(free) for free in scalars], can_fault=True)
        strategy = _strategy(emitter, node)
        teams[strategy, node.args[0].hi, home, lane_of(node) if strategy is _lane_by_lane else None].append(
            node
        )
    found: dict[Expr, Value] = {}
    for (strategy, _, home, _), team in teams.items():
        with emitter.back_in(home):
            for node, value in zip(team, strategy(emitter, team), strict=True):
                found[node] = emitter.remember(node, value)
    return [found[node] for node in nodes]


def _strategy(emitter: Emitter, node: Expr) -> Strategy:
    over, lane = node.args[0], lane_of(node)
    is_serial = node.kind is Kind.FOLD or is_float_dot(node) or "vectorise" in emitter.disabled
    is_serial = is_serial or emitter.facts.range(over.hi).hi < _SHORTEST_VECTOR
    is_serial = is_serial or (emitter.is_terse and _is_wordy(node))
    if lane is not None:
        if lane_of(over.hi) is not None:
            return _lane_by_lane
        transposed = len(row_loads(emitter, [node])) if is_dot(node) else 0
        if not is_serial and _gathers(emitter, node, over) < _gathers(emitter, node, lane) - transposed:
            return _lane_by_lane
    elif not is_serial and (node.type == F32 or not _has_ragged_parts(node)):
        return along_lanes
    return _partial_sums if node.attr == "sum" and node.type == F32 else fold


def _is_wordy(node: Expr) -> bool:
    """Whether vectors would take much code for little gain: an outer loop's do, and those of `i64`."""
    operands = node.args[1:]
    moving = (part for part in outer_nodes(*operands) if part.kind is Kind.LOAD and uses(part, node.args[0]))
    return bool(outer_reductions(*operands)) or any(part.type == I64 for part in moving)


def _has_ragged_parts(node: Expr) -> bool:
    """Reductions of different lengths could only take their lanes one at a time."""
    return any(uses(part.args[0].hi, node.args[0]) for part in outer_reductions(*node.args[1:]))


def _gathers(emitter: Emitter, node: Expr, along: Expr) -> int:
    """How many loads would not be plain runs, were `along` the lanes."""
    count = 0
    for part in loads(node):
        if uses(part, along) and not part.tensor.data:
            offset = emitter.placement(part.tensor).offset(part.args)
            moving = [
                (term, c) for term, c in offset.terms.items() if any(uses(atom, along) for atom in term)
            ]
            is_near = all(len(term) == 1 and abs(c) <= 2 and _is_direct(term[0], along) for term, c in moving)
            count += not is_near
    return count


def _is_direct(atom: Expr, along: Expr) -> bool:
    """Whether `atom` moves by little as `along` does: it is no load, nor an index that steps over blocks."""
    parts = walk(atom, enter=lambda part: part.kind is not Kind.INDEX)
    return not any(
        uses(part, along)
        and (part.kind is Kind.LOAD or (part.kind is Kind.INDEX and part.attr is not along.attr))
        for part in parts
    )


def goes_along_lanes(emitter: Emitter, node: Expr) -> bool:
    return _strategy(emitter, node) is along_lanes


def along_lanes(emitter: Emitter, nodes: Sequence[Expr]) -> list[Value]:
    return _swept(emitter, nodes).across()


def _swept(emitter: Emitter, nodes: Sequence[Expr]) -> LaneTotals:
    totals, over = LaneTotals(emitter, nodes), nodes[0].args[0]
    with emitter.unless_empty(over):
        for step in vector_loops(emitter, over, totals.chains):
            totals.add(step)
    return totals


class LaneTotals:
    """The accumulators of a float sum are its partial sums. Folding them is blind to a rotation."""

    def __init__(self, emitter: Emitter, nodes: Sequence[Expr]) -> None:
        emitter.features.add("reduction along lanes")
        is_short = emitter.facts.range(nodes[0].args[0].hi).hi <= _LONGEST_CHAIN * emitter.machine.lanes
        self.chains = 1 if emitter.is_terse or is_short else max(_CHAINS // len(nodes), 1)
        if any(node.type == F32 for node in nodes):
            self.chains = PARTIAL_SUMS // emitter.machine.lanes
        self.nodes, self._emitter = nodes, emitter
        self._totals = [[in_register(emitter, identity(n), True) for _ in range(self.chains)] for n in nodes]

    def add(self, step: Step) -> None:
        """A whole step has a multiple of `chains` vectors."""
        emitter = self._emitter
        for part, position in enumerate(step.positions):
            operands = [
                [emitter.facts.simplify(rebind(arg, {node.args[0]: position})) for arg in operands_of(node)]
                for node in self.nodes
            ]
            emitter.lower_reductions([operand for own in operands for operand in own])
            for node, own, args in zip(self.nodes, self._totals, operands, strict=True):
                advanced = one_step(node, own[part % self.chains].value, list(map(emitter.expr, args)))
                if not step.is_tail:
                    emitter.emit(own[part % self.chains].update(advanced))
                    continue
                advanced = where(emitter.active_lanes(step.lane).expr, advanced, own[0].value)
                rotated = [*(total.value for total in own[1:]), emitter.let("next", advanced, True).expr]
                for total, value in zip(own, rotated, strict=True):
                    emitter.emit(total.update(value))

    def vectors(self) -> list[Expr]:
        pairs = zip(self.nodes, self._totals, strict=True)
        return [_joined(node, [total.value for total in own]) for node, own in pairs]

    def across(self) -> list[Value]:
        pairs = zip(map(_kind_of, self.nodes), self.vectors(), strict=True)
        return [self._emitter.let(name, loops.across(name, vector)) for name, vector in pairs]


def _kind_of(node: Expr) -> Literal["sum", "min", "max"]:
    return "max" if node.attr == "max" else "min" if node.attr == "min" else "sum"


def _joined(node: Expr, parts: list[Expr]) -> Expr:
    while len(parts) > 1:
        half = len(parts) // 2
        parts = [combine(node, low, high) for low, high in zip(parts[:half], parts[half:], strict=True)]
    return parts[0]


def _partial_sums(emitter: Emitter, nodes: Sequence[Expr]) -> list[Value]:
    """Float sums, step by step: the partial sums are too many for registers. Those never reached are +0."""
    emitter.features.add("partial sums in memory")
    over = index(nodes[0].args[0].name, 0, nodes[0].args[0].hi)
    longest = int(min(max(emitter.facts.range(over.hi).hi, 1), PARTIAL_SUMS))
    count, is_vector = 1 << (longest - 1).bit_length(), any(lane_of(node) is not None for node in nodes)
    width = emitter.machine.lanes if is_vector else 1
    transfers = [MemoryAccess(Buffer("partial_sums", F32), F32, is_vector) for _ in nodes]
    for transfer in transfers:
        emitter.emit(loops.Local(transfer.buffer, count * width))
        emitter.emit(loops.Clear(transfer.buffer, ZERO, const(count * width)))

    def add(transfer: MemoryAccess, at: Expr, term: Expr) -> None:
        emitter.emit(loops.Write(transfer, at, loops.read(transfer, at) + term))

    with emitter.each(over):
        terms = emitter.values([rebind(node.args[1], {node.args[0]: over}) for node in nodes])
        for transfer, term in zip(transfers, terms, strict=True):
            add(transfer, emitter.expr(over % count * width), term.expr)
    while count > 1:
        count //= 2
        with emitter.counting("part", ZERO, const(count)) as part:
            for transfer in transfers:
                add(transfer, part.expr * width, loops.read(transfer, (part.expr + count) * width))
    results = [emitter.let("sum", loops.read(transfer, ZERO), is_vector) for transfer in transfers]
    # A scalar beside vectors was summed in every lane alike.
    return [
        result
        if lane_of(node) is not None
        else emitter.let("sum", loops.read(t._replace(is_vector=False), ZERO))
        for node, result, t in zip(nodes, results, transfers, strict=True)
    ]


def _lane_by_lane(emitter: Emitter, nodes: Sequence[Expr]) -> list[Value]:
    emitter.features.add("reduction for each lane")
    lane, lanes = lane_of(nodes[0]), emitter.machine.lanes
    assert lane is not None
    one = index("lane", 0, lane.hi)
    singles = [emitter.facts.simplify(rebind(node, {lane: one})) for node in nodes]
    length = singles[0].args[0].hi if singles[0].kind is Kind.REDUCE else None
    in_vectors = all(_stays_in_lanes(emitter, single, length) for single in singles)
    width = lanes if in_vectors else 1
    held = [MemoryAccess(Buffer(f"{node.attr}_lanes", node.type), node.type, in_vectors) for node in nodes]
    for transfer in held:
        emitter.emit(loops.Local(transfer.buffer, lanes * width))
        if not emitter.is_whole(lane):
            emitter.emit(loops.Clear(transfer.buffer, ZERO, const(lanes * width)))
    with emitter.loop(one):
        values = (
            _swept(emitter, singles).vectors() if in_vectors else [v.expr for v in emitter.values(singles)]
        )
        for transfer, value in zip(held, values, strict=True):
            emitter.emit(loops.Write(transfer, emitter.expr(one * width), value))
    return [
        emitter.let(node.attr, _across_each(emitter, node, transfer._replace(is_vector=True), width), True)
        for node, transfer in zip(nodes, held, strict=True)
    ]


def _stays_in_lanes(emitter: Emitter, node: Expr, length: Expr | None) -> bool:
    if node.kind is not Kind.REDUCE or node.args[0].hi is not length or node.type not in (I32, F32):
        return False
    return emitter.resolve(node) is node and goes_along_lanes(emitter, node)


def _across_each(emitter: Emitter, node: Expr, held: MemoryAccess, count: int) -> Expr:
    """Lane `i` is vector `i` of `count`, folded as by `across`. Two vectors share each step."""
    lanes = emitter.machine.lanes
    while count > 1:
        width = min(count, _FOLDED_AT_ONCE)
        count //= width
        with emitter.counting("part", ZERO, const(count)) as part:
            reads = (loops.read(held, (part.expr + count * at) * lanes) for at in range(width))
            vectors = [emitter.let("held", read, True).expr for read in reads]
            while half := len(vectors) // 2:
                pairs = zip(vectors[:half], vectors[half:], strict=True)
                vectors = [_fold_two(emitter, node, a, b, count * half) for a, b in pairs]
            emitter.emit(loops.Write(held, part.expr * lanes, vectors[0]))
    return loops.read(held, ZERO)


def _fold_two(emitter: Emitter, node: Expr, a: Expr, b: Expr, distance: int) -> Expr:
    """Lanes that are `distance` apart are combined: those of `a` in the lower, and of `b` in the upper."""
    lanes = emitter.machine.lanes
    staying = [at + lanes * bool(at & distance) for at in range(lanes)]
    halves = loops.shuffle(a, b, staying), loops.shuffle(a, b, [at ^ distance for at in staying])
    return emitter.let("folded", combine(node, *halves), True).expr
