"""Applying an operator's rules once for each kind of call.

Rules that need no tensor's values, and end in one call of an op, return that call unmade. Later
arguments with the same types, shapes and options go straight to the op. Nothing of a tensor is kept, so no
result can be stale.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

import qcc
from qcc.npu import _library
from qcc.npu._operand import Operand

P = ParamSpec("P")
R = TypeVar("R")
_Repeat = Callable[[tuple[Any, ...]], Any]

_MAX_REMEMBERED = 1024
_tensor_classes: set[type] = set()

# `install` sets this to turn off its torch function mode, which would run for each shape that is read.
outside_torch_modes: Callable[[], AbstractContextManager[object]] | None = None


@dataclass
class _Unmade:
    op: str
    arguments: Mapping[str, object]
    returned: Operand | None
    finish: Callable[[Any], Any] | None
    explain: Callable[[], Exception] | None


def finish_with(
    op: str,
    arguments: Mapping[str, object],
    *,
    returned: Operand | None = None,
    finish: Callable[[Any], Any] | None = None,
    explain: Callable[[], Exception] | None = None,
) -> Any:
    """What rules return in place of a result. An argument is an operand, a number, a name or None.

    The result is the op's, after `finish`, or else the argument `returned`. `explain` words a BoundsError.
    """
    return _Unmade(op, arguments, returned, finish, explain)


def _repeater(call: _Unmade, names: Sequence[str]) -> _Repeat:
    """The call as a function of the arguments called `names`."""
    op, finish = call.op, call.finish
    returned = names.index(call.returned.name) if call.returned else None
    constants, tensors = {}, []
    for key, value in call.arguments.items():
        if isinstance(value, Operand):
            tensors.append((key, names.index(value.name), value.views))
        elif value is not None:
            assert isinstance(value, int | float | str), f"{key} would go stale"
            constants[key] = value

    def repeat(values: tuple[Any, ...]) -> Any:
        arguments = constants.copy()
        for key, position, views in tensors:
            tensor = values[position]
            for view in views:
                tensor = view(tensor)
            arguments[key] = tensor
        results = _library.find(op)(**arguments)
        return values[returned] if returned is not None else finish(results) if finish else results

    return repeat


def _describe(value: Any) -> object:
    if value is None or isinstance(value, int | float | str):
        return type(value), value
    if isinstance(value, list | tuple):
        return tuple(map(_describe, value))
    torch = sys.modules.get("torch")
    if isinstance(value, np.ndarray) or (torch and torch.is_tensor(value)):
        _tensor_classes.add(type(value))
        return value.dtype, value.shape
    return type(value), value if isinstance(value, Hashable) else object()


def remembered(rules: Callable[P, R]) -> Callable[P, R]:
    parameters = list(inspect.signature(rules).parameters)
    known: dict[object, _Repeat] = {}

    def call(args: Any, kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        kinds = [(v.dtype, v.shape) if type(v) in _tensor_classes else _describe(v) for v in values]
        key = (*kwargs, *kinds)
        if repeat := known.get(key):
            try:
                return repeat(values)
            except (qcc.ArgumentError, qcc.BoundsError, RuntimeError):
                pass  # nothing was written, and the rules have better words
        outcome = rules(*args, **kwargs)
        if not isinstance(outcome, _Unmade):
            return outcome
        if len(known) >= _MAX_REMEMBERED:
            known.clear()
        repeat = known[key] = _repeater(outcome, [*parameters[: len(args)], *kwargs])
        try:
            return repeat(values)
        except (qcc.ArgumentError, qcc.BoundsError) as error:
            explain = outcome.explain if isinstance(error, qcc.BoundsError) else None
            raise explain() if explain else RuntimeError(str(error)) from None

    @functools.wraps(rules)
    def operator(*args: P.args, **kwargs: P.kwargs) -> Any:
        if outside_torch_modes is None:
            return call(args, kwargs)
        with outside_torch_modes():
            return call(args, kwargs)

    return operator
