"""From expressions of the tensor IR to values of the loop IR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from qcc.ir import loops
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, Kind, as_expr, cast, const, index, maximum
from qcc.ir.facts import Facts
from qcc.ir.loops import Buffer
from qcc.ir.machine import Machine
from qcc.ir.narrow import narrow
from qcc.ir.polynomial import Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Origin, Role, Tensor
from qcc.ir.traverse import BINDERS, loads, walk
from qcc.ir.types import BOOL, F16, F32, I32, I64, Type, register_type
from qcc.passes.access import UnitAxes
from qcc.passes.legalize import byte_floats, expand
from qcc.passes.lower import byte_tables, division, reads, reductions
from qcc.passes.lower.builder import Builder, Fence, Scope, Value
from qcc.passes.lower.lanes import LANE, Span, lane_of, rebind
from qcc.passes.lower.peaks import once_per_block, peak_of_codes
from qcc.passes.lower.placement import Placement, element_of, table_of

_LARGEST_SYMBOL = 1 << 56


class Emitter(Builder):
    """Builds one function. `features` notes the paths that were taken, for `qcc explain` and the fuzzer."""

    def __init__(self, machine: Machine, disabled: frozenset[str], tables: dict[Tensor, Buffer]) -> None:
        super().__init__()
        self.machine = machine
        self.disabled = disabled
        self.facts = Facts()
        self.features: set[str] = set()
        self.unit_axes: UnitAxes = {}
        self.dims: dict[str, Value] = {}
        self.placements: dict[Tensor, Placement] = {}
        self.is_terse = False  # short code matters more than speed
        self.by_reciprocal: set[Expr] = set()
        self.upcoming: dict[Expr, Expr] = {}  # for prefetching: values that some indices will have soon
        self.entry = self.root  # where memory is claimed, if its size is known on entry
        self.before_outputs: Scope | None = None
        self._tables = tables
        self._indices: dict[object, Value] = {}
        self._resolved: dict[Expr, Expr] = {}
        self._patterns: dict[Expr, tuple[int, ...] | None] = {}
        self._is_fixed: dict[Expr, bool] = {}

    def expr(self, node: Expr) -> Expr:
        return self.value(node).expr

    def value(self, node: Expr) -> Value:
        if node.kind is Kind.CONST or node.kind is Kind.SETTING:
            return self.constant(node)
        if node.kind is Kind.DIM:
            return self.dims[node.attr]
        if node.kind is Kind.INDEX and node.attr is not LANE:
            return self._indices[node.attr]
        known = self.recall(node)
        return self.remember(node, self._lower(node)) if known is None else known

    def values(self, nodes: Sequence[Expr]) -> list[Value]:
        """Like `value` on each, but their reductions share loops."""
        self.lower_reductions(nodes)
        return [self.value(node) for node in nodes]

    def lower_reductions(self, nodes: Sequence[Expr]) -> None:
        reductions.lower_together(self, self.pending_reductions(nodes))

    def resolve(self, node: Expr) -> Expr:
        """An equal expression whose root is a primitive."""
        if node not in self._resolved:
            simpler = self._one_step(node)
            self._resolved[node] = node if simpler is node else self.resolve(simpler)
        return self._resolved[node]

    def pattern(self, node: Expr) -> tuple[int, ...] | None:
        """The constant in each lane, if `node` depends on nothing else. Floats are given by their bits."""
        if node not in self._patterns:
            lane, found = lane_of(node), None
            if lane is not None and node.type in (BOOL, I32, I64, F32) and self._depends_on_lane_alone(node):
                numbers = range(self.machine.lanes)
                each = [self.facts.simplify(rebind(node, {lane: const(number)})) for number in numbers]
                if all([part.kind is Kind.CONST for part in each]):
                    found = tuple([part.attr for part in each])
            self._patterns[node] = found
        return self._patterns[node]

    def offset(self, offset: Polynomial) -> Value:
        """The terms are added from the outermost in, so that each loop adds only its own."""
        terms = [
            self.value(Polynomial({term: count}).to_expr()) for term, count in offset.terms.items() if term
        ]
        terms.sort(key=lambda term: term.scope.depth)
        if not terms:
            return self.constant(const(offset.constant))
        total = terms[0]
        for term in terms[1:]:
            total = self.compute(Kind.ADD, I64, total, term)
        return total._replace(expr=total.expr + offset.constant) if offset.constant else total

    def distance_ahead(self, node: Expr) -> Expr | None:
        """How far beyond the load `node` to prefetch. Hardware cannot guess where the next page lies."""
        place = self.placement(node.tensor)
        upcoming = {over: self.upcoming[over] for over in node.free if over in self.upcoming}
        if "prefetch" in self.disabled or all(part.free.isdisjoint(upcoming) for part in loads(*node.args)):
            return place.ahead
        distance = place.offset([rebind(arg, upcoming) for arg in node.args]) - place.offset(node.args)
        return None if any(lane_of(atom) is not None for atom in distance.atoms) else distance.to_expr()

    def active_lanes(self, lane: Expr) -> Value:
        if self.is_whole(lane):
            return self.constant(TRUE)
        numbers = self.constant(loops.vector(tuple(range(self.machine.lanes))))
        return self.compute(Kind.LT, BOOL, numbers, self.value(cast(I32, lane.hi)))

    def is_whole(self, lane: Expr) -> bool:
        return lane.hi is const(self.machine.lanes)

    def placement(self, tensor: Tensor) -> Placement:
        if tensor not in self.placements:
            assert tensor.role is Role.CONSTANT, f"{tensor} has no place"
            buffer = self._tables.setdefault(tensor, Buffer(tensor.name, element_of(tensor.type)))
            self.placements[tensor] = Placement(buffer, buffer.element, self.dense_strides(tensor.shape))
        return self.placements[tensor]

    def as_words(self, tensor: Tensor, type_: Type = I32) -> Tensor:
        """The same memory and subscripts, with a load giving the `type_` that starts at its element."""
        words = replace(tensor, type=type_)
        self.placements[words] = replace(self.placement(tensor), element=type_, is_foreign=False)
        return words

    def dense_strides(self, sizes: Sequence[Expr]) -> tuple[Expr, ...]:
        strides = [ONE] if sizes else []
        for size in reversed(sizes[1:]):
            strides.insert(0, (Polynomial.of(size) * Polynomial.of(strides[0])).to_expr())
        return tuple(strides)

    def symbol(self, name: str, node: Expr | int, lowest: int = 0) -> Expr:
        """A named number, of which analyses know only that it is at least `lowest`."""
        value = self.value(as_expr(node))
        return value.expr if value.expr.kind is Kind.CONST else self.symbol_of(name, value, lowest)

    def signed_symbol(self, name: str, node: Expr) -> Expr:
        return self.symbol(name, node, lowest=-_LARGEST_SYMBOL)

    def symbol_of(self, name: str, value: Value, lowest: int = 0) -> Expr:
        symbol = index(name, lowest, _LARGEST_SYMBOL)
        if value.expr.kind is not Kind.VARIABLE or value.expr.attr in self.temporaries:
            with self.back_in(self.home([value])):
                value = self.let(name, value.expr)
        self._indices[symbol.attr] = value
        return symbol

    def bind(self, over: Expr, node: Expr) -> None:
        """Give an index a value until the current scope closes."""
        self._indices[over.attr] = self.let(over.name, self.expr(node))

    def is_empty(self, over: Expr) -> bool:
        return self.facts.simplify(over.hi <= over.lo) is TRUE

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition is TRUE:
            yield
            return
        lowered = self.expr(condition)
        with self.nested(lambda body: loops.If(lowered, body), Fence.READS):
            yield

    @contextmanager
    def tersely(self) -> Iterator[None]:
        was_terse, self.is_terse = self.is_terse, True
        yield
        self.is_terse = was_terse

    @contextmanager
    def unless_empty(self, over: Expr, span: Span | None = None) -> Iterator[None]:
        """Reads that are hoisted out of a loop stop here, since they are safe only if it runs."""
        with self.when(self.facts.simplify(over.lo < over.hi) if span is None else span.lo < span.hi):
            yield

    @contextmanager
    def loop(self, over: Expr, span: Span | None = None) -> Iterator[None]:
        lo, hi = span or (over.lo, over.hi)
        with self.counting(over.name, self.expr(lo), self.expr(hi)) as variable:
            self._indices[over.attr] = variable
            yield

    @contextmanager
    def each(self, over: Expr, span: Span | None = None) -> Iterator[None]:
        with self.unless_empty(over, span), self.loop(over, span):
            yield

    @contextmanager
    def steps(self, name: str, lo: Expr | int, hi: Expr | int) -> Iterator[Expr]:
        """A loop of the lowering's own, over numbers that are not negative."""
        counter = index(name, 0, _LARGEST_SYMBOL)
        with self.loop(counter, Span(as_expr(lo), as_expr(hi))), self.in_order():
            yield counter

    def tables(self) -> tuple[tuple[Buffer, tuple[int, ...]], ...]:
        return tuple((buffer, table_of(tensor)) for tensor, buffer in self._tables.items())

    @recursive
    def _lower(self, node: Expr) -> Value:
        if (pattern := self.pattern(node)) is not None:
            if node.type != I64:
                return self.constant(Expr(Kind.VECTOR, node.type, (), pattern))
            if I32.min <= min(pattern) and max(pattern) <= I32.max:
                narrow_lanes = self.constant(loops.vector(pattern))
                return self.compute(Kind.CAST, I64, narrow_lanes, attr=cast(I64, ZERO).attr)
        if (resolved := self.resolve(node)) is not node:
            return self.value(resolved)
        if node.kind is Kind.LOAD:
            return reads.read(self, node)
        if node.kind in BINDERS:
            return reductions.lower_together(self, [node])[0]
        if node.kind is Kind.INTRINSIC and node.attr == "half_to_float":
            source = self.resolve(node.args[0])
            if source.kind is Kind.LOAD and self.placement(source.tensor).element.bits == 16:
                return reads.read(self, source, F16)
        if node.kind is Kind.INTRINSIC and node.attr == byte_floats.PAIR:
            return byte_tables.lower_pair(self, node)
        if node.kind is Kind.AND and (unsigned := reads.read_masked(self, node)) is not None:
            return unsigned
        if node in self.by_reciprocal:
            return division.divide_by_reciprocal(self, node)
        operands = [self.value(arg) for arg in node.args]
        if node.kind in (Kind.FLOORDIV, Kind.MOD) and operands[1].is_vector:
            # An inactive lane may hold a zero.
            operands[1] = self.value(maximum(node.args[1], 1))
        return self.compute(node.kind, register_type(node.type), *operands, attr=node.attr)

    def _one_step(self, node: Expr) -> Expr:
        if node.kind is Kind.CODE or node.kind is Kind.FROM_CODE:
            return node.args[0]
        if node.args and node.args[0].type == I64 and lane_of(node) is not None and node.kind not in BINDERS:
            narrowed = narrow(node, self.facts)
            if narrowed is not None:
                return narrowed
        if node.kind is Kind.REDUCE and node.args[0].lo is not ZERO:
            return reductions.from_zero(node, self.facts)
        if node.kind is Kind.REDUCE and (shorter := once_per_block(node, self.facts)) is not None:
            return shorter
        if (field := byte_floats.decode_field(node, self.machine)) is not None and lane_of(node) is not None:
            self.features.add("bytes decoded together")
            return field
        if node.kind is Kind.REDUCE and (peak := peak_of_codes(self, node)) is not None:
            return peak
        return expand(node, self.facts, self.machine)

    def pending_reductions(self, nodes: Sequence[Expr]) -> list[Expr]:
        def is_open(node: Expr) -> bool:
            return node.kind not in BINDERS and node.kind is not Kind.INDEX and self.recall(node) is None

        found: list[Expr] = []
        for node in walk(*nodes, enter=is_open):
            if node.kind in BINDERS and self.recall(node) is None:
                resolved = self.resolve(node)
                found += [node] if resolved is node else self.pending_reductions([resolved])
        return list(dict.fromkeys(found))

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


def quote(emitter: Emitter, origin: Origin) -> None:
    if origin.text:
        emitter.emit(loops.Comment(origin.text.strip()))
