"""GPTQ's error feedback as one op, beside its blocked form in torch."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import WIDTH, Array, Random, aligned, to_numpy
from benchmarks.layers import operators
from benchmarks.rows import Setting
from benchmarks.timing import Call
from benchmarks.workloads.natural.contestants import in_torch

FACTOR = 2
GROUP, ZERO = 128, 8
# A code that rounds the other way changes the rest of its row. With no feedback the error is over twice this.
TOLERANCE = 0.05


def _blocked(torch: Any, w: Any, u: Any, scale: Any) -> Any:
    """Works on a transposed copy, where each column's steps are contiguous."""
    left, steps = w.T.contiguous(), scale.T.contiguous()
    code, error = torch.empty(left.shape, dtype=torch.int8), torch.empty(GROUP, len(w))
    for step, first in zip(steps, range(0, len(u), GROUP), strict=True):
        end = first + GROUP
        for j in range(first, end):
            code[j] = rounded = (left[j] / step).round_().clamp_(-ZERO, ZERO - 1)
            error[j - first] = (left[j] - rounded * step) / u[j, j]
            left[j + 1 : end].addr_(u[j, j + 1 : end], error[j - first], alpha=-1)
        left[end:].addmm_(u[first:end, end:].T, error, alpha=-1)
    return code.T


def _signed_codes(result: Any) -> Array:
    codes = to_numpy(result)
    if codes.dtype == np.int8:
        return codes
    return np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1).astype(np.int8) - ZERO


def contest(width: int) -> Contest:
    random = Random()
    w, scale = random.normal(width, width), random.uniform(0.3, 0.4, width, width // GROUP)
    u = aligned(np.triu(random.normal(width, width, deviation=width**-0.5)))
    np.fill_diagonal(u, 1)
    zero = aligned(np.full_like(scale, ZERO))

    def ours(setting: Setting) -> Call:
        return partial(operators(setting.threads).error_feedback, w, u, scale, zero, Q="u4", G=GROUP)

    target = Target(FACTOR, {"torch, blocked": in_torch(_blocked, w, u, scale)}, TOLERANCE)
    return Contest(ours, [target], observe=_signed_codes)


DESCRIPTION = (
    "GPTQ's quantizer, to 4 bits in groups of 128, beside the same in torch in blocks of 128 columns."
)
ROWS = [timed_row(f"error_feedback/{WIDTH}x{WIDTH}", DESCRIPTION, contest, WIDTH, only_threads=1)]
