"""An op's signature: its compile-time parameters, dimensions, shapes and defaults."""

from __future__ import annotations

from collections.abc import Mapping

from qcc.frontend import syntax
from qcc.frontend.arithmetic import need_integer, widen_to
from qcc.frontend.builder import is_known_at_call
from qcc.frontend.conversions import fit_argument, folded
from qcc.frontend.expressions import Evaluator
from qcc.frontend.modules import Declared
from qcc.frontend.scope import Scope, is_scalar_constant
from qcc.frontend.sizes import plainest
from qcc.frontend.values import Value, Variable, is_callable
from qcc.ir.expr import Expr, Kind, dim
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import walk
from qcc.ir.types import I64


def dimension_names(op: Declared[syntax.Op]) -> list[str]:
    """The names that stand alone in an input's shape, and that nothing else declares."""
    node = op.node
    declared = {item.name.text for item in (*node.statics, *node.params, *node.results)}
    sizes = [size for param in node.params for size in param.annotation.shape]
    return list(
        dict.fromkeys(
            size.text
            for size in sizes
            if isinstance(size, syntax.Name)
            and size.text not in declared
            and not is_scalar_constant(op.module.find(size.text, size.span))
        )
    )


def static_value(node: syntax.Node, scope: Scope) -> Value:
    """A type, a function, an op or an `i64` constant."""
    evaluator = Evaluator(scope)
    if isinstance(node, syntax.Name) and is_callable(value := evaluator.value(node)):
        return value
    number = need_integer(evaluator.expr(node), node.span, "a compile-time number is an integer")
    return widen_to(I64, folded(number, node.span))


def bind_statics(op: syntax.Op, given: Mapping[str, Value], scope: Scope) -> None:
    """Defaults may use the parameters before them. One with no value must have a default."""
    for static in op.statics:
        name = static.name.text
        if name in given:
            scope.names[name] = given[name]
        else:
            assert static.default is not None
            scope.names[name] = static_value(static.default, scope)


def shape_of(param: syntax.Parameter, scope: Scope) -> tuple[Expr, ...]:
    shape = []
    for node in param.annotation.shape:
        size = plainest(Evaluator(scope).integer(node, "a dimension"))
        if size.kind is Kind.CONST and size.value < 0:
            raise node.span.error(f"a dimension cannot be negative, but this is {size}")
        _need_closed(size, node, scope, "a dimension")
        shape.append(size)
    return tuple(shape)


def default_of(param: syntax.Parameter, scope: Scope) -> Expr | None:
    if param.default is None:
        return None
    value = Evaluator(scope).expr(param.default)
    _need_closed(value, param.default, scope, "a default")
    return fit_argument(scope.type(param.annotation.type), value, param.default.span, param.name.text)


def scalars_first(op: syntax.Op) -> list[syntax.Parameter]:
    """Shapes may use any scalar, wherever it is declared."""
    return sorted(op.params, key=lambda param: bool(param.annotation.shape))


def declare_arguments(op: Declared[syntax.Op], scope: Scope) -> dict[str, Tensor]:
    """The tensors of an op that is called from outside."""
    scope.names.update({name: dim(name) for name in dimension_names(op)})
    tensors = {}
    results = set(op.node.results)
    for param in (*scalars_first(op.node), *op.node.results):
        name, annotation = param.name.text, param.annotation
        role = Role.RESULT if param in results else Role.INOUT if param.inout else Role.INPUT
        type_, shape, default = scope.type(annotation.type), shape_of(param, scope), default_of(param, scope)
        tensor = tensors[name] = Tensor(name, type_, shape, role, starred=annotation.starred, default=default)
        scope.names[name] = Variable(tensor, is_writable=tensor.is_output, is_defined=role is not Role.RESULT)
    return tensors


def _need_closed(e: Expr, node: syntax.Node, scope: Scope, noun: str) -> None:
    # An inlined op's scalars are whatever its caller worked out.
    is_closed = is_known_at_call(e) or (scope.builder.calls and _reads_only_scalars(e))
    if not is_closed:
        raise node.span.error(f"{noun} can use only numbers, dimensions and scalar inputs")


def _reads_only_scalars(e: Expr) -> bool:
    return not any(node.kind is Kind.INDEX or (node.kind is Kind.LOAD and node.args) for node in walk(e))
