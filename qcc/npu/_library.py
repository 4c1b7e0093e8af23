"""Calls into the operator library. An op is built when it is first called."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qcc
import qcc.std
from qcc.npu._operand import Given, Operand


@functools.cache
def _ops() -> Any:
    return qcc.load(Path(qcc.std.__file__).with_name("ascend") / "all.q")


@functools.cache
def find(name: str) -> Callable[..., Any]:
    op: Callable[..., Any] = _ops()[name]
    return op


class Call:
    """A call of an op, written down. An argument is an operand, a number, a name, or None for its default."""

    def __init__(self, op: str, /, **arguments: Operand | float | str | None) -> None:
        self.op = op
        self._constants = {
            key: value for key, value in arguments.items() if isinstance(value, float | int | str)
        }
        self._tensors = [
            (key, value.parameter, value.views)
            for key, value in arguments.items()
            if isinstance(value, Operand)
        ]

    def arguments(self, given: Given) -> dict[str, Any]:
        arguments: dict[str, Any] = self._constants.copy()
        for key, parameter, views in self._tensors:
            tensor = given[parameter]
            for view in views:
                tensor = view(tensor)
            arguments[key] = tensor
        return arguments

    def run(self, given: Given, **more: object) -> Any:
        return find(self.op)(**self.arguments(given), **more)
