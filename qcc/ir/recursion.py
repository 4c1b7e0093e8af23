"""Room for passes that recurse over deep expressions."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LIMIT = 1_000_000
_lock = threading.Lock()
_limits: list[int] = []


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Lift Python's recursion limit until the last thread that asked has left.

    Calls between Python functions take no C stack. Calls through `map` or a generator do, so deep
    recursion should go through loops and list comprehensions.
    """
    with _lock:
        _limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_limits[-1], _LIMIT))
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_limits.pop())
