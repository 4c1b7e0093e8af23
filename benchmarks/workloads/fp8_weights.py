"""Linear layers on 8-bit float weights, beside BLAS on the same weights decoded beforehand."""

from functools import partial

import numpy as np

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import WIDTH, Random, aligned
from benchmarks.layers import copies_for, in_turn
from benchmarks.rows import Setting
from benchmarks.timing import Call
from benchmarks.weights import LAYERS

FACTORS = {1: 2, 512: 0.9}


def contest(name: str, rows: int, width: int = WIDTH) -> Contest:
    layer, x = LAYERS[name](width, width), Random().normal(rows, width)
    copies = copies_for(rows, layer.nbytes)

    def blas(setting: Setting, is_transposed: bool) -> Call:
        code, scale = (layer.arrays[part].astype(np.float32) for part in ("code", "scale"))
        w = code * scale.repeat(width // scale.shape[0], 0).repeat(width // scale.shape[1], 1)
        stored = np.ascontiguousarray(w.T) if is_transposed else w
        distinct = [aligned(stored) for _ in range(copies_for(rows, w.nbytes))]
        right = [each if is_transposed else each.T for each in distinct]
        return in_turn([partial(np.matmul, x, right[i % len(right)]) for i in range(copies)])

    peers: dict[str, Contestant] = {
        "NumPy, w[N, K]": partial(blas, is_transposed=False),
        "NumPy, w[K, N]": partial(blas, is_transposed=True),
    }
    return Contest(partial(layer.products, x, copies), [Target(FACTORS[rows], peers, 1e-5)], repeats=copies)


DESCRIPTION = (
    "f32 activations by bound e4m3 weights, with a scale for each 128 x 128 (FP8) or 32 (MXFP8); "
    "K = N = 4096. The peer's weights are already f32."
)
ROWS = [
    timed_row(f"fp8_weights/{name}/M={rows}", DESCRIPTION, contest, name, rows)
    for name in ("FP8", "MXFP8")
    for rows in FACTORS
]
