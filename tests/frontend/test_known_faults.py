"""Faults of other projects that a front end's choice of types or of order could cause."""

import ml_dtypes
import numpy as np
import pytest

import qcc
from tests.frontend.running import lists, run


@pytest.mark.parametrize("value", ["dot[k](a[k], b[k])", "sum[k](a[k] * b[k])"])
def test_products_of_bytes_do_not_clip(value):
    text = f"op f<A>(a: A[K], b: i8[K]) -> (y: i32) {{ y = {value} }}"
    assert lists(text, np.uint8([255, 255]), np.int8([127, 127]), A="u8") == 64770
    assert lists(text, np.int8([-128, -128]), np.int8([-128, -128]), A="i8") == 32768


@pytest.mark.parametrize(
    ("value", "x", "expected"),
    [
        ("i8(f16(x[i]))", [0.75, 2.5, 3.5, -0.75], [1, 2, 4, -1]),
        ("u8(x[i] + 1)", [3e9] * 33, [255] * 33),
        ("i8(x[i] / 7)", [45.5] * 65, [6] * 65),
        ("e4m3(x[i])", [464, 465, 1000], [448] * 3),
        ("e4m3(x[i], saturate = false)", [464, 465, 1000], [448, np.nan, np.nan]),
        ("bitcast(e5m2, u8(x[i]))", [0, 1, 3, 4], [0, 2**-16, 3 * 2**-16, 2**-14]),
        ("bitcast(e8m0, u8(x[i]))", [0, 134, 254, 255], [2**-127, 128, 2.0**127, np.nan]),
        ("bf16(x[i]) * bf16(1.00390625)", [1 + 2**-8], [1]),
    ],
)
def test_casts_round_and_saturate_once(value, x, expected):
    y = run(f"op f(x: f32[N]) -> (y: f32[N]) {{ y[i] = {value} }}", np.float32(x))
    np.testing.assert_array_equal(y, np.float32(expected))


def test_inlining_keeps_a_rounding():
    text = """
        op narrow(x: f32[N]) -> (y: bf16[N]) { y[i] = bf16(x[i]) }
        op f(x: f32[N]) -> (y: f32[N]) {
            y = narrow(x)
            y[i] = y[i] * y[i]
        }"""
    assert lists(text, np.float32([1 + 2**-8])) == [1]


def test_the_last_block_may_be_short():
    text = """op f(x: bf16[K]) -> (y: f32, scales: i64) {
        peak[b] = max[k in block(b, 32)](x[k])
        y = dot[b](peak[b], sum[k in block(b, 32)](x[k]))
        scales = sum[b](peak[b] > 0)
    }"""
    assert lists(text, np.ones(33, ml_dtypes.bfloat16)) == [33, 2]


def test_empty_tensors():
    text = "op f(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N]) { y[m, n] = dot[k](a[m, k], b[k, n]) }"
    assert lists(text, np.ones((2, 0), np.float32), np.ones((0, 3), np.float32)) == [[0] * 3] * 2
    assert run(text, np.ones((0, 4), np.float32), np.ones((4, 3), np.float32)).shape == (0, 3)


def test_a_padding_slot_never_wraps():
    text = "op f(inout cache: i8[L], slot: i32[T]) { cache[slot[t]] = 1 if slot[t] >= 0 }"
    arguments = np.zeros(4, np.int8), np.int32([1, -1])
    assert lists(text, *arguments) == [0, 1, 0, 0]
    with pytest.raises(qcc.BoundsError):
        run(text.replace("if slot[t] >= 0", ""), *arguments)


def test_a_hash_of_indices_wraps():
    text = """op f(x: i8[N]) -> (remainder: i64[N], is_negative: bool[N]) {
        remainder[i] = i * i * i * i % 7
        is_negative[i] = i * N * 2654435761 < 0
    }"""
    i = np.arange(100_000, dtype=np.int64)
    remainder, is_negative = qcc.compile(text).f(np.zeros(len(i), np.int8))
    np.testing.assert_array_equal(remainder, i * i * i * i % 7)
    np.testing.assert_array_equal(is_negative, i * len(i) * 2654435761 < 0)
