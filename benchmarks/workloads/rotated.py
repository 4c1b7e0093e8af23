"""A 4-bit layer with a Hadamard transform in front, beside the layer alone."""

from functools import partial

from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import ROW_COUNTS, WIDTH, Random
from benchmarks.layers import operators, program
from benchmarks.rows import Setting
from benchmarks.timing import Call
from benchmarks.weights import gguf_layer

FACTOR = 1 / 1.15


def contest(rows: int, width: int, outputs: int) -> Contest:
    x, layer = Random().normal(rows, width), gguf_layer("Q4_0", width, outputs)

    def ours(setting: Setting) -> Call:
        return partial(program("rotated", setting, **layer.arrays), x)

    def alone(setting: Setting) -> Call:
        return layer.products(operators(setting.threads).hadamard(x, G=64), 1, setting)

    return Contest(ours, [Target(FACTOR, {"qcc, the layer alone": alone})])


DESCRIPTION = (
    "`hadamard` of each 64 inputs and a bound Q4_0 layer of K x N, as one op. It may take 15% longer than "
    "the layer on inputs that are already rotated."
)
ROWS = [
    timed_row(f"rotated/{k}x{n}/M={rows}", DESCRIPTION, contest, rows, k, n, only_threads=1)
    for k, n in ((1536, 576), (WIDTH, WIDTH))
    for rows in ROW_COUNTS
]
