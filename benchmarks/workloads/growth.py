"""What ten times the rows cost, in time and in scratch memory."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from benchmarks import limits
from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import WIDTH, Array, Random, aligned
from benchmarks.layers import Layer
from benchmarks.processes import in_fresh_process
from benchmarks.results import Entry, Outcome
from benchmarks.rows import Row, Setting
from benchmarks.timing import Call
from benchmarks.weights import LAYERS
from benchmarks.workloads.memory import peak_growth

TENTH, OUTPUTS = 512, 512
NOISE_BYTES = 128 << 10  # Linux counts resident pages in batches
_NO_HUGE_PAGES = 41, 1, 0, 0, 0  # for prctl
CASES = ("W8A8", "Q4_K", "rms_norm_quantize")


def _layer(name: str) -> Layer:
    return LAYERS[name](WIDTH, OUTPUTS) if name in LAYERS else Layer(name, {"gamma": Random().normal(WIDTH)})


def _activations(tenth: int) -> Array:
    return aligned(np.tile(Random().normal(tenth, WIDTH), (10, 1)))


def contest(name: str, tenth: int = TENTH) -> Contest:
    """Sets one call beside ten on a tenth each, which touch the same memory and so the same caches."""
    layer, x = _layer(name), _activations(tenth)

    def in_parts(count: int, setting: Setting) -> Call:
        bound, parts = layer.binder(setting)(), np.split(x, count)
        return lambda: [bound(part) for part in parts]

    target = Target(10 / 11, {"qcc, ten calls": partial(in_parts, 10)})
    return Contest(partial(in_parts, 1), [target], observe=np.concatenate)


def _scratch_bytes(name: str, rows: int, setting: Setting) -> int:
    ctypes.CDLL(None).prctl(*_NO_HUGE_PAGES)
    bound, x = _layer(name).binder(setting)(), _activations(TENTH)[:rows]
    first: Any = bound(x[:1])
    out = np.ones((rows, *first.shape[1:]), first.dtype)
    return peak_growth(lambda: bound(x, out=out))[0]


def scratch(name: str, setting: Setting) -> Outcome:
    small, large = (
        in_fresh_process(partial(_scratch_bytes, name, rows, setting), {"GLIBC_TUNABLES": ""})
        for rows in (TENTH, 10 * TENTH)
    )
    limit = limits.limit(1, f"{TENTH} rows + {NOISE_BYTES >> 10} KiB", small + NOISE_BYTES)
    return Outcome(Entry("qcc", large), [limit], unit="bytes")


DESCRIPTION = (
    f"{10 * TENTH} rows beside {TENTH}, K = 4096, N = {OUTPUTS}: at most 11 times the time, "
    "and no more scratch memory."
)
ROWS = [
    row
    for name in CASES
    for row in (
        timed_row(f"growth/{name}/time", DESCRIPTION, contest, name, only_threads=1),
        Row(f"growth/{name}/scratch", DESCRIPTION, partial(scratch, name), only_threads=1),
    )
]
