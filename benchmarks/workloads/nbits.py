"""4-bit weights in onnxruntime's own layout, beside its MatMulNBits."""

from functools import partial

from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import ROW_COUNTS, WIDTH, Random
from benchmarks.layers import copies_for
from benchmarks.rows import Setting
from benchmarks.timing import Call
from benchmarks.weights import nbits_layer

MODES = {"int8": ("nbits_linear_int8", 2e-2), "float": ("nbits_linear", 1e-5)}


def contest(mode: str, group: int, rows: int, width: int = WIDTH) -> Contest:
    op, tolerance = MODES[mode]
    layer, x = nbits_layer(group, width, width, op), Random().normal(rows, width)
    copies = copies_for(rows, layer.nbytes)

    def onnxruntime(setting: Setting) -> Call:
        from benchmarks.peers.onnx_runtime import four_bit_products

        codes, scales = layer.arrays["w"], layer.arrays["scale"]
        return four_bit_products(x, codes, scales, mode == "int8", copies, setting.threads)

    target = Target(1, {"onnxruntime": onnxruntime}, tolerance)
    return Contest(partial(layer.products, x, copies), [target], repeats=copies)


DESCRIPTION = (
    "4-bit weights in groups of G, bound, K = N = 4096. Both sides quantize the activations, or neither does."
)
ROWS = [
    timed_row(f"nbits/{mode}/G={group}/M={rows}", DESCRIPTION, contest, mode, group, rows)
    for mode in MODES
    for group in (32, 128)
    for rows in ROW_COUNTS
]
