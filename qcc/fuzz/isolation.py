"""Running code that may crash or never end. A system that cannot fork runs it unguarded."""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, NoReturn, TypeVar

from qcc.fuzz.findings import Finding
from qcc.jit.system import SYSTEM

T = TypeVar("T")

# Limits count CPU time, so that a busy machine makes no findings. Only a deadlock needs the clock.
KERNEL_SECONDS = 20.0
_DEADLOCK_SECONDS = 600
_SHOWN_LINES = 12


class TooSlow(BaseException):
    """Not an `Exception`, so that no handler in the compiler takes it."""


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Raises `TooSlow` in the Python code within. For the main thread."""
    if not SYSTEM.can_fork:
        yield
        return

    def interrupt(*_: object) -> None:
        raise TooSlow

    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for the block."""
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(earlier)


def isolated(tasks: Sequence[Callable[[], T]], seconds: float = KERNEL_SECONDS) -> list[T | Finding]:
    """Runs the tasks in a child process. If it dies, that task gets a finding and another child goes on."""
    if not SYSTEM.can_fork:
        return [_attempt(task) for task in tasks]
    results: list[T | Finding] = []
    while len(results) < len(tasks):
        with tempfile.TemporaryFile() as answers, tempfile.TemporaryFile() as errors:
            with warnings.catch_warnings():
                # It warns about threads, none of which the child needs.
                warnings.simplefilter("ignore", DeprecationWarning)
                child = os.fork()
            if not child:
                _serve(tasks[len(results) :], seconds, answers, errors)
            status = _wait_for(child)
            answers.seek(0)
            while answers.peek(1):
                results.append(pickle.load(answers))
            if len(results) < len(tasks):
                errors.seek(0)
                results.append(_post_mortem(status, errors.read(1 << 16).decode(errors="replace"), seconds))
    return results


def _attempt(task: Callable[[], T]) -> T | Finding:
    try:
        return task()
    except Exception as error:
        return Finding.of(error)


def _serve(
    tasks: Sequence[Callable[[], object]], seconds: float, answers: IO[bytes], errors: IO[bytes]
) -> NoReturn:
    try:
        import resource  # Windows has none

        os.dup2(errors.fileno(), 2)
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGPROF, signal.SIGALRM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        for task in tasks:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.alarm(_DEADLOCK_SECONDS)
            os.write(answers.fileno(), pickle.dumps(_attempt(task)))
    finally:
        os._exit(0)


def _wait_for(child: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise


def _post_mortem(status: int, errors: str, seconds: float) -> Finding:
    if -status == signal.SIGINT:
        raise KeyboardInterrupt
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return Finding("hang", f"the kernel was still running after {seconds:g} s")
    cause = (
        f"died of {signal.Signals(-status).name}" if status < 0 else f"ended the process with status {status}"
    )
    return Finding("crash", "\n".join([f"the kernel {cause}", *errors.strip().splitlines()[:_SHOWN_LINES]]))
