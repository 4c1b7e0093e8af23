"""Matching a call's arguments to parameters, by position and by name."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from qcc.frontend import syntax
from qcc.frontend.source import Span, count, suggestion


def match_arguments(
    callee: str, parameters: Sequence[str], arguments: Sequence[syntax.Argument], noun: str = "parameter"
) -> dict[str, syntax.Node]:
    matched: dict[str, syntax.Node] = {}
    listing = f"it has {', '.join(parameters)}" if parameters else "it has none"
    for position, argument in enumerate(arguments):
        if argument.name:
            name = argument.name.text
            if name not in parameters:
                message = f"{callee} has no {noun} {name}"
                raise argument.name.span.error(message, suggestion(name, parameters) or listing)
        elif position and arguments[position - 1].name:
            raise argument.span.error(
                "an argument without a name cannot follow one with a name",
                "give it a name, or move it forward",
            )
        elif position >= len(parameters):
            message = f"{callee} has {count(len(parameters), noun)}, but is given {len(arguments)}"
            raise argument.span.error(message, listing)
        else:
            name = parameters[position]
        if name in matched:
            raise argument.span.error(f"{name} is given twice", "remove one of them")
        matched[name] = argument.value
    return matched


def refuse_missing(callee: str, required: Sequence[str], given: Collection[str], span: Span) -> None:
    if missing := [name for name in required if name not in given]:
        raise span.error(f"{callee} is missing {', '.join(missing)}", f"it needs {', '.join(required)}")
