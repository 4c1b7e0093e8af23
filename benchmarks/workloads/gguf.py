"""Linear layers on GGUF's formats, beside ggml."""

from dataclasses import replace
from functools import partial

from benchmarks import limits
from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import LAYER_SHAPES, ROW_COUNTS, SWEPT_ROW_COUNTS, WIDTH, Random
from benchmarks.layers import copies_for
from benchmarks.results import Outcome
from benchmarks.rows import Mean, Setting
from benchmarks.timing import Call
from benchmarks.weights import GGUF, gguf_layer

FORMATS = ("Q4_0", "Q8_0", "Q4_K", "Q6_K", "IQ4_NL", "MXFP4")
TOLERANCE = 2e-2  # the two may round the activations to different integers
TIE, MEMORY_SPEED = 0.95, 0.8


def contest(name: str, rows: int, k: int = WIDTH, n: int = WIDTH, factor: float = 1) -> Contest:
    layer, x = gguf_layer(name, k, n), Random().normal(rows, k)
    copies = copies_for(rows, layer.nbytes)

    def theirs(setting: Setting, is_repacked: bool) -> Call:
        from benchmarks.peers import ggml

        kind = ggml.repacking_kind((name, k, n)) if is_repacked else None
        weights = ggml.Weights((name, k, n), kind, copies).fill(layer.arrays["w"])
        return ggml.products(weights, x, setting.threads)

    peers = {"ggml, repacked": partial(theirs, is_repacked=True), "ggml": partial(theirs, is_repacked=False)}
    whole = Contest(partial(layer.products, x, copies), [Target(factor, peers, TOLERANCE)], repeats=copies)
    if rows > 1 or factor <= TIE:
        return whole
    return replace(whole, limit=partial(limits.memory_read, None, layer.nbytes), review=_allow_tie)


def _allow_tie(outcome: Outcome) -> None:
    """Asks only for a tie where both sides wait for memory."""
    floor = outcome.comparisons.pop().peers[0].value or 0.0
    for comparison in outcome.comparisons:
        times = outcome.ours.value, comparison.best and comparison.best.value
        if all(time and floor >= MEMORY_SPEED * time for time in times):
            comparison.factor = TIE


DESCRIPTION = (
    "f32 activations, quantized in the call, by bound weights; K = N = 4096. "
    f"The target is {TIE} where both read at {MEMORY_SPEED:.0%} of the memory's bandwidth."
)
ROWS = [
    timed_row(f"gguf/{name}/M={rows}", DESCRIPTION, contest, name, rows)
    for name in FORMATS
    for rows in ROW_COUNTS
]
SWEEP_DESCRIPTION = (
    "`gguf` on the shapes of real models' layers, K x N, where the format's blocks divide K. "
    "The target is 0.95."
)
SWEEP = [
    timed_row(
        f"gguf_shapes/{name}/{k}x{n}/M={rows}",
        SWEEP_DESCRIPTION,
        contest,
        name,
        rows,
        k,
        n,
        TIE,
        is_in_grid=True,
    )
    for name in FORMATS
    for k, n in LAYER_SHAPES
    if k % GGUF[name].weights == 0
    for rows in SWEPT_ROW_COUNTS
]
MEANS = [Mean("gguf", 1.3, len(ROWS)), Mean("gguf_shapes", 2, len(SWEEP))]
FACTOR_WITH_VNNI = 2.5  # for the mean of `gguf_shapes`
