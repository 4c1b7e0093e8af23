"""A plain f32 product, beside BLAS."""

from functools import partial

import numpy as np

import qcc
from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import ROW_COUNTS, WIDTH, Random, aligned
from benchmarks.rows import Setting
from benchmarks.timing import Call

SOURCE = "op product(x: f32[*M, K], w: f32[N, K]) -> (y: f32[*M, N]) { y[m, n] = dot[k](x[m, k], w[n, k]) }"
TOLERANCE = 1e-5


def contest(rows: int, width: int = WIDTH) -> Contest:
    random = Random()
    x, w = random.normal(rows, width), random.normal(width, width)

    def ours(setting: Setting) -> Call:
        return partial(qcc.compile(SOURCE, threads=setting.threads).product.bind(w=w), x)

    def onednn(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import onednn_f32_linear

        return onednn_f32_linear(x, w)

    numpy: dict[str, Contestant] = {
        "NumPy, w[N, K]": lambda _: partial(np.matmul, x, w.T),
        "NumPy, w[K, N]": lambda _: partial(np.matmul, x, aligned(w.T)),
    }
    return Contest(ours, [Target(0.9, numpy, TOLERANCE), Target(None, {"oneDNN, packed": onednn}, TOLERANCE)])


DESCRIPTION = "f32 by bound f32 weights, K = N = 4096. oneDNN is there for reference."
ROWS = [timed_row(f"f32_matmul/M={rows}", DESCRIPTION, contest, rows) for rows in ROW_COUNTS]
