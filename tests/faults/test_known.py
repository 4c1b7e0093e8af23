"""Wrong answers that other libraries have given. Each right one is required of the interpreter and of each
kind of target, for one row and for many."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qcc
from tests.targets import runnable

pytestmark = pytest.mark.parametrize("rows", [1, 67])


class Interpreted:
    def __init__(self, op, **bound):
        self.op, self.bound = op, bound

    def __call__(self, *args, **kwargs):
        return self.op.interpret(*args, **kwargs, **self.bound)

    def bind(self, **bound):
        return Interpreted(self.op, **bound)


# Each of the others has the vectors of one of these, and the dot instructions of one.
DISTINCT = ("avx512bf16", "avx512", "avx2", "neoni8mm", "generic")


@pytest.fixture(scope="module", params=["interpreter", *DISTINCT])
def ops(request):
    path = Path(__file__).with_name("known.q")
    if request.param == "interpreter":
        module = qcc.load(path)
        return {name: Interpreted(module[name]) for name in module}
    return qcc.load(path, target=runnable(request.param), threads=2)


def tiled(row, rows, dtype=np.float32):
    return np.tile(np.array(row, dtype), (rows, 1))


def assert_rows(actual, row):
    actual = actual.astype(np.float64)
    np.testing.assert_array_equal(actual, np.broadcast_to(row, (len(actual), len(row))))


@pytest.mark.parametrize(("dtype", "a", "b", "right"), [("u1", 255, 127, 64770), ("i1", -128, -128, 32768)])
def test_no_16_bit_intermediate_clips(ops, rows, dtype, a, b, right):
    for pairs in (1, 150):
        x, w = tiled([a, a] * pairs, rows, dtype), tiled([b, b] * pairs, 70, np.int8)
        assert_rows(ops["integer_dot"](x, w), [right * pairs] * 70)
        assert_rows(ops["integer_dot"].bind(w=w)(x), [right * pairs] * 70)


def test_f16_is_rounded_and_not_truncated(ops, rows):
    x = tiled([0.75, 2.5, 3.5, -0.75] * 9, rows, np.float16)
    assert_rows(ops["convert"](x, Q="i8"), [1, 2, 4, -1] * 9)


def test_clamping_comes_before_converting(ops, rows):
    assert_rows(ops["plus_one"](tiled([3e9] * 33, rows)), [255] * 33)


def test_body_and_tail_round_alike(ops, rows):
    assert_rows(ops["divide"](tiled([45.5] * 65, rows), 7), [6] * 65)


def test_a_block_of_zeros_comes_back_as_zeros(ops, rows):
    for back in ops["there_and_back"](tiled([[0, 0], [1, -1]], rows)):
        assert_rows(back[::2], [0, 0])
        np.testing.assert_allclose(back[1::2], tiled([1, -1], rows), rtol=1e-6)


def test_fp8_overflow(ops, rows):
    x = tiled([464, 465, 1000] * 11, rows)
    assert_rows(ops["convert"](x, Q="e4m3"), [448] * 33)
    assert_rows(ops["unsaturated"](x), [448, np.nan, np.nan] * 11)


def test_a_second_level_scale_beside_a_block_of_zeros(ops, rows):
    x = tiled([0] * 16 + [0.001] * 16, rows)
    y, scale = ops["nvfp4_and_back"](x)
    assert not np.isnan(scale.astype(np.float32)).any()
    np.testing.assert_allclose(y, x, rtol=1e-6)


def test_fp8_subnormals(ops, rows):
    x = tiled([0, 1, 3, 4] * 9, rows, np.uint8).view(ml_dtypes.float8_e5m2)
    assert_rows(ops["convert"](x, Q="f32"), [0, 2**-16, 3 * 2**-16, 2**-14] * 9)


def test_the_ends_of_e8m0(ops, rows):
    x = tiled([0, 134, 254, 255] * 9, rows, np.uint8).view(ml_dtypes.float8_e8m0fnu)
    assert_rows(ops["convert"](x, Q="f32"), [2**-127, 128, 2.0**127, np.nan] * 9)
    y, scale = ops["microscale"](tiled([2**-130] + [0] * 31, rows))
    assert_rows(scale.view(np.uint8), [0])
    assert_rows(y, [2**-3] + [0] * 31)


def test_fusion_moves_no_rounding(ops, rows):
    assert_rows(ops["round_then_square"](tiled([1 + 2**-8] * 33, rows)), [1] * 33)


def test_a_row_does_not_depend_on_its_batch(ops, rows):
    random = np.random.default_rng(rows)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(257, 100), (100, rows)])
    alone = [[part.tobytes() for part in ops["float_dot"](x[at : at + 1], w)] for at in (0, 256)]
    for batch in (2, 255, 256, 257):
        assert [part[0].tobytes() for part in ops["float_dot"](x[:batch], w)] == alone[0]
        assert [part[-1].tobytes() for part in ops["float_dot"](x[-batch:], w)] == alone[1]


def test_a_zero_point_that_is_stored_minus_one(ops, rows):
    codes, zeros = (
        np.full((3, rows), 0x33333333, np.int32),
        np.full((1, -(-rows // 8)), -0x11111111, np.int32),
    )
    assert_rows(ops["gptq_version_1"](codes, zeros, np.full((1, rows), 0.5, np.float16)), [1.5] * 24)


def test_a_short_last_block(ops, rows):
    y, scale = ops["block_dot"](tiled([1] * 33, rows), tiled([1] * 33, 19, np.int8))
    assert_rows(y, [33] * 19)
    assert_rows(scale, [1, 1])


def test_views_are_read_as_they_are(ops, rows):
    x = tiled([[1, 2, 9], [3, 4, 9]], rows)
    for view in (x[:, :2], x.T.copy().T[:, :2], x[:, 1::-1], x[::-1].copy()[::-1, :2]):
        assert ops["row_max"](view).tolist() == [2, 4] * rows


def test_empty_tensors(ops, rows):
    dirty = np.full((2 * rows, 3), 7, np.float32)
    ops["float_dot"](np.ones((2 * rows, 0), np.float32), np.ones((0, 3), np.float32), out=(dirty, None))
    assert_rows(dirty, [0, 0, 0])
    assert ops["float_dot"](np.ones((0, 4), np.float32), np.ones((4, 3), np.float32))[0].shape == (0, 3)
    dirty = np.full((2 * rows, 3), 7, np.int32)
    ops["integer_dot"](np.ones((2 * rows, 0), np.int8), np.ones((3, 0), np.int8), out=dirty)
    assert_rows(dirty, [0, 0, 0])


def test_a_padding_slot_does_not_wrap(ops, rows):
    cache, slots, new = tiled([0] * 5, 4), np.int32([1, -1] * rows), tiled([1] * 5, 2 * rows)
    with pytest.raises(qcc.BoundsError):
        ops["put"](cache, slots, new)
    assert not cache.any()
    ops["put_or_skip"](cache, slots, new)
    assert cache.sum(1).tolist() == [0, 5, 0, 0]
