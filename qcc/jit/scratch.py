"""A temporary folder and the processes that work in it, neither of which outlives this process."""

from __future__ import annotations

import atexit
import contextlib
import os
import secrets
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from qcc.jit.locks import no_fork
from qcc.jit.system import SYSTEM

_SECONDS_TO_DIE = 1.0
# Without the last, zig would keep each object file in the user's cache for ever. Its C library stays there.
_FOLDER_VARIABLES = ("TMPDIR", "TMP", "TEMP", "ZIG_LOCAL_CACHE_DIR")

_in_use: weakref.WeakSet[Scratch] = weakref.WeakSet()
_exiting = threading.Event()


class Scratch:
    """A folder and its processes, which end with `close`, with the loss of this object, or with SIGKILL."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir(), f"qcc-{secrets.token_hex(8)}").absolute()
        self._processes: list[subprocess.Popen[bytes]] = []
        with no_fork():
            end_if_abandoned()
            self._janitor = SYSTEM.janitor(self.folder)
            _in_use.add(self)

    def start(self, command: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
        """Starts a process in the folder, where it also keeps its own temporary files."""
        with no_fork():
            end_if_abandoned()
            with open(log, "wb") as file:
                process = self._janitor.start(
                    command,
                    cwd=self.folder,
                    env={**os.environ, **dict.fromkeys(_FOLDER_VARIABLES, ".")},
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                )
            self._processes.append(process)
        return process

    def close(self) -> None:
        self._janitor.finish()
        for process in self._processes:
            process.kill()
            # An interrupt inside `poll` can leave its lock held, and then a plain `wait` never ends.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_DIE)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Gives a folder that, unlike a `TemporaryDirectory`, survives the exit of a forked child."""
    with contextlib.closing(Scratch()) as scratch:
        yield scratch.folder


def end_if_abandoned() -> None:
    """Ends a daemon thread, with no traceback, once the exit of the process has stopped its build."""
    if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
        raise SystemExit


@atexit.register
def _abandon_all() -> None:
    """Closes them all at exit. The janitors would too, but only after the process has ended."""
    with no_fork():
        _exiting.set()
        for scratch in list(_in_use):
            scratch.close()


def _leave_to_parent() -> None:
    for scratch in _in_use:
        scratch._janitor.leave_to_parent()
    _in_use.clear()


SYSTEM.at_fork(after_in_child=_leave_to_parent)
