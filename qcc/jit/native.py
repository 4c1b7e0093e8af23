"""The C runtime, built on first use and cached like a kernel."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qcc.ir.errors import ToolchainError
from qcc.ir.resources import runtime_folder
from qcc.jit import cache
from qcc.jit.library import Library, foreign
from qcc.jit.locks import Lock
from qcc.jit.toolchain import find_compiler

# All that qcc_runtime.h declares.
HOST_FILES = ("quota.c", "cpu.c", "openmp.c", "pool.c", "memory.c", "context.c")
FLAGS = ("-std=c11", "-O1", "-pthread")
_CONTEXT_WORDS = 16
_OWN_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def amalgamate(names: Sequence[str]) -> str:
    """Files of the runtime as one source, with their own headers in place."""
    seen: set[Path] = set()

    def expand(path: Path) -> str:
        if path.resolve() in seen:
            return ""
        seen.add(path.resolve())
        return _OWN_INCLUDE.sub(lambda found: expand(path.parent / found[1]), path.read_text("utf-8"))

    return "".join(expand(runtime_folder() / name) for name in names)


class _Part:
    def __init__(self, *names: str) -> None:
        self._names = names
        self._lock = Lock()
        self._image: bytes | None = None
        self._library: Library | None = None

    @property
    def key(self) -> str:
        return cache.key("runtime", amalgamate(self._names), FLAGS)

    def image(self) -> bytes:
        with self._lock.held():
            if self._image is None:
                key = self.key
                entry = _offered.get(key) or cache.read(key)
                if entry is None:
                    entry = cache.Entry(None, find_compiler().build_library(amalgamate(self._names), FLAGS))
                    cache.write(key, entry)
                self._image = entry.image
            return self._image

    def library(self) -> Library:
        if self._library is None:
            foreign()  # takes the compiler's lock, which must not come after this one
            with self._lock.held():
                self._library = self._library or Library(self.image())
        return self._library


# Detection is apart, since nothing can be compiled until it has chosen the target.
_detection = _Part("cpu.c")
_runtime = _Part(*HOST_FILES, "python/dispatch.c")
_offered: dict[str, cache.Entry] = {}


def runtime() -> Library:
    return _runtime.library()


@functools.cache
def build_in_background() -> None:
    """Builds the runtime beside the first kernel. A failure is left for its first use to report."""

    def build() -> None:
        with contextlib.suppress(ToolchainError):
            _runtime.image()

    with contextlib.suppress(RuntimeError):
        threading.Thread(target=build, name="qcc runtime", daemon=True).start()


def images() -> dict[str, bytes]:
    """The runtime's libraries, for `offer` in a process that has no compiler."""
    return {part.key: part.image() for part in (_detection, _runtime)}


def offer(prebuilt: Mapping[str, bytes]) -> None:
    """Saves building. Images of another version or kind of system are never used."""
    _offered.update({key: cache.Entry(None, image) for key, image in prebuilt.items()})


@functools.cache
def cpu_has(feature: str) -> bool:
    return bool(_detection.library().function("qcc_cpu_has", "int(*)(char *)")(feature.encode()))


def usable_cpus() -> int:
    return int(runtime().function("qcc_usable_cpus", "int64_t(*)(void)")())


@functools.cache
def _result_allocator() -> Any:
    allocate = runtime().function("qcc_allocate_result", "void *(*)(size_t)")
    release = runtime().function("qcc_release_result", "void(*)(void *)")
    return foreign()[0].new_allocator(allocate, release, should_clear_after_alloc=False)


def result_buffer(size: int) -> Any:
    """Bytes that start on a cache line, and serve a later result once nothing refers to them."""
    return foreign()[0].buffer(_result_allocator()("char[]", size))


class Context:
    """A `qcc_context`. `None` threads means all usable CPUs; `lasting` is for `prepare`."""

    def __init__(self, threads: int | None = None, lasting: bool = False) -> None:
        ffi = foreign()[0]
        self.pointer: Any = ffi.new("int64_t[]", _CONTEXT_WORDS)
        initialize = runtime().function("qcc_context_init", "void(*)(void *, int64_t, int)")
        initialize(self.pointer, threads or 0, lasting)
        self.address = int(ffi.cast("uintptr_t", self.pointer))
        self.threads: int = self.pointer[0]
