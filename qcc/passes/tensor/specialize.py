"""Use what is known of the call: which tensors are left out, and what `bind` can compute."""

from collections.abc import Collection
from functools import partial

from qcc.ir import traverse
from qcc.ir.dimensions import dims_given
from qcc.ir.expr import Expr, Kind, const, from_code, is_ranked, where
from qcc.ir.tensor import Check, Op, Role, Stage, Statement, Tensor
from qcc.ir.types import register_type
from qcc.passes.access import materialize, outer_reductions, with_new_intermediates
from qcc.passes.guards import in_range


def apply_defaults(op: Op, omitted: frozenset[str]) -> Op:
    """Read a tensor that was left out as its default."""

    def rule(node: Expr) -> Expr:
        if node.kind is not Kind.LOAD or node.tensor not in absent:
            return node
        default = node.tensor.default
        assert default is not None
        if node.attr.guarded:
            return where(in_range(node), default, from_code(node.type, const(0, register_type(node.type))))
        return default

    absent = {tensor for tensor in op.params if tensor.name in omitted}
    return op.map(lambda value: traverse.rewrite(value, rule)) if absent else op


def _bound_dims(op: Op, bound: frozenset[str]) -> list[Expr]:
    return dims_given(tensor for tensor in op.params if tensor.name in bound)


def prefer_bound_dims(op: Op, bound: frozenset[str]) -> Op:
    """Write a size in terms of the bound ones where a `require` equates them, so that `prepare` knows it."""
    known = set(_bound_dims(op, bound))
    equals: dict[Expr, Expr] = {}
    for node in (check.condition for check in op.requires if check.condition.kind is Kind.EQ):
        for size, value in (node.args, node.args[::-1]):
            leaves = [leaf for leaf in traverse.walk(value) if leaf.kind in (Kind.DIM, Kind.LOAD)]
            if size.kind is Kind.DIM and size not in known and known.issuperset(leaves):
                equals[size] = value
    return with_new_intermediates(op, equals) if bound and equals else op


class Bound:
    """Tells whether an expression depends only on bound arguments. `unbound` stages are left to `run`."""

    def __init__(self, op: Op, names: frozenset[str], unbound: Collection[Tensor] = ()) -> None:
        self.names = names
        self.tensors: set[Tensor] = set()
        self._known: dict[Expr, bool] = dict.fromkeys(_bound_dims(op, names), True)
        # Scalars come first, since shapes may use them.
        for param in sorted(op.params, key=lambda param: param.rank):
            if param.name in names and all(map(self, param.shape)):
                self.tensors.add(param)
        excluded = {*(s.target for s in op.stages if s.is_scatter and not is_ranked(s.value)), *unbound}
        for stage in (statement for statement in op.body if isinstance(statement, Stage)):
            is_eligible = stage.target.role is Role.INTERMEDIATE and stage.target not in excluded
            if is_eligible and all(map(self, (*stage.expressions, *stage.target.shape))):
                self.tensors.add(stage.target)
            else:
                self.tensors.discard(stage.target)  # keys whose sort needs more than is bound

    def __call__(self, root: Expr) -> bool:
        if not self.names:
            return False
        known = self._known
        for node in traverse.walk(root, enter=lambda node: node not in known):
            if node not in known:
                is_late = node.kind is Kind.LOAD and not (node.tensor in self.tensors or node.tensor.data)
                known[node] = not is_late and node.kind is not Kind.DIM and all(map(known.get, node.args))
        return known[root]

    def holds(self, statement: Statement) -> bool:
        if isinstance(statement, Check):
            return self(statement.condition)
        return isinstance(statement, Stage) and statement.target in self.tensors


def hoist_bound_checks(op: Op, is_bound: Bound) -> Op:
    """Give a check's reductions over bound data stages of their own, so that `bind` scans that data."""
    body: list[Statement] = []
    for statement in op.body:
        if isinstance(statement, Check) and not is_bound.holds(statement):
            for node in filter(is_bound, outer_reductions(statement.condition)):
                stage, stored = materialize(f"checked{len(body)}", node, (), statement)
                body.append(stage)
                statement = statement.map(partial(traverse.replace, replacements={node: stored}))
        body.append(statement)
    return op.with_body(body)
