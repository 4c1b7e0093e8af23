"""What `bind` costs: its time beside ggml's repacking, and its bytes beside those of the weights' file."""

from functools import partial

from benchmarks import limits
from benchmarks.agreement import snapshot
from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import WIDTH, Array, Random
from benchmarks.results import Entry, Outcome
from benchmarks.rows import Row, Setting
from benchmarks.timing import Call
from benchmarks.weights import LAYERS, gguf_layer
from benchmarks.workloads import gguf, small_gguf

MOST_GROWTH = dict.fromkeys(LAYERS, 1.1) | dict.fromkeys(small_gguf.FORMATS, 1.15)
# For each weight: 3 bits may take 4, and base 3 may take 2.
SPARE_BITS = {"Q3_K": 1, "three_bit": 1, "ternary": 2 - 52 * 8 / 256}


def contest(name: str, width: int = WIDTH) -> Contest:
    layer, x = gguf_layer(name, width, width), Random().normal(1, width)

    def repack(setting: Setting) -> Call:
        from benchmarks.peers import ggml

        layout = name, width, width
        kind = ggml.repacking_kind(layout)

        def product(weights: ggml.Weights, x: Array) -> list[Array]:
            call = ggml.products(weights, x, 1)  # it owns its result
            return snapshot(call())

        return lambda: partial(product, ggml.Weights(layout, kind, 1).fill(layer.arrays["w"]))

    target = Target(0.5, {"ggml's repacking": repack}, gguf.TOLERANCE)
    return Contest(layer.binder, [target], observe=lambda bound: bound(x))


def most_bound_bytes(name: str, file_bytes: int, weights: int) -> float:
    return MOST_GROWTH[name] * (file_bytes + SPARE_BITS.get(name, 0.0) * weights / 8)


def bound_bytes(name: str, setting: Setting, width: int = WIDTH) -> Outcome:
    layer = LAYERS[name](width, width)
    label = f"{MOST_GROWTH[name]} x the file's" + (", with wider codes" if name in SPARE_BITS else "")
    limit = limits.limit(1, label, most_bound_bytes(name, layer.nbytes, width * width))
    return Outcome(Entry("qcc", layer.binder(setting)().nbytes), [limit], unit="bytes")


TIME_DESCRIPTION = (
    "`bind` of 4096 x 4096 weights, once compiled. ggml writes into memory that `malloc` has kept. "
    "A format that ggml does not repack has no peer."
)
BYTES_DESCRIPTION = "the memory that a bound layer of 4096 x 4096 holds."
ROWS = [
    *(timed_row(f"bind/{f}", TIME_DESCRIPTION, contest, f, only_threads=1) for f in gguf.FORMATS),
    *(Row(f"bound_bytes/{f}", BYTES_DESCRIPTION, partial(bound_bytes, f), only_threads=1) for f in LAYERS),
]
