"""Timing in short interleaved rounds, so that every contestant meets the same noise."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from time import perf_counter, process_time
from typing import NamedTuple

from benchmarks import threads

Call = Callable[[], object]
Clock = Callable[[], float]
Gauge = Callable[[], float]  # times itself, and gives the seconds

_HOPELESS_FACTOR = 2.0
_OUTRUN_FACTOR, _OUTRUN_SECONDS = 10, 1.0
_DISTURBED_SHARE = 0.1
_WAKING_SECONDS = 0.005
_SETTLING_CALLS = 12  # a last-level cache takes about ten passes to let the new weights displace the old
_SAMPLE_SECONDS = 0.0002  # shorter calls are timed in batches, which hides the clock's own cost


class Pace(NamedTuple):
    least_rounds: int
    trial_rounds: int  # after these, a call that is far behind stops
    turn_seconds: float
    warm_up_seconds: float  # at most; it makes no difference to a call as long as this
    enough_seconds: float = math.inf  # two rounds that take so long need no third


THOROUGH, BRIEF = Pace(5, 3, 0.015, 0.05), Pace(3, 1, 0.005, 0.015, 1.0)


class Round(NamedTuple):
    seconds: float
    is_disturbed: bool = False  # its threads had to wait for a core


def interleave(
    calls: Mapping[str, Call],
    seconds: float,
    rivals: Sequence[Sequence[str]] = (),
    is_threaded: bool = False,
    pace: Pace = THOROUGH,
    gauges: Mapping[str, Gauge] = {},
) -> dict[str, list[Round]]:
    """Times each call in each round. A call that is far behind the best of its `rivals` stops early.

    So does a long one that is too far behind the quickest call for noise to matter.
    """
    rounds: dict[str, list[Round]] = {name: [] for name in (*calls, *gauges)}
    # For one thread, CPU time is the time on an idle machine, even on a busy one.
    clock = perf_counter if is_threaded else process_time
    order = list(rounds)
    finished, least_rounds, start = 0, pace.least_rounds, perf_counter()
    while order and (finished < least_rounds or perf_counter() < start + seconds):
        for name in order:
            # For each turn, since a library may set its own affinities.
            with threads.caller_apart() if is_threaded else nullcontext():
                rounds[name].append(
                    _take_turn(gauges.get(name) or partial(warm_median, calls[name], clock, pace))
                )
        finished += 1
        if perf_counter() - start > pace.enough_seconds:
            least_rounds = 2
        order.append(order.pop(0))
        if finished == 1 and calls:
            bar = max(_OUTRUN_FACTOR * min(rounds[name][0].seconds for name in calls), _OUTRUN_SECONDS)
            order = [name for name in order if name in gauges or rounds[name][0].seconds <= bar]
        if finished == pace.trial_rounds:
            hopeless = {name for group in rivals for name in _far_behind(group, rounds)}
            order = [name for name in order if name not in hopeless]
    return rounds


def _far_behind(group: Sequence[str], rounds: Mapping[str, list[Round]]) -> list[str]:
    """Names the undisturbed calls whose best round is still well above another's worst."""
    bar = _HOPELESS_FACTOR * min((max(rounds[name]).seconds for name in group), default=0.0)
    return [name for name in group if min(rounds[name]).seconds > bar and not summarise(rounds[name])[2]]


def _take_turn(gauge: Gauge) -> Round:
    threads.wait_until_parked()
    start, waited = perf_counter(), threads.seconds_kept_waiting()
    seconds = gauge()
    waited = threads.seconds_kept_waiting() - waited
    return Round(seconds, waited > _DISTURBED_SHARE * (perf_counter() - start))


def warm_median(call: Call, clock: Clock, pace: Pace) -> float:
    """Gives the median time of a call, once it has woken its threads and refilled the caches."""
    warm_up = _sample(call, clock, 1, _WAKING_SECONDS)
    if warm_up[0] > pace.warm_up_seconds:
        return warm_up[0]
    while len(warm_up) < _SETTLING_CALLS and sum(warm_up) + warm_up[-1] < pace.warm_up_seconds:
        warm_up += _sample(call, clock, 1, _SAMPLE_SECONDS)
    batch = max(1, int(_SAMPLE_SECONDS / max(min(warm_up), 1e-7)))
    return statistics.median(_sample(call, clock, batch, pace.turn_seconds))


def _sample(call: Call, clock: Clock, batch: int, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while not times or perf_counter() < deadline:
        start = clock()
        for _ in range(batch):
            call()
        times.append((clock() - start) / batch)
    return times


def summarise(rounds: Sequence[Round]) -> tuple[float, float, bool]:
    """Gives the lower quartile (noise only adds time), the upper one's excess, and whether to doubt both."""
    if len(rounds) == 1:
        return rounds[0].seconds, 0.0, rounds[0].is_disturbed
    calm = [seconds for seconds, is_disturbed in rounds if not is_disturbed]
    times = calm if len(calm) > 1 else [seconds for seconds, _ in rounds]
    lower, _, upper = statistics.quantiles(times, n=4, method="inclusive")
    return lower, upper / lower - 1, times is not calm
