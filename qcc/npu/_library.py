"""Calls into the operator library. An op is built when it is first called."""

import functools
from collections.abc import Callable
from typing import Any

import qcc


@functools.cache
def _std() -> Any:
    return qcc.compile("use std")


@functools.cache
def find(name: str) -> Callable[..., Any]:
    op: Callable[..., Any] = getattr(_std(), name)
    return op


def run(name: str, *tensors: object, **named: object) -> Any:
    """Calls an op. A named argument that is None takes its default."""
    try:
        return find(name)(*tensors, **{key: value for key, value in named.items() if value is not None})
    except qcc.ArgumentError as error:
        raise RuntimeError(str(error)) from None
