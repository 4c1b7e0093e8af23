"""The encoders that search, beside `ggml_quantize_chunk` on real weights: their speed, and their error."""

from functools import partial

import numpy as np

from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import Array, Random, aligned
from benchmarks.layers import operators
from benchmarks.real_layers import down_projections
from benchmarks.results import Comparison, Entry, Outcome
from benchmarks.rows import Row, Setting
from benchmarks.timing import Call

FORMATS = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS")
FACTOR = 2
TIMED_LAYER = 15
# Two searches choose other codes, so their results differ by about as much as Q2_K does from the weights.
TOLERANCE = 0.5


def _layers(kind: str) -> list[tuple[Array, Array | None]]:
    weights, real = down_projections()
    importance = {"plain": [None] * len(real), "real": real, "random": Random().uniform(0, 1, *real.shape)}
    return list(zip(weights, importance[kind], strict=True))


def _ours(name: str, w: Array, importance: Array | None, setting: Setting) -> Call:
    return partial(operators(setting.threads)[f"{name.lower()}_encode"], w, importance)


def _theirs(name: str, w: Array, importance: Array | None, setting: Setting) -> Call:
    from benchmarks.peers import ggml

    return partial(ggml.quantize, name, w, importance)


def _decoded(name: str, blocks: Array) -> Array:
    import gguf

    return gguf.dequantize(blocks.reshape(len(blocks), -1), gguf.GGMLQuantizationType[name])


def contest(name: str, kind: str) -> Contest:
    w, importance = _layers(kind)[TIMED_LAYER]
    case = name, aligned(w), importance
    target = Target(FACTOR, {"ggml": partial(_theirs, *case)}, TOLERANCE)
    return Contest(partial(_ours, *case), [target], observe=partial(_decoded, name))


def _relative_error(name: str, w: Array, importance: Array | None, blocks: Array) -> float:
    weight = np.ones(w.shape[1]) if importance is None else np.float64(importance)
    return float(((_decoded(name, blocks) - w) ** 2 @ weight).sum() / (w**2 @ weight).sum())


def measure_errors(name: str, kind: str, setting: Setting) -> Outcome:
    """Gives those of the layer on which qcc compares worst."""
    pairs = [
        [_relative_error(name, *layer, each(name, *layer, setting)()) for each in (_ours, _theirs)]
        for layer in _layers(kind)
    ]
    ours, theirs = max(pairs, key=lambda pair: pair[0] / pair[1])
    peer = Entry("ggml", theirs, agreement="exempt")
    return Outcome(Entry("qcc", ours), [Comparison(1, [peer])], unit="error")


SPEED = "encoding 192 rows of a down projection of SmolLM2, with no importance or with that of real inputs."
ERRORS = (
    "the weighted squared error, as a share of the weights', on the one of SmolLM2's 30 down projections "
    "where qcc compares worst. The importance is none, that of real inputs, or random."
)
ROWS = [
    timed_row(f"encoders/{name}/{kind}", SPEED, contest, name, kind, only_threads=1)
    for name in FORMATS
    for kind in ("plain", "real")
]
ROWS += [
    Row(f"encoder_errors/{name}/{kind}", ERRORS, partial(measure_errors, name, kind), only_threads=1)
    for name in FORMATS
    for kind in ("plain", "real", "random")
]
