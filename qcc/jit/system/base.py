"""What qcc asks of an operating system, where the standard library has no one way to ask."""

from __future__ import annotations

import ctypes
import errno
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


class Linking(NamedTuple):
    """How a shared library is named and linked."""

    prefix: str
    suffix: str
    runtime_flags: tuple[str, ...]  # for one that holds the runtime
    naming_flags: tuple[str, ...] = ()  # for one that programs link with; `{}` is the name of its file


# The pool's threads outlive a `dlclose`. On the other two, the runtime keeps itself loaded.
ELF = Linking("lib", ".so", ("-pthread",), ("-Wl,-soname,{}", "-Wl,-z,nodelete"))
MACH_O = Linking("lib", ".dylib", ("-pthread",), ("-Wl,-install_name,@rpath/{}",))
PE = Linking("", ".dll", ("-static",))  # or gcc's own DLLs would have to be found


class Janitor(ABC):
    """Sees to it that neither a folder nor the processes that work in it remain, however this one ends."""

    @abstractmethod
    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Starts a process, with the options of `Popen`."""

    @abstractmethod
    def finish(self) -> None:
        """Stops the processes and removes the folder. So does the loss of this object."""

    @abstractmethod
    def leave_to_parent(self) -> None:
        """Lets go, in a forked child."""


class System(ABC):
    linking: Linking
    compilers: tuple[str, ...]  # in the order in which they are looked for
    stop_signals: tuple[int, ...]  # those that ask a process to end
    nonblocking = 0  # a flag of `os.open`, without which a named pipe would wait for a writer
    can_fork = False

    @property
    def architecture(self) -> str:
        """That of this process, as Linux names it."""
        name = self._machine().lower()
        return _ARCHITECTURES.get(name, name)

    @abstractmethod
    def _machine(self) -> str: ...

    @abstractmethod
    def identity(self) -> object:
        """Differs between systems that cannot load each other's libraries."""

    # Processes.

    def usable_cpus(self) -> int:
        return os.cpu_count() or 1

    @abstractmethod
    def at_fork(self, **handlers: Callable[[], object]) -> None:
        """Takes the arguments of `os.register_at_fork`."""

    @abstractmethod
    def split_command(self, command: str) -> list[str]:
        """Splits a command line into words, or raises `ValueError`."""

    @abstractmethod
    def janitor(self, folder: Path) -> Janitor:
        """Makes the folder, for this user alone."""

    @abstractmethod
    def sleep_while_running(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        """Returns as soon as the process has ended, or earlier."""

    # Files.

    @abstractmethod
    def is_private(self, status: os.stat_result) -> bool:
        """Tells whether only this user, or the administrator, can have written a file."""

    @abstractmethod
    def lock_folder(self, folder: Path, is_writer: bool) -> AbstractContextManager[object]:
        """Keeps out other writers, and a writer keeps out readers too. It may raise `OSError`."""

    # Libraries and memory.

    def file_in_memory(self, content: bytes) -> AbstractContextManager[str]:
        """Gives a path that the loader has never seen, or raises `OSError`."""
        raise OSError(errno.ENOSYS, "this system has no files in memory")

    @abstractmethod
    def unload(self, library: ctypes.CDLL) -> None: ...

    @abstractmethod
    def forbid_access(self, address: int, size: int) -> None:
        """Makes guard pages."""

    @abstractmethod
    def physical_memory(self) -> tuple[int, int]:
        """Gives the machine's free bytes, or all where the system does not tell, and then all of them."""

    # The calling thread's floating-point mode.

    @abstractmethod
    def float_mode(self) -> Any: ...

    @abstractmethod
    def set_float_mode(self, mode: Any = None) -> None:
        """`None` rounds to nearest, keeps subnormals, and traps nothing."""
