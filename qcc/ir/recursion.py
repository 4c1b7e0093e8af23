"""Recursion of any depth, with Python's recursion limit left as the host has set it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Python's usual limit is 1,000, and it also counts calls of C functions.
_FRAMES_PER_THREAD = 300


def recursive(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` on a new thread when this thread's stack is deep, and wait for its result.

    Each thread has a recursion depth of its own, so this is a segmented stack. Every call cycle whose depth
    follows the program's needs one such function. It must take no lock that its callers hold.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not _is_deep():
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, lambda: function(*args, **kwargs)).result()

    return call


def _is_deep() -> bool:
    try:
        sys._getframe(_FRAMES_PER_THREAD)
    except ValueError:
        return False
    return True
