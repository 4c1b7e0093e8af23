"""The walk over a scalar nest that emits its vector loops. It carries out decisions, and makes none."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

from qcc.ir import loops, nest, traverse
from qcc.ir.expr import ZERO, Expr, Kind, const, minimum, unary
from qcc.ir.loops import Buffer, Kernel, MemoryAccess, Variable
from qcc.ir.machine import CACHE_LINE_BITS, Machine
from qcc.ir.nest import Alias, Block, Statement, Store, strategy_of
from qcc.ir.polynomial import Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import rebind
from qcc.ir.types import I64
from qcc.passes.vector.accumulators import Accumulator, in_register
from qcc.passes.vector.cleanup import Cleaner
from qcc.passes.vector.division import mark_reciprocals
from qcc.passes.vector.expressions import Selector
from qcc.passes.vector.folds import Folder
from qcc.passes.vector.interleaving import interleave
from qcc.passes.vector.lanes import lane_of, split_offset
from qcc.passes.vector.loads import table_of
from qcc.passes.vector.loops import Step, vector_loops
from qcc.passes.vector.reductions import VectorAccumulators, accumulate
from qcc.passes.vector.scopes import Fence, Value
from qcc.passes.vector.stores import write_all, write_narrowed
from qcc.passes.vector.strip_mining import each_transpose, row_loads

S = TypeVar("S", Store, nest.Reduce)
_OnFunction = Callable[[loops.Instruction], object]
_DECLARATIONS = (nest.Let, nest.Bind, nest.Place, nest.Assume, loops.Argument, loops.Allocate, loops.Local)
_WITHOUT_WRITES = (*_DECLARATIONS, loops.Comment, loops.Prefetch)


def vectorize(
    program: nest.Program, machine: Machine, on_function: Callable[[Kernel], object] = lambda _: None
) -> tuple[Kernel, tuple[set[str], set[str]]]:
    """Return the kernel, and the kinds of memory access that its `prepare` and its `run` have.

    `on_function` gets each outlined function once it is complete, as the `run` of a kernel.
    """
    tables: dict[Tensor, Buffer] = {}
    contents = cache(table_of)

    def kernel(run: loops.Block, prepare: loops.Block | None = None) -> Kernel:
        filled = tuple((buffer, contents(tensor)) for tensor, buffer in tables.items())
        return Kernel(program.op, run, prepare, program.kept_slots, program.failures, filled)

    first, second = (_Walker(machine, tables, lambda own: on_function(kernel((own,)))) for _ in range(2))
    prepare = None if program.prepare is None else first.function(program.prepare)
    return kernel(second.function(program.run), prepare), (first.values.selected, second.values.selected)


class _Copies(NamedTuple):
    """The unrolled loops around a statement."""

    step: Step | None = None
    interleaves: bool = False
    jammed: Sequence[Mapping[Expr, Expr]] = ({},)
    is_jam_outside: bool = False

    def of(self, statement: S) -> list[tuple[S, Expr | None]]:
        """Return each copy of `statement` with its lane, in the order of the loops."""
        vectors: list[tuple[S, Expr | None]] = [(statement, None)]
        if self.step:
            vectors = [(_mapped(statement, vector.place), vector.lane) for vector in self.step.vectors]
        pairs = [(vector, jam) for jam in self.jammed for vector in vectors]
        if not self.is_jam_outside:
            pairs = [(vector, jam) for vector in vectors for jam in self.jammed]
        return [(_mapped(s, partial(rebind, values=jam)) if jam else s, lane) for (s, lane), jam in pairs]


_ONE_COPY = _Copies()


class _Walker:
    def __init__(self, machine: Machine, tables: dict[Tensor, Buffer], on_function: _OnFunction) -> None:
        self.values, self._on_function = Selector(machine, tables), on_function
        self._clean = Cleaner(self.values.temporaries).clean
        self._accumulating: dict[nest.Accumulate, VectorAccumulators] = {}

    def function(self, body: Block) -> loops.Block:
        self._block(body)
        return self._clean(tuple(self.values.root.instructions))

    def _outlined(self, make: Callable[..., loops.Instruction], body: loops.Block) -> loops.Instruction:
        self._on_function(function := make(self._clean(body)))
        return function

    def _block(self, block: Block, copies: _Copies = _ONE_COPY) -> None:
        """Emit `block`. No read moves across a statement that writes its memory."""
        values = self.values
        views, facts = dict(values.views), values.facts
        names = {s.name.attr: values.names.get(s.name.attr) for s in block if isinstance(s, nest.Bind)}
        effects = [s for s in block if not isinstance(s, _WITHOUT_WRITES)]
        with ExitStack() as fences:
            for statement in block:
                if isinstance(statement, _WITHOUT_WRITES):
                    self._statement(statement, copies)
                    if isinstance(statement, nest.Assume) and statement.is_local:
                        fences.enter_context(values.nested(None, Fence.EVERYTHING))
                elif copies.step:
                    # The statements of a step share what they compute, so each fence stays open.
                    self._statement(statement, copies)
                    self._forget_reads(statement)
                    fences.enter_context(values.in_order())
                else:
                    self._forget_reads(statement)
                    with values.in_order() if len(effects) > 1 else nullcontext():
                        self._statement(statement, copies)
        values.views, values.facts = views, facts
        values.names.update({name: value for name, value in names.items() if value})

    def _forget_reads(self, statement: Statement) -> None:
        """Forget the values that were read from memory that `statement` writes."""
        values = self.values
        if not (read := values.buffers_read()):
            return
        targets = (s.target for s in nest.statements_in((statement,)) if isinstance(s, Store | nest.Reduce))
        stale = read.intersection(map(self._buffer_of, targets))

        def is_stale(node: Expr) -> bool:
            if node.kind is Kind.LOAD:
                return self._buffer_of(node.tensor) in stale
            return node.kind in (Kind.READ, Kind.GATHER) and node.attr.buffer in stale

        if stale:
            values.forget(is_stale)

    def _buffer_of(self, tensor: Tensor) -> Buffer | None:
        view = self.values.views.get(tensor.of if isinstance(tensor, Alias) and tensor.of else tensor)
        return view.buffer if view else None

    @recursive
    def _statement(self, statement: Statement, copies: _Copies) -> None:
        values = self.values
        match statement:
            case nest.Let(symbol, value):
                values.define(symbol, values.value(value))
            case nest.Bind(name, value):
                is_rebound = name.kind is Kind.DIM and name.attr in values.names
                values.bind(name, value)
                if is_rebound:
                    values.forget(lambda node: node is name)
            case nest.Place(tensor, view):
                values.views[tensor] = view
            case nest.Assume(facts):
                values.facts = facts
            case Store():
                with values.in_order() if statement.accumulates else nullcontext():
                    self._store(statement, copies)
            case nest.Reduce():
                self._reduce(statement, copies)
            case nest.Accumulate():
                assert copies.step
                self._accumulating[statement].add(copies.step)
            case nest.For():
                self._for(statement, copies)
            case nest.Jam(jammed, (inner,)):
                self._statement(inner, copies._replace(jammed=jammed, is_jam_outside=not copies.step))
            case nest.While():
                self._while(statement)
            case nest.If(condition, body):
                with values.when(condition):
                    self._block(body, copies)
            case nest.Parallel():
                self._parallel(statement)
            case nest.Outline(name, body):
                with values.nested(partial(self._outlined, partial(loops.Outline, name)), Fence.EVERYTHING):
                    self._block(body)
            case loops.Prefetch() if copies.step:
                self._prefetch_lines(statement, copies.step)
            case _:
                assert isinstance(statement, nest.Shared)
                values.emit(nest.mapped(statement, values.expr))

    def _for(self, loop: nest.For, copies: _Copies) -> None:
        """Emit a loop. Reads are hoisted out of a perfect nest, as far as the test for its being empty."""
        values, over, span, plan = self.values, loop.over, loop.span, loop.vector
        if plan:
            for own in (s for s in nest.statements_in(loop.body) if isinstance(s, nest.Accumulate)):
                self._accumulating[own] = VectorAccumulators(values, values.pending_reductions([own.value]))
            if (row := plan.looks_ahead) is not None:
                values.next_blocks[row] = minimum(row + 1, row.hi - 1)
            within = partial(copies._replace, interleaves=plan.interleaves)
            with values.unless_empty(over, span):
                vector_loops(values, over, span, plan, lambda step: self._block(loop.body, within(step=step)))
        elif copies.step:
            self._transposing(over, loop.body, copies)
        elif len(loop.body) == 1 and isinstance(loop.body[0], nest.For | nest.Jam | Store):
            with values.unless_empty(over, span), values.loop(over, span):
                self._statement(loop.body[0], copies)
        else:
            with values.loop(over, span), values.in_order():
                self._block(loop.body, copies)

    def _transposing(self, over: Expr, body: Block, copies: _Copies) -> None:
        """Emit a serial loop of stores inside a vector loop."""
        values = self.values
        for store, lane in (copy for own in body if isinstance(own, Store) for copy in copies.of(own)):
            store = store.map(partial(rebind, values={over: over}))  # its copies may have other bounds
            with each_transpose(values, over, row_loads(values, over, [store.value])) as (within, at, parts):
                moved = store.map(lambda e: rebind(traverse.replace(e, parts), {over: at}))
                with values.loop(within):
                    write_all(values, [moved], [lane])

    def _while(self, loop: nest.While) -> None:
        values = self.values
        cursor, end = values.let("cursor", values.expr(loop.span.lo), mutable=True), values.expr(loop.span.hi)
        with values.nested(lambda body: loops.While(cursor.expr < end, body)), values.in_order():
            values.define(loop.first, values.let(loop.first.name, cursor.expr))
            self._block(loop.body)
            values.assign(cursor, values.expr(loop.following))

    def _parallel(self, loop: nest.Parallel) -> None:
        values, task, worker = self.values, Variable(loop.task.name, I64), Variable(loop.worker.name, I64)
        header = (loop.name, task, worker, values.expr(loop.count), values.expr(loop.workers))
        with values.nested(partial(self._outlined, partial(loops.Parallel, *header)), Fence.EVERYTHING):
            values.define(loop.task, Value(task.expr, values.scope))
            values.define(loop.worker, Value(worker.expr, values.scope))
            self._block(loop.body)

    def _store(self, store: Store, copies: _Copies) -> None:
        values, step = self.values, copies.step
        for own in [s for s in self._accumulating if s.value is store.value and not step]:
            self._accumulating.pop(own).finish()
        parts, lanes = zip(*copies.of(store), strict=True)
        is_whole = step is not None and not step.is_tail
        if step and is_whole and store.reciprocals:
            mark_reciprocals(values, [part.value for part in parts], store.reciprocals, step.counter)
        if copies.interleaves:
            interleave(values, [part.value for part in parts])
        if is_whole and store.narrowing > 1:
            for start in range(0, len(parts), store.narrowing):
                write_narrowed(values, parts[start : start + store.narrowing])
        else:
            write_all(values, parts, lanes)

    def _reduce(self, statement: nest.Reduce, copies: _Copies) -> None:
        values = self.values
        parts = [part for part, _ in copies.of(statement)]
        nodes, over = [part.value for part in parts], statement.value.args[0]
        sums = [self._in_memory(part, bool(copies.step)) for part in parts]
        # The copies of a step prefetch the same, unless they are jammed along K.
        jammed = copies.jammed if strategy_of(statement.value).is_vector else ({},)
        wanted = dict.fromkeys((p, rebind(p.offset, jam)) for jam in jammed for p in statement.prefetches)

        def prefetch(position: Expr) -> None:
            for hint, offset in wanted:
                values.emit(replace(hint, offset=self._first_lane(rebind(offset, {over: position}))))

        if strategy_of(statement.value).is_vector:
            for total, value in zip(sums, accumulate(values, nodes, prefetch).finish(), strict=True):
                values.emit(total.update(value.expr))
            return
        zero, resumes = const(0, statement.value.type), statement.resumes
        totals = sums if statement.in_memory else [in_register(values, zero, True) for _ in sums]
        with values.when(unary(Kind.NOT, resumes) if statement.in_memory else resumes):
            for stored, total in zip(sums, totals, strict=True):
                values.emit(total.update(loops.splat(zero) if total is stored else stored.value))
        Folder(values, nodes, totals, prefetch).run(statement.span)
        for stored, total in () if statement.in_memory else zip(sums, totals, strict=True):
            values.emit(stored.update(total.value))

    def _in_memory(self, part: nest.Reduce, is_vector: bool) -> Accumulator:
        view = self.values.view(part.target)
        offset = self.values.offset(split_offset(view.offset(part.subscripts))[0]).expr
        access = MemoryAccess(view.buffer, view.element, is_vector)
        return Accumulator(loops.read(access, offset), partial(loops.Write, access, offset), is_vector)

    def _prefetch_lines(self, hint: loops.Prefetch, step: Step) -> None:
        """Emit `hint` for the first vector of each cache line. A tail has no prefetches."""
        bits = self.values.machine.lanes * hint.buffer.element.bits
        for vector in () if step.is_tail else step.vectors[:: max(CACHE_LINE_BITS // bits, 1)]:
            self.values.emit(replace(hint, offset=self._first_lane(vector.place(hint.offset))))

    def _first_lane(self, offset: Expr) -> Expr:
        """Emit an offset for a vector's first lane."""
        values, lane = self.values, lane_of(offset)
        if lane is None:
            return values.expr(offset)
        return values.offset(Polynomial.of(values.at(offset, lane, ZERO))).expr


def _mapped(statement: S, function: Callable[[Expr], Expr]) -> S:
    """Map a reduction's operands apart, so that it stays a reduction."""
    if isinstance(statement, nest.Reduce):
        value = statement.value.with_args(tuple(map(function, statement.value.args)))
        return replace(statement, subscripts=tuple(map(function, statement.subscripts)), value=value)
    return statement.map(function)
