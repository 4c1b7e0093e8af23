"""Timing an op as Python calls it, beside the least time that this machine's limits allow."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from qcc.bench.inputs import ordinary_codes
from qcc.bench.limits import Limits
from qcc.bench.sizes import choose_sizes
from qcc.bench.work import Work, count_work
from qcc.ir.errors import ArgumentError, BoundsError
from qcc.ir.storage import pack
from qcc.jit.call import is_array
from qcc.jit.kernels import Kernels, Request
from qcc.jit.locks import compiler_lock
from qcc.jit.module import Module
from qcc.passes.pipeline import compile_op

_LEAST_SAMPLES = 5
_SAMPLE_SECONDS = 0.0002  # shorter calls are timed in batches, which hides the clock's own cost
_WARM_UP_SHARE = 0.25


class Measurement(NamedTuple):
    title: str
    sizes: Mapping[str, int]
    seconds: float  # the median call
    work: Work
    instruction: str | None  # the quickest dot instruction in the kernel
    memory_seconds: float  # to move its bytes, from the level of cache that holds that many
    compute_seconds: float  # to do its operations at the peak rates

    @property
    def limit(self) -> str:
        return "memory" if self.memory_seconds >= self.compute_seconds else "compute"

    @property
    def share(self) -> float:
        return max(self.memory_seconds, self.compute_seconds) / self.seconds


def measure(
    title: str, kernels: Kernels, request: Request, given: Mapping[str, int], limits: Limits, seconds: float
) -> Measurement:
    op, chosen = kernels.op(request.instance), request.specialization
    with compiler_lock():
        sizes = choose_sizes(op, given)
        attempts = ordinary_codes(op, sizes)
        features = compile_op(op, limits.target.machine, chosen).features()
    for codes in attempts:
        arguments = {t.name: pack(t.type, codes[t.name]) for t in op.params if t.name not in chosen.omitted}
        # As numbers, since that is how most scalars are passed.
        scalars = [t.name for t in op.params if not is_array(t) and arguments[t.name].dtype.kind in "if"]
        arguments |= {name: arguments[name].item() for name in scalars}
        try:
            call = _prepared_call(kernels, request, arguments)
            break
        except BoundsError as error:
            last_error = error
    else:
        raise ArgumentError(f"{last_error}; choose other sizes, or fix an integer parameter with --size")
    median = _median_seconds(call, seconds)
    with compiler_lock():
        work = count_work(op, codes, sizes, chosen.bound, chosen.omitted)
    rates = limits.dot_rates()
    instruction = max(rates.keys() & features, key=rates.__getitem__, default=None)
    floors = _memory_seconds(work, limits), _compute_seconds(work, instruction, limits)
    return Measurement(title, sizes, median, work, instruction, *floors)


def _prepared_call(kernels: Kernels, request: Request, arguments: dict[str, Any]) -> Callable[[], object]:
    fixed = {name: arguments.pop(name) for name in request.specialization.bound}
    fixed |= dict.fromkeys(request.specialization.omitted)
    operator = Module(kernels)[request.instance.op_name].bind(**fixed, **dict(request.instance.statics))
    values = list(arguments.values())
    operator(*values)
    return lambda: operator(*values)


def _median_seconds(call: Callable[[], object], budget: float) -> float:
    def sample(batch: int, seconds: float, least: int) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < deadline:
            start = time.perf_counter()
            for _ in range(batch):
                call()
            times.append((time.perf_counter() - start) / batch)
        return times

    quickest = min(sample(1, budget * _WARM_UP_SHARE, 1))
    batch = max(1, int(_SAMPLE_SECONDS / max(quickest, 1e-7)))
    return statistics.median(sample(batch, budget * (1 - _WARM_UP_SHARE), _LEAST_SAMPLES))


def _memory_seconds(work: Work, limits: Limits) -> float:
    """Gives the least time to move the bytes. A core may read and write at once, as a copy does."""
    read_rate = limits.read_rate(work.bytes)
    return max(work.read / read_rate, work.bytes / max(read_rate, limits.copy_rate(work.bytes)))


def _compute_seconds(work: Work, instruction: str | None, limits: Limits) -> float:
    if instruction is None:
        return work.operations / limits.float_rate()
    products = work.integer_products or work.other  # or floats, which the instruction also takes
    return products / limits.dot_rates()[instruction] + (work.operations - products) / limits.float_rate()
