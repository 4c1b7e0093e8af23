"""Timing in short interleaved rounds, so that every contestant meets the same noise."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter

Call = Callable[[], object]

LEAST_ROUNDS = 5
_TRIAL_ROUNDS = 3
_HOPELESS_FACTOR = 2.0
_WARM_UP_SECONDS = 0.005
_TURN_SECONDS = 0.015
_LONG_CALL_SECONDS = 0.05  # warming up makes no difference to a call as long as this
_SAMPLE_SECONDS = 0.0001  # shorter calls are timed in batches, which hides the clock's own cost


def interleave(
    calls: Mapping[str, Call], seconds: float, rivals: Sequence[Sequence[str]] = ()
) -> dict[str, list[float]]:
    """Each call's seconds in each round. A call that is far behind the best of its `rivals` stops early."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    finished, deadline = 0, perf_counter() + seconds
    while order and (finished < LEAST_ROUNDS or perf_counter() < deadline):
        for name in order:
            wait_for_parked_threads()
            rounds[name].append(_take_turn(calls[name]))
        finished += 1
        order.append(order.pop(0))
        if finished == _TRIAL_ROUNDS:
            hopeless = {name for group in rivals for name in _far_behind(group, rounds)}
            order = [name for name in order if name not in hopeless]
    return rounds


def _far_behind(group: Sequence[str], rounds: Mapping[str, list[float]]) -> list[str]:
    """Those whose best round is well above another's worst."""
    bar = _HOPELESS_FACTOR * min((max(rounds[name]) for name in group), default=0.0)
    return [name for name in group if min(rounds[name]) > bar]


def _take_turn(call: Call) -> float:
    """The median time of a call, once it has woken its threads and refilled the caches."""
    warm_up = _sample(call, 1, _WARM_UP_SECONDS)
    if warm_up[0] > _LONG_CALL_SECONDS:
        return warm_up[0]
    batch = max(1, int(_SAMPLE_SECONDS / max(min(warm_up), 1e-7)))
    return statistics.median(_sample(call, batch, _TURN_SECONDS))


def _sample(call: Call, batch: int, seconds: float) -> list[float]:
    times: list[float] = []
    end = perf_counter()
    deadline = end + seconds
    while end < deadline:
        start = perf_counter()
        for _ in range(batch):
            call()
        end = perf_counter()
        times.append((end - start) / batch)
    return times


def summarise(rounds: Sequence[float]) -> tuple[float, float]:
    """The lower quartile, since noise only adds time; and how far above it the upper one is, as a share."""
    lower, _, upper = statistics.quantiles(rounds, n=4, method="inclusive")
    return lower, upper / lower - 1


def wait_for_parked_threads(timeout: float = 20.0) -> None:
    """A library's workers spin after its call, for 0.1 s or more, on cores that the next library needs."""
    deadline = time.monotonic() + timeout
    while _another_thread_runs():
        if time.monotonic() > deadline:
            raise TimeoutError(f"a library's threads still spin after {timeout:g} s")
        time.sleep(0.002)


def _another_thread_runs() -> bool:
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) != threading.get_native_id():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
                if (task / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"R":
                    return True
    return False
