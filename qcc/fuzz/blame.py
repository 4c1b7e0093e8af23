"""Which pass, decision or tool a finding comes from."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.fuzz.batch import Subject, examine
from qcc.fuzz.builds import Build
from qcc.fuzz.inputs import outputs_of
from qcc.fuzz.nest_trial import nest_trial
from qcc.fuzz.trial import difference
from qcc.jit.build import Job
from qcc.passes.pipeline import OPTIONAL
from qcc.passes.schedule.plan import MAY_OVERFLOW


def blame(subject: Subject, build: Build) -> str:
    """Interprets each rewrite and the nest. It then turns off each decision, and replaces each tool."""
    job = subject.job
    if job is None or not subject.samples:
        return "the front end or the interpreter"
    if name := _first_wrong_rewrite(subject):
        return f"the pass `{name}`, after which the interpreter's result differs"
    if _has_wrong_nest(subject, build):
        return "the schedule or the nest builder: the loop nest is wrong before it is vectorized"
    if subject.text and _pass(subject, [job], build)[0]:
        return "the Python API, the runtime or this CPU's cache sizes: it passes on the fuzzer's own host"
    switches = sorted(set(OPTIONAL) - job.disabled)
    jobs = [job._replace(disabled=job.disabled | {name}) for name in switches]
    if cures := [name for name, passes in zip(switches, _pass(subject, jobs, build), strict=True) if passes]:
        return f"a decision: it passes without {' or '.join(f'`{name}`' for name in cures)}"
    if build.level != "-O0" and _pass(subject, [job], build._replace(level="-O0"))[0]:
        return "the C compiler, or C that is not defined: it passes at -O0"
    name = build.target.name
    if (
        not build.target.is_emulated
        and _pass(subject, [job], build._replace(target_name=f"{name}:emulated"))[0]
    ):
        return f"the instruction table of {name}: it passes when that target is emulated"
    return "the lowering or the C printer: no rewrite is wrong, and no decision matters"


def _first_wrong_rewrite(subject: Subject) -> str | None:
    if subject.compilation is None:
        return None
    # The rewritten ops leave overflows to the schedule's checks.
    may_overflow = MAY_OVERFLOW in subject.compilation.features()
    samples = [sample for sample in subject.samples if sample.outputs is not None or not may_overflow]
    for name, op in subject.compilation.rewrites:
        probe = Subject(subject.seed)
        with probe.watched():
            if any(difference(op, sample, outputs_of(op, sample)) for sample in samples):
                return name
        if probe.finding:
            return name
    return None


def _has_wrong_nest(subject: Subject, build: Build) -> bool:
    job, compilation, probe = subject.job, subject.compilation, Subject(subject.seed)
    if job and compilation:
        with probe.watched():
            probe.finding = nest_trial(
                job, compilation.nests, build.target.machine, subject.samples, subject.seed
            )
    return probe.finding is not None


def _pass(subject: Subject, jobs: Sequence[Job], build: Build) -> list[bool]:
    variants = [Subject(subject.seed, job, subject.samples) for job in jobs]
    examine(variants, build)
    return [variant.finding is None for variant in variants]
