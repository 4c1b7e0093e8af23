"""The time in which this machine could do a row's work at best, as a peer that cannot be beaten."""

import os

from benchmarks import machine
from benchmarks.results import Comparison, Entry
from benchmarks.rows import Setting
from qcc.bench.limits import Limits


def memory_read(share: float | None, nbytes: int, setting: Setting) -> Comparison:
    rate = _limits(setting.threads).read_rate(machine.beyond_caches())
    return limit(share, f"memory, {rate / 1e9:.0f} GB/s", nbytes / rate)


def integer_peak(share: float, operations: int, setting: Setting) -> Comparison:
    name, rate = fastest_dot(setting.threads)
    return limit(share, f"{name}, {rate / 1e9:.0f} Gop/s", operations / rate)


def fastest_dot(threads: int) -> tuple[str, float]:
    """The name of the target's fastest integer instruction, and its operations a second."""
    rates = _limits(threads).dot_rates()
    if not rates:
        raise ValueError("this target has no dot instruction")
    return max(rates.items(), key=lambda pair: pair[1])


def limit(factor: float | None, name: str, value: float) -> Comparison:
    return Comparison(factor, [Entry(name, value, agreement="limit")])


def _limits(threads: int) -> Limits:
    """A new one for each row, since a shared machine's speed drifts."""
    return Limits(os.environ.get("QCC_TARGET"), threads)
