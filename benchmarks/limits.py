"""The time in which this machine could do a row's work at best, as a peer that cannot be beaten."""

import os
from typing import TYPE_CHECKING

from benchmarks.results import Comparison, Entry
from benchmarks.rows import Setting

if TYPE_CHECKING:
    from qcc.bench.limits import Limits


def limit(factor: float | None, name: str, value: float) -> Comparison:
    return Comparison(factor, [Entry(name, value, agreement="exempt")])


def memory_read(share: float | None, nbytes: int, setting: Setting) -> Comparison:
    rate = _limits(setting.threads).read_rate()
    return limit(share, f"memory, {rate / 1e9:.0f} GB/s", nbytes / rate)


def memory_traffic(share: float, nbytes: float, setting: Setting) -> Comparison:
    """For bytes read and written, at the higher of the rates of reading and of copying."""
    limits = _limits(setting.threads)
    rate = max(limits.read_rate(), limits.copy_rate())
    return limit(share, f"memory, {rate / 1e9:.0f} GB/s", nbytes / rate)


def integer_peak(share: float, operations: int, setting: Setting) -> Comparison:
    """Of the fastest instruction whose sums are exact for any int8 values."""
    limits = _limits(setting.threads)
    rates = limits.dot_rates()
    exact = (dot for dot in limits.target.machine.dots if not dot.widen and dot.b[1] - dot.b[0] >= 255)
    rate, name = max((rates[dot.name], dot.name) for dot in exact)
    return limit(share, f"{name}, {rate / 1e9:.0f} Gop/s", operations / rate)


def peak_gain(setting: Setting) -> float:
    """The peak of all the threads over that of one."""
    return _limits(setting.threads).float_rate() / _limits(1).float_rate()


def _limits(threads: int) -> "Limits":
    """A new one for each row, since a shared machine's speed drifts."""
    from qcc.bench.limits import Limits  # late, or a cold compile would find the back end loaded

    return Limits(os.environ.get("QCC_TARGET"), threads)
