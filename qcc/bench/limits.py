"""The most that this machine does in a second, measured on the pool and with the instructions of kernels."""

from __future__ import annotations

import contextlib
import functools
import itertools
import platform
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qcc.codegen.library import definitions_for
from qcc.codegen.prelude import preamble
from qcc.codegen.targets import Target
from qcc.jit import native
from qcc.jit.library import Library, foreign
from qcc.jit.targets import choose_target
from qcc.jit.toolchain import find_compiler


class _Step(NamedTuple):
    type: str  # of `sum`, `a` and `b`
    code: str
    products: int = 1  # in a lane


_FLOAT_STEPS = {"fused": _Step("f32", "vec_fma(a, b, sum)"), "apart": _Step("f32", "sum * a + b")}
_OPTIONAL_STEPS = {"vdpbf16ps": _Step("f32", "vec_vdpbf16ps(sum, (vec_i32)a, (vec_i32)b)", 2)}
_POOL_TYPE = "void(*)(void *, uintptr_t, void *, int64_t, int64_t)"
_PART_STEP = 512
# Rounds are short, so that some escape whatever else the machine is doing.
_ROUNDS, _ROUND_SECONDS = 64, 0.001
_WINDOWS = 32  # of the memory beyond the caches, one for each round in turn


class Limits:
    """Each rate is for all the threads together, and is the best of many rounds.

    A multiplication and an addition are an operation each. `None` is the best target, or the default threads.
    """

    def __init__(self, target: str | None = None, threads: int | None = None) -> None:
        self.target = choose_target(target)
        self.threads = native.Context(threads).threads
        self._known: dict[object, float] = {}
        self._memory = np.empty(0, np.uint8)

    def afresh(self) -> Limits:
        """Forgets the rates, so that they are measured again."""
        self._known.clear()
        return self

    @property
    def beyond_caches(self) -> int:
        """Gives a size in bytes that the threads' caches do not hold."""
        return max(512 << 20, self.threads * (32 << 20))

    def read_rate(self, size: int | None = None) -> float:
        """Gives the bytes a second when `size` bytes are read again and again, by default from memory."""
        return max(self._memory_rate(probe, size) for probe in ("read_one_stream", "read_four_streams"))

    def copy_rate(self, size: int | None = None) -> float:
        """Gives the bytes read and written a second, when half of `size` bytes is copied to the rest."""
        return self._memory_rate("copy_half", size)

    def float_rate(self) -> float:
        """Gives the `f32` operations a second."""
        return max(self.dot_rate(name) for name in _FLOAT_STEPS)

    def dot_rates(self) -> dict[str, float]:
        """Gives the operations a second of each of the target's dot instructions."""
        return {name: self.dot_rate(name) for name in _steps(self.target) if name not in _FLOAT_STEPS}

    def peak_rates(self) -> dict[str, float]:
        return {"f32": self.float_rate(), **self.dot_rates()}

    def dot_rate(self, name: str) -> float:
        if name not in self._known:
            lanes = self.target.machine.lanes * _chains(self.target) * self.threads
            operations = 2 * _steps(self.target)[name].products * lanes
            self._known[name] = operations * self._repeats_a_second(f"peak_{name}")
        return self._known[name]

    def _memory_rate(self, probe: str, size: int | None) -> float:
        windows = _WINDOWS if size is None or size >= self.beyond_caches else 1
        window = size if size is not None and windows == 1 else self.beyond_caches // windows
        part = max(window // self.threads // _PART_STEP, 1) * _PART_STEP
        key = probe, windows, part
        if key not in self._known:
            if len(self._memory) != windows * self.threads * part:
                self._memory = np.frombuffer(native.result_buffer(windows * self.threads * part), np.uint8)
                self._memory.fill(1)
            addresses = [row.ctypes.data for row in self._memory.reshape(windows, -1)]
            self._known[key] = self.threads * part * self._repeats_a_second(probe, addresses, part)
        return self._known[key]

    def _repeats_a_second(self, probe: str, addresses: Sequence[int] = (0,), part: int = 0) -> float:
        ffi, turns = foreign(), itertools.cycle(addresses)
        run_tasks = native.runtime().function("qcc_parallel_for", _POOL_TYPE)
        task = _probes(self.target).address(probe)

        def seconds(repeats: int) -> float:
            job = ffi.new("int64_t[]", [next(turns), part, repeats])
            start = time.perf_counter()
            run_tasks(ffi.NULL, task, job, self.threads, self.threads)
            return time.perf_counter() - start

        repeats = 1
        while len(addresses) == 1 and min(seconds(repeats) for _ in range(3)) < _ROUND_SECONDS / 2:
            repeats *= 2
        return repeats / min(seconds(repeats) for _ in range(_ROUNDS))


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(
            r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text("utf-8"), re.MULTILINE
        ):
            return found[1]
    return platform.processor() or platform.machine()


def _chains(target: Target) -> int:
    """Counts the sums that hide an instruction's latency, and still fit in registers."""
    return target.machine.registers * 3 // 4


def _steps(target: Target) -> dict[str, _Step]:
    machine = target.machine
    dots = {dot.name: _Step("i32", f"vec_{dot.name}(sum, a, b)", dot.group) for dot in machine.dots}
    return (
        _FLOAT_STEPS
        | dots
        | {name: step for name, step in _OPTIONAL_STEPS.items() if name in machine.intrinsics}
    )


@functools.cache
def _probes(target: Target) -> Library:
    steps = _steps(target).items()
    peaks = [
        f"PEAK(peak_{name}, vec_{step.type}, vec_splat_{step.type}, {step.code})" for name, step in steps
    ]
    loops = Path(__file__).with_name("probes.c").read_text("utf-8")
    code = "\n".join([f"#define CHAINS {_chains(target)}", loops, *peaks])
    source = "\n".join([preamble(), definitions_for(code, target), code, ""])
    return Library(find_compiler().build_library(source, target.flags))
