"""Finding and running the C compiler."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import os
import select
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
from typing import NamedTuple

from qcc.ir.errors import ToolchainError
from qcc.jit.locks import no_fork

TIMEOUT_SECONDS = 300.0
_LIBRARY = "qcc.out"
_SHOWN_LINES = 20
_SECONDS_A_SLEEP = 0.1  # a Ctrl-C that reaches another thread does not end it
_ADVICE = "install gcc or clang, or run `pip install ziglang`, or set CC to a C compiler"

# The builds under way. A daemon thread does not live to clean up after its own.
_running: dict[subprocess.Popen[bytes], Path] = {}
_exiting = threading.Event()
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
        with self.workshop(flags) as workshop:
            workshop.start([source])
            return workshop.library()

    def accepts(self, flags: Sequence[str]) -> bool:
        try:
            with self.workshop(flags) as workshop:
                workshop.start_object("int qcc_probe;\n")
                workshop.wait()
        except _Hung:
            raise
        except ToolchainError:
            return False
        return True

    @contextlib.contextmanager
    def workshop(self, flags: Sequence[str] = ()) -> Iterator[Workshop]:
        """However it is left, no process and no file remains."""
        with contextlib.ExitStack() as cleanup:
            yield Workshop(self, flags, cleanup)

    def __str__(self) -> str:
        return f"the C compiler `{shlex.join(self.command)}`"


class _Run(NamedTuple):
    process: subprocess.Popen[bytes]
    output: Path
    log: Path


class Workshop:
    """Builds one library from files that are compiled side by side, while the caller goes on.

    The compiler sees only fixed names in a folder of its own, so no path of the user's can upset it.
    """

    def __init__(self, compiler: Compiler, flags: Sequence[str], cleanup: contextlib.ExitStack) -> None:
        self._compiler = compiler
        self._flags = flags
        self._cleanup = cleanup
        self._runs: list[_Run] = []
        with self._reporting():
            self._folder = cleanup.enter_context(scratch_folder())

    def start(self, sources: Sequence[str]) -> None:
        """If there is only one, the same command links it."""
        if len(sources) == 1:
            self._start_library([self._write(sources[0])])
        else:
            for source in sources:
                self.start_object(source)

    def start_object(self, source: str) -> None:
        name = self._write(source)
        self._start([name, "-c"], f"{name.removesuffix('.c')}.o")

    def library(self) -> bytes:
        self.wait()
        if self._runs[-1].output.name != _LIBRARY:
            self._start_library([run.output.name for run in self._runs])
            self.wait()
        with self._reporting():
            return self._runs[-1].output.read_bytes()

    def wait(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for process, output, log in self._runs:
            if not _finishes_by(process, deadline):
                raise _Hung(f"{self._compiler} did not finish in {TIMEOUT_SECONDS:g} s, and was stopped")
            _end_if_abandoned()
            if process.returncode:
                with self._reporting(), open(log, "rb") as file:
                    lines = file.read(1 << 16).decode(errors="replace").splitlines()[:_SHOWN_LINES]
                heading = f"{self._compiler} failed with status {process.returncode}"
                raise ToolchainError("\n".join([heading, *lines]))
            if not output.is_file():
                raise ToolchainError(f"{self._compiler} reported success but wrote nothing; {_ADVICE}")

    def _write(self, source: str) -> str:
        name = f"qcc{len(self._runs) or ''}.c"
        with self._reporting():
            (self._folder / name).write_bytes(source.encode(errors="replace"))
        return name

    def _start_library(self, inputs: Sequence[str]) -> None:
        self._start([*inputs, "-shared"], _LIBRARY, "-lm")

    def _start(self, inputs: Sequence[str], output: str, *libraries: str) -> None:
        log = self._folder / f"{output}.log"
        with self._reporting(), open(log, "wb") as file, no_fork(), _ctrl_c_put_off():
            _end_if_abandoned()
            process = subprocess.Popen(
                (*self._compiler.command, *inputs, "-o", output, "-fPIC", "-pipe", *self._flags, *libraries),
                cwd=self._folder,
                env={**os.environ, "TMPDIR": "."},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                process_group=0,  # a session of its own would escape the caller's niceness
            )
            _running[process] = self._folder
            self._cleanup.callback(_stop, process)
        self._runs.append(_Run(process, self._folder / output, log))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ToolchainError(f"cannot build with {self._compiler}: {error}") from None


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


def _finishes_by(process: subprocess.Popen[bytes], deadline: float) -> bool:
    """`wait` with a timeout polls ever more slowly, and would be up to 50 ms late."""
    while process.poll() is None and (left := deadline - time.monotonic()) > 0:
        try:
            _sleep_while_running(process, left)
        except (AttributeError, OSError):  # only Linux can
            time.sleep(0.002)
    return process.returncode is not None


def _sleep_while_running(process: subprocess.Popen[bytes], seconds: float) -> None:
    handle, ending = os.pidfd_open(process.pid), select.poll()
    try:
        ending.register(handle, select.POLLIN)
        ending.poll(min(seconds, _SECONDS_A_SLEEP) * 1000)
    finally:
        os.close(handle)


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
        _exiting.set()
        for process, folder in list(_running.items()):
            _stop(process)
            shutil.rmtree(folder, ignore_errors=True)


def _end_if_abandoned() -> None:
    if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
        raise SystemExit  # which ends a thread without a traceback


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
