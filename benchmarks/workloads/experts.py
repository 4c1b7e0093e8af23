"""Routed experts on Q4_0, beside the same products as dense bound layers."""

from functools import partial

import numpy as np

from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import Array, Random, aligned
from benchmarks.layers import operators, program
from benchmarks.rows import Setting
from benchmarks.timing import Call
from benchmarks.weights import gguf_layer

EXPERTS, CHOSEN = 64, 8
FACTOR = 1 / 1.15


def contest(tokens: int, width: int = 2048, outputs: int = 768) -> Contest:
    random, stacked = Random(), gguf_layer("Q4_0", width, EXPERTS * outputs)
    w = stacked.arrays["w"].reshape(EXPERTS, outputs, width // 32, -1)
    x, gate = random.normal(tokens, width), random.uniform(0, 1, tokens, CHOSEN)
    ids = aligned(random.normal(tokens, EXPERTS).argsort()[:, :CHOSEN])
    places = {expert: np.nonzero(ids == expert) for expert in np.unique(ids)}

    def ours(setting: Setting) -> Call:
        return partial(program("experts", setting, w=w), x, ids, gate)

    def dense(setting: Setting) -> Call:
        bind = partial(operators(setting.threads)[stacked.op].bind, X="f32")
        calls = [partial(bind(w=w[expert]), aligned(x[token])) for expert, (token, _) in places.items()]
        return lambda: [call() for call in calls]

    def mixed(result: Array | list[Array]) -> Array:
        if not isinstance(result, list):
            return result
        y = np.zeros((tokens, outputs), np.float32)
        for product, (token, slot) in zip(result, places.values(), strict=True):
            y[token] += product * gate[token, slot, None]
        return y

    return Contest(ours, [Target(FACTOR, {"qcc, dense layers": dense}, tolerance=1e-5)], observe=mixed)


DESCRIPTION = (
    f"`q4_0_experts_int8`, {CHOSEN} of {EXPERTS} experts of 2048 x 768 for each token. It may take 15% "
    "longer than a bound layer for each expert, whose rows are gathered and whose results are added untimed."
)
ROWS = [
    timed_row(f"experts/M={tokens}", DESCRIPTION, contest, tokens, only_threads=1)
    for tokens in (1, 4, 16, 64, 512)
]
