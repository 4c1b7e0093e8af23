"""The programs whose natural wording is fast, and must stay so."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Contest
from benchmarks.data import Random, aligned
from benchmarks.workloads.natural.contestants import (
    beside,
    in_onnxruntime,
    in_qcc,
    in_torch,
    linear,
    nhwc_peers,
    row,
)

_guard = partial(beside, factor=None)


def softmax() -> Contest:
    x = Random().normal(512, 2048)
    peers = {"torch": in_torch(lambda _, x: x.softmax(1), x), "onnxruntime": in_onnxruntime("Softmax", x)}
    return _guard(in_qcc("softmax", x), peers)


def gelu_mlp() -> Contest:
    x, up, down = Random().normals((128, 768), (3072, 768), (768, 3072))
    up /= 28

    def formula(torch: Any, x: Any, up: Any, down: Any) -> Any:
        return linear(torch, torch.nn.functional.gelu(linear(torch, x, up)), down)

    return _guard(in_qcc("gelu_mlp", x, up=up, down=down), {"torch": in_torch(formula, x, up, down)})


def conv_nhwc_int8() -> Contest:
    """The peer convolves the same numbers as floats."""
    random = Random()
    x, w = (random.integers(-127, 128, *shape, dtype=np.int8) for shape in [(1, 58, 58, 64), (64, 3, 3, 64)])
    return _guard(in_qcc("conv_nhwc_int8", x, w=w), nhwc_peers(aligned(x, "f4"), aligned(w, "f4")))


def lora() -> Contest:
    x, w, a, b = Random().normals((128, 1024), (1024, 1024), (16, 1024), (1024, 16))

    def formula(torch: Any, x: Any, w: Any, a: Any, b: Any) -> Any:
        return linear(torch, x, w).addmm_(linear(torch, x, a), b.T, alpha=2)

    return _guard(in_qcc("lora", x, w=w, a=a, b=b), {"torch": in_torch(formula, x, w, a, b)})


ROWS = [row("guard", build) for build in (softmax, gelu_mlp, conv_nhwc_int8, lora)]
