"""Making a failing case small, while it fails in the same way."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from qcc.fuzz.batch import SAMPLES, Subject, examine, subject_of
from qcc.fuzz.cases import Case
from qcc.fuzz.edits import smaller_texts, tidied
from qcc.fuzz.findings import Finding
from qcc.ir.errors import CompileError
from qcc.ir.machine import Specialization

# A changed text gets other inputs, so it is given more chances to fail.
REPLAY_SAMPLES = 3 * SAMPLES
_KERNEL_SECONDS = 5.0


def replay(case: Case) -> Subject:
    """Runs `case` on the inputs that a campaign gives it, and then on more."""
    subject = subject_of(case)
    more = subject_of(replace(case, seed=case.seed + 1), REPLAY_SAMPLES - SAMPLES)
    subject.samples = [*subject.samples, *more.samples]
    examine([subject], case.build, _KERNEL_SECONDS)
    return subject


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def shrink(case: Case, finding: Finding, seconds: float) -> Case:
    """Gives the smallest case found in about `seconds` of CPU time."""
    if not seconds or subject_of(case, 0).job is None:  # the edits need a text that the front end takes
        return case
    deadline = _cpu_seconds() + seconds
    tried = {case}
    while True:
        for smaller in _smaller_cases(case):
            if _cpu_seconds() > deadline:
                return case
            if smaller not in tried:
                tried.add(smaller)
                again = replay(smaller).finding
                if again and again.signature == finding.signature:
                    case = smaller
                    break
        else:
            return case


def _smaller_cases(case: Case) -> Iterator[Case]:
    job = case.job
    case = replace(case, specialization=job.specialization)
    chosen = case.specialization
    yield replace(case, specialization=Specialization(), disabled=case.disabled & {"grain"})
    for text in (case.text, *smaller_texts(case.text, job.op)):
        with contextlib.suppress(CompileError):
            smaller = replace(case, text=tidied(text))
            if _weight(smaller.text) < _weight(case.text):
                yield replace(smaller, specialization=smaller.job.specialization)
    for name in sorted(chosen.bound | chosen.omitted | dict(chosen.unit_axes).keys()):
        unit_axes = tuple(pair for pair in chosen.unit_axes if pair[0] != name)
        yield replace(
            case, specialization=Specialization(unit_axes, chosen.omitted - {name}, chosen.bound - {name})
        )


def _weight(text: str) -> tuple[int, int]:
    return text.count("\n"), len(text)
