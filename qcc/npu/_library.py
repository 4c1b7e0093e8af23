"""Calls into the operator library. An op is built when it is first called."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qcc
import qcc.std
from qcc.npu._operand import Operand


@functools.cache
def _ops() -> Any:
    return qcc.load(Path(qcc.std.__file__).with_name("ascend") / "all.q")


@functools.cache
def find(name: str) -> Callable[..., Any]:
    op: Callable[..., Any] = _ops()[name]
    return op


def _array(value: object) -> object:
    return value.array if isinstance(value, Operand) else value


def run(name: str, *tensors: object, **named: object) -> Any:
    """Calls an op, with NumPy results. A named argument that is None takes its default."""
    given = {key: _array(value) for key, value in named.items() if value is not None}
    try:
        return find(name)(*map(_array, tensors), **given)
    except qcc.ArgumentError as error:
        raise RuntimeError(str(error)) from None
