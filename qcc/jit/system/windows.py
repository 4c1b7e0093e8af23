"""Windows."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from ctypes import wintypes
from pathlib import Path
from typing import IO, Any

from qcc.jit.system.base import PE, Janitor, System

assert sys.platform == "win32"

_MARKER = "qcc-in-use"
_SECONDS_TO_DIE = 1.0
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_PAGE_NOACCESS = 1
# Of `_control87`.
_TRAPS, _ROUNDING, _SUBNORMALS = 0x0008001F, 0x00000300, 0x03000000

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE
_control87 = ctypes.PyDLL("ucrtbase")._control87


class _JobLimits(ctypes.Structure):
    """Stands for `JOBOBJECT_EXTENDED_LIMIT_INFORMATION`."""

    _fields_ = (("times", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("others", ctypes.c_int64 * 15))


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class _Job(Janitor):
    """The system ends the job's processes with this one. A folder that remains is left to the next process.

    That is so after a kill, and for a loaded library, whose file cannot be deleted. While the folder is in
    use, an open marker in it cannot be deleted either.
    """

    def __init__(self, folder: Path) -> None:
        _sweep(folder.parent)
        folder.mkdir(mode=0o700)
        marker = open(folder / _MARKER, "wb")  # noqa: SIM115
        self._job = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._finish = weakref.finalize(self, _end_job, self._job, self._processes, marker, folder)
        limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
        size = ctypes.sizeof(limits)
        _checked(_kernel32.SetInformationJobObject(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), size))

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        process: Any = subprocess.Popen(command, creationflags=subprocess.CREATE_NO_WINDOW, **options)
        self._processes.append(process)
        _kernel32.AssignProcessToJobObject(self._job, wintypes.HANDLE(process._handle))  # unless it has ended
        return self._processes[-1]

    def finish(self) -> None:
        self._finish()

    def leave_to_parent(self) -> None:
        pass


def _end_job(job: object, processes: list[subprocess.Popen[bytes]], marker: IO[bytes], folder: Path) -> None:
    _kernel32.CloseHandle(job)
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_DIE)
    marker.close()
    _remove_unless_in_use(folder)


def _remove_unless_in_use(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / _MARKER).unlink()
        shutil.rmtree(folder, ignore_errors=True)
        (folder / _MARKER).touch()  # which fails if the folder has gone


@functools.cache
def _sweep(parent: Path) -> None:
    for folder in parent.glob("qcc-*"):
        _remove_unless_in_use(folder)


class Windows(System):
    linking = PE
    compilers = ("ziglang", "gcc", "clang")  # a clang is most often one for MSVC, which does not serve
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)

    def _machine(self) -> str:
        # Not `platform.machine()`, which gives the CPU's, even where it emulates this process's.
        return sysconfig.get_platform().removeprefix("win-")

    def identity(self) -> object:
        return sysconfig.get_platform()

    def at_fork(self, **handlers: Callable[[], object]) -> None:
        pass

    def split_command(self, command: str) -> list[str]:
        words = shlex.shlex(command, posix=True)
        words.whitespace_split, words.quotes, words.escape, words.commenters = True, '"', "", ""
        return list(words)

    def janitor(self, folder: Path) -> Janitor:
        return _Job(folder)

    def sleep_while_running(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)

    def is_private(self, status: os.stat_result) -> bool:
        return True  # access lists are not read; the default cache lies in the user's own profile

    def lock_folder(self, folder: Path, is_writer: bool) -> AbstractContextManager[object]:
        import filelock  # late, since it is slow to import

        # A folder cannot be locked itself, and may be read-only.
        name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()
        return filelock.FileLock(Path(tempfile.gettempdir(), f"qcc.{name[:32]}.lock"))

    def physical_memory(self) -> tuple[int, int]:
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its size
        _checked(_kernel32.GlobalMemoryStatusEx(status))
        return status[2], status[1]

    def unload(self, library: ctypes.CDLL) -> None:
        _kernel32.FreeLibrary(wintypes.HMODULE(library._handle))
        _remove_unless_in_use(Path(library._name).parent)

    def forbid_access(self, address: int, size: int) -> None:
        pages, before = (ctypes.c_void_p(address), ctypes.c_size_t(size)), wintypes.DWORD()
        _checked(_kernel32.VirtualProtect(*pages, _PAGE_NOACCESS, ctypes.byref(before)))

    def float_mode(self) -> Any:
        return _control87(0, 0)

    def set_float_mode(self, mode: Any = None) -> None:
        _control87(_TRAPS if mode is None else mode, _TRAPS | _ROUNDING | _SUBNORMALS)
