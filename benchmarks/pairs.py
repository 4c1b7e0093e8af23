"""Two processes, each with the qcc of its own checkout, that take turns on a row."""

import contextlib
import gc
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import qcc
from benchmarks import agreement, runner, threads, timing
from benchmarks.processes import process_in
from benchmarks.results import describe_error
from benchmarks.rows import Row, Setting

_PACE = timing.Pace(least_rounds=4, trial_rounds=0, turn_seconds=0.004, warm_up_seconds=0.008)
_ENOUGH_SECONDS = 1.0  # two rounds that take so long need no more

# In a worker: takes a turn on the current row, and gives its measurement and its result's digest.
_turn: Callable[[], tuple[float, str]] | None = None


@dataclass(frozen=True)
class Match:
    """One row in both checkouts. A ratio above 1 means that the first is the better."""

    ours: float = math.nan
    theirs: float = math.nan
    ratio: float = math.nan
    has_same_bits: bool = True
    error: str = ""
    is_skipped: bool = False  # the second cannot compile it, and `error` says why


class _Skipped(Exception):
    """The second checkout lacks a construct or a library op that the row uses."""


def play_all(rows: Sequence[Row], checkouts: Sequence[Path], setting: Setting) -> Iterator[tuple[Row, Match]]:
    """Starts new processes for each environment, and after one has died."""
    waiting = list(rows)
    while waiting:
        special = waiting[0].environment
        environment = runner.environment(setting.threads) | dict(special)
        with contextlib.ExitStack() as stack:
            sides = [stack.enter_context(process_in(checkout, environment)) for checkout in checkouts]
            while waiting and waiting[0].environment == special:
                row = waiting.pop(0)
                try:
                    match = _play(row, sides, setting)
                except _Skipped as reason:
                    yield row, Match(error=str(reason), is_skipped=True)
                except Exception as error:
                    yield row, Match(error=describe_error(error))
                    if isinstance(error, BrokenProcessPool):
                        break
                else:
                    yield row, match


def _play(row: Row, sides: Sequence[ProcessPoolExecutor], setting: Setting) -> Match:
    """Prepares both sides at once, and times each alone."""
    for side, preparing in enumerate([process.submit(_prepare, row, setting) for process in sides]):
        _result(side, preparing)
    values: tuple[list[float], list[float]] = [], []
    digests, order, start = set(), [0, 1], time.perf_counter()
    while not _is_enough(len(values[0]), time.perf_counter() - start, setting):
        for _ in range(2):
            for side in order:
                value, digest = _result(side, sides[side].submit(_take_turn))
                values[side].append(value)
                digests.add(digest)
            order.reverse()
    return Match(*map(min, values), ratio_of(*values), len(digests) == 1)


def _result(side: int, work: Future[Any]) -> Any:
    try:
        return work.result()
    except qcc.CompileError as error:
        if side:
            raise _Skipped(str(error).partition("\n")[0]) from None
        raise


def _is_enough(rounds: int, elapsed: float, setting: Setting) -> bool:
    return elapsed > setting.seconds and rounds >= (2 if elapsed > _ENOUGH_SECONDS else _PACE.least_rounds)


def ratio_of(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Takes the median of three estimates: paired ratios resist drift, and low values resist bursts."""
    paired = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
    quartiles = [statistics.quantiles(values, n=4, method="inclusive")[0] for values in (ours, theirs)]
    return statistics.median([paired, quartiles[1] / quartiles[0], min(theirs) / min(ours)])


def _prepare(row: Row, setting: Setting) -> None:
    global _turn
    _turn = None
    gc.collect()
    if row.build is None:
        _turn = partial(_measure, row, setting)
        return
    contest = row.build()
    call = contest.ours(setting)
    digest = agreement.digest(agreement.arrays_of(contest.observe(call())))

    def turn() -> tuple[float, str]:
        return _time(call, setting) / contest.repeats, digest

    _turn = turn


def _take_turn() -> tuple[float, str]:
    assert _turn is not None
    return _turn()


def _measure(row: Row, setting: Setting) -> tuple[float, str]:
    """Lets a row that is no contest, such as a cold compile, measure itself."""
    outcome = row.measure(setting)
    if outcome.ours.error or outcome.ours.value is None:
        raise RuntimeError(outcome.ours.error)
    return outcome.ours.value or 1, outcome.digest  # it may take no bytes at all


def _time(call: timing.Call, setting: Setting) -> float:
    if setting.threads > 1:
        with threads.caller_apart():
            seconds = timing.warm_median(call, time.perf_counter, _PACE)
        threads.wait_until_parked()
        return seconds
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # the same for both sides, since cores differ in their neighbours
    try:
        return timing.warm_median(call, time.process_time, _PACE)
    finally:
        os.sched_setaffinity(0, cores)
