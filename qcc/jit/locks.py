"""Locks that survive `fork`, and the conditions under which the compiler's Python runs."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from qcc.jit.system import SYSTEM


class Lock:
    """A re-entrant lock that is free in a forked child. What it guards must be whole at every moment."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def held(self) -> AbstractContextManager[object]:
        """Gives the lock itself: an interrupt inside a Python wrapper could leave it held."""
        return self._lock


def _free_locks() -> None:
    for lock in _locks:
        lock._lock = threading.RLock()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
SYSTEM.at_fork(after_in_child=_free_locks)


class _ForkBarrier:
    """A re-entrant lock that `fork` waits for, around work that a child must not find half done."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        SYSTEM.at_fork(
            before=lambda: self.lock.acquire(),
            after_in_parent=lambda: self.lock.release(),
            after_in_child=self._renew,
        )

    def _renew(self) -> None:
        self.lock = threading.RLock()


# A fork takes the later one first, as does a thread that builds while it holds the compiler's lock.
_system = _ForkBarrier()
_compiler = _ForkBarrier()


def no_fork() -> AbstractContextManager[object]:
    """Makes `fork` wait. It goes around `Popen`, whose pipe a child would hold open, and the loader."""
    return _system.lock


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Rounds to nearest and keeps subnormals in this thread, whatever the host has chosen."""
    saved = SYSTEM.float_mode()
    try:
        SYSTEM.set_float_mode()
        yield
    finally:
        SYSTEM.set_float_mode(saved)


@contextmanager
def compiler_lock() -> Iterator[None]:
    """Guards all work on the IR, whose nodes are shared by the whole process."""
    with _compiler.lock, default_float_mode():
        yield
