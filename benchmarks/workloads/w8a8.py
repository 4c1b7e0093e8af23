"""An int8 linear layer whose weights every library packs beforehand."""

import platform
from functools import partial
from typing import Any

import numpy as np

import qcc
from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import EXAMPLES, ROW_COUNTS, WIDTH, Random, aligned, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call

X_SCALE = 0.125  # one for all rows, since the packed peers take no more


def scale_and_add(total: Any, scale: Any, bias: Any) -> Any:
    return bias.addcmul(total, scale)


def formula(x: Any, w: Any, scale: Any, bias: Any) -> Any:
    import torch

    return scale_and_add(torch._int_mm(x, w), scale, bias)


def contest(rows: int, width: int = WIDTH) -> Contest:
    random = Random()
    x, w = random.int8(rows, width), random.int8(width, width)
    # Powers of two and whole numbers, so that the epilogue is exact in any order.
    w_scale = aligned(2.0 ** random.integers(-9, -5, width), np.float32)
    bias = aligned(random.integers(-8, 9, width), np.float32)
    unsigned = aligned(x.view(np.uint8) ^ 0x80)

    def ours(setting: Setting) -> Call:
        op = qcc.load(EXAMPLES / "matmuls.q", threads=setting.threads).w8a8
        layer = op.bind(w=w, w_scale=w_scale, bias=bias, Y="f32")
        return partial(layer, x, np.full(rows, X_SCALE, np.float32))

    def onednn(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import onednn_int8_linear

        return onednn_int8_linear(unsigned, X_SCALE, w, w_scale, bias)

    def fbgemm(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import fbgemm_int8_linear

        return fbgemm_int8_linear(aligned(x * X_SCALE, np.float32), X_SCALE, w, w_scale, bias)

    def onnxruntime(setting: Setting, exact: bool) -> Call:
        from benchmarks.peers.onnx_runtime import graph_call, node

        constants = {"w": w.T, "x_scale": np.float32(X_SCALE), "w_scale": w_scale, "x_zero": np.uint8(128)}
        nodes = [node("MatMulIntegerToFloat", ["x", *constants, "", "bias"], ["y"], domain="com.microsoft")]
        y = aligned(np.zeros(x.shape, np.float32))
        return graph_call(nodes, {**constants, "bias": bias}, unsigned, y, setting.threads, exact)

    def openvino(setting: Setting) -> Call:
        from benchmarks.peers.open_vino import int8_linear

        return int8_linear(x, X_SCALE, w, w_scale, bias, setting.threads)

    peers: dict[str, Contestant] = {
        "oneDNN": onednn,
        "onnxruntime": partial(onnxruntime, exact=False),
        "onnxruntime, precise mode": partial(onnxruntime, exact=True),
        "OpenVINO": openvino,
        "torch._int_mm": lambda _: partial(formula, *map(to_torch, (x, w.T, w_scale * X_SCALE, bias))),
    }
    if platform.machine() == "x86_64":
        peers["fbgemm"] = fbgemm
    return Contest(ours, [Target(0.9, peers)])


DESCRIPTION = (
    "int8 by bound int8 weights, with scales and a bias, to f32; K = N = 4096. Only exact peers count."
)
ROWS = [timed_row(f"w8a8/M={rows}", DESCRIPTION, contest, rows=rows) for rows in ROW_COUNTS]
