"""Fuzzing a range of seeds, a batch at a time, on all cores."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from multiprocessing import get_context, parent_process
from typing import NamedTuple

from qcc.fuzz.batch import examine, subject_of
from qcc.fuzz.blame import blame
from qcc.fuzz.builds import Build, draw_build, sanitizer_environment
from qcc.fuzz.cases import Case, draw_case, with_choices
from qcc.fuzz.coverage import reached_by
from qcc.fuzz.findings import Finding
from qcc.fuzz.isolation import environment
from qcc.fuzz.shrink import replay, shrink
from qcc.ir.errors import Error

# Seeds with the same quotient share a build, so a seed means the same however its range is cut.
BATCH = 20


class Failure(NamedTuple):
    case: Case
    finding: Finding
    blamed: str = ""


@dataclass
class Tally:
    programs: int = 0
    inputs: int = 0
    reached: Counter[str] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)

    def add(self, other: Tally) -> None:
        self.programs += other.programs
        self.inputs += other.inputs
        self.reached.update(other.reached)
        self.failures += other.failures


@dataclass(frozen=True)
class Campaign:
    seeds: range
    compilers: Sequence[str]
    targets: Sequence[str] = ()  # all, if empty
    sanitize: bool = False
    families: Sequence[str] = ()  # all, if empty

    def batches(self) -> Iterator[tuple[range, Build]]:
        for number in range(self.seeds.start // BATCH, -(-self.seeds.stop // BATCH)):
            seeds = range(max(number * BATCH, self.seeds.start), min((number + 1) * BATCH, self.seeds.stop))
            yield seeds, draw_build(number, self.targets, self.compilers, self.sanitize)

    def run(self, pool: Executor, jobs: int, should_stop: Callable[[], bool]) -> Iterator[Tally]:
        """Yields each batch's tally as it ends. All that start are finished, so the seeds have no gaps."""
        running: set[Future[Tally]] = set()
        for batch in self.batches():
            running.add(pool.submit(run_batch, *batch, self.families))
            if len(running) >= jobs:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
            if should_stop():
                break
        yield from (future.result() for future in running)


def run_batch(seeds: range, build: Build, families: Sequence[str] = ()) -> Tally:
    cases = [draw_case(seed, build, families) for seed in seeds]
    subjects = [subject_of(case, choose=with_choices) for case in cases]
    tally = Tally(len(cases), sum(len(subject.samples) for subject in subjects))
    for own in dict.fromkeys(case.build for case in cases):
        sharing = [subject for case, subject in zip(cases, subjects, strict=True) if case.build == own]
        tally.reached.update(f"instruction: {helper}" for helper in examine(sharing, own))
        tally.reached[f"target: {own.target_label}"] += len(sharing)
        tally.reached[f"compiler: {own.compiler_label}"] += len(sharing)
    for case, subject in zip(cases, subjects, strict=True):
        tally.reached.update(reached_by(subject))
        if subject.finding:
            if job := subject.job:
                case = replace(case, specialization=job.specialization, disabled=job.disabled)
            tally.failures.append(Failure(case, subject.finding))
    return tally


def investigate(case: Case, finding: Finding | None, shrink_seconds: float) -> Failure | None:
    """Shrinks and blames `case`. It gives `None` if the case passes."""
    finding = finding or replay(case).finding
    if finding is None:
        return None
    case = shrink(case, finding, shrink_seconds)
    subject = replay(case)
    if subject.finding is None:
        return Failure(case, finding, "a race: it did not fail again")
    return Failure(case, subject.finding, subject.finding.site or blame(subject, case.build))


@contextmanager
def workers(jobs: int, sanitized: Build | None = None) -> Iterator[Executor]:
    """Gives processes for `run_batch` and `investigate`. The sanitizers must be loaded as one starts."""
    extra = sanitizer_environment(sanitized.compiler) if sanitized else {}
    # NumPy's own threads would only be in the way of `fork`.
    extra["OPENBLAS_NUM_THREADS"] = "1"
    try:
        with environment(extra), ProcessPoolExecutor(jobs, get_context("spawn"), _start_worker) as pool:
            yield pool
    except BrokenExecutor:
        raise Error("a fuzzing process died, perhaps for lack of memory") from None


def _start_worker() -> None:
    os.environ.pop("LD_PRELOAD", None)  # not for the C compiler
    gc.set_threshold(200_000)  # the passes make many objects, and few cycles
    signal.signal(signal.SIGINT, lambda *_: sys.exit(130))
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Ends this worker when the command is killed. It would otherwise wait for a task for ever."""
    if parent := parent_process():
        parent.join()
        os._exit(1)
