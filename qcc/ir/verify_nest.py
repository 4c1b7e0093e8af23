"""Checking that a scalar loop nest is well formed. A failure is a fault in qcc, not in the user's program."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from qcc.ir import loops, nest
from qcc.ir.expr import FALSE, ZERO, Expr, Kind
from qcc.ir.loops import Buffer
from qcc.ir.nest import Alias, Block, Program, Statement, View, strategy_of
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import BINDERS, walk
from qcc.ir.types import BOOL, F32, I32, I64, Type, register_type
from qcc.ir.verify import is_well_typed

_IN_VECTOR_LOOPS = (
    *(nest.Store, nest.Reduce, nest.Accumulate, nest.If, nest.Jam, loops.Prefetch),
    *(nest.Let, nest.Bind, nest.Place, nest.Assume, loops.Comment),
)


class InvalidNestError(AssertionError):
    """A nest breaks a rule of the loop IR."""


def verify_nest(program: Program, is_peeled: bool = False) -> None:
    """Raise `InvalidNestError` unless all is declared before use, types agree, and each loop is valid.

    A task must also store at an address that follows from its number or its worker's, or tasks would race.
    """
    verifier = _Verifier(program, is_peeled)
    for body in (program.prepare or (), program.run):
        verifier.block(body, _Scope())


def _need(holds: bool, complaint: str, *subjects: object) -> None:
    if not holds:
        raise InvalidNestError(complaint.format(*subjects))


@dataclass(frozen=True)
class _Scope:
    """What a statement can see, and what it is inside. Indices and dimensions go by their `attr`."""

    names: set[Hashable] = field(default_factory=set)  # and buffers
    views: dict[Tensor, View] = field(default_factory=dict)
    unrolled: frozenset[Hashable] = frozenset()  # the indices of the open vector loop and jam
    private: set[Hashable] = field(default_factory=set)  # what differs between tasks: names and locals
    in_task: bool = False
    in_function: bool = False
    in_vector_loop: bool = False
    in_jam: bool = False

    def inner(self, *names: Expr, **changes: Any) -> _Scope:
        known = self.names | {name.attr for name in names}
        return replace(self, names=known, views=dict(self.views), private=set(self.private), **changes)


def _fits_vector_loop(statement: Statement) -> bool:
    if isinstance(statement, nest.For):
        is_plain = not statement.vector and not statement.span and statement.over.lo is ZERO
        return is_plain and all(isinstance(own, nest.Store) for own in statement.body)
    return isinstance(statement, _IN_VECTOR_LOOPS)


class _Verifier:
    def __init__(self, program: Program, is_peeled: bool) -> None:
        self._program, self._is_peeled = program, is_peeled
        self._uses: dict[Expr, frozenset[Hashable]] = {}

    @recursive
    def block(self, block: Block, scope: _Scope) -> None:
        """Verify `block`, whose declarations go into `scope`."""
        for at, statement in enumerate(block):
            kind = type(statement).__name__
            is_supported = not scope.in_vector_loop or _fits_vector_loop(statement)
            _need(is_supported, "a vector loop holds a {}", kind)
            if isinstance(statement, nest.For):
                self._for(statement, block[at + 1 :], scope)
            elif isinstance(statement, nest.Compound):
                self._compound(statement, scope)
            elif isinstance(statement, nest.Shared):
                self._shared(statement, scope)
            else:
                self._simple(statement, scope)

    def _simple(self, statement: Statement, scope: _Scope) -> None:
        match statement:
            case nest.Let(name, value) | nest.Bind(name, value):
                self._scalars(scope, I64, value)
                _need(name.kind in (Kind.INDEX, Kind.DIM), "{} is not a name", name)
                is_new = name.attr not in scope.names
                _need(is_new or isinstance(statement, nest.Bind), "{} is defined twice", name)
                scope.names.add(name.attr)
                self._derive(scope, name, value)
            case nest.Place(tensor, view):
                _need(len(view.strides) == tensor.rank, "the view of {} has the wrong rank", tensor)
                is_alike = (view.element == F32) == (tensor.type == F32) and (
                    view.bytes is None or tensor.type.is_packed
                )
                _need(is_alike and view.step > 0, "the view of {} has the wrong element", tensor)
                scope.views[tensor] = view
                if view.buffer in scope.private:
                    scope.private.add(tensor)
            case nest.Store():
                self._write(statement, scope)
                self._values(scope, BOOL, statement.condition)
                self._scalars(scope, BOOL, statement.nontemporal)
            case nest.Reduce():
                self._write(statement, scope)
                self._reduce(statement, scope)
            case nest.Accumulate(value):
                _need(scope.in_vector_loop, "{} is accumulated outside a vector loop", value)
                self._values(scope, value.type, value)

    def _write(self, statement: nest.Store | nest.Reduce, scope: _Scope) -> None:
        target, given = statement.target, statement.value.type
        _need(target.role not in (Role.INPUT, Role.CONSTANT), "{} cannot be written", target)
        _need(len(statement.subscripts) == target.rank, "bad subscripts for {}", target)
        # A store also takes a code as a register holds it.
        _need(
            given in (target.type, register_type(target.type)),
            "{} is {}, but is given {}",
            target,
            target.type,
            given,
        )
        self._values(scope, I64, *statement.subscripts)
        self._values(scope, given, statement.value)
        self._placed(target, scope)
        if scope.in_task:
            view = nest.view_of(target, scope.views)
            is_apart = view.buffer in scope.private or self._is_private(
                scope, view.base, *statement.subscripts
            )
            _need(is_apart, "all tasks store to the same elements of {}", target)

    def _is_private(self, scope: _Scope, *roots: Expr) -> bool:
        return any(self._used_by(root) & scope.private for root in roots)

    def _derive(self, scope: _Scope, name: Expr, start: Expr) -> _Scope:
        """Record that `name` differs between tasks if, and only if, its first value does."""
        (scope.private.add if self._is_private(scope, start) else scope.private.discard)(name.attr)
        return scope

    def _reduce(self, statement: nest.Reduce, scope: _Scope) -> None:
        value = statement.value
        is_sum = value.kind is Kind.FOLD or (value.kind is Kind.REDUCE and value.attr in ("sum", "dot"))
        _need(is_sum, "{} is not a dot or a sum", value)
        if strategy_of(value).is_vector:
            is_whole = statement.span is None and statement.resumes is FALSE
            _need(is_whole, "the vectorized reduction {} is cut into parts", value)
        _need(strategy_of(value).is_vector != scope.in_vector_loop, "{} needs one axis of lanes", value)
        self._scalars(scope, I64, *statement.span or ())
        self._scalars(scope, BOOL, statement.resumes)
        self.block(statement.prefetches, scope.inner(value.args[0]))

    def _for(self, loop: nest.For, following: Block, scope: _Scope) -> None:
        over = loop.over
        _need(over.kind is Kind.INDEX, "{} is not an index", over)
        _need(loop.peel is None or not self._is_peeled, "the loop over {} is still to be peeled", over)
        self._scalars(scope, I64, *loop.span or over.args, loop.peel)
        inner = self._derive(scope.inner(over), over, (loop.span or over.args)[0])
        if loop.vector is None:
            self.block(loop.body, inner)
            return
        self._scalars(scope, I64, *over.args, loop.vector.block)
        inner = replace(inner, in_vector_loop=True, unrolled=scope.unrolled | {over.attr})
        self._values(inner, F32, loop.vector.early)
        self.block(loop.body, inner)
        for own in nest.statements_in(loop.body):
            if isinstance(own, nest.Accumulate):
                stores = (s for s in nest.statements_in(following) if isinstance(s, nest.Store))
                _need(any(s.value is own.value for s in stores), "nothing stores the total {}", own.value)

    def _compound(self, statement: Statement, scope: _Scope) -> None:
        match statement:
            case nest.Jam(copies, body):
                _need(len(body) == 1, "a jam has {} statements", len(body))
                _need(not scope.in_jam, "a jam holds a jam")
                _need(len({frozenset(copy) for copy in copies}) == 1, "a jam's copies bind different indices")
                self._scalars(scope, I64, *(value for copy in copies for value in copy.values()))
                unrolled = scope.unrolled | {name.attr for name in copies[0]}
                inner = scope.inner(*copies[0], in_jam=True, unrolled=unrolled)
                for name, value in copies[0].items():
                    self._derive(inner, name, value)
                self.block(body, inner)
            case nest.If(condition, body):
                self._scalars(scope, BOOL, condition)
                self.block(body, scope.inner())
            case _ if scope.in_jam:
                _need(False, "a jam holds a {}", type(statement).__name__)
            case nest.While(first, span, following, body):
                self._scalars(scope, I64, *span)
                self.block(body, inner := self._derive(scope.inner(first), first, span.lo))
                self._scalars(inner, I64, following)
            case nest.Parallel(name, task, worker, count, workers, body):
                _need(not scope.in_task, "the parallel loop {} is inside a task", name)
                self._scalars(scope, I64, count, workers)
                inner = scope.inner(task, worker, in_task=True)
                inner.private.update((task.attr, worker.attr))
                self.block(body, inner)
            case nest.Outline(_, body):
                self.block(body, scope.inner(in_function=True))

    def _shared(self, statement: nest.Shared, scope: _Scope) -> None:
        program = self._program
        if isinstance(statement, loops.Fail | loops.Allocate):
            is_inside = scope.in_task or scope.in_function
            _need(not is_inside, "a task or a function holds a {}", type(statement).__name__)
        match statement:
            case loops.Fail(status):
                _need(0 < status <= len(program.failures), "no failure has the status {}", status)
            case loops.Argument(buffer, slot, kept):
                count = program.kept_slots if kept else len(program.op.arguments)
                _need(0 <= slot < count, "{} has no slot", buffer.name)
            case loops.Allocate(buffer, sizes, kept_slot):
                _need(kept_slot is None or 0 <= kept_slot < program.kept_slots, "{} has no slot", buffer.name)
                self._scalars(scope, I64, *sizes)
            case loops.Sort(keys=keys, spare=spare):
                _need(keys.element == spare.element == I64, "{} is not sorted as i64", keys.name)
        if isinstance(statement, loops.Argument | loops.Allocate | loops.Local):
            scope.names.add(statement.buffer)
        if isinstance(statement, loops.Local) and scope.in_task:
            scope.private.add(statement.buffer)
        check = self._values if isinstance(statement, loops.Prefetch) else self._scalars
        for part in vars(statement).values():
            if isinstance(part, Buffer):
                _need(part in scope.names, "the buffer {} is not declared", part.name)
            elif isinstance(part, Expr):
                check(scope, I64, part)

    def _scalars(self, scope: _Scope, type_: Type, *roots: Expr | None) -> None:
        """Verify expressions that are evaluated once for all lanes and all copies."""
        self._values(scope, type_, *roots)
        for root in roots if scope.unrolled else ():
            is_shared = root is None or self._uses[root].isdisjoint(scope.unrolled)
            _need(is_shared, "{} differs between lanes or copies", root)

    def _values(self, scope: _Scope, type_: Type, *roots: Expr | None) -> None:
        for root in roots:
            if root is not None:
                _need(root.type == type_, "{} is not of the type {}", root, type_)
                for used in self._used_by(root) - scope.names:
                    if isinstance(used, Tensor):
                        self._placed(used, scope)
                    else:
                        _need(
                            False,
                            "nothing binds {} in {}",
                            used[0] if isinstance(used, tuple) else used,
                            root,
                        )

    def _placed(self, tensor: Tensor, scope: _Scope) -> None:
        """Verify a view where it is used, since that is where its strides are evaluated."""
        while isinstance(tensor, Alias) and tensor.of:
            tensor = tensor.of
        if tensor.role is not Role.CONSTANT:
            _need(tensor in scope.views, "{} has no view", tensor)
            view = scope.views[tensor]
            _need(view.buffer in scope.names, "the buffer {} is not declared", view.buffer.name)
            self._scalars(scope, I64, view.base, *view.strides, view.prefetch)

    def _used_by(self, root: Expr) -> frozenset[Hashable]:
        """Return the names and the tensors that `root` needs. Each new node has its types checked."""
        known = self._uses
        if root not in known:
            for node in walk(root, enter=lambda node: node not in known and node.kind is not Kind.INDEX):
                if node not in known:
                    _need(_is_nest_node(node) and is_well_typed(node), "the types do not agree in {}", node)
                    known[node] = self._uses_of(node)
        return known[root]

    @recursive
    def _uses_of(self, node: Expr) -> frozenset[Hashable]:
        if node.kind in (Kind.INDEX, Kind.DIM):
            return frozenset({node.attr})
        if node.kind in BINDERS:
            over, first = node.args[0], 2 if node.kind is Kind.FOLD else 1
            return self._union(node.args[first:]) - {over.attr} | self._union(
                (*over.args, *node.args[1:first])
            )
        if node.kind is Kind.LOAD:
            extents = [
                node.tensor.extent(at, node.args) for at in range(node.tensor.rank) if node.attr.guarded
            ]
            return self._union((*node.args, *extents)) | {node.tensor}
        return self._union(node.args)

    def _union(self, nodes: Iterable[Expr]) -> frozenset[Hashable]:
        return frozenset[Hashable]().union(*map(self._used_by, nodes))


def _is_nest_node(node: Expr) -> bool:
    """Return whether a nest may hold `node`, as far as the rules of the tensor IR do not say."""
    if node.kind is Kind.FOLD:
        start, *factors = [arg.type for arg in node.args[1:]]
        if node.attr.intrinsic is None:
            return start == node.type and factors == [node.type] * 2
        return start == node.type and set(factors) == {I32} and len(factors) % 2 == 0
    return node.kind not in (
        Kind.VARIABLE,
        Kind.READ,
        Kind.GATHER,
        Kind.VECTOR,
        Kind.SPLAT,
        Kind.PERMUTE,
        Kind.ACROSS,
    )
