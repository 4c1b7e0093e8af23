"""A hostile `qcc_context`: guarded and poisoned workspace, odd caches, and tasks in any order."""

from __future__ import annotations

from random import Random
from typing import Any

from qcc.fuzz.arena import Arena, Region
from qcc.jit import native
from qcc.jit.library import foreign

# The words of a `qcc_context`.
_THREADS, _L1_BYTES, _L2_BYTES, _PARALLEL_FOR, _ALLOCATE, _RELEASE = range(6)
_CACHES = ((1, 1), (1, 1), (1 << 14, 1 << 16), (1 << 14, 1 << 18), (3 << 14, 5 << 18), (1 << 20, 1 << 26))
_THREAD_COUNTS = (2, 2, 3, 4, 7, 16, 64)
_MOST_REAL_THREADS = 4
_LARGEST_WORKSPACE = 1 << 30


class Host:
    """What a kernel did wrong to it is in `complaints`."""

    def __init__(self, arena: Arena) -> None:
        self.context = native.Context(1)
        self.complaints: list[str] = []
        self.parallel_phases = 0
        self._arena = arena
        self._random = Random(0)
        self._held: dict[int, Region] = {}
        self._pool = self.context.pointer[_PARALLEL_FOR]
        ffi = foreign()[0]
        task = "void(*)(void *, int64_t, int64_t)"
        self._callbacks = [
            ffi.callback(f"void(void *, {task}, void *, int64_t, int64_t)", self._run_shuffled),
            ffi.callback("uintptr_t(void *, size_t)", self._allocate),
            ffi.callback("void(void *, uintptr_t)", lambda _, address: self.release(address)),
        ]
        self._shuffled, *memory = (int(ffi.cast("uintptr_t", callback)) for callback in self._callbacks)
        self.context.pointer[_ALLOCATE], self.context.pointer[_RELEASE] = memory

    def configure(self, random: Random, is_threaded: bool) -> str:
        """Draws the settings of the next call, and describes them."""
        self._random = random
        threads = random.choice(_THREAD_COUNTS) if is_threaded else 1
        # Real threads show races; one thread that takes the tasks in any order shows the rest, every time.
        is_real = 1 < threads <= _MOST_REAL_THREADS and random.random() < 0.25
        l1_bytes, l2_bytes = random.choice(_CACHES)
        words = self.context.pointer
        words[_THREADS], words[_L1_BYTES], words[_L2_BYTES] = threads, l1_bytes, l2_bytes
        words[_PARALLEL_FOR] = self._pool if is_real else self._shuffled
        manner = "1 thread" if threads == 1 else f"{threads} {'real' if is_real else 'simulated'} threads"
        return f"{manner}, caches of {l1_bytes} and {l2_bytes} bytes"

    def check_released(self) -> None:
        for address in list(self._held):
            self.complaints.append("it did not release its workspace")
            self.release(address)

    def _run_shuffled(self, _: object, run: Any, closure: Any, count: int, workers: int) -> None:
        self.parallel_phases += 1
        if not 2 <= workers <= self.context.pointer[_THREADS]:
            self.complaints.append(f"it asked for {workers} workers")
        tasks = list(range(count))
        self._random.shuffle(tasks)
        for task in tasks:
            run(closure, task, int(self._random.random() * workers))

    def _allocate(self, _: object, size: int) -> int:
        if size > _LARGEST_WORKSPACE:
            return 0
        region = self._arena.take(-(-max(size, 1) // 64) * 64, self._random)
        self._held[region.address] = region
        return region.address

    def release(self, address: int) -> None:
        region = self._held.pop(address, None)
        if region is not None:
            if not region.is_margin_intact():
                self.complaints.append("it wrote outside its workspace")
            self._arena.give_back(region)
        elif address:
            self.complaints.append("it released memory that it did not hold")
