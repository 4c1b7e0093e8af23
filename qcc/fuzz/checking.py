"""Comparing the kernels of a user's op with the interpreter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qcc.fuzz.batch import Subject, examine
from qcc.fuzz.blame import blame
from qcc.fuzz.builds import Build
from qcc.fuzz.cases import omissible
from qcc.fuzz.inputs import draw_samples
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Op, Role
from qcc.jit.build import Job


class Verdict(NamedTuple):
    inputs: int  # in range, and so compared
    problems: list[str]


def check_op(op: Op, bound: frozenset[str], targets: Sequence[str], count: int, seed: int) -> Verdict:
    """Runs `op` as a plain call would, and with `bound` or else its later inputs bound, on each target."""
    drawn = []
    for job in _jobs(op, bound):
        subject = Subject(seed, job)
        with subject.watched():
            subject.samples = draw_samples(op, count, seed, job.specialization.omitted)
        if subject.finding:
            return Verdict(0, [f"the interpreter failed: {subject.finding}"])
        drawn.append(subject)
    inputs = sum(sample.outputs is not None for sample in drawn[0].samples)
    if not inputs:
        unmet = "keep its subscripts in range" if drawn[0].samples else "meet its `require`s"
        return Verdict(0, [f"not checked: found no inputs that {unmet}"])
    problems = []
    for build in map(Build, targets):
        subjects = [Subject(seed, subject.job, subject.samples) for subject in drawn]
        examine(subjects, build)
        problems += [_describe(subject, build) for subject in subjects if subject.finding]
    return Verdict(inputs, problems)


def _jobs(op: Op, bound: frozenset[str]) -> Iterator[Job]:
    yield Job(op)
    omitted = frozenset(tensor.name for tensor in omissible(op)) - bound
    later = [t.name for t in op.params[1:] if t.role is Role.INPUT and t.rank and t.name not in omitted]
    # Without the grain, even small inputs are shared among threads.
    yield Job(op, Specialization((), omitted, bound or frozenset(later)), frozenset({"grain"}))


def _describe(subject: Subject, build: Build) -> str:
    assert subject.job and subject.finding
    chosen = subject.job.specialization
    facts = [f"on {build.target_name}"]
    for names, state in ((chosen.bound, "bound"), (chosen.omitted, "left out")):
        facts += [f"{', '.join(sorted(names))} {state}"] * bool(names)
    return f"{'; '.join(facts)}: {subject.finding}\nblamed on {subject.finding.site or blame(subject, build)}"
