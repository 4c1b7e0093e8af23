"""The most that this machine does in a second, measured on the pool and with the instructions of kernels."""

from __future__ import annotations

import functools
import time
from pathlib import Path

import numpy as np

from qcc.codegen.library import definitions_for
from qcc.codegen.prelude import preamble
from qcc.codegen.targets import Target
from qcc.jit import native
from qcc.jit.library import Library, foreign
from qcc.jit.targets import choose_target
from qcc.jit.toolchain import find_compiler

_FLOAT_STEPS = {"fused": "vec_fma(a, b, sum)", "apart": "sum * a + b"}
_POOL_TYPE = "void(*)(void *, uintptr_t, void *, int64_t, int64_t)"
_PART_STEP = 512
_ROUNDS, _ROUND_SECONDS = 12, 0.004


class Limits:
    """Each rate is for all the threads together, and is the best of a dozen rounds.

    A multiplication and an addition are an operation each. `None` is the best target, or all usable CPUs.
    """

    def __init__(self, target: str | None = None, threads: int | None = None) -> None:
        self.target = choose_target(target)
        self.threads = threads or native.usable_cpus()
        self._known: dict[tuple[str, int], float] = {}

    @property
    def beyond_caches(self) -> int:
        """A size in bytes that the threads' caches do not hold."""
        return max(512 << 20, self.threads * (32 << 20))

    def read_rate(self, size: int | None = None) -> float:
        """Bytes a second, when the same `size` bytes are read again and again. By default, from memory."""
        return max(self._memory_rate(probe, size) for probe in ("read_one_stream", "read_four_streams"))

    def copy_rate(self, size: int | None = None) -> float:
        """Bytes read and written in a second, when one half of `size` bytes is copied to the other."""
        return self._memory_rate("copy_half", size)

    def float_rate(self) -> float:
        """`f32` operations a second."""
        return max(self._peak(name, 1) for name in _FLOAT_STEPS)

    def dot_rates(self) -> dict[str, float]:
        """Integer operations a second, for each of the target's dot instructions."""
        return {dot.name: self._peak(dot.name, dot.group) for dot in self.target.machine.dots}

    def _peak(self, name: str, products: int) -> float:
        probe = f"peak_{name}"
        if (probe, 0) not in self._known:
            operations = 2 * products * self.target.machine.lanes * _chains(self.target) * self.threads
            self._known[probe, 0] = operations * self._repeats_a_second(probe, 0, 0)
        return self._known[probe, 0]

    def _memory_rate(self, probe: str, size: int | None) -> float:
        size = self.beyond_caches if size is None else min(size, self.beyond_caches)
        part = max(size // self.threads // _PART_STEP, 1) * _PART_STEP
        if (probe, part) not in self._known:
            memory = np.frombuffer(native.result_buffer(part * self.threads), np.uint8)
            memory.fill(1)
            repeats = self._repeats_a_second(probe, memory.ctypes.data, part)
            self._known[probe, part] = memory.size * repeats
        return self._known[probe, part]

    def _repeats_a_second(self, probe: str, address: int, part: int) -> float:
        ffi = foreign()[0]
        run_tasks = native.runtime().function("qcc_parallel_for", _POOL_TYPE)
        task = _probes(self.target).address(probe)

        def seconds(repeats: int) -> float:
            job = ffi.new("int64_t[]", [address, part, repeats])
            start = time.perf_counter()
            run_tasks(ffi.NULL, task, job, self.threads, self.threads)
            return time.perf_counter() - start

        repeats = 1
        while min(seconds(repeats), seconds(repeats)) < _ROUND_SECONDS / 2:
            repeats *= 4
        return repeats / min(seconds(repeats) for _ in range(_ROUNDS))


def _chains(target: Target) -> int:
    """Enough to hide an instruction's latency, and few enough to stay in registers."""
    return target.machine.registers * 3 // 4


@functools.cache
def _probes(target: Target) -> Library:
    steps = [(name, "f32", step) for name, step in _FLOAT_STEPS.items()]
    steps += [(dot.name, "i32", f"vec_{dot.name}(sum, a, b)") for dot in target.machine.dots]
    peaks = [f"PEAK(peak_{name}, vec_{type_}, vec_splat_{type_}, {step})" for name, type_, step in steps]
    loops = Path(__file__).with_name("probes.c").read_text("utf-8")
    code = "\n".join([f"#define CHAINS {_chains(target)}", loops, *peaks])
    source = "\n".join([preamble(), definitions_for(code, target), code, ""])
    return Library(find_compiler().build_library(source, target.flags))
