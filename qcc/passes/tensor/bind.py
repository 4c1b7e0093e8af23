"""Find the statements that `prepare` can compute once, from the bound arguments alone."""

from __future__ import annotations

from collections.abc import Collection

from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Check, Op, Role, Statement, Tensor
from qcc.ir.traverse import walk
from qcc.passes.access import mutable_tensors
from qcc.passes.tensor.specialize import bound_dims


class Bound:
    """Tells whether an expression depends only on bound arguments. `unbound` stages are left to `run`."""

    def __init__(self, op: Op, names: frozenset[str], unbound: Collection[Tensor] = ()) -> None:
        self.names = names
        self.tensors: set[Tensor] = set()
        self._known: dict[Expr, bool] = dict.fromkeys(bound_dims(op, names), True)
        # Scalars come first, since shapes may use them.
        for param in sorted(op.params, key=lambda param: param.rank):
            if param.name in names and all(map(self, param.shape)):
                self.tensors.add(param)
        excluded = {*mutable_tensors(op), *unbound}
        for stage in op.stages:
            is_eligible = stage.target.role is Role.INTERMEDIATE and stage.target not in excluded
            if is_eligible and all(map(self, (*stage.expressions, *stage.target.shape))):
                self.tensors.add(stage.target)

    def __call__(self, root: Expr) -> bool:
        if not self.names:
            return False
        known = self._known
        for node in walk(root, enter=lambda node: node not in known):
            if node not in known:
                is_late = node.kind is Kind.LOAD and not (node.tensor in self.tensors or node.tensor.data)
                known[node] = not is_late and node.kind is not Kind.DIM and all(map(known.get, node.args))
        return known[root]

    def holds(self, statement: Statement) -> bool:
        return self(statement.condition) if isinstance(statement, Check) else statement.target in self.tensors
