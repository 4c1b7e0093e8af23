"""From an operator's rules to the function that users call."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, cast

from qcc.npu._definition import DEFINITIONS, Definition, as_upstream
from qcc.npu._operand import Given
from qcc.npu._plan import Plan
from qcc.npu._views import Tensor, copy_of

P = ParamSpec("P")

# `install` sets this to turn off its torch function mode, which would run for each shape that is read.
outside_torch_modes: Callable[[], AbstractContextManager[object]] | None = None


def _call_through_torch(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # The import registers the custom ops, even while torch.compile traces this function.
    from qcc.npu import torch_ops

    return torch_ops._call(name, args, kwargs)


def _function(definition: Definition) -> Callable[..., Any]:
    name, call, finish = definition.name, definition.call, as_upstream(definition)
    DEFINITIONS[name] = definition

    def function(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return finish(_call_through_torch(name, args, kwargs), args, kwargs)
        if outside_torch_modes is None:
            return finish(call(args, kwargs), args, kwargs)
        with outside_torch_modes():
            return finish(call(args, kwargs), args, kwargs)

    # torch.compile limits how often it compiles one code object.
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "qcc.npu", definition.rules.__doc__
    function.__signature__ = definition.signature  # type: ignore[attr-defined]
    return function


def operator(
    returns: str = "Tensor", *, updates: tuple[str, ...] = (), returned: tuple[str, ...] = (), zeros: int = 0
) -> Callable[[Callable[P, Plan]], Callable[P, Any]]:
    """Makes rules an operator. Their annotations must be strings, from which its torch schema is made."""
    return lambda rules: _function(
        Definition(rules.__name__, rules, returns, updates, returned, zeros, _call_through_torch)
    )


def in_place(target: str) -> Callable[[Callable[P, Plan]], Callable[P, Any]]:
    """Makes rules an operator that updates and returns its argument `target`."""
    return operator("()", updates=(target,), returned=(target,))


def on_a_copy(in_place: Callable[P, Any]) -> Callable[P, Any]:
    """Makes the form without the underscore of an operator that updates its first argument."""
    original = DEFINITIONS[in_place.__name__]
    (target,) = original.updates

    @functools.wraps(original.rules)
    def rules(**arguments: Any) -> Plan:
        results, update = original.rules(**arguments)

        def run(given: Given) -> Tensor:
            copy = copy_of(given[target])
            update({**given, target: copy})
            return copy

        return Plan(results, run)

    rules.__doc__ = f"`{original.name}` on a copy of `{target}`."
    rules.__name__ = original.name.removesuffix("_")
    return operator()(cast(Callable[P, Plan], rules))
