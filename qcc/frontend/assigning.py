"""The names on the left of a statement."""

from __future__ import annotations

from qcc.frontend import syntax
from qcc.frontend.scope import Scope
from qcc.frontend.values import Variable, describe


def writable(name: syntax.Name, scope: Scope) -> Variable | None:
    """Return the variable that an assignment to `name` writes; None if it makes a new one."""
    value = scope.names.get(name.text)
    if value is None or (isinstance(value, Variable) and value.is_writable):
        return value
    if name.text in scope.loop_indices:
        message = f"{name.text} is a loop's index, so it cannot be assigned"
        raise name.span.error(message, "choose another name")
    if isinstance(value, Variable):
        hint = f"declare it as inout {name.text}, or choose another name"
        raise name.span.error(f"{name.text} is an input, so it cannot be assigned", hint)
    raise name.span.error(
        f"{name.text} is {describe(value)}, so it cannot be assigned", "choose another name"
    )


def fresh_name(name: str, scope: Scope) -> str:
    """Name a new tensor. The outermost op keeps its names; an inlined op's, and reused ones, give way."""
    return scope.builder.fresh_name(name) if scope.builder.calls or name in scope.expired else name
