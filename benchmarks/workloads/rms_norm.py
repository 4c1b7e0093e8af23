"""RMSNorm, then quantization to int8."""

from functools import partial
from typing import Any

import numpy as np

import qcc
from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import EXAMPLES, WIDTH, Array, Random, aligned, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call

SCALE, OFFSET, EPS = 0.03, 3, 1e-6


def formula(x: Any, gamma: Any, beta: Any) -> Any:
    x = x.float()
    y = x * ((x * x).mean(-1, keepdim=True) + EPS).rsqrt() * gamma + beta
    return (y / SCALE + OFFSET).round().clamp(-128, 127).char()


def in_place_in_torch(x: Any, gamma: Any, beta: Any) -> Any:
    y = x.float()
    y.mul_(y.square().mean(-1, keepdim=True).add_(EPS).rsqrt_())
    return y.mul_(gamma).add_(beta).div_(SCALE).add_(OFFSET).round_().clamp_(-128, 127).char()


def in_place_in_numpy(x: Array, gamma: Array, beta: Array) -> Array:
    y = x.astype(np.float32)
    y /= np.sqrt(np.einsum("ij,ij->i", y, y) / len(gamma) + EPS)[:, None]
    y *= gamma
    y += beta
    y /= SCALE
    y += OFFSET
    return np.clip(np.rint(y, out=y), -128, 127, out=y).astype(np.int8)


def contest(rows: int, width: int = WIDTH) -> Contest:
    random = Random()
    x, gamma, beta = (random.normal(*shape, dtype=np.float16) for shape in ((rows, width), [width], [width]))
    widened = x, aligned(gamma, np.float32), aligned(beta, np.float32)

    def ours(setting: Setting) -> Call:
        op = qcc.load(EXAMPLES / "rows.q", threads=setting.threads).quant_rms_norm
        return partial(op, x, gamma, beta, SCALE, OFFSET, EPS)

    def inductor(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import compiled

        return partial(compiled(formula), *map(to_torch, widened))

    def onnxruntime(setting: Setting) -> Call:
        from benchmarks.peers.onnx_runtime import graph_call, node

        nodes = [
            node("Cast", ["x"], ["wide"], to=1),
            node("SimplifiedLayerNormalization", ["wide", "gamma"], ["normal"], axis=-1, epsilon=EPS),
            node("Add", ["normal", "beta"], ["shifted"]),
            node("QuantizeLinear", ["shifted", "scale", "zero"], ["y"]),
        ]
        constants = {
            "gamma": widened[1],
            "beta": widened[2],
            "scale": np.float32(SCALE),
            "zero": np.int8(OFFSET),
        }
        return graph_call(nodes, constants, x, aligned(np.zeros(x.shape, np.int8)), setting.threads)

    peers: dict[str, Contestant] = {"torch.compile": inductor, "onnxruntime": onnxruntime}
    if rows == 1:
        peers["torch eager"] = lambda _: partial(in_place_in_torch, *map(to_torch, widened))
        peers["NumPy"] = lambda _: partial(in_place_in_numpy, *widened)
    return Contest(ours, [Target(1 if rows == 1 else 2.5, peers, tolerance=1e-3)])


DESCRIPTION = "`quant_rms_norm` from f16, H = 4096, called from Python."
ROWS = [timed_row(f"rms_norm/T={rows}", DESCRIPTION, contest, rows) for rows in (1, 512, 4096)]
