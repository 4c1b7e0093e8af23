"""Finding and running the C compiler."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from qcc.ir.errors import ToolchainError
from qcc.ir.resources import runtime_folder
from qcc.jit.dialect import GCC_BASELINES, ZIG, Dialect
from qcc.jit.scratch import Scratch, end_if_abandoned
from qcc.jit.system import SYSTEM

TIMEOUT_SECONDS = 300.0
_LIBRARY = "qcc.out"
_SHOWN_LINES = 20
_SECONDS_A_SLEEP = 0.1  # a Ctrl-C that reaches another thread does not end it
_ADVICE = "install gcc or clang, or run `pip install ziglang`, or set CC to a C compiler"
_CHECKS = "checks.h"
_FIXED_FLAGS = ("-fPIC", "-pipe", "-ffp-contract=off")
_PROBE = "int qcc_probe;\n"

_dialects: dict[str, Dialect] = {}  # by the compiler's identity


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

    def build_library(self, source: str, flags: Sequence[str] = (), name: str = _LIBRARY) -> bytes:
        """Gives the bytes of a shared library. On Windows they hold the `name` of its file."""
        with self.workshop(flags) as workshop:
            workshop.library_name = name
            workshop.start([source])
            return workshop.library()

    def accepts(self, flags: Sequence[str]) -> bool:
        try:
            with self.workshop(flags) as workshop:
                workshop.start_object(_PROBE)
                workshop.wait()
        except _Hung:
            raise
        except ToolchainError:
            return False
        return True

    @contextlib.contextmanager
    def workshop(self, flags: Sequence[str] = ()) -> Iterator[Workshop]:
        """Opens a workshop. However it is left, no process and no file remains."""
        dialect, fixed = self.dialect(), (*_FIXED_FLAGS, "-include", _CHECKS)
        compiling, linking = [*fixed, *dialect.spell(flags)], [*fixed, *dialect.spell_for_linking(flags)]
        with contextlib.closing(Workshop(self, compiling, linking)) as workshop:
            checks = [runtime_folder() / name for name in ("ieee754.h", "platform/baseline.h")]
            workshop.add_file(_CHECKS, "".join(path.read_text("utf-8") for path in checks))
            yield workshop

    def dialect(self) -> Dialect:
        """Asks the compiler, since its name may be that of any script. A failure is left to the build."""
        if self.identity not in _dialects:
            with contextlib.closing(Workshop(self, ["-O1"])) as workshop:
                macros = workshop.ask("-E", "-dM")
                if macros is None:
                    return Dialect()
                defined = macros.split()
                baseline = next((flags for name, flags in GCC_BASELINES.items() if name in defined), ())
                is_zig = "__clang__" in defined and workshop.ask("-E", *baseline) is None
                if not is_zig:  # which has no such files, and would really link, and build its libraries
                    self._refuse_start_files(workshop.ask("-###", "-shared") or "")
            _dialects[self.identity] = ZIG if is_zig else Dialect(baseline)
        return _dialects[self.identity]

    def _refuse_start_files(self, commands: str) -> None:
        if found := re.search(r"\bcrt(fastmath|prec\d+)\.o\b", commands):
            raise ToolchainError(
                f"{self} links {found[0]}, which changes the floating-point mode of a whole process, and "
                "qcc's kernels need IEEE 754 arithmetic: remove -ffast-math, -Ofast, "
                "-funsafe-math-optimizations, -mdaz-ftz and -mpc32, -mpc64 or -mpc80"
            )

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

    def __init__(self, compiler: Compiler, flags: Sequence[str], link_flags: Sequence[str] = ()) -> None:
        self._compiler = compiler
        self._flags = flags
        self._link_flags = link_flags
        self._runs: list[_Run] = []
        self.library_name = _LIBRARY
        with self._reporting():
            self._scratch = Scratch()

    def close(self) -> None:
        self._scratch.close()

    def add_file(self, name: str, text: str) -> None:
        with self._reporting():
            (self._scratch.folder / name).write_bytes(text.encode(errors="replace"))

    def ask(self, *options: str) -> str | None:
        """Runs the compiler on a tiny file, and gives all that it prints, or None if it fails."""
        self.add_file("qcc.c", _PROBE)
        log = self._scratch.folder / "answer.log"
        with self._reporting():
            process = self._scratch.start((*self._compiler.command, "qcc.c", *self._flags, *options), log)
            self._await(process, time.monotonic() + TIMEOUT_SECONDS)
            return None if process.returncode else log.read_text("utf-8", errors="replace")

    def start(self, sources: Sequence[str]) -> None:
        """Starts to compile the sources. A lone one is linked by the same command, where it can be."""
        if len(sources) == 1 and not self._runs and self._flags == self._link_flags:
            self._start_library([self._write(sources[0])])
        else:
            for source in sources:
                self.start_object(source)

    def start_object(self, source: str) -> None:
        name = self._write(source)
        self._start([name, "-c"], f"{name.removesuffix('.c')}.o", self._flags)

    def library(self) -> bytes:
        self.wait()
        if self._runs[-1].output.name != self.library_name:
            self._start_library([run.output.name for run in self._runs])
            self.wait()
        with self._reporting():
            return self._runs[-1].output.read_bytes()

    def wait(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for process, output, log in self._runs:
            self._await(process, deadline)
            if process.returncode:
                with self._reporting(), open(log, "rb") as file:
                    lines = file.read(1 << 16).decode(errors="replace").splitlines()[:_SHOWN_LINES]
                heading = f"{self._compiler} failed with status {process.returncode}"
                raise ToolchainError("\n".join([heading, *lines]))
            if not output.is_file():
                raise ToolchainError(f"{self._compiler} reported success but wrote nothing; {_ADVICE}")

    def _await(self, process: subprocess.Popen[bytes], deadline: float) -> None:
        if not _finishes_by(process, deadline):
            raise _Hung(f"{self._compiler} did not finish in {TIMEOUT_SECONDS:g} s, and was stopped")
        end_if_abandoned()

    def _write(self, source: str) -> str:
        name = f"qcc{len(self._runs) or ''}.c"
        self.add_file(name, source)
        return name

    def _start_library(self, inputs: Sequence[str]) -> None:
        self._start([*inputs, "-shared"], self.library_name, [*self._link_flags, "-lm"])

    def _start(self, inputs: Sequence[str], output: str, flags: Sequence[str]) -> None:
        command = (*self._compiler.command, *inputs, "-o", output, *flags)
        log = self._scratch.folder / f"{output}.log"
        with self._reporting():
            self._runs.append(_Run(self._scratch.start(command, log), self._scratch.folder / output, log))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            end_if_abandoned()
            raise ToolchainError(f"cannot build with {self._compiler}: {error}") from None


def _finishes_by(process: subprocess.Popen[bytes], deadline: float) -> bool:
    while process.poll() is None and (left := deadline - time.monotonic()) > 0:
        SYSTEM.sleep_while_running(process, min(left, _SECONDS_A_SLEEP))
    return process.returncode is not None


def named_compiler(command: str) -> Compiler:
    """Finds the compiler that a path, or a command line such as `ccache gcc`, names."""
    try:
        words = [command] if shutil.which(command) else SYSTEM.split_command(command)
    except ValueError:
        words = []
    program = shutil.which(words[0]) if words else None
    if program is None:
        raise ToolchainError(f"cannot find the C compiler {command!r}; {_ADVICE}")
    return Compiler((os.path.abspath(program), *words[1:]))


def find_compiler() -> Compiler:
    if command := os.environ.get("CC", "").strip():
        return named_compiler(command)
    for name in SYSTEM.compilers:
        if name == "ziglang" and importlib.util.find_spec(name):
            return Compiler((sys.executable, "-m", name, "cc"))
        if name != "ziglang" and shutil.which(name):
            return named_compiler(name)
    raise ToolchainError(f"no C compiler was found; {_ADVICE}")


def available_compiler() -> Compiler | None:
    try:
        return find_compiler()
    except ToolchainError:
        return None
