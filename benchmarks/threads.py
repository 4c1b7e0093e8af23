"""Keeps the libraries' threads out of each other's way, and tells when something got in theirs."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_TASKS = Path("/proc/self/task")


def wait_until_parked(timeout: float = 20.0) -> None:
    """Waits for other threads to sleep: a library's workers spin for 0.1 s or more after its call."""
    deadline, caller = time.monotonic() + timeout, threading.get_native_id()
    while any(text.rpartition(")")[2].split()[0] == "R" for task, text in _read("stat") if task != caller):
        if time.monotonic() > deadline:
            raise TimeoutError(f"a library's threads still spin after {timeout:g} s")
        time.sleep(0.002)


def seconds_kept_waiting() -> float:
    """Tells how long this process's threads have been ready to run, but without a core."""
    return sum(int(text.split()[1]) for _, text in _read("schedstat")) * 1e-9


@contextlib.contextmanager
def caller_apart() -> Iterator[None]:
    """Gives the calling thread a core, and the other threads the rest.

    Linux may wake a worker on its caller's core. Each spinning barrier then costs a time slice.
    """
    cores = os.sched_getaffinity(0)
    own = {min(cores)}
    _confine(cores - own or cores)
    os.sched_setaffinity(0, own)
    try:
        yield
    finally:
        _confine(cores)


def _confine(cores: set[int]) -> None:
    for task in _TASKS.iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), cores)


def _read(name: str) -> Iterator[tuple[int, str]]:
    for task in _TASKS.iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            yield int(task.name), (task / name).read_text(errors="replace")
