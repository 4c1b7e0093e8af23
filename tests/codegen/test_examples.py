"""Whole kernels give the interpreter's bits on Arm."""

from functools import cache

from qcc.codegen.targets import TARGETS
from qcc.fuzz.inputs import draw_samples
from tests.codegen.examples import example_jobs, mismatches


@cache
def samples_of(op):
    return draw_samples(op, 8)


def test_the_examples_on_arm():
    jobs = example_jobs()
    samples = {name: samples_of(job.op) for name, job in jobs.items()}
    assert len(jobs) >= 12 and all(samples.values())
    assert mismatches(jobs, samples, TARGETS["neon"]) == []
