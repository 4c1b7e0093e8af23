"""Examining many kernels at once: they share one C file, and one child process."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

from qcc.codegen.source import print_source
from qcc.codegen.units import Units
from qcc.fuzz import guest
from qcc.fuzz.api_trial import api_trial
from qcc.fuzz.builds import Build
from qcc.fuzz.cases import Case
from qcc.fuzz.findings import Finding
from qcc.fuzz.host import Host, NativeHost
from qcc.fuzz.inputs import Sample, draw_samples
from qcc.fuzz.isolation import KERNEL_SECONDS, TooSlow, cpu_limit, isolated
from qcc.fuzz.nest_trial import nest_trial
from qcc.fuzz.trial import Callee, trial
from qcc.ir.errors import CompileError, ToolchainError
from qcc.ir.loops import Kernel
from qcc.jit import native
from qcc.jit.build import Job
from qcc.jit.locks import compiler_lock
from qcc.jit.scratch import scratch_folder
from qcc.passes.pipeline import compile_op

if TYPE_CHECKING:
    from qcc.passes.pipeline import Compilation

SAMPLES = 20
_SAMPLES_FOR_A_LARGE_ONE = 3
_PYTHON_SECONDS = 60.0


@dataclass
class Subject:
    """A kernel to examine, and what has come of it so far."""

    seed: int
    job: Job | None = None
    samples: Sequence[Sample] = ()
    text: str = ""  # of a program that is to run through the Python API
    compilation: Compilation | None = None
    finding: Finding | None = None
    reached: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Turns a failure of qcc's Python into this subject's finding."""
        try:
            with cpu_limit(_PYTHON_SECONDS), compiler_lock():
                yield
        except TooSlow as error:
            self.finding = Finding("hang", Finding.of(error).detail, "compiler")
        except CompileError as error:
            self.finding = Finding("invalid program", str(error))
        except Exception as error:
            self.finding = Finding.of(error)


def subject_of(
    case: Case, samples: int = SAMPLES, choose: Callable[[Case], Case] = lambda case: case
) -> Subject:
    subject = Subject(case.seed, text=case.text * case.is_large)
    count = max(samples // _SAMPLES_FOR_A_LARGE_ONE, 1) if case.is_large else samples
    with subject.watched():
        subject.job = job = choose(case).job
        subject.samples = draw_samples(job.op, count, case.seed, job.specialization.omitted, case.is_large)
    return subject


def examine(subjects: Sequence[Subject], build: Build, seconds: float = KERNEL_SECONDS) -> set[str]:
    """Gives each subject its finding, if it has one. Returns the target's C templates in use."""
    target = build.target
    for subject in subjects:
        if subject.job and not subject.finding:
            with subject.watched():
                job = subject.job
                subject.compilation = compile_op(job.op, target.machine, job.specialization, job.disabled)
                nests = subject.compilation.nests
                subject.finding = nest_trial(job, nests, target.machine, subject.samples, subject.seed)
    sound = [subject for subject in subjects if not subject.finding]
    for subject in sound:
        if subject.text:
            _run_through_api(subject, build)
    return _build_and_run([subject for subject in sound if not subject.text], build, seconds)


def _run_through_api(subject: Subject, build: Build) -> None:
    assert subject.job
    native.runtime()  # once, and not in each child's empty cache
    with scratch_folder() as folder:
        task = partial(api_trial, subject.text, subject.job, build, subject.samples, subject.seed, folder)
        (subject.finding,) = isolated([task], _PYTHON_SECONDS)
    subject.reached["run: real sizes"] = int(bool(subject.samples))


def _build_and_run(subjects: Sequence[Subject], build: Build, seconds: float) -> set[str]:
    if not subjects:
        return set()
    kernels = {f"qcc_{n}": s.compilation.kernel for n, s in enumerate(subjects) if s.compilation}
    target, compiler = build.target, build.compiler
    try:
        with compiler_lock():
            # At qcc's own level, the C is also divided as qcc divides it.
            sources = (
                [print_source(kernels, target)] if build.level else Units(kernels, target, 3).finish(kernels)
            )
        with compiler.workshop(build.flags) as workshop:
            workshop.start(sources)
            image = workshop.library()
    except Exception as error:
        if isinstance(error, ToolchainError):
            compiler.build_library("int qcc_probe;\n", build.flags)  # a broken compiler is no finding
        if len(subjects) > 1:
            half = len(subjects) // 2
            return _build_and_run(subjects[:half], build, seconds) | _build_and_run(
                subjects[half:], build, seconds
            )
        is_c = isinstance(error, ToolchainError)
        subjects[0].finding = Finding("invalid C", str(error)) if is_c else Finding.of(error)
        return set()
    _run(subjects, kernels, image, build, seconds)
    return set(re.findall(r"\w+", "".join(sources))) & target.templates.keys()


def _run(
    subjects: Sequence[Subject], kernels: Mapping[str, Kernel], image: bytes, build: Build, seconds: float
) -> None:
    # What each child needs is made here, once.
    (guest.driver if build.needs_qemu else native.runtime)()

    @cache
    def own_host() -> Host:
        return guest.GuestHost(image, seconds) if build.needs_qemu else NativeHost(image)

    def task(subject: Subject, symbol: str) -> Finding | int:
        assert subject.job
        kernel, host = kernels[symbol], own_host()
        callee = Callee(
            subject.job.op, subject.job.specialization, symbol, kernel.failures, kernel.kept_slots
        )
        host.parallel_phases = 0
        return trial(callee, host, subject.samples, subject.seed) or host.parallel_phases

    results = isolated([partial(task, *pair) for pair in zip(subjects, kernels, strict=True)], seconds)
    for subject, result in zip(subjects, results, strict=True):
        if isinstance(result, Finding):
            subject.finding = result
        elif result:
            subject.reached["run: tasks shared among threads"] = 1
