"""Quantization to 8-bit floats, with a scale for each 128 values of a row."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.contest import Contest, Target, npu_tensors, timed_row
from benchmarks.data import WIDTH, Array, Random, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call
from qcc import npu

BLOCK, GROUPS = 128, 8
TYPE_NAMES = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


def formula(x: Any, dtype: Any, top: float) -> tuple[Any, Any]:
    blocks = x.float().unflatten(-1, (-1, BLOCK))
    scale = blocks.abs().amax(-1).clamp(min=1e-12) / top
    return (blocks * scale.reciprocal()[..., None]).to(dtype).flatten(-2), scale


def contest(code: str, is_grouped: bool, rows: int = WIDTH, width: int = WIDTH) -> Contest:
    random = Random()
    x, ends = random.normal(rows, width, dtype=ml_dtypes.bfloat16), random.group_ends(rows, GROUPS)
    dst_type = getattr(npu, TYPE_NAMES[code])

    def ours(setting: Setting) -> Call:
        values, group_list = npu_tensors(setting, x, ends.astype(np.int32))
        if is_grouped:
            return partial(npu.npu_grouped_dynamic_block_quant, values, group_list, dst_type=dst_type)
        return partial(npu.npu_dynamic_block_quant, values, dst_type=dst_type)

    def inductor(setting: Setting) -> Call:
        import torch

        from benchmarks.peers.pytorch import compiled

        dtype = getattr(torch, TYPE_NAMES[code])
        return partial(compiled(formula), to_torch(x), dtype, torch.finfo(dtype).max)

    def without_spare_scales(result: list[Array]) -> list[Array]:
        """Drops the row that the grouped operator leaves after each group, which the peer is spared."""
        y, scale = result
        return [y, scale if len(scale) == rows else np.delete(scale, ends + np.arange(GROUPS), axis=0)]

    # The peer multiplies by reciprocals, which is quicker, so a tie may go the other way.
    return Contest(ours, [Target(3, {"torch.compile": inductor}, 1e-2, without_spare_scales)])


DESCRIPTION = "`npu_dynamic_block_quant`, and its grouped form with 8 groups, on bf16 4096 x 4096."
ROWS = [
    timed_row(f"block_quant/{code}/{form}", DESCRIPTION, contest, code, form == "grouped")
    for code in TYPE_NAMES
    for form in ("plain", "grouped")
]
