"""Use what is known of the call: which tensors are left out, and which sizes `bind` fixes."""

from __future__ import annotations

from qcc.ir import traverse
from qcc.ir.expr import Expr, Kind, const, from_code, where
from qcc.ir.tensor import Op
from qcc.ir.types import register_type
from qcc.passes.access import with_new_intermediates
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


def bound_dims(op: Op, bound: frozenset[str]) -> list[Expr]:
    sizes = (size for tensor in op.params if tensor.name in bound for size in tensor.shape)
    return list(dict.fromkeys(size for size in sizes if size.kind is Kind.DIM))


def prefer_bound_dims(op: Op, bound: frozenset[str]) -> Op:
    """Write a size in terms of the bound ones where a `require` equates them, so that `prepare` knows it."""
    known = set(bound_dims(op, bound))
    equals: dict[Expr, Expr] = {}
    for node in (check.condition for check in op.requires if check.condition.kind is Kind.EQ):
        for size, value in (node.args, node.args[::-1]):
            leaves = [leaf for leaf in traverse.walk(value) if leaf.kind in (Kind.DIM, Kind.LOAD)]
            if size.kind is Kind.DIM and size not in known and known.issuperset(leaves):
                equals[size] = value
    if not bound or not equals:
        return op
    return with_new_intermediates(op, equals)
