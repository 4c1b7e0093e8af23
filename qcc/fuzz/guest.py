"""Running Arm kernels on another CPU, under qemu. guest.c is the other end."""

from __future__ import annotations

import mmap
import os
import shutil
import signal
import subprocess
from array import array
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from qcc.fuzz.arena import Arena, Slot
from qcc.fuzz.host import Host
from qcc.ir.errors import ToolchainError
from qcc.ir.resources import runtime_folder
from qcc.jit.scratch import scratch_folder
from qcc.jit.system import SYSTEM
from qcc.jit.toolchain import Compiler, named_compiler

ARCHITECTURE = "aarch64"
_TRIPLE = f"{ARCHITECTURE}-linux-gnu"
_EMULATOR, _GCC = f"qemu-{ARCHITECTURE}", f"{_TRIPLE}-gcc"
_ANSWER, _MAP, _CALL, _ALLOCATE, _RELEASE, _SHUFFLE = range(6)
_SYMBOL_BYTES = 64
_SLOWDOWN = 10


@cache
def is_available() -> bool:
    return SYSTEM.architecture != ARCHITECTURE and all(map(shutil.which, (_EMULATOR, _GCC)))


def cross_compiler(compiler: Compiler) -> Compiler:
    """Gives the counterpart of `compiler`. Clang borrows GCC's linker and libraries."""
    if any("clang" in Path(word).name for word in compiler.command):
        return Compiler((*compiler.command, f"--target={_TRIPLE}"))
    return named_compiler(_GCC)


def _gcc(*arguments: str, source: str = "") -> str:
    run = subprocess.run((_GCC, *arguments), input=source, capture_output=True, text=True)
    if run.returncode:
        raise ToolchainError(f"{_GCC} cannot build programs; is its C library installed?\n{run.stderr}")
    return run.stdout.strip()


@cache
def driver() -> tuple[bytes, Path]:
    """Gives the program made from guest.c, and the root of the libraries that it needs."""
    parts = (runtime_folder() / "qcc_abi.h", Path(__file__).with_suffix(".c"))
    with scratch_folder() as folder:
        source = "".join(part.read_text(encoding="utf-8") for part in parts)
        _gcc("-xc", "-", "-o", str(folder / "guest"), "-ldl", source=source)
        return (folder / "guest").read_bytes(), Path(_gcc("-print-file-name=libc.so.6")).resolve().parents[1]


def _file_in_memory(contents: bytes = b"") -> int:
    descriptor = os.memfd_create("qcc")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(contents)
    return descriptor


class GuestHost(Host):
    """If the guest dies, this process dies in the same way. The guest ends when this process does."""

    has_threads = False

    def __init__(self, image: bytes, seconds: float) -> None:
        super().__init__(Arena(self._shared_slot))
        self._microseconds = int(seconds * _SLOWDOWN * 1e6)
        program, root = driver()
        files = [_file_in_memory(contents) for contents in (program, image, b"")]
        self._memory = files[-1]
        paths = [f"/proc/self/fd/{file}" for file in files[:-1]]
        command = (_EMULATOR, "-cpu", "max", "-L", str(root), *paths, str(self._memory))
        self._guest = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=files)

    def enter(self, symbol: str, descriptors: Sequence[int], kept: list[int]) -> int:
        name = array("q", symbol.encode().ljust(_SYMBOL_BYTES, b"\0"))
        self._send(_CALL, *self.settings[:3], self._microseconds, *name, len(kept), *kept, *descriptors)
        while True:
            kind, *words = self._receive()
            if kind == _ALLOCATE:
                self._send(_ANSWER, self.allocate(*words))
            elif kind == _RELEASE:
                self.release(*words)
            elif kind == _SHUFFLE:
                self._send(_ANSWER, *(word for pair in self.shuffle(*words) for word in pair))
            else:
                status, *kept[:] = words
                return status

    def _shared_slot(self, size: int) -> Slot:
        offset = os.fstat(self._memory).st_size
        os.ftruncate(self._memory, offset + size)
        self._send(_MAP, offset, size)
        return Slot(np.frombuffer(mmap.mmap(self._memory, size, offset=offset), np.uint8), self._receive()[1])

    def _send(self, *words: int) -> None:
        assert self._guest.stdin
        self._guest.stdin.write(array("q", (len(words), *words)))
        self._guest.stdin.flush()

    def _receive(self) -> Sequence[int]:
        assert self._guest.stdout
        if count := array("q", self._guest.stdout.read(8)):
            return array("q", self._guest.stdout.read(8 * count[0]))
        status = self._guest.wait()
        if status < 0:
            signal.raise_signal(-status)
        os._exit(abs(status))
