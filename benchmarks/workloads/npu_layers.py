"""Layers as clients of `qcc.npu` write them, with weights in tensors that stay the same."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes

import qcc
from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import EXAMPLES, ROW_COUNTS, WIDTH, Array, Random, aligned, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call
from qcc import npu

EXPERTS, CHOSEN = 32, 8


def own_tensors(setting: Setting, *arrays: Array) -> list[Any]:
    """Gives tensors that own their memory, as a model's do. A run without the peers has only arrays."""
    return [to_torch(array).clone() if setting.with_peers else array for array in arrays]


def warmed(call: Call) -> Call:
    """Makes the calls after which unchanged weights are bound."""
    call()
    call()
    return call


def expert_layer(x: Any, logits: Any, up: Any, up_scale: Any, down: Any, down_scale: Any) -> Any:
    gates, experts, _ = npu.npu_moe_gating_top_k_softmax(logits, k=CHOSEN)
    q, places, ends, scale = npu.npu_moe_init_routing_v2(
        x, experts, expert_num=EXPERTS, expert_tokens_num_flag=True, quant_mode=1
    )
    q, scale = npu.npu_grouped_matmul_swiglu_quant_v2(q, [up], [up_scale], scale, ends)
    groups: dict[str, Any] = {"group_list": ends, "group_type": 0, "split_item": 2}
    (rows,) = npu.npu_grouped_matmul(
        [q], [down], scale=[down_scale], per_token_scale=[scale], **groups, output_dtype=npu.bfloat16
    )
    return npu.npu_moe_token_unpermute(rows, places, gates)


def expert_layer_in_torch(x: Any, logits: Any, up: Any, up_scale: Any, down: Any, down_scale: Any) -> Any:
    import torch

    def quantized(v: Any) -> tuple[Any, Any]:
        scale = v.abs().amax(-1, keepdim=True) / 127
        return v.div_(scale).round_().to(torch.int8), scale

    gates, experts = logits.softmax(-1).topk(CHOSEN)
    order = experts.flatten().argsort(stable=True)
    counts = experts.flatten().bincount(minlength=EXPERTS).tolist()
    q, scale = quantized(x.float())
    y = torch.zeros(x.shape)
    # An expert at a time, so that what lies between the products stays in the cache.
    for e, pairs in enumerate(order.split(counts)):
        if len(pairs):
            tokens = pairs // CHOSEN
            gate, value = (
                torch._int_mm(q[tokens], up[e]).float().mul_(scale[tokens]).mul_(up_scale[e]).chunk(2, -1)
            )
            hidden, step = quantized(torch.nn.functional.silu(gate).mul_(value))
            rows = torch._int_mm(hidden, down[e]).float().mul_(down_scale[e])
            y.index_add_(0, tokens, rows.mul_(step * gates.view(-1, 1)[pairs]))
    return y.bfloat16()


def experts_contest(rows: int, width: int = 2048, inner: int = 768) -> Contest:
    random = Random()
    x, logits = random.normal(rows, width, dtype=ml_dtypes.bfloat16), random.normal(rows, EXPERTS)
    up, down = random.int8(EXPERTS, width, 2 * inner), random.int8(EXPERTS, inner, width)
    up_scale, down_scale = (random.uniform(2e-4, 4e-4, EXPERTS, columns) for columns in (2 * inner, width))

    def ours(setting: Setting) -> Call:
        return warmed(partial(expert_layer, *own_tensors(setting, x, logits, up, up_scale, down, down_scale)))

    def in_torch(lay_out: Callable[[Any], Any], setting: Setting) -> Call:
        tensors = own_tensors(setting, x, logits, up, up_scale, down, down_scale)
        return partial(
            expert_layer_in_torch, *(lay_out(each) if each.ndim == 3 else each for each in tensors)
        )

    peers = {
        "torch, weights as [K, N]": partial(in_torch, lambda w: w),
        "torch, weights as [N, K]": partial(in_torch, lambda w: w.mT.contiguous().mT),
    }
    return Contest(ours, [Target(2, peers, tolerance=1e-2)])


def unchanged_contest(rows: int, width: int = WIDTH) -> Contest:
    random = Random()
    x, w, bias = random.int8(rows, width), random.int8(width, width), random.normal(width)
    w_scale, x_scale = random.uniform(0.001, 0.002, width), random.uniform(0.01, 0.02, rows)

    def ours(setting: Setting) -> Call:
        *operands, rows_scale, added = own_tensors(setting, x, w, w_scale, x_scale, bias)
        options = {"pertoken_scale": rows_scale, "bias": added, "output_dtype": npu.bfloat16}
        return warmed(partial(npu.npu_quant_matmul, *operands, **options))

    def bound(setting: Setting) -> Call:
        op = qcc.load(EXAMPLES / "matmuls.q", threads=setting.threads).w8a8
        return partial(op.bind(w=aligned(w.T), w_scale=w_scale, bias=bias, Y="bf16"), x, x_scale)

    return Contest(ours, [Target(1 / 1.25, {"qcc, bound": bound})])


EXPERT_LAYER = (
    "A W8A8 expert layer in `qcc.npu`, from routing to combining: 8 of 32 experts of 2048 x 768, beside the "
    "same steps in torch."
)
UNCHANGED = "`npu_quant_matmul`, int8 to bf16, K = N = 4096, on weights that do not change between calls."
ROWS = [
    *(timed_row(f"npu_experts/M={rows}", EXPERT_LAYER, experts_contest, rows) for rows in ROW_COUNTS),
    *(timed_row(f"npu_unchanged/M={rows}", UNCHANGED, unchanged_contest, rows) for rows in ROW_COUNTS),
]
