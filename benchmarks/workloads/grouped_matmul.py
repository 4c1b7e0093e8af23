"""A mixture of experts, beside one dense product of as many operations."""

from functools import partial
from typing import Any

from benchmarks.contest import Contest, Target, npu_tensors, timed_row
from benchmarks.data import WIDTH, Array, Random
from benchmarks.rows import Setting
from benchmarks.timing import Call
from qcc import npu

EXPERTS = 8


def contest(rows: int = 512, width: int = WIDTH) -> Contest:
    random = Random()
    x, w, ends = (
        random.int8(rows, width),
        random.int8(EXPERTS, width, width),
        random.group_ends(rows, EXPERTS),
    )
    w_scale, x_scale = random.uniform(0.001, 0.002, EXPERTS, width), random.uniform(0.01, 0.02, rows)

    def ours(setting: Setting) -> Call:
        left, right, scale, rows_scale, group_list = npu_tensors(setting, x, w, w_scale, x_scale, ends)
        scales: dict[str, Any] = {"scale": [scale], "per_token_scale": [rows_scale]}
        groups: dict[str, Any] = {"group_list": group_list, "group_type": 0, "split_item": 2}
        return partial(npu.npu_grouped_matmul, [left], [right], **scales, **groups, output_dtype=npu.bfloat16)

    def dense(setting: Setting) -> Call:
        *operands, rows_scale = npu_tensors(setting, x, w[-1], w_scale[-1], x_scale)
        return partial(npu.npu_quant_matmul, *operands, pertoken_scale=rows_scale, output_dtype=npu.bfloat16)

    def last_group(result: list[Array]) -> list[Array]:
        return [result[0][ends[-2] :]]

    return Contest(ours, [Target(0.8, {"qcc, dense": dense}, shared=last_group)])


DESCRIPTION = (
    "`npu_grouped_matmul`, int8, 8 experts of 4096 x 4096, 512 rows, beside `npu_quant_matmul` on one."
)
ROWS = [timed_row("grouped_matmul", DESCRIPTION, contest)]
