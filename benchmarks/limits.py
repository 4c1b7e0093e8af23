"""The time in which this machine could do a row's work at best, as a peer that cannot be beaten."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from benchmarks.results import Comparison, Entry
from benchmarks.rows import Setting
from benchmarks.timing import Gauge

if TYPE_CHECKING:
    from qcc.bench.limits import Limits


class Limit(NamedTuple):
    """It is measured anew in each round, since a shared machine's limits change from second to second."""

    share: float | None
    gauge: Gauge
    name: Callable[[float], str]  # for what the gauge gave


def limit(factor: float | None, name: str, value: float) -> Comparison:
    return Comparison(factor, [Entry(name, value, agreement="exempt")])


def memory_read(share: float | None, nbytes: int, setting: Setting) -> Limit:
    limits = _limits(setting.threads)
    return Limit(share, lambda: nbytes / limits.afresh().read_rate(), _rate("memory", nbytes, "GB"))


def memory_traffic(share: float, nbytes: float, setting: Setting) -> Limit:
    """Limits the bytes read and written by the higher of the rates of reading and of copying."""
    limits = _limits(setting.threads)
    return Limit(
        share,
        lambda: nbytes / max(limits.afresh().read_rate(), limits.copy_rate()),
        _rate("memory", nbytes, "GB"),
    )


def integer_peak(share: float, operations: int, setting: Setting) -> Limit:
    """Takes the peak of the fastest instruction whose sums are exact for any int8 values."""
    limits = _limits(setting.threads)
    exact = (dot for dot in limits.target.machine.dots if not dot.widen and dot.b[1] - dot.b[0] >= 255)
    name = max((dot.name for dot in exact), key=limits.dot_rate)
    return Limit(share, lambda: operations / limits.afresh().dot_rate(name), _rate(name, operations, "Gop"))


def peak_gain(share: float, setting: Setting) -> Limit:
    """Limits the time, on all threads, of work that takes one thread a second."""
    one, every = _limits(1), _limits(setting.threads)
    return Limit(
        share,
        lambda: one.afresh().float_rate() / every.afresh().float_rate(),
        lambda seconds: f"the peak's gain, {1 / seconds:.2f}",
    )


def _rate(name: str, amount: float, unit: str) -> Callable[[float], str]:
    return lambda seconds: f"{name}, {amount / seconds / 1e9:.0f} {unit}/s"


def _limits(threads: int) -> "Limits":
    from qcc.bench.limits import Limits  # late, or a cold compile would find the back end loaded

    return Limits(os.environ.get("QCC_TARGET"), threads)
