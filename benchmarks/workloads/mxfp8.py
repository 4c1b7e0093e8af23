"""A product of MXFP8 operands, added to an f32 matrix."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import float8_e4m3fn

from benchmarks.contest import Contest, Contestant, Target, npu_tensors, timed_row
from benchmarks.data import ROW_COUNTS, WIDTH, Random, aligned, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call
from qcc import npu

BLOCK = 32


def decode(codes: Any, scales: Any, axis: int) -> Any:
    """Multiplies the codes by their scales. `axis` is K's."""
    import torch

    factors = (scales.int() << 23).view(torch.float32).unsqueeze(axis + 1)
    return (codes.float().unflatten(axis, (-1, BLOCK)) * factors).flatten(axis, axis + 1)


def by_columns(y: Any, x: Any, x_scale: Any, w: Any, w_scale: Any) -> Any:
    return y.addmm(decode(x, x_scale, 1), decode(w, w_scale, 0))


def by_rows(y: Any, x: Any, x_scale: Any, w: Any, w_scale: Any) -> Any:
    return y.addmm(decode(x, x_scale, 1), decode(w, w_scale, 1).t())


def as_reduction(y: Any, x: Any, x_scale: Any, w: Any, w_scale: Any) -> Any:
    """Multiplies one row, in a form that never stores the decoded weights."""
    return y + (decode(x, x_scale, 1) * decode(w, w_scale, 1)).sum(-1)


def contest(rows: int, width: int = WIDTH) -> Contest:
    random = Random()
    x, w = (random.normal(count, width, dtype=float8_e4m3fn, deviation=64) for count in (rows, width))
    x_scale = random.integers(118, 124, rows, width // BLOCK, dtype=np.uint8)
    w_scale = random.integers(118, 124, width // BLOCK, width, dtype=np.uint8)
    y = random.normal(rows, width)
    paired = x_scale.reshape(rows, -1, 2), aligned(w_scale.reshape(-1, 2, width).transpose(0, 2, 1))

    def ours(setting: Setting) -> Call:
        c, a, b, a_scale, b_scale = npu_tensors(setting, y, x, w, *paired)
        types: dict[str, Any] = dict.fromkeys(("x1_scale_dtype", "x2_scale_dtype"), npu.float8_e8m0fnu)
        return partial(npu.npu_add_quant_matmul, c, a, b, b_scale, x1_scale=a_scale, **types)

    def inductor(formula: Callable[..., Any], setting: Setting) -> Call:
        from benchmarks.peers.pytorch import compiled

        weights = (w, w_scale) if formula is by_columns else (aligned(w.T), aligned(w_scale.T))
        return partial(compiled(formula), *map(to_torch, (y, x, x_scale, *weights)))

    peers: dict[str, Contestant] = {
        "torch.compile, w[K, N]": partial(inductor, by_columns),
        "torch.compile, w[N, K]": partial(inductor, by_rows),
    }
    if rows == 1:
        peers["torch.compile, fused"] = partial(inductor, as_reduction)
    return Contest(ours, [Target(4 if rows <= 16 else 1, peers, tolerance=1e-5)])


DESCRIPTION = (
    "`npu_add_quant_matmul` on e4m3, w[K, N], K = N = 4096. The peer decodes, and multiplies in f32."
)
ROWS = [timed_row(f"mxfp8/M={rows}", DESCRIPTION, contest, rows) for rows in ROW_COUNTS]
