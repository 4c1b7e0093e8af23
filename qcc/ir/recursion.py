"""Room for passes that recurse over deep expressions."""

from __future__ import annotations

import sys
import threading

_LIMIT = 1_000_000
_lock = threading.Lock()
_limits: list[int] = []


class deep_recursion:
    """Lift Python's recursion limit until the last thread that asked has left.

    Calls between Python functions take no C stack. Calls through `map` or a generator do, so deep
    recursion should go through loops and list comprehensions.
    """

    def __enter__(self) -> None:
        with _lock:
            _limits.append(sys.getrecursionlimit())
            if _limits[-1] < _LIMIT:
                sys.setrecursionlimit(_LIMIT)

    def __exit__(self, *_: object) -> None:
        with _lock:
            if (limit := _limits.pop()) < _LIMIT:
                sys.setrecursionlimit(limit)
