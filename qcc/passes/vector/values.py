"""The values of one function: what its indices, dimensions and tensors stand for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, reduce

from qcc.ir import loops
from qcc.ir.expr import TRUE, Expr, Kind, cast, const, index
from qcc.ir.facts import Facts
from qcc.ir.loops import Buffer
from qcc.ir.machine import Machine
from qcc.ir.nest import Span, View, element_of, symbol, view_of
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import BINDERS, loads, rebind, walk
from qcc.ir.types import BOOL, F32, I32, I64
from qcc.passes.access import dense_strides
from qcc.passes.vector.lanes import LANE, lane_of
from qcc.passes.vector.scopes import Fence, Scopes, Value


class Values(Scopes, ABC):
    """Turns expressions of the nest into values of the vector loop IR."""

    def __init__(self, machine: Machine, tables: dict[Tensor, Buffer]) -> None:
        super().__init__()
        self.machine, self.facts = machine, Facts()
        self.names: dict[object, Value] = {}  # indices and dimensions, by their `attr`
        self.views: dict[Tensor, View] = {}
        self.selected: set[str] = set()  # the kinds of memory access, for `qcc explain` and the fuzzer
        self.next_blocks: dict[Expr, Expr] = {}  # for the index of a block, the one to prefetch
        self.by_reciprocal: set[Expr] = set()
        self._tables = tables
        self._patterns: dict[Expr, tuple[int, ...] | None] = {}
        self._indices: dict[object, Expr] = {}
        self._is_fixed: dict[Expr, bool] = {}

    @abstractmethod
    def resolve(self, node: Expr) -> Expr:
        """Return an equal expression whose root is a primitive."""

    @abstractmethod
    def select(self, node: Expr) -> Value:
        """Emit the instructions for `node`, which has no value yet."""

    @abstractmethod
    def reduce_together(self, nodes: Sequence[Expr]) -> None:
        """Emit the reductions in `nodes`, so that those of one length share a loop."""

    def value(self, node: Expr) -> Value:
        if node.kind is Kind.CONST or node.kind is Kind.SETTING:
            return self.constant(node)
        if node.kind is Kind.DIM or (node.kind is Kind.INDEX and node.attr is not LANE):
            return self.names[node.attr]
        known = self.recall(node)
        return self.remember(node, self.select(node)) if known is None else known

    def expr(self, node: Expr) -> Expr:
        return self.value(node).expr

    def together(self, nodes: Sequence[Expr]) -> list[Value]:
        self.reduce_together(nodes)
        return [self.value(node) for node in nodes]

    def at(self, node: Expr, over: Expr, position: Expr) -> Expr:
        """Return `node`, simplified, with `position` for the index `over`."""
        return self.facts.simplify(rebind(node, {over: position}))

    def index(self, of: Expr, suffix: str, lo: Expr, hi: Expr) -> Expr:
        """Return an index for a part of the loop over `of`. Copies share it, and so its analyses."""
        return self._indices.setdefault((of.attr, suffix, lo, hi), index(of.name + suffix, lo, hi))

    def pending_reductions(self, nodes: Sequence[Expr]) -> list[Expr]:
        """Return the outermost reductions in `nodes` that have no value yet, as primitives."""

        def is_open(node: Expr) -> bool:
            return node.kind not in BINDERS and node.kind is not Kind.INDEX and self.recall(node) is None

        found: list[Expr] = []
        for node in walk(*nodes, enter=is_open):
            if node.kind in BINDERS and self.recall(node) is None:
                resolved = self.resolve(node)
                found += [node] if resolved is node else self.pending_reductions([resolved])
        return list(dict.fromkeys(found))

    def pattern(self, node: Expr) -> tuple[int, ...] | None:
        """Return the constant in each lane, if `node` depends on nothing else. Floats are given as bits."""
        if node not in self._patterns:
            lane, found = lane_of(node), None
            if lane is not None and node.type in (BOOL, I32, I64, F32) and self._depends_on_lane_alone(node):
                each = [self.at(node, lane, const(number)) for number in range(self.machine.lanes)]
                if all([part.kind is Kind.CONST for part in each]):
                    found = tuple([part.attr for part in each])
            self._patterns[node] = found
        return self._patterns[node]

    def _depends_on_lane_alone(self, node: Expr) -> bool:
        known = self._is_fixed

        def is_operation(part: Expr) -> bool:
            is_leaf = not part.args or part.kind in (Kind.INDEX, Kind.LOAD, *BINDERS)
            return part not in known and not is_leaf

        for part in walk(node, enter=is_operation):
            if is_operation(part):
                known[part] = all([known[arg] for arg in part.args])
            else:
                known.setdefault(part, part.kind is Kind.CONST or part.attr is LANE)
        return known[node]

    def offset(self, offset: Polynomial) -> Value:
        """Add up the terms from the outermost in, so that each loop adds only its own."""
        parts = (Polynomial({term: count}).to_expr() for term, count in offset.terms.items() if term)
        terms = sorted(map(self.value, parts), key=lambda term: term.scope.depth)
        if not terms:
            return self.constant(const(offset.constant))
        total = reduce(partial(self.compute, Kind.ADD, I64), terms)
        return total._replace(expr=total.expr + offset.constant) if offset.constant else total

    def view(self, tensor: Tensor) -> View:
        if tensor.role is not Role.CONSTANT:
            return view_of(tensor, self.views)
        buffer = self._tables.setdefault(tensor, Buffer(tensor.name, element_of(tensor.type)))
        return View(buffer, buffer.element, dense_strides(tensor.shape))

    def prefetch_distance(self, node: Expr) -> Expr | None:
        """Return how far beyond the load `node` to prefetch. Hardware cannot guess the next page."""
        view = self.view(node.tensor)
        later = {over: self.next_blocks[over] for over in node.free if over in self.next_blocks}
        lookups = [part for part in (loads(*node.args) if later else ()) if not part.free.isdisjoint(later)]
        # A place inside this block need not exist in the later one, which may be short.
        if not lookups or any(not over.hi.free.isdisjoint(later) for part in lookups for over in part.free):
            return view.prefetch
        distance = view.offset(tuple(rebind(arg, later) for arg in node.args)) - view.offset(node.args)
        return None if any(lane_of(atom) is not None for atom in distance.atoms) else distance.to_expr()

    def active_lanes(self, lane: Expr) -> Value:
        if self.is_whole(lane):
            return self.constant(TRUE)
        numbers = self.constant(loops.vector(tuple(range(self.machine.lanes))))
        return self.compute(Kind.LT, BOOL, numbers, self.value(cast(I32, lane.hi)))

    def is_whole(self, lane: Expr) -> bool:
        return lane.hi is const(self.machine.lanes)

    def define(self, name: Expr, value: Value) -> Expr:
        """Give a new symbol its value, in the outermost scope that has it."""
        if value.expr.kind is not Kind.VARIABLE or value.expr.attr in self.temporaries:
            with self.back_in(self.home([value])):
                value = self.let(name.name, value.expr)
        self.names[name.attr] = value
        return name

    def named(self, name: str, node: Expr, lowest: int = 0) -> Expr:
        value = self.value(node)
        return value.expr if value.expr.kind is Kind.CONST else self.define(symbol(name, lowest), value)

    def bind(self, over: Expr, node: Expr) -> None:
        """Give an index a value here, so that nothing that uses it moves further out."""
        self.names[over.attr] = self.let(over.name, self.expr(node))

    def is_empty(self, over: Expr) -> bool:
        return self.facts.simplify(over.hi <= over.lo) is TRUE

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        lowered = self.expr(condition)
        with nullcontext() if condition is TRUE else self.nested(partial(loops.If, lowered), Fence.READS):
            yield

    @contextmanager
    def unless_empty(self, over: Expr, span: Span | None = None) -> Iterator[None]:
        """Stop the reads that are hoisted out of a loop, since they are safe only if it runs."""
        with self.when(self.facts.simplify(over.lo < over.hi) if span is None else span.lo < span.hi):
            yield

    @contextmanager
    def loop(self, over: Expr, span: Span | None = None) -> Iterator[None]:
        lo, hi = span or (over.lo, over.hi)
        with self.counting(over.name, self.expr(lo), self.expr(hi)) as variable:
            self.names[over.attr] = variable
            yield
