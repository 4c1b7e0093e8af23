"""The loop nests of real and of generated programs, verified and interpreted."""

import math
from dataclasses import replace

import pytest

from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.fuzz.batch import Subject, examine, subject_of
from qcc.fuzz.blame import blame
from qcc.fuzz.builds import Build
from qcc.fuzz.cases import draw_case, with_choices
from qcc.fuzz.inputs import draw_samples
from qcc.fuzz.nest_trial import nest_trial
from qcc.ir import loops, nest
from qcc.ir.expr import FALSE, TRUE
from qcc.ir.machine import Specialization
from qcc.jit.build import Job
from qcc.passes import pipeline

MATMUL = "op f(x: i8[M, K], w: i8[N, K]) -> (y: i32[M, N]) { y[m, n] = dot[k](x[m, k], w[n, k]) }"


def judged(job, target, samples, seed=0):
    machine = TARGETS[target].machine
    nests = pipeline.compile_op(job.op, machine, job.specialization, job.disabled).nests
    return nest_trial(job, nests, machine, samples, seed, math.inf)


@pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS)))
def test_generated_programs_pass(seed, target):
    subject = subject_of(draw_case(seed, Build(target)), 6, with_choices)
    assert subject.samples and judged(subject.job, target, subject.samples, seed) is None


@pytest.mark.parametrize("target", ["avx2", "avx512vnni"])
def test_a_bound_matmul_passes(target):
    op = parse(MATMUL).instantiate("f")
    assert judged(Job(op, Specialization(bound=frozenset("w"))), target, draw_samples(op, 12)) is None


def rewritten(block, kind, change):
    block = (
        replace(s, body=rewritten(s.body, kind, change)) if isinstance(s, nest.Compound) else s for s in block
    )
    return tuple(change(s) if isinstance(s, kind) else s for s in block)


@pytest.mark.parametrize(
    ("kind", "change", "finding"),
    [
        (nest.Reduce, lambda s: replace(s, span=s.span and s.span._replace(lo=s.span.lo + 1)), "mismatch"),
        (nest.Reduce, lambda s: replace(s, resumes=TRUE if s.span else FALSE), "mismatch"),
        (nest.Store, lambda s: replace(s, condition=FALSE), "mismatch"),
        (loops.Allocate, lambda s: replace(s, sizes=(s.sizes[0] * 0,)), "memory"),
        (nest.Jam, lambda s: replace(s, body=s.body * 2), "exception"),
    ],
    ids=["skips a step", "resumes from fresh memory", "stores nothing", "has no room", "is invalid"],
)
def test_a_wrong_nest_is_blamed_on_what_built_it(monkeypatch, kind, change, finding):
    op = parse(MATMUL).instantiate("f")
    right = pipeline.compile_op(op, TARGETS["generic"].machine)
    program = right.nests[-1][1]
    wrong = replace(right, nests=[("peel", replace(program, run=rewritten(program.run, kind, change)))])
    monkeypatch.setattr("qcc.fuzz.batch.compile_op", lambda *_: wrong)
    subject = Subject(0, Job(op), draw_samples(op, 12))
    examine([subject], Build("generic"))
    assert subject.finding.kind == finding
    assert blame(subject, Build("generic")).startswith("the schedule or the nest builder")
