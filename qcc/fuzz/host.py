"""A hostile `qcc_context`: guarded and poisoned workspace, odd caches, and tasks in any order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

from qcc.fuzz.arena import Arena, Region
from qcc.jit import native
from qcc.jit.library import Library, foreign

# The words of a `qcc_context`.
_THREADS, _L1_BYTES, _L2_BYTES, _PARALLEL_FOR, _ALLOCATE, _RELEASE = range(6)
_CACHES = (
    *((1, 1), (1, 1), (1 << 11, 1 << 14), (1 << 14, 1 << 16)),
    *((1 << 14, 1 << 18), (3 << 14, 5 << 18), (1 << 20, 1 << 26)),
)
_THREAD_COUNTS = (2, 2, 3, 4, 7, 16, 64)
_MOST_REAL_THREADS = 4
_LARGEST_WORKSPACE = 1 << 30


class Settings(NamedTuple):
    threads: int = 1
    l1_bytes: int = 1
    l2_bytes: int = 1
    is_real: bool = False

    def __str__(self) -> str:
        threads = f"{self.threads} {'real' if self.is_real else 'simulated'} threads"
        caches = f"caches of {self.l1_bytes} and {self.l2_bytes} bytes"
        return f"{threads if self.threads > 1 else '1 thread'}, {caches}"


class Host(ABC):
    """Calls the entries of one library. What a kernel did wrong to it is in `complaints`."""

    has_threads = True

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.settings = Settings()
        self.complaints: list[str] = []
        self.parallel_phases = 0
        self._random = Random(0)
        self._held: dict[int, Region] = {}

    @abstractmethod
    def enter(self, symbol: str, descriptors: Sequence[int], kept: list[int]) -> int:
        """Calls an entry, updates `kept`, and gives the status."""

    def configure(self, random: Random, is_threaded: bool) -> None:
        """Draws the settings of the next call."""
        self._random = random
        threads = random.choice(_THREAD_COUNTS) if is_threaded else 1
        # Real threads show races; one thread that takes the tasks in any order shows the rest, every time.
        is_real = 1 < threads <= _MOST_REAL_THREADS and random.random() < 0.25 and self.has_threads
        self.settings = Settings(threads, *random.choice(_CACHES), is_real)

    def shuffle(self, count: int, workers: int) -> list[tuple[int, int]]:
        """Gives each task of a phase with its worker, in a random order."""
        self.parallel_phases += 1
        if not 2 <= workers <= self.settings.threads:
            self.complaints.append(f"it asked for {workers} workers")
        tasks = list(range(count))
        self._random.shuffle(tasks)
        return [(task, int(self._random.random() * workers)) for task in tasks]

    def allocate(self, size: int) -> int:
        if not 0 <= size <= _LARGEST_WORKSPACE:
            return 0
        region = self.arena.take(-(-max(size, 1) // 64) * 64, self._random)
        self._held[region.address] = region
        return region.address

    def release(self, address: int) -> None:
        region = self._held.pop(address, None)
        if region is not None:
            if not region.is_margin_intact():
                self.complaints.append("it wrote outside its workspace")
            self.arena.give_back(region)
        elif address:
            self.complaints.append("it released memory that it did not hold")

    def check_released(self) -> None:
        for address in list(self._held):
            self.complaints.append("it did not release its workspace")
            self.release(address)


class NativeHost(Host):
    """Runs kernels in this process."""

    def __init__(self, image: bytes) -> None:
        super().__init__(Arena())
        self._library = Library(image)
        self._context = native.Context(1).pointer
        self._pool = self._context[_PARALLEL_FOR]
        ffi = foreign()
        task = "void(*)(void *, int64_t, int64_t)"
        self._callbacks = [
            ffi.callback(f"void(void *, {task}, void *, int64_t, int64_t)", self._run_shuffled),
            ffi.callback("uintptr_t(void *, size_t)", lambda _, size: self.allocate(size)),
            ffi.callback("void(void *, uintptr_t)", lambda _, address: self.release(address)),
        ]
        self._shuffled, *memory = (int(ffi.cast("uintptr_t", callback)) for callback in self._callbacks)
        self._context[_ALLOCATE], self._context[_RELEASE] = memory

    def enter(self, symbol: str, descriptors: Sequence[int], kept: list[int]) -> int:
        ffi, words = foreign(), self._context
        words[_THREADS], words[_L1_BYTES], words[_L2_BYTES], is_real = self.settings
        words[_PARALLEL_FOR] = self._pool if is_real else self._shuffled
        function = self._library.function(symbol, "int(*)(void *, void *, void *)")
        table = ffi.new("int64_t[]", kept)
        status = function(words, ffi.new("int64_t[]", descriptors), table)
        kept[:] = table
        return int(status)

    def _run_shuffled(self, _: object, run: Any, closure: Any, count: int, workers: int) -> None:
        for task, worker in self.shuffle(count, workers):
            run(closure, task, worker)
