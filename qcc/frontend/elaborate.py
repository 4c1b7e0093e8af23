"""One instance of an op, from its syntax to the tensor IR."""

from __future__ import annotations

from collections.abc import Mapping

from qcc.frontend import syntax
from qcc.frontend.budget import Budget
from qcc.frontend.builder import Builder
from qcc.frontend.constants import value_of
from qcc.frontend.modules import Declared
from qcc.frontend.scope import Scope
from qcc.frontend.signatures import bind_statics, declare_arguments, dimension_names
from qcc.frontend.statements import run_body
from qcc.frontend.values import Value
from qcc.ir.tensor import Op


def elaborate(op: Declared[syntax.Op], statics: Mapping[str, Value]) -> Op:
    """Build the instance of `op` for `statics`, which has at least the parameters with no default."""
    node = op.node
    own_names = [param.name.text for param in (*node.params, *node.results)]
    builder = Builder(Budget(), [*own_names, *dimension_names(op), *syntax.assigned_names(node)])
    builder.budget.enter(node, node.span)
    scope = Scope(op.module, builder, value_of)
    bind_statics(op, statics, scope)
    tensors = declare_arguments(op, scope)
    run_body(node, scope)
    builder.settle()
    params, results = (tuple(tensors[p.name.text] for p in group) for group in (node.params, node.results))
    return Op(op.name, params, results, tuple(builder.requires.values()), tuple(builder.body))
