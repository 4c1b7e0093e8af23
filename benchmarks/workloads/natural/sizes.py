"""The programs whose natural wording may take much memory, in a call or in `bind`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks import agreement, limits
from benchmarks.contest import Contestant
from benchmarks.data import Array, Random, packed
from benchmarks.layers import program
from benchmarks.processes import in_fresh_process
from benchmarks.results import Entry, Outcome
from benchmarks.rows import Row, Setting
from benchmarks.workloads.memory import peak_growth
from benchmarks.workloads.natural.contestants import (
    DESCRIPTION,
    TOLERANCE,
    causal_attention,
    in_torch,
    linear,
    nhwc_peers,
)

MOST_PEAK, MOST_BOUND = 1.25, 1.15
_INT8_TOLERANCE = 0.02


@dataclass(frozen=True)
class Case:
    program: str
    arguments: list[Array]
    stored: dict[str, Array]
    reference: Contestant
    tolerance: float = TOLERANCE
    dimensions: dict[str, int] = field(default_factory=dict)
    op: str = ""

    def layer(self, setting: Setting) -> Any:
        return program(self.program, setting, self.op, **self.stored, **self.dimensions)

    def outcome(self, result: Array, used: int, limit: str, most: float, setting: Setting) -> Outcome:
        """Counts the bytes only if the result is the reference's."""
        ours = Entry("qcc", used)
        if setting.with_peers:
            expected = agreement.arrays_of(self.reference(setting)())
            if agreement.compare([result], expected, self.tolerance) == "wrong":
                ours.error = "its result is not torch's"
        return Outcome(ours, [limits.limit(1, limit, most)], "bytes", agreement.digest([result]))


def attention_scores() -> Case:
    qkv = Random().normals((8, 2048, 64), (2, 2048, 64), (2, 2048, 64))
    return Case("natural/masked_gqa", qkv, {}, in_torch(causal_attention, *qkv))


def im2col() -> Case:
    x, w = Random().normals((8, 114, 114, 64), (64, 3, 3, 64))
    return Case("natural/im2col", [x], {"w": w.reshape(64, -1)}, nhwc_peers(x, w)["torch"])


def layer_case(name: str, stored: dict[str, Array], w: Array, **options: Any) -> Case:
    x = Random(seed=1).normal(4, 2048)
    return Case(name, [x], stored, in_torch(linear, x, w.astype(np.float32)), **options)


def vector_code_books() -> Case:
    """As in AQLM: each 8 weights are the sum of a vector from each of two books."""
    random = Random()
    code, book = random.bytes(2048, 256, 2), random.normal(2, 256, 8, dtype=np.float16)
    scale = random.uniform(0, 1, 2048)
    w = book.astype(np.float32)[np.arange(2), code].sum(2).reshape(2048, -1) * scale[:, None]
    return layer_case("natural/vector_code_books", {"code": code, "book": book, "scale": scale}, w)


def table_per_row() -> Case:
    random = Random()
    code, table = random.integers(0, 16, 2048, 2048), random.normal(2048, 16, dtype=np.float16)
    w = np.take_along_axis(table, code, 1)
    return layer_case("natural/table_per_row", {"code": packed(code, 4), "table": table}, w)


def signed_grid() -> Case:
    """As in IQ2: for each 8 weights, a byte names their sizes in a grid, and another has their signs."""
    random = Random()
    grid, code = np.int8([8, 25, 43])[random.integers(0, 3, 256, 8)], random.bytes(2048, 256)
    sign, d = random.integers(0, 2, 2048, 2048), random.uniform(0, 1, 2048, 64, dtype=np.float16)
    w = grid[code].reshape(2048, -1) * (1 - 2 * sign) * d.repeat(32, 1)
    stored = {"code": code, "sign": packed(sign, 1), "grid": grid, "d": d}
    return layer_case("natural/signed_grid", stored, w, tolerance=_INT8_TOLERANCE)


def one_bit() -> Case:
    random = Random()
    bit, d = random.integers(0, 2, 2048, 2048), random.uniform(0, 1, 2048, 16, dtype=np.float16)
    stored, w = {"code": packed(bit, 1), "d": d}, (2 * bit - 1) * d.repeat(128, 1)
    return layer_case("natural/one_bit", stored, w, tolerance=_INT8_TOLERANCE, dimensions={"K": 2048})


def _scratch_bytes(build: Callable[[], Case], setting: Setting) -> tuple[int, Array]:
    case = build()
    call = partial(case.layer(setting), *case.arguments)
    out = call()
    with ThreadPoolExecutor(1) as fresh:  # a new thread has no workspace from earlier calls
        return fresh.submit(peak_growth, partial(call, out=out)).result()[0], out


def peak_bytes(build: Callable[[], Case], setting: Setting) -> Outcome:
    scratch, result = in_fresh_process(partial(_scratch_bytes, build, setting), {"GLIBC_TUNABLES": ""})
    case = build()
    needed = sum(array.nbytes for array in (*case.arguments, result))
    limit = f"{MOST_PEAK} x arguments and result"
    return case.outcome(result, needed + max(scratch, 0), limit, MOST_PEAK * needed, setting)


def bound_bytes(build: Callable[[], Case], setting: Setting) -> Outcome:
    case = build()
    layer, stored = case.layer(setting), sum(array.nbytes for array in case.stored.values())
    limit = f"{MOST_BOUND} x the stored weights"
    return case.outcome(layer(*case.arguments), layer.nbytes, limit, MOST_BOUND * stored, setting)


_Builds = Sequence[Callable[[], Case]]


def size_rows(family: str, description: str, scratch: _Builds, bind_size: _Builds) -> list[Row]:
    return [
        Row(f"{family}/{group}/{build.__name__}", description, partial(measure, build), only_threads=1)
        for group, measure, builds in (
            ("scratch", peak_bytes, scratch),
            ("bind_size", bound_bytes, bind_size),
        )
        for build in builds
    ]


_LAYERS = vector_code_books, table_per_row, signed_grid, one_bit
ROWS = size_rows("natural", DESCRIPTION, [attention_scores, im2col], _LAYERS)
