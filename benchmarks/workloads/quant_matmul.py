"""An int8 product whose weights come anew with each call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qcc
from benchmarks.contest import Contest, Contestant, Target, npu_tensors, timed_row
from benchmarks.data import EXAMPLES, ROW_COUNTS, WIDTH, Random, aligned, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call
from qcc import npu


def scaling(total: Any, w_scale: Any, x_scale: Any, bias: Any) -> Any:
    return total.float().mul_(w_scale).mul_(x_scale).add_(bias).bfloat16()


def contest(rows: int, layout: str, width: int = WIDTH) -> Contest:
    """Stores the weights with their axes in the order `layout`."""
    random = Random()
    x, stored = random.int8(rows, width), random.int8(width, width)
    w = stored if layout == "KN" else stored.T
    w_scale, x_scale = random.uniform(0.001, 0.002, width), random.uniform(0.01, 0.02, rows)
    bias = random.normal(width)

    def ours(setting: Setting) -> Call:
        *operands, rows_scale, added = npu_tensors(setting, x, w, w_scale, x_scale, bias)
        options = {"pertoken_scale": rows_scale, "bias": added, "output_dtype": npu.bfloat16}
        return partial(npu.npu_quant_matmul, *operands, **options)

    def int_mm(scale: Callable[..., Any]) -> Call:
        import torch

        left, right, *rest = map(to_torch, (x, w, w_scale, x_scale[:, None], bias))
        return lambda: scale(torch._int_mm(left, right), *rest)

    def int_mm_and_inductor(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import compiled

        return int_mm(compiled(scaling))

    def bound(setting: Setting) -> Call:
        op = qcc.load(EXAMPLES / "matmuls.q", threads=setting.threads).w8a8
        return partial(op.bind(w=aligned(w.T), w_scale=w_scale, bias=bias, Y="bf16"), x, x_scale)

    peers: dict[str, Contestant] = {
        "torch._int_mm": lambda _: int_mm(scaling),
        "torch._int_mm, compiled scaling": int_mm_and_inductor,
    }
    return Contest(ours, [Target(1, peers, tolerance=1e-3), Target(0.7, {"qcc, bound": bound})])


DESCRIPTION = "`npu_quant_matmul`, int8 to bf16, K = N = 4096, with the weights stored as [K, N] or [N, K]."
ROWS = [
    timed_row(f"quant_matmul/{layout}/M={rows}", DESCRIPTION, contest, rows, layout)
    for layout in ("KN", "NK")
    for rows in ROW_COUNTS
]
