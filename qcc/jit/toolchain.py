"""Finding and running the C compiler."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from qcc.ir.errors import ToolchainError
from qcc.jit.locks import no_fork

TIMEOUT_SECONDS = 300.0
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-pipe")
_SHOWN_LINES = 20
_ADVICE = "install gcc or clang, or run `pip install ziglang`, or set CC to a C compiler"

# The builds under way. A daemon thread does not live to clean up after its own.
_running: dict[subprocess.Popen[bytes], Path] = {}
_abandoned: set[subprocess.Popen[bytes]] = set()
os.register_at_fork(after_in_child=_running.clear)


class _Hung(ToolchainError):
    pass


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @property
    def identity(self) -> str:
        """Changes when the program is replaced."""
        try:
            status = os.stat(self.command[0])
        except OSError:
            return repr(self.command)
        return repr((self.command, status.st_size, status.st_mtime_ns))

    def build_library(self, source: str, flags: Sequence[str] = ()) -> bytes:
        """The bytes of a shared library."""
        return self._compile(source, (*_LIBRARY_FLAGS, *flags, "-lm"))

    def accepts(self, flags: Sequence[str]) -> bool:
        try:
            self._compile("int qcc_probe;\n", ("-c", *flags))
        except _Hung:
            raise
        except ToolchainError:
            return False
        return True

    def _compile(self, source: str, flags: Sequence[str]) -> bytes:
        # The compiler sees only fixed names in a folder of its own, so no path of the user's can upset it.
        try:
            with scratch_folder() as folder:
                (folder / "qcc.c").write_bytes(source.encode(errors="replace"))
                self._run(("qcc.c", "-o", "qcc.out", *flags), folder)
                if not (folder / "qcc.out").is_file():
                    raise ToolchainError(f"{self} reported success but wrote nothing; {_ADVICE}")
                return (folder / "qcc.out").read_bytes()
        except OSError as error:
            raise ToolchainError(f"cannot build with {self}: {error}") from None

    def _run(self, arguments: Sequence[str], folder: Path) -> None:
        with open(folder / "log", "w+b") as log, contextlib.ExitStack() as cleanup:
            with no_fork(), _ctrl_c_put_off():
                process = subprocess.Popen(
                    (*self.command, *arguments),
                    cwd=folder,
                    env={**os.environ, "TMPDIR": "."},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0,  # a session of its own would escape the caller's niceness
                )
                _running[process] = folder
                cleanup.callback(_stop, process)
            if not _finishes_in_time(process):
                raise _Hung(f"{self} did not finish in {TIMEOUT_SECONDS:g} s, and was stopped")
            if process in _abandoned:
                raise SystemExit  # which ends a thread without a traceback
            if process.returncode:
                log.seek(0)
                lines = log.read(1 << 16).decode(errors="replace").splitlines()[:_SHOWN_LINES]
                raise ToolchainError("\n".join([f"{self} failed with status {process.returncode}", *lines]))

    def __str__(self) -> str:
        return f"the C compiler `{shlex.join(self.command)}`"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Unlike a `TemporaryDirectory`, it is not removed by the exit of a child that was forked meanwhile."""
    folder = tempfile.mkdtemp(prefix="qcc-")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """An interrupt inside `Popen` would lose a process that has already started."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    frames: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])


def _finishes_in_time(process: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    # `wait` with a timeout polls ever more slowly, and would be up to 50 ms late.
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.002)
    return process.returncode is not None


def _stop(process: subprocess.Popen[bytes]) -> None:
    """After a timeout or Ctrl-C, neither it nor its children are left running."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    _running.pop(process, None)


@atexit.register
def _abandon_builds() -> None:
    with no_fork():
        for process, folder in list(_running.items()):
            _abandoned.add(process)
            _stop(process)
            shutil.rmtree(folder, ignore_errors=True)


def named_compiler(command: str) -> Compiler:
    """The compiler that a path, or a command line such as `ccache gcc`, names."""
    try:
        words = [command] if shutil.which(command) else shlex.split(command)
    except ValueError:
        words = []
    program = shutil.which(words[0]) if words else None
    if program is None:
        raise ToolchainError(f"cannot find the C compiler {command!r}; {_ADVICE}")
    return Compiler((os.path.abspath(program), *words[1:]))


def find_compiler() -> Compiler:
    if command := os.environ.get("CC", "").strip():
        return named_compiler(command)
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return named_compiler(name)
    if importlib.util.find_spec("ziglang"):
        return Compiler((sys.executable, "-m", "ziglang", "cc"))
    raise ToolchainError(f"no C compiler was found; {_ADVICE}")


def available_compiler() -> Compiler | None:
    try:
        return find_compiler()
    except ToolchainError:
        return None
