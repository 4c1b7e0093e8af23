"""Calls into the operator library. An op is built when it is first called."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qcc
import qcc.std
from qcc.npu._dtypes import DType
from qcc.npu._operand import Given, Operand
from qcc.npu._plan import Result, like, quantized
from qcc.npu._steps import step


@functools.cache
def ops() -> Any:
    return qcc.load(Path(qcc.std.__file__).with_name("ascend") / "all.q")


@functools.cache
def find(name: str) -> Callable[..., Any]:
    op: Callable[..., Any] = ops()[name]
    return op


class Call:
    """A call of an op, written down. An argument is an operand, a number, a name, or None for its default."""

    def __init__(self, op: str, /, **arguments: Operand | float | str | None) -> None:
        self.op = op
        self.operands = {key: value for key, value in arguments.items() if isinstance(value, Operand)}
        self.constants = {
            key: value for key, value in arguments.items() if value is not None and key not in self.operands
        }
        self._readers = [(key, operand.reader()) for key, operand in self.operands.items()]

    def arguments(self, given: Given) -> dict[str, Any]:
        arguments: dict[str, Any] = self.constants.copy()
        for key, read in self._readers:
            arguments[key] = read(given)
        return arguments

    def run(self, given: Given, **more: object) -> Any:
        return self.run_on(self.arguments(given), **more)

    def run_on(self, arguments: dict[str, Any], **more: object) -> Any:
        return find(self.op)(**arguments, **more)

    def gives(self, *results: Result) -> Any:
        """Makes the call a step, and gives an operand for each of its results."""
        return step(self.run, *results)


def converted(x: Operand, dtype: DType) -> Any:
    """Gives a step that rounds x to another type."""
    return Call("elementwise", x=x, Y=dtype.q).gives(like(x, dtype))


def quantized_by(x: Operand, scale: Operand, offset: Operand | None, target: DType, **rules: str) -> Any:
    """Gives a step that quantizes x, with a scale and an offset for each column or for all."""
    width = x.shape[-1]
    factors = {"scale": scale.vector(width), "zero_point": offset and offset.vector(width)}
    return Call("quantize", x=x, **factors, Q=target.q, **rules).gives(quantized(x, target))
