"""Instruction selection for expressions. Each node is legalized as it is met."""

from collections.abc import Sequence

from qcc.ir import loops
from qcc.ir.expr import ZERO, Expr, Kind, cast, maximum
from qcc.ir.loops import Buffer
from qcc.ir.machine import Machine
from qcc.ir.narrow import narrow
from qcc.ir.nest import ZIP_BYTES, strategy_of
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import BINDERS
from qcc.ir.types import F16, I32, I64, register_type
from qcc.passes.legalize import byte_floats, legalize
from qcc.passes.legalize.reductions import from_zero
from qcc.passes.vector import loads, reductions, shuffles
from qcc.passes.vector.absmax import absmax_of_codes, is_whole_runs
from qcc.passes.vector.division import divide_by_reciprocal
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.values import Values


class Selector(Values):
    """Adds instruction selection to `Values`, which the modules that it calls depend on."""

    def __init__(self, machine: Machine, tables: dict[Tensor, Buffer]) -> None:
        super().__init__(machine, tables)
        self._resolved: dict[Expr, Expr] = {}

    def resolve(self, node: Expr) -> Expr:
        if node not in self._resolved:
            simpler = self._legalize(node)
            self._resolved[node] = node if simpler is node else self.resolve(simpler)
        return self._resolved[node]

    def reduce_together(self, nodes: Sequence[Expr]) -> None:
        reductions.reduce_together(self, self.pending_reductions(nodes))

    @recursive
    def select(self, node: Expr) -> Value:
        if (pattern := self.pattern(node)) is not None:
            if node.type != I64:
                return self.constant(Expr(Kind.VECTOR, node.type, (), pattern))
            if I32.min <= min(pattern) and max(pattern) <= I32.max:
                narrow_lanes = self.constant(loops.vector(pattern))
                return self.compute(Kind.CAST, I64, narrow_lanes, attr=cast(I64, ZERO).attr)
        if (resolved := self.resolve(node)) is not node:
            return self.value(resolved)
        if node.kind is Kind.LOAD:
            return loads.read(self, node)
        if node.kind in BINDERS:
            return reductions.reduce_together(self, [node])[0]
        if node.kind is Kind.INTRINSIC and node.attr == "half_to_float":
            source = self.resolve(node.args[0])
            if source.kind is Kind.LOAD and self.view(source.tensor).element.bits == 16:
                return loads.read(self, source, F16)
        if node.kind is Kind.INTRINSIC and node.attr == byte_floats.PAIR:
            return shuffles.decode_pair(self, node)
        if node in self.by_reciprocal:
            return divide_by_reciprocal(self, node)
        if node.attr == "spread_bytes":
            self.selected.add("spread bytes")
        operands = [self.value(arg) for arg in node.args]
        if node.kind in (Kind.FLOORDIV, Kind.MOD) and operands[1].is_vector:
            operands[1] = self.value(maximum(node.args[1], 1))  # an inactive lane may hold a zero
        return self.compute(node.kind, register_type(node.type), *operands, attr=node.attr)

    def _legalize(self, node: Expr) -> Expr:
        if node.kind is Kind.CODE or node.kind is Kind.FROM_CODE:
            return node.args[0]
        if node.kind is Kind.REDUCE:
            if node.args[0].lo is not ZERO:
                return from_zero(node, self.facts)
            if strategy_of(node).on_codes and is_whole_runs(node.args[0].hi):
                return absmax_of_codes(node)
        elif node.args and lane_of(node) is not None:
            if node.kind is Kind.INTRINSIC and node.attr == ZIP_BYTES:
                return shuffles.zip_bytes(self, node)
            if (narrowed := narrow(node, self.facts)) is not None:
                return narrowed
            if (field := byte_floats.decode_field(node, self.machine)) is not None:
                self.selected.add("bytes decoded together")
                return field
        return legalize(node, self.facts, self.machine)
