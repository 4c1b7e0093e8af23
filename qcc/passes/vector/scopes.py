"""Value numbering and hoisting: each value is computed once, in the outermost scope that has its operands."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ZERO, Expr, Kind, const
from qcc.ir.loops import Block, Instruction, Variable
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import walk
from qcc.ir.types import I64, Type

_Wrap = Callable[[Block], Instruction]


class Fence(IntEnum):
    """What may not be moved out of a scope."""

    NOTHING = 0
    READS = 1  # and whatever else could fault
    EVERYTHING = 2


@dataclass(eq=False)
class Scope:
    depth: int
    floor: int  # the depth of the function that it is in
    read_floor: int  # the least depth to which a read may be hoisted
    instructions: list[Instruction] = field(default_factory=list)
    buffers: set[loops.Buffer] = field(default_factory=set)  # that its values have read


class Value(NamedTuple):
    expr: Expr  # of the loop IR
    scope: Scope
    is_vector: bool = False


class Scopes:
    """Keeps the open scopes, and the values that are known in them."""

    def __init__(self) -> None:
        self.root = Scope(0, 0, 0)
        self.temporaries: set[Variable] = set()
        self._chain = [self.root]
        self._known: dict[Expr, Value] = {}

    @property
    def scope(self) -> Scope:
        return self._chain[-1]

    def emit(self, instruction: Instruction) -> None:
        self.scope.instructions.append(instruction)

    def constant(self, node: Expr) -> Value:
        return Value(node, self.root, node.kind is Kind.VECTOR)

    def recall(self, node: Expr) -> Value | None:
        """Return the value of `node`, if that can be used here. Vectors are not passed to functions."""
        value = self._known.get(node)
        if value is None or value.scope.depth > self.scope.depth:
            return None
        is_passed = value.is_vector and value.scope.depth < self.scope.floor
        return value if self._chain[value.scope.depth] is value.scope and not is_passed else None

    def remember(self, node: Expr, value: Value) -> Value:
        self._known[node] = value
        return value

    def buffers_read(self) -> set[loops.Buffer]:
        return {buffer for scope in self._chain for buffer in scope.buffers}

    def forget(self, is_stale: Callable[[Expr], bool]) -> None:
        """Forget the values that have a stale part, and those that are out of scope."""
        live = {node: value for node, value in self._known.items() if value.scope in self._chain}
        stale: set[Expr] = set()
        for node in walk(*live):
            if is_stale(node) or not stale.isdisjoint(node.args):
                stale.add(node)
        self._known = {node: value for node, value in live.items() if node not in stale}

    def home(self, operands: Sequence[Value], can_fault: bool = False) -> Scope:
        """Return the outermost scope in which a value of `operands` may be computed."""
        floor = self.scope.read_floor if can_fault else self.scope.floor
        return self._chain[max([floor, *[operand.scope.depth for operand in operands]])]

    def place(self, expr: Expr, args: Sequence[Value], is_vector: bool, reads: Tensor | None = None) -> Value:
        """Return a variable that holds `expr`, which is made of `args`, and perhaps `reads` a tensor."""
        if (known := self.recall(expr)) is not None:
            return known
        can_fault = reads is not None and (reads.role is not Role.INPUT or reads.rank > 0)
        scope = self.home(args, can_fault)
        self.temporaries.add(variable := Variable(reads.name if reads else "v", expr.type, is_vector))
        if can_fault:
            scope.buffers.add(expr.attr.buffer)
        scope.instructions.append(loops.Let(variable, expr))
        return self.remember(expr, Value(variable.expr, scope, is_vector))

    def compute(self, kind: Kind, type_: Type, *operands: Value, attr: object = None) -> Value:
        expr = Expr(kind, type_, tuple([operand.expr for operand in operands]), attr)
        return self.place(expr, operands, any([operand.is_vector for operand in operands]))

    def let(self, name: str, expr: Expr, is_vector: bool = False, mutable: bool = False) -> Value:
        """Return a variable that is set exactly here."""
        variable = Variable(name, expr.type, is_vector)
        self.emit(loops.Let(variable, expr, mutable))
        return Value(variable.expr, self.scope, is_vector)

    def local(self, name: str, type_: Type, count: int, is_cleared: bool = False) -> loops.Buffer:
        self.emit(loops.Local(buffer := loops.Buffer(name, type_), count))
        if is_cleared:
            self.emit(loops.Clear(buffer, ZERO, const(count)))
        return buffer

    def assign(self, variable: Value, expr: Expr) -> None:
        self.emit(loops.Assign(variable.expr.attr, expr))

    @contextmanager
    def nested(self, wrap: _Wrap | None, fence: Fence = Fence.NOTHING) -> Iterator[None]:
        """Open a scope whose instructions go into `wrap`, or straight into the scope around it."""
        outer, depth = self.scope, len(self._chain)
        floor = depth if fence is Fence.EVERYTHING else outer.floor
        scope = Scope(depth, floor, outer.read_floor if fence is Fence.NOTHING else depth)
        self._chain.append(scope)
        yield
        self._chain.pop()
        outer.instructions += scope.instructions if wrap is None else [wrap(tuple(scope.instructions))]

    @contextmanager
    def back_in(self, scope: Scope) -> Iterator[None]:
        """Emit into an enclosing scope, ahead of the loops that are open in it."""
        chain, self._chain = self._chain, self._chain[: scope.depth + 1]
        yield
        self._chain = chain

    @contextmanager
    def counting(self, name: str, lo: Expr, hi: Expr) -> Iterator[Value]:
        variable = Variable(name, I64)
        with self.nested(lambda body: loops.For(variable, lo, hi, body)):
            yield Value(variable.expr, self.scope)

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """Open a scope whose reads see all earlier writes."""
        with self.nested(None, Fence.READS):
            yield
