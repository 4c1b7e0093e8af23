"""One row of activations by weights that come from memory, beside the rate at which it can be read."""

from functools import partial

from benchmarks import limits, machine
from benchmarks.contest import Contest, timed_row
from benchmarks.data import WIDTH, Random
from benchmarks.layers import copies_for
from benchmarks.weights import LAYERS

SHARE = 0.85
FORMATS = (
    *("Q8_0", "Q4_0", "Q4_1", "Q4_K", "IQ4_NL", "IQ4_XS", "MXFP4", "W8A8"),
    *("GPTQ", "GPTQ-act-order", "AWQ", "compressed-int4", "MatMulNBits-4", "MatMulNBits-8"),
)


def contest(name: str, width: int = WIDTH) -> Contest:
    layer = LAYERS[name](width, width)
    copies, limit = copies_for(1, layer.nbytes), partial(limits.memory_read, SHARE, layer.nbytes)
    return Contest(partial(layer.products, Random().normal(1, width), copies), [], copies, limit=limit)


DESCRIPTION = (
    "the 4-bit and 8-bit integer formats at M = 1, K = N = 4096, on all cores, with int8 activations. "
    "The limit is the time to read the weights' bytes as they lie in their file."
)
ROWS = [
    timed_row(f"bandwidth/{name}", DESCRIPTION, contest, name, only_threads=machine.cores())
    for name in FORMATS
]
