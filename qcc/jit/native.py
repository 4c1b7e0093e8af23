"""The C runtime, built on first use and cached like a kernel."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from qcc.codegen.prelude import FEWER_PASSES
from qcc.ir.errors import ToolchainError
from qcc.ir.resources import runtime_folder
from qcc.jit import cache
from qcc.jit.library import Library, foreign
from qcc.jit.locks import Lock
from qcc.jit.system import SYSTEM
from qcc.jit.toolchain import find_compiler

# All that qcc_runtime.h declares.
HOST_FILES = ("cpu.c", "pool.c", "memory.c", "context.c")
_ALL_FILES = (*HOST_FILES, "python/dispatch.c")
FLAGS = ("-std=c11", "-O1", *SYSTEM.linking.runtime_flags)
_QUICK_BUILD = f"""{FEWER_PASSES}\
#ifndef __clang__
/* The first call waits for this build. These take a sixth of its time, and do not make a call faster. */
#pragma GCC optimize("no-tree-dominator-opts", "no-tree-ch", "no-tree-loop-optimize", "no-tree-sra")
#pragma GCC optimize("no-move-loop-invariants", "no-if-conversion", "no-if-conversion2", "no-shrink-wrap")
#pragma GCC optimize("no-forward-propagate", "no-cprop-registers")
#endif
"""
_SECONDS_TO_ASK = 0.05
_CONTEXT_WORDS = 16
_OWN_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def amalgamate(names: Sequence[str]) -> str:
    """Joins files of the runtime into one source, with their own headers in place."""
    seen: set[Path] = set()

    def expand(path: Path) -> str:
        if path.resolve() in seen:
            return ""
        seen.add(path.resolve())
        return _OWN_INCLUDE.sub(lambda found: expand(path.parent / found[1]), path.read_text("utf-8"))

    return "".join(expand(runtime_folder() / name) for name in names)


def source() -> str:
    """Gives the whole runtime's C, to be built with `FLAGS`."""
    return amalgamate(_ALL_FILES)


class _Loaded(NamedTuple):
    library: Library
    is_current: bool  # else it is an older release's, and has only the frozen functions


@dataclass
class _Offered:
    """The builds of the runtime that compiled folders have brought."""

    current: bytes = b""
    older: bytes = b""


class _Part:
    """Some files of the runtime, as a library that is loaded when first wanted."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self._lock = Lock()
        self._loaded: _Loaded | None = None

    def loaded(self) -> _Loaded:
        if self._loaded is None:
            with self._lock.held():
                self._loaded = self._loaded or self._load()
        return self._loaded

    def is_built(self) -> bool:
        return bool(self._loaded or _offered.current or cache.read(self._key()))

    def _key(self) -> str:
        return cache.key("runtime", amalgamate(self._names), FLAGS)

    def _load(self) -> _Loaded:
        if _offered.current:
            return _Loaded(Library(_offered.current), True)
        try:
            return _Loaded(self._read_or_build(), True)
        except ToolchainError:
            if not _offered.older:
                raise
            return _Loaded(Library(_offered.older), False)

    def _read_or_build(self) -> Library:
        if found := cache.read(self._key()):
            with contextlib.suppress(ToolchainError):
                return Library(found.image)
        image = find_compiler().build_library(_QUICK_BUILD + amalgamate(self._names), FLAGS)
        library = Library(image)  # first, so that what cannot be loaded is not kept
        cache.write(self._key(), cache.Entry(None, image))
        return library


# Detection is apart, since nothing can be compiled until it has chosen the target.
_detection = _Part("cpu.c")
_runtime = _Part(*_ALL_FILES)
_offered = _Offered()


def runtime() -> Library:
    return _runtime.loaded().library


def is_current() -> bool:
    """Tells whether `runtime()` has more than the frozen functions."""
    return _runtime.loaded().is_current


def offer(image: bytes, is_current: bool) -> None:
    """Takes a build of `source()`, to save building. An older release's serves only if building fails."""
    if is_current:
        _offered.current = image
    else:
        _offered.older = image


@functools.cache
def build_in_background() -> None:
    """Builds the runtime beside the first program. A failure is left for its first use to report."""

    def start(step: Callable[[], object], seconds: float = 0) -> None:
        thread = threading.Thread(target=run, args=[step], name="qcc runtime", daemon=True)
        with contextlib.suppress(RuntimeError):
            thread.start()
            thread.join(seconds)

    def run(step: Callable[[], object]) -> None:
        with contextlib.suppress(ToolchainError):
            step()

    if not _runtime.is_built():
        # Both builds need the answer, which comes late if this thread holds the GIL meanwhile.
        start(lambda: find_compiler().dialect(), _SECONDS_TO_ASK)
        start(_runtime.loaded)
        start(_detection.loaded)


@functools.cache
def cpu_has(feature: str) -> bool:
    return bool(_detection.loaded().library.function("qcc_cpu_has", "int(*)(char *)")(feature.encode()))


def knows_all_features() -> bool:
    """Tells whether this release looks at the CPU. An older one denies the features added since."""
    return _detection.loaded().is_current


def usable_cpus() -> int:
    """Counts logical CPUs of every kind."""
    return int(runtime().function("qcc_usable_cpus", "int64_t(*)(void)")())


@functools.cache
def _result_allocator() -> Any:
    allocate = runtime().function("qcc_allocate_result", "void *(*)(size_t)")
    release = runtime().function("qcc_release_result", "void(*)(void *)")
    return foreign().new_allocator(allocate, release, should_clear_after_alloc=False)


def result_buffer(size: int) -> Any:
    """Allocates bytes that start on a cache line, and serve a later result once nothing refers to them."""
    return foreign().buffer(_result_allocator()("char[]", size))


class Context:
    """A `qcc_context`. `None` threads means one for each performance core; `lasting` is for `prepare`."""

    def __init__(self, threads: int | None = None, lasting: bool = False) -> None:
        ffi = foreign()
        self.pointer: Any = ffi.new("int64_t[]", _CONTEXT_WORDS)
        initialize = runtime().function("qcc_context_init", "void(*)(void *, int64_t, int)")
        initialize(self.pointer, threads or 0, lasting)
        self.address = int(ffi.cast("uintptr_t", self.pointer))
        self.threads: int = self.pointer[0]
