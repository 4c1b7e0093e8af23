"""Whole ops, built for any target and compared with the interpreter, under qemu if need be."""

from functools import cache
from pathlib import Path

import numpy as np

from qcc.frontend import parse_file
from qcc.fuzz.trial import difference
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Role
from qcc.jit.build import Job, lower, plan
from tests.codegen.running import Call, Program

_WEIGHTS = frozenset({"w", "w_scale", "bias"})


@cache
def example_jobs():
    """Each op of some examples with `bf16` for an open type, and again with its weights bound."""
    jobs = {}
    for file in ("matmuls.q", "ops.q", "projection.q", "rows.q"):
        program = parse_file(str(Path(__file__).parents[2] / "examples" / file))
        for name, declared in program.ops.items():
            statics = {static.name: "bf16" for static in declared.statics if static.default is None}
            op = program.instantiate(name, statics)
            jobs[name] = Job(op)
            if bound := _WEIGHTS & {tensor.name for tensor in op.params}:
                jobs[f"{name}_bound"] = Job(op, Specialization(bound=bound))
    return jobs


def call_of(symbol, op, sample, threads):
    arrays = []
    for tensor in op.arguments:
        if tensor.role is not Role.RESULT:
            arrays.append(np.asarray(sample.arguments[tensor.name]))
            continue
        shape = sample.shapes[tensor.name]
        if tensor.type.is_packed and shape:
            shape = (*shape[:-1], -(-shape[-1] * tensor.type.bits // 8))
        arrays.append(np.full(shape, 0x5A, f"u{max(tensor.type.storage_bits // 8, 1)}"))
    return Call(symbol, arrays, threads, shapes=[sample.shapes[tensor.name] for tensor in op.arguments])


def mismatches(jobs, samples, target):
    """Runs each of `jobs` on the `qcc.fuzz.inputs.Sample`s of its name. Arrays must be in row-major order."""
    program = Program({name: lower(plan(job, target), target) for name, job in jobs.items()}, target)
    trials = [(name, job.op, sample) for name, job in jobs.items() for sample in samples[name]]
    outcomes = program.run([call_of(*trial, threads=3) for trial in trials])
    found = []
    for (name, op, sample), (status, _, arrays) in zip(trials, outcomes, strict=True):
        outputs = {tensor.name: array for tensor, array in zip(op.arguments, arrays, strict=True)}
        if finding := difference(op, sample, None if status else outputs):
            found.append(f"{name} with {sample}: {finding.detail}")
    return found
