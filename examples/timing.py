"""Timing a call, for the examples."""

import statistics
import time
from collections.abc import Callable


def median_seconds(call: Callable[[], object], budget: float = 0.25) -> float:
    """Gives the median of at least three calls, and as many more as fit in `budget` seconds."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(ours: Callable[[], object], numpys: Callable[[], object]) -> str:
    time.sleep(0.15)  # BLAS threads spin for a while after their last job
    first, second = median_seconds(ours), median_seconds(numpys)
    ratio = second / first
    return f"{first * 1e6:,.1f} us; NumPy in f32 takes {second * 1e6:,.1f} us, {ratio:.1f} times as long"
