"""A `for` loop: its index, what it carries from round to round, and the names that end with it."""

from collections.abc import Iterator
from contextlib import contextmanager

from qcc.frontend import syntax
from qcc.frontend.arguments import match_arguments
from qcc.frontend.calls import called_op
from qcc.frontend.expressions import Evaluator
from qcc.frontend.limits import MAX_LOOPS, TOO_MANY_LOOPS
from qcc.frontend.scope import Scope
from qcc.frontend.values import Variable, describe
from qcc.frontend.well_formed import refuse_reserved
from qcc.ir.expr import Expr
from qcc.ir.tensor import Tensor
from qcc.ir.types import I64


@contextmanager
def inside_loop(loop: syntax.Loop, scope: Scope) -> Iterator[None]:
    """Make the statements that are run meanwhile the body of `loop`."""
    name, builder, outer = loop.index.name, scope.builder, set(scope.names)
    refuse_reserved(name)
    if name.text in outer:
        message = f"{name.text} is already {describe(scope.names[name.text])}, so it cannot be a loop's index"
        raise name.span.error(message, "choose another name")
    if len(builder.loop_indices) == MAX_LOOPS:
        raise loop.span.error(f"{TOO_MANY_LOOPS}, after inlining", "merge two loops")
    lo, hi = (_bound(node, scope) for node in loop.index.children)
    carried = _carried(loop, scope)
    for variable in carried:
        variable.known = None
    with builder.loop(name.text, lo, hi, [v.tensor for v in carried], loop.span.origin) as value:
        scope.names[name.text] = Variable(Tensor(name.text, I64, ()), known=value)
        scope.loop_indices.append(name.text)
        yield
        scope.loop_indices.pop()
    for local in scope.names.keys() - outer:
        del scope.names[local]
        scope.expired.add(local)


def _bound(node: syntax.Node, scope: Scope) -> Expr:
    evaluator = Evaluator(scope)
    value = evaluator.integer(node, "a bound")
    evaluator.indices.refuse_constant_misses(value)
    return evaluator.indices.resolve(value)[0]


def _carried(loop: syntax.Loop, scope: Scope) -> list[Variable]:
    """Return the variables from outside `loop` that it writes."""
    carried, statements = [], syntax.assignments_in(loop.body)
    for name in (name for statement in statements for name in _written(statement, scope)):
        variable = scope.names.get(name.text)
        if isinstance(variable, Variable) and variable.is_writable:
            if not variable.is_defined:
                hint = f"define all of {name.text} before the loop, and update it inside"
                raise name.span.error(f"the result {name.text} cannot be defined in a loop", hint)
            carried.append(variable)
    return carried


def _written(statement: syntax.Assignment, scope: Scope) -> Iterator[syntax.Name]:
    yield from map(syntax.name_of, statement.targets)
    if (callee := called_op(statement, scope)) and isinstance(statement.value, syntax.Call):
        params = callee.node.params
        inouts = {param.name.text for param in params if param.inout}
        names = [param.name.text for param in params]
        arguments = match_arguments(callee.name, names, statement.value.arguments) if inouts else {}
        yield from (own for key, own in arguments.items() if key in inouts and isinstance(own, syntax.Name))
