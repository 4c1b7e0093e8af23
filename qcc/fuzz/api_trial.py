"""Running a program through the Python API, with the real runtime, and comparing it with the interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np

import qcc
from qcc.fuzz.arena import Arena, Placed
from qcc.fuzz.builds import Build
from qcc.fuzz.findings import Finding
from qcc.fuzz.inputs import Sample
from qcc.fuzz.isolation import environment
from qcc.fuzz.trial import Outputs, difference, place_arguments, stray_write
from qcc.ir.dimensions import as_multiple
from qcc.ir.storage import Array, numpy_dtype
from qcc.ir.tensor import Role, Tensor
from qcc.jit.build import Job
from qcc.jit.operator import Operator

_THREAD_COUNTS = (2, 2, 3, 4, 7)


def api_trial(
    text: str, job: Job, build: Build, samples: Sequence[Sample], seed: int, cache: Path
) -> Finding | None:
    """Compiles `text` into the empty folder `cache`, and runs each sample on one thread and on several.

    A kernel that strays crashes the process, so call this in `isolated`.
    """
    compiler = {"CC": build.compiler_name} if build.compiler_name else {}
    with environment({"QCC_CACHE_DIR": str(cache), **compiler}):
        return _trial(text, job, build, samples, seed)


def _trial(text: str, job: Job, build: Build, samples: Sequence[Sample], seed: int) -> Finding | None:
    random, arena = Random(f"api {seed}"), Arena()
    for threads in (1, random.choice(_THREAD_COUNTS)):
        operator = qcc.compile(text, target=build.target_name, threads=threads)[job.op.name]
        for sample in samples:
            placed = place_arguments(job.op, job.specialization, sample, arena, random)
            try:
                outputs = _call(operator, job, sample, placed, is_out_given=random.random() < 0.5)
            except qcc.ArgumentError as error:
                return Finding("refusal", f"it refused good arguments: {error}\nwith {sample}")
            if finding := stray_write(placed, outputs) or difference(job.op, sample, outputs):
                return finding._replace(detail=f"{finding.detail}\nwith {sample}; threads={threads}")
            for each in placed.values():
                arena.give_back(each.region)
    return None


def _call(
    operator: Operator, job: Job, sample: Sample, placed: dict[Tensor, Placed], is_out_given: bool
) -> Outputs:
    arrays = {tensor: each.array.view(numpy_dtype(tensor.type)) for tensor, each in placed.items()}
    results = [tensor for tensor in arrays if tensor.role is Role.RESULT]
    bound = [tensor for tensor in arrays if tensor.name in job.specialization.bound]
    free = {tensor.name: array for tensor, array in arrays.items() if tensor not in (*results, *bound)}
    # Bytes do not tell the length of a packed row.
    lengths = [as_multiple(tensor.shape[-1]) for tensor in bound if tensor.type.is_packed and tensor.rank]
    dims = {size.name: sample.dims[size.name] for size, _ in filter(None, lengths)}
    out = tuple(arrays[tensor] for tensor in results) if is_out_given and results else None
    try:
        callee = (
            operator.bind(**{tensor.name: arrays[tensor] for tensor in bound}, **dims) if bound else operator
        )
        returned = callee(**free, out=out)
    except qcc.BoundsError:
        return None
    outputs: dict[str, Array] = {t.name: each.take_contents() for t, each in placed.items() if t.is_output}
    if results and not out:
        made = returned if len(results) > 1 else [returned]
        outputs |= {tensor.name: np.asarray(array) for tensor, array in zip(results, made, strict=True)}
    return outputs
