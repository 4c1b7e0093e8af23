"""An op's signature: its compile-time parameters, dimensions, shapes and defaults."""

from __future__ import annotations

from collections.abc import Mapping

from qcc.frontend import syntax
from qcc.frontend.arguments import match_arguments
from qcc.frontend.arithmetic import need_integer, widen_to
from qcc.frontend.builder import is_known_at_call
from qcc.frontend.conversions import fit_argument, folded, is_constant
from qcc.frontend.expressions import Evaluator
from qcc.frontend.modules import Declared
from qcc.frontend.scope import Scope, is_scalar_constant
from qcc.frontend.sizes import plainest
from qcc.frontend.source import suggestion
from qcc.frontend.values import Value, Variable, is_callable
from qcc.ir.dimensions import dims_given
from qcc.ir.expr import Expr, Kind, dim
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import tensors_read, walk
from qcc.ir.types import I64


def dimension_names(op: Declared[syntax.Op]) -> list[str]:
    """Return the undeclared names that stand alone or in a multiple in an input's shape."""
    names = (dimension_in(size, op) for param in op.node.params for size in param.annotation.shape)
    return list(dict.fromkeys(filter(None, names)))


def dimension_in(size: syntax.Node, op: Declared[syntax.Op]) -> str | None:
    """Return the dimension of which `size` is a multiple, by factors known at compile time."""
    statics = {static.name.text for static in op.node.statics} | {fixed.name for fixed in op.fixed}
    factors, unknown = [size], []
    for factor in factors:
        if isinstance(factor, syntax.Chain) and set(factor.operators) == {"*"}:
            factors += factor.operands
        elif not isinstance(factor, syntax.Name | syntax.Number):
            return None
        elif isinstance(factor, syntax.Name) and factor.text not in statics:
            unknown += [] if is_scalar_constant(op.module.find(factor.text, factor.span)) else [factor.text]
    is_new = len(unknown) == 1 and all(name.text != unknown[0] for name in op.node.declared_names)
    return unknown[0] if is_new else None


def static_value(node: syntax.Node, scope: Scope, allow_dimensions: bool = False) -> Value:
    """Evaluate a type, a function, an op or an `i64` constant; if allowed, one made of dimensions too."""
    evaluator = Evaluator(scope)
    if isinstance(node, syntax.Name) and is_callable(value := evaluator.value(node)):
        return value
    number = need_integer(evaluator.expr(node), node.span, "a compile-time number is an integer")
    if allow_dimensions and not is_constant(number) and is_known_at_call(number) and not tensors_read(number):
        return plainest(widen_to(I64, number))
    return widen_to(I64, folded(number, node.span))


def call_statics(
    op: syntax.Op,
    call: syntax.Call,
    caller: Scope,
    arguments: Mapping[syntax.Parameter, Variable | Expr],
    targets: Mapping[syntax.Parameter, Variable | None],
) -> dict[str, Value]:
    """Return a call's compile-time values. An unnamed type comes from an argument, or else a target."""
    statics = {static.name.text: static for static in op.statics}
    named = match_arguments(op.name.text, list(statics), call.statics, "compile-time parameter")
    given = {
        name: static_value(node, caller, allow_dimensions=isinstance(statics[name].default, syntax.Number))
        for name, node in named.items()
    }
    offers = [(0, p, v.tensor.type) for p, v in arguments.items() if isinstance(v, Variable)]
    offers += [
        (3 if v.kind is Kind.CONST else 1, p, v.type) for p, v in arguments.items() if isinstance(v, Expr)
    ]
    offers += [(2, result, target.tensor.type) for result, target in targets.items() if target]
    for rank, param, type_ in sorted(offers, key=lambda offer: offer[0]):
        static = statics.get(param.annotation.type.text)
        if static and not (static.default and rank == 3):
            given.setdefault(static.name.text, type_)
    for name, static in statics.items():
        if name not in given and not static.default:
            hint = f"write {op.name.text}<{name} = ...>(...)"
            raise call.span.error(f"nothing gives the compile-time parameter {name}", hint)
    return given


def bind_statics(op: Declared[syntax.Op], given: Mapping[str, Value], scope: Scope) -> None:
    """Put the compile-time parameters in `scope`. `given` has at least those with no default."""
    for name, value, module in op.fixed:
        scope.names[name] = static_value(value, scope.enter(module))
    for static in op.node.statics:
        name = static.name.text
        if name in given:
            scope.names[name] = given[name]
        else:
            assert static.default is not None
            scope.names[name] = static_value(static.default, scope)


def shape_of(param: syntax.Parameter, scope: Scope) -> tuple[Expr, ...]:
    shape = []
    for node in param.annotation.shape:
        _need_known_names(node, scope)
        size = Evaluator(scope).integer(node, "a dimension")
        size = folded(size, node.span) if is_constant(size) else plainest(size)
        if size.kind is Kind.CONST and size.value < 0:
            raise node.span.error(
                f"a dimension cannot be negative, but this is {size}", "a size is 0 or more"
            )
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
    """Return the parameters with the scalars first, since a shape may use any of them."""
    return sorted(op.params, key=lambda param: bool(param.annotation.shape))


def declare_arguments(op: Declared[syntax.Op], scope: Scope) -> dict[str, Tensor]:
    """Put the tensors of an op that is called from outside in `scope`, and return them."""
    scope.names.update({name: dim(name) for name in dimension_names(op)})
    tensors = {}
    results = set(op.node.results)
    for param in (*scalars_first(op.node), *op.node.results):
        name, annotation = param.name.text, param.annotation
        role = Role.RESULT if param in results else Role.INOUT if param.inout else Role.INPUT
        type_, shape, default = scope.type(annotation.type), shape_of(param, scope), default_of(param, scope)
        if annotation.starred and shape[0].kind is not Kind.DIM:
            raise annotation.shape[0].span.error("only a dimension can have a *", "give it a name of its own")
        tensor = tensors[name] = Tensor(name, type_, shape, role, starred=annotation.starred, default=default)
        scope.names[name] = Variable(tensor, is_writable=tensor.is_output, is_defined=role is not Role.RESULT)
    given = {size.name for size in dims_given(tensors[param.name.text] for param in op.node.params)}
    for size in (size for param in op.node.params for size in param.annotation.shape):
        if (missing := dimension_in(size, op)) and missing not in given:
            raise size.span.error(f"this size cannot give {missing}", "its factor must be positive")
    return tensors


def _need_known_names(size: syntax.Node, scope: Scope) -> None:
    parts = [size]
    for part in parts:
        parts += part.children if isinstance(part, syntax.Chain | syntax.Unary | syntax.Call) else ()
        if isinstance(part, syntax.Name) and scope.find(part) is None:
            hint = suggestion(part.text, scope.names) or f"give it one, or add the parameter {part.text}: i64"
            problem = "stands alone in no input's shape, and no axis is a multiple of it"
            raise part.span.error(f"the dimension {part.text} {problem}", hint)


def _need_closed(e: Expr, node: syntax.Node, scope: Scope, noun: str) -> None:
    # An inlined op's scalars are whatever its caller worked out.
    is_closed = is_known_at_call(e) or (scope.builder.calls and _reads_only_scalars(e))
    if not is_closed:
        raise node.span.error(
            f"{noun} can use only numbers, dimensions and scalar inputs", "work it out in the body"
        )


def _reads_only_scalars(e: Expr) -> bool:
    return not any(node.kind is Kind.INDEX or (node.kind is Kind.LOAD and node.args) for node in walk(e))
