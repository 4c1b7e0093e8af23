"""Convolutions, sums, searches, transposes and lookups get their fast paths, with the interpreter's bits."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qcc
from qcc.ir.expr import const
from qcc.ir.facts import Facts
from qcc.ir.tensor import Check
from qcc.ir.traverse import replace, walk
from qcc.passes.access import outer_reductions
from tests.passes.planning import compiled

FILE = Path(__file__).with_name("cliffs.q")
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
DTYPES |= {"i8": np.int8, "u8": np.uint8, "i32": np.int32}
# Each op, what is bound, and the features that it must have.
CASES = [
    ("by_sum", ["w"], {"gemm", "partial sums in memory"}),
    ("columns", [], {"partial sums in memory"}),
    ("bag", ["w"], set()),
    ("stencil", ["w"], {"guarded read"}),
    ("conv", ["w"], {"A read as a window", "strip-mined"}),
    ("conv_int8", ["w"], {"A read as a window", "vpdpbusd"}),
    ("channels_first", ["w"], {"gemm", "transposed block"}),
    ("transposed", [], {"transposed block"}),
    ("nearest", ["w"], {"gemm", "outer tiles"}),
    ("experts", ["w"], {"segments", "sort"}),
    ("tiny", [], {"each product of the batch is tiny"}),
    ("sparse", ["w", "v"], {"transposed block", "unroll-and-jam"}),
    ("vector_book", ["w", "book"], {"runs read"}),
    ("row_tables", ["w", "book"], {"table in registers"}),
    ("nibbles", [], {"B packed in each call", "moved bits"}),
    ("scaled_codes", ["w", "s"], {"vpdpbusd"}),
    ("kronecker", ["w"], {"gemm"}),
    ("short_transform", ["w"], {"shuffled read"}),
    ("taps_last", ["w"], {"guarded read"}),
    ("levels", ["w", "level"], {"table in registers", "moved bits"}),
    ("float_nibbles", [], {"B packed in each call", "moved bits"}),
    ("nearest_pieces", ["w"], {"gemm", "outer tiles"}),
    ("turned_residual", ["w"], {"gemm", "transposed block"}),
]
each_case = pytest.mark.parametrize(("name", "bound", "features"), CASES, ids=[case[0] for case in CASES])


def arguments(params, sizes, random):
    def length(size):
        values = {node: const(sizes[node.name]) for node in walk(size) if node.attr in sizes}
        return Facts().simplify(replace(size, values)).value

    def array(tensor):
        shape, dtype = tuple(map(length, tensor.shape)), DTYPES[tensor.type.name]
        is_integer = np.issubdtype(dtype, np.integer)
        return (random.integers(-999, 999, shape) if is_integer else random.normal(size=shape)).astype(dtype)

    return {tensor.name: array(tensor) for tensor in params}


@each_case
def test_the_fast_path_is_taken(name, bound, features):
    compilation = compiled(FILE, name, "avx512vnni", bound)
    assert features <= compilation.features()
    assert "write by lanes" not in compilation.accesses[1]
    # These gather a last, partial vector, or the ids.
    assert "gather" not in compilation.accesses[1] or name in ("vector_book", "short_transform", "experts")


@each_case
def test_kernels_equal_the_interpreter(name, bound, features):
    op, random = qcc.load(FILE)[name], np.random.default_rng(0)
    params = compiled(FILE, name, "avx512vnni", bound).schedule.op.params
    for m, k, n in ((1, 1, 1), (0, 3, 2), (5, 0, 3), (7, 3, 70), (33, 65, 17), (70, 20, 130), (18, 300, 20)):
        given = arguments(params, {"M": m, "K": k, "N": n}, random)
        layer = op.bind(**{each: given[each] for each in bound}) if bound else op
        got = layer(**{each: array for each, array in given.items() if each not in bound})
        assert got.tobytes() == op.interpret(**given).tobytes(), (m, k, n)


def test_a_float_sum_of_each_length_keeps_its_tree():
    op, random = qcc.load(FILE).columns, np.random.default_rng(0)
    for length in range(70):
        x = random.normal(size=(length, 150)).astype(np.float32)
        x[:, 0] = -0.0
        partial = np.zeros((32, 150), np.float32)
        for at, row in enumerate(x):
            partial[at % 32] += row
        while len(partial) > 1:
            partial = partial[: len(partial) // 2] + partial[len(partial) // 2 :]
        assert op(x).tobytes() == partial.tobytes(), length


@pytest.mark.parametrize("name", ["vector_book", "row_tables"])
def test_bind_holds_a_code_book_as_it_came(name):
    params = compiled(FILE, name, "avx512vnni").schedule.op.params
    stored = arguments(params[1:], {"K": 1024, "N": 1024}, np.random.default_rng(0))
    assert qcc.load(FILE)[name].bind(**stored).nbytes < 1.15 * sum(own.nbytes for own in stored.values())


def test_a_search_is_not_materialized_unless_outer_tiles_bound_it(tmp_path):
    file = tmp_path / "search.q"
    file.write_text(
        "op mixed(x: f32[M, K], w: f32[N, K]) -> (y: i64[M]) {\n"
        "best[m] = argmax[n](dot[k](x[m, k], w[n, k]))\ny[m] = best[m] - best[M - 1 - m]\n}"
    )
    summary = compiled(file, "mixed", "avx2", ["w"]).explain(is_detailed=False)
    assert "GEMM" not in summary and "give the dot a statement of its own" in summary


@pytest.mark.parametrize(
    ("name", "bound", "advice"),
    [("short_blocks", ["w", "s"], "take the scale out"), ("row_tables", ["w", "book"], "decode them first")],
)
def test_explain_says_what_bind_costs_and_suggests_a_wording(name, bound, advice):
    lines = compiled(FILE, name, "avx512vnni", bound).explain(is_detailed=False).splitlines()
    assert any(line.startswith("slow:") and advice in line for line in lines)


def test_bind_scans_bound_subscripts_and_calls_still_refuse_them(tmp_path):
    file = tmp_path / "picks.q"
    file.write_text(
        "op picks(x: f32[M, 9], at: i32[N, K]) -> (y: f32[M, N]) {\ny[m, n] = sum[k](x[m, at[n, k]])\n}"
    )
    checks = [p for p in compiled(file, "picks", "avx2", ["at"]).schedule.run.phases if isinstance(p, Check)]
    assert checks and not any(outer_reductions(check.condition) for check in checks)
    op, x, at = qcc.load(file).picks, np.ones((2, 9), np.float32), np.full((300, 300), 8, np.int32)
    assert (op.bind(at=at)(x) == 300).all()
    at[299, 17] = 9
    layer = op.bind(at=at)
    assert layer(x[:0]).shape == (0, 300)
    with pytest.raises(qcc.BoundsError):
        layer(x)
