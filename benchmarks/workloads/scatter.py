"""One decoding step's write into a quantized key or value cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.contest import Contest, Target, npu_tensors, timed_row
from benchmarks.data import Array, Random, aligned, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call
from qcc import npu

BATCH, HEADS, DEPTH = 32, 8, 128


def formula(cache: Any, batch: Any, position: Any, new: Any, scale: Any, zero_point: Any) -> None:
    cache[batch, :, position] = new.float().div_(scale).add_(zero_point).round_().clamp_(-128, 127).char()


def contest(length: int = 2048) -> Contest:
    random = Random()
    position = random.integers(0, length, BATCH, dtype=np.int64)
    new = random.normal(BATCH, HEADS, 1, DEPTH, dtype=bfloat16)
    scale, zero_point = (
        random.uniform(0.02, 0.04, DEPTH, dtype=bfloat16),
        random.normal(DEPTH, dtype=bfloat16),
    )
    our_cache = aligned(np.ones((BATCH, HEADS, length, DEPTH), np.int8))

    def ours(setting: Setting) -> Call:
        return partial(
            npu.npu_quant_scatter_, *npu_tensors(setting, our_cache, position, new, scale, zero_point)
        )

    def in_torch(write: Callable[..., None]) -> Call:
        cache = aligned(np.ones_like(our_cache))
        widened = aligned(scale, np.float32), aligned(zero_point, np.float32)
        tensors = [to_torch(array) for array in (cache, np.arange(BATCH), position, new[:, :, 0], *widened)]

        def call() -> Array:
            write(*tensors)
            return cache

        return call

    def inductor(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import compiled

        return in_torch(compiled(formula))

    return Contest(ours, [Target(2, {"torch eager": lambda _: in_torch(formula), "torch.compile": inductor})])


DESCRIPTION = "`npu_quant_scatter_` of 32 x 8 x 128 bf16 values into an int8 cache of length 2048."
ROWS = [timed_row("scatter", DESCRIPTION, contest)]
