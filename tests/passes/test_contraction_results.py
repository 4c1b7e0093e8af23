"""Each microkernel gives the interpreter's bits, with edge tiles, short words and short panels too."""

import ml_dtypes
import numpy as np
import pytest

import qcc
from qcc.ir.machine import Tuning
from tests.examples.cases import e4m3s, factors, floats, int8s
from tests.passes.planning import CONTRACTIONS, compiled
from tests.targets import runnable
from tests.tasks import tasks_taken

ROWS = (1, 2, 3, 4, 5, 8, 17, 23, 40)
SHAPES = ((1, 3), (2, 64), (15, 17), (67, 130), (262, 65))  # K and N


def with_nans(random, *shape):
    """Whatever such an array leaves in scratch memory must not reach the next result."""
    return np.full(shape, np.nan, ml_dtypes.float8_e4m3fn) if shape[0] == 67 else e4m3s(random, *shape)


def normal(random, *shape):
    return floats(random, np.float32, *shape)


CASES = [
    ("bytes", "avx512vnni", int8s, int8s),
    ("bytes", "neoni8mm", int8s, int8s),
    ("nibbles", "avx2", int8s, int8s),
    ("nibbles", "neoni8mm", int8s, int8s),
    ("two_nibbles", "avx512vnni", int8s, int8s),
    ("small_floats", "avx512bf16", e4m3s, with_nans),
    ("small_floats_in_blocks", "avx512bf16", e4m3s, with_nans),
    ("small_float_weights", "avx512bf16", normal, e4m3s),
]


def bits(y):
    return np.where(np.isnan(y.astype(np.float32)), -1, y.view(f"i{y.itemsize}"))


@pytest.mark.parametrize(("name", "target", "rows", "columns"), CASES, ids=[" ".join(c[:2]) for c in CASES])
def test_kernels_equal_the_interpreter(name, target, rows, columns):
    op = qcc.load(CONTRACTIONS, target=runnable(target))[name]
    random = np.random.default_rng(0)
    for k, n in SHAPES:
        x, w = rows(random, max(ROWS), k), columns(random, k, n)
        scales = {} if name == "small_floats" else {"s": factors(random, np.float32, n)}
        expected, bound = bits(op.interpret(x, w, **scales)), op.bind(w=np.asfortranarray(w), **scales)
        for m in ROWS:
            for y in (op(x[:m], w, **scales), op(x[:m], np.asfortranarray(w), **scales), bound(x[:m])):
                np.testing.assert_array_equal(bits(y), expected[:m], f"M, K, N = {m}, {k}, {n}")


def test_outer_tiles_cover_rows_that_they_do_not_divide():
    op, random = qcc.load(CONTRACTIONS).bytes, np.random.default_rng(0)
    x, w, s = (
        int8s(random, 2 * Tuning().outer_rows + 3, 9),
        int8s(random, 9, 5),
        factors(random, np.float32, 5),
    )
    for rows in (x, x[::-1], x[: Tuning().outer_rows + 1]):
        np.testing.assert_array_equal(bits(op(rows, w, s)), bits(op.interpret(rows, w, s)))


@pytest.mark.parametrize(("m", "k", "n"), [(1, 4096, 4096), (500, 8192, 64)])
def test_a_single_row_or_a_single_panel_gives_64_threads_work(m, k, n):
    ops, random = qcc.load(CONTRACTIONS, threads=64), np.random.default_rng(0)
    x, w, s = int8s(random, m, k), int8s(random, k, n), factors(random, np.float32, n)
    expected = bits(((x.astype(np.float64) @ w).astype(np.float32) * s).astype(ml_dtypes.bfloat16))
    np.testing.assert_array_equal(bits(ops.bytes(x, w, s)), expected)
    with tasks_taken(ops) as phases:
        np.testing.assert_array_equal(bits(ops.bytes(x, w, s)), expected)
    assert min(phases[-1]) == 64


def test_a_segment_that_is_longer_than_mc_is_split():
    op, random = qcc.load(CONTRACTIONS).experts, np.random.default_rng(0)
    x, w = int8s(random, 300, 70), int8s(random, 16, 70, 130)
    expert = np.repeat(np.int32([3, 0, 15, 2]), [1, 200, 5, 94])
    expected = np.einsum("mk,mkn->mn", x.astype(np.int32), w[expert].astype(np.int32))
    np.testing.assert_array_equal(op(x, w, expert), expected)


def test_windows_in_16_bit_fields_need_no_sums_of_their_own():
    op = compiled(CONTRACTIONS, "windows", "avx2", ["w"]).schedule.op
    assert [stage.target.name for stage in op.stages if "sum" in stage.target.name] == []


@pytest.mark.parametrize("name", ["windows", "padded_windows"])
def test_weights_that_are_widened_for_a_window_are_not_called_slow(name):
    summary = compiled(CONTRACTIONS, name, "avx2", ["w"]).explain(is_detailed=False)
    assert "kept in 16 bits" in summary and "slow" not in summary


@pytest.mark.parametrize("name", ["windows", "windows_of_words", "overlapping_rows"])
def test_windows_equal_the_interpreter(name):
    assert "A read as a window" in compiled(CONTRACTIONS, name, "avx2", ["w"]).features()
    op = qcc.load(CONTRACTIONS, target=runnable("avx2"))[name]
    random = np.random.default_rng(0)
    x, w = int8s(random, 23, 5).view(np.uint8), int8s(random, 19, 3, 5)
    np.testing.assert_array_equal(op.bind(w=w)(x), op.interpret(x, w))
