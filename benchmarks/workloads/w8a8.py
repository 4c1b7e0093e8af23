"""An int8 linear layer whose weights every library packs beforehand."""

import platform
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

import qcc
from benchmarks import limits
from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import (
    EXAMPLES,
    LAYER_SHAPES,
    REAL_MODEL,
    ROW_COUNTS,
    SWEPT_ROW_COUNTS,
    WIDTH,
    Array,
    Random,
    aligned,
    to_torch,
)
from benchmarks.model import download
from benchmarks.rows import Mean, Setting
from benchmarks.timing import Call

X_SCALE = 0.125  # one for all rows, since the packed peers take no more
SHARE_OF_PEAK = 0.85


def formula(x: Any, w: Any, scale: Any, bias: Any) -> Any:
    import torch

    return bias.addcmul(torch._int_mm(x, w), scale)


def _real_weights(layer: str) -> Array:
    from safetensors.torch import load_file

    tensors = load_file(download(REAL_MODEL) / "model.safetensors")
    return tensors[f"model.layers.15.mlp.{layer}.weight"].float().numpy()


@lru_cache(1)
def _weights(width: int, outputs: int, source: str) -> tuple[Array, Array, Array]:
    """Takes them from `source`: "uniform", "normal", or a layer of the real model."""
    random = Random()
    if source == "uniform":
        w = random.int8(outputs, width)
    else:
        values = random.normal(outputs, width) if source == "normal" else _real_weights(source)
        w = aligned(np.rint(values * (127 / abs(values).max(1, keepdims=True))), np.int8)
    # Powers of two and whole numbers, so that the epilogue is exact in any order.
    w_scale = aligned(2.0 ** random.integers(-9, -5, outputs), np.float32)
    return w, w_scale, aligned(random.integers(-8, 9, outputs), np.float32)


# These two take seconds to pack, whatever the number of rows, so the rows of one shape share the work.
@lru_cache(1)
def _in_fbgemm(width: int, outputs: int, source: str) -> Any:
    from benchmarks.peers.pytorch import fbgemm_int8_weights

    return fbgemm_int8_weights(*_weights(width, outputs, source))


@lru_cache(2)
def _in_onnxruntime(width: int, outputs: int, source: str, threads: int, exact: bool) -> Any:
    from benchmarks.peers.onnx_runtime import node, session

    w, w_scale, bias = _weights(width, outputs, source)
    constants = {"w": w.T, "x_scale": np.float32(X_SCALE), "w_scale": w_scale, "x_zero": np.uint8(128)}
    nodes = [node("MatMulIntegerToFloat", ["x", *constants, "", "bias"], ["y"], domain="com.microsoft")]
    x, y = np.empty((0, width), np.uint8), np.empty((0, outputs), np.float32)
    return session(nodes, {**constants, "bias": bias}, x, y, threads, exact)


def _operands(rows: int, width: int, outputs: int, source: str) -> tuple[Array, Array, Array, Array]:
    return Random(seed=1).int8(rows, width), *_weights(width, outputs, source)


def contest(
    rows: int, width: int = WIDTH, outputs: int | None = None, factor: float = 0.9, source: str = "uniform"
) -> Contest:
    weights = width, outputs or width, source
    x, w, w_scale, bias = _operands(rows, *weights)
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

        return fbgemm_int8_linear(aligned(x * X_SCALE, np.float32), X_SCALE, _in_fbgemm(*weights))

    def onnxruntime(setting: Setting, exact: bool) -> Call:
        from benchmarks.peers.onnx_runtime import bound_call

        y = aligned(np.zeros((rows, len(w)), np.float32))
        return bound_call(_in_onnxruntime(*weights, setting.threads, exact), unsigned, y)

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
    return Contest(ours, [Target(factor, peers)])


def contest_at_peak(rows: int, width: int, outputs: int, factor: float) -> Contest:
    """Adds the peak as a limit, where there are enough rows to be bound by arithmetic."""
    peak = partial(limits.integer_peak, SHARE_OF_PEAK, 2 * rows * width * outputs)
    return replace(contest(rows, width, outputs, factor), limit=peak if rows >= 512 else None)


def contest_beside_clipping(rows: int, width: int, outputs: int, source: str) -> Contest:
    """Counts the peers that clip too. None of them then shows that qcc is exact, so NumPy does."""
    whole = contest(rows, width, outputs, source=source)

    def expected() -> Array:
        x, w, w_scale, bias = _operands(rows, width, outputs, source)
        total = x.astype(np.float64) @ w.T.astype(np.float64)
        return np.asarray(total * w_scale * X_SCALE + bias, np.float32)

    return replace(whole, targets=[replace(whole.targets[0], tolerance=0.1)], expected=expected)


DESCRIPTION = (
    "int8 by bound int8 weights, with scales and a bias, to f32; K = N = 4096. Only exact peers count."
)
ROWS = [timed_row(f"w8a8/M={m}", DESCRIPTION, contest_at_peak, m, WIDTH, WIDTH, 0.9) for m in ROW_COUNTS]
SWEEP_DESCRIPTION = (
    "`w8a8` on the shapes of real models' layers, K x N. The target is 0.95, "
    f"and at M = 512 also {SHARE_OF_PEAK} of the limit that the dot instruction's peak sets."
)
SWEEP = [
    timed_row(
        f"w8a8_shapes/{k}x{n}/M={rows}", SWEEP_DESCRIPTION, contest_at_peak, rows, k, n, 0.95, is_in_grid=True
    )
    for k, n in LAYER_SHAPES
    for rows in SWEPT_ROW_COUNTS
]
MEANS = [Mean("w8a8_shapes", 1.15, len(SWEEP))]
FEW_ROWS_DESCRIPTION = "`w8a8` for 2 to 8 rows, on layers of K x N. The target is 1."
FEW_ROWS = [
    timed_row(
        f"w8a8_few_rows/{k}x{n}/M={rows}",
        FEW_ROWS_DESCRIPTION,
        contest_at_peak,
        rows,
        k,
        n,
        1,
        is_in_grid=True,
    )
    for k, n in ((576, 1536), (WIDTH, WIDTH))
    for rows in range(2, 9)
]
CLIPPING_DESCRIPTION = (
    "`w8a8` on weights that are quantized for each channel: normally distributed ones of 4096 x 4096, and "
    "those of SmolLM2-135M's middle layer, 576 x 1536 and 1536 x 576. "
    "Peers that clip count too; qcc must still be exact."
)
_SOURCES = {"normal": (WIDTH, WIDTH), "up_proj": (576, 1536), "down_proj": (1536, 576)}
BESIDE_CLIPPING = [
    timed_row(
        f"w8a8_clipping/{source}/M={rows}",
        CLIPPING_DESCRIPTION,
        contest_beside_clipping,
        rows,
        *shape,
        source,
    )
    for source, shape in _SOURCES.items()
    for rows in ROW_COUNTS
]
