"""Linux, macOS and the BSDs."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import itertools
import os
import select
import shlex
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from qcc.jit.system.base import ELF, MACH_O, Janitor, System

# The shell leads the process group, and waits on a pipe, which closes however this process ends.
# A dying compiler may write one more file, so the removal gets a second try.
_JANITOR = """
trap '' HUP INT TERM
read -r _
kill -TERM 0
rm -rf "$1" || rm -rf "$1"
kill -KILL 0
"""
_SECONDS_A_POLL = 0.002
_NO_ACCESS = 0
_FloatEnvironment = ctypes.c_uint64 * 16

_libc = ctypes.PyDLL(None, use_errno=True)
_serials = itertools.count(1)


class _Shell(Janitor):
    def __init__(self, folder: Path) -> None:
        reader, writer = os.pipe()
        self._pipe = open(writer, "wb", buffering=0)  # noqa: SIM115
        with open(reader, "rb") as orders:
            self._shell = subprocess.Popen(
                ("/bin/sh", "-c", _JANITOR, "qcc", folder),
                env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                stdin=orders,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # a session of its own would escape the caller's niceness
            )
        folder.mkdir(mode=0o700)

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, process_group=self._shell.pid, **options)

    def finish(self) -> None:
        # Closing alone would not do while a child that C code forked has the pipe too.
        with contextlib.suppress(OSError, ValueError), self._pipe:
            self._pipe.write(b"\n")
        self._shell.wait()

    def leave_to_parent(self) -> None:
        self._pipe.close()


class Posix(System):
    linking = ELF
    compilers: tuple[str, ...] = ("cc", "gcc", "clang", "ziglang")
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    nonblocking = os.O_NONBLOCK
    can_fork = True
    _default_environment_name = "__fe_dfl_env"

    def _machine(self) -> str:
        return os.uname().machine

    def identity(self) -> object:
        return sys.platform, self.architecture

    def at_fork(self, **handlers: Callable[[], object]) -> None:
        os.register_at_fork(**handlers)

    def split_command(self, command: str) -> list[str]:
        return shlex.split(command)

    def janitor(self, folder: Path) -> Janitor:
        return _Shell(folder)

    def sleep_while_running(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        # `wait` with a timeout polls ever more slowly, and would be up to 50 ms late.
        time.sleep(_SECONDS_A_POLL)

    def is_private(self, status: os.stat_result) -> bool:
        is_own_group = status.st_gid == os.getegid() == os.geteuid() != 0  # one of this user's alone
        shared = stat.S_IWOTH if is_own_group else stat.S_IWOTH | stat.S_IWGRP
        return status.st_uid in (os.geteuid(), 0) and not status.st_mode & shared

    @contextlib.contextmanager
    def lock_folder(self, folder: Path, is_writer: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX if is_writer else fcntl.LOCK_SH)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares the descriptor
            yield

    def physical_memory(self) -> tuple[int, int]:
        free = "SC_AVPHYS_PAGES" if "SC_AVPHYS_PAGES" in os.sysconf_names else "SC_PHYS_PAGES"
        page = os.sysconf("SC_PAGE_SIZE")
        return os.sysconf(free) * page, os.sysconf("SC_PHYS_PAGES") * page

    def unload(self, library: ctypes.CDLL) -> None:
        _libc.dlclose(ctypes.c_void_p(library._handle))

    def forbid_access(self, address: int, size: int) -> None:
        if _libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), _NO_ACCESS):
            raise OSError(ctypes.get_errno(), "cannot make a guard page")

    def float_mode(self) -> Any:
        mode = _FloatEnvironment()
        _libc.fegetenv(mode)
        return mode

    def set_float_mode(self, mode: Any = None) -> None:
        _libc.fesetenv(self._default_environment() if mode is None else mode)

    def _default_environment(self) -> object:
        """Gives what C calls `FE_DFL_ENV`."""
        return ctypes.byref(ctypes.c_char.in_dll(_libc, self._default_environment_name))


class MacOS(Posix):
    linking = MACH_O
    # Without Xcode's tools the others exist too, but only offer to install them.
    compilers = ("ziglang", "cc", "gcc", "clang")
    _default_environment_name = "_FE_DFL_ENV"


class Linux(Posix):
    def identity(self) -> object:
        try:
            return super().identity(), os.confstr("CS_GNU_LIBC_VERSION")
        except (ValueError, OSError):
            return super().identity()

    def usable_cpus(self) -> int:
        return len(os.sched_getaffinity(0))

    def sleep_while_running(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        try:
            handle, ending = os.pidfd_open(process.pid), select.poll()
        except (AttributeError, OSError):  # the kernel, or the one that Python was built for, is too old
            return super().sleep_while_running(process, seconds)
        try:
            ending.register(handle, select.POLLIN)
            ending.poll(seconds * 1000)
        finally:
            os.close(handle)

    @contextlib.contextmanager
    def file_in_memory(self, content: bytes) -> Iterator[str]:
        if not hasattr(os, "memfd_create"):
            raise OSError(errno.ENOSYS, "this Python was built for an older C library")
        with open(os.memfd_create("qcc"), "wb") as file:
            file.write(content)
            file.flush()
            # The loader knows a library by its path, and descriptors are reused: each gets a new spelling.
            detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_serials):b}")
            yield f"/proc/self/fd/{detour}{file.fileno()}"

    def _default_environment(self) -> object:
        return ctypes.c_void_p(-1)
