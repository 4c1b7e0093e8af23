"""Ops that work row by row, and calls of them at chosen sizes."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from qcc.codegen.targets import TARGETS
from qcc.frontend import parse_file
from qcc.fuzz.inputs import Sample, outputs_of
from qcc.ir.machine import Specialization
from qcc.jit.build import Job
from qcc.passes.pipeline import compile_op

_ROOT = Path(__file__).parents[2]
_FILES = ("tests/passes/rows.q", "examples/rows.q", "qcc/std/decoder/attention.q")
_programs = cache(lambda: [parse_file(str(_ROOT / file)) for file in _FILES])


@cache
def job(name, **statics):
    """With every optional tensor left out."""
    op = next(program for program in _programs() if name in program.ops).instantiate(name, statics)
    omitted = frozenset(tensor.name for tensor in op.params if tensor.rank and tensor.default is not None)
    return Job(op, Specialization(omitted=omitted))


@cache
def compiled(job, target):
    return compile_op(job.op, TARGETS[target].machine, job.specialization)


def sample(job, dims, results, **arguments):
    """`results` has the shape of each."""
    arrays = {name: np.asarray(value) for name, value in arguments.items()}
    shapes = {name: array.shape for name, array in arrays.items()} | results
    given = Sample(dims, shapes, arrays)
    return replace(given, outputs=outputs_of(job.op, given))


def floats(*shape, dtype=np.float32, is_wild=False):
    """If `is_wild`, the first row has zeros, extremes and a NaN."""
    values = np.random.default_rng(shape).normal(size=shape)
    if is_wild and values.size:
        odd = [0.0, -0.0, 1e-40, 3e38, -np.inf, np.nan][: shape[-1]]
        values.reshape(-1, shape[-1])[0, : len(odd)] = odd
    with np.errstate(over="ignore"):
        return values.astype(dtype)
