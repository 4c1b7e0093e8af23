"""Bytes that are read or decoded a word at a time: every code, in every place of a word."""

import numpy as np
import pytest

import qcc
from tests.passes.planning import compiled
from tests.targets import runnable

SOURCE = """
format e4m3i = float(exp = 4, man = 3, bias = 7, special = ieee)
format e4m3n = float(exp = 4, man = 3, bias = 11, special = none)
format e5m2n = float(exp = 5, man = 2, bias = 15, special = fn)
format e4m3e = float(exp = 4, man = 3, bias = 8, special = fn)
format e3m4 = float(exp = 3, man = 4, bias = 3, special = ieee)

op decoded<W = e4m3>(x: f32[M, K], w: u8[N, K]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], bitcast(W, w[n, k]))
}

op shifted<W = i8, ADDED = 0>(x: i8[M, K], w: W[N, K]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k] + i8(ADDED))
}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("bytes") / "bytes.q"
    path.write_text(SOURCE)
    return path


@pytest.mark.parametrize(
    ("target", "type_", "is_together"),
    [
        *[("avx512", "e4m3", True), ("avx2", "e4m3", True), ("avx2", "e4m3n", True), ("avx2", "e5m2n", True)],
        *[("avx2", "e4m3i", False), ("avx2", "e3m4", False)],  # too many codes are not normal numbers
        ("avx2", "e4m3e", False),  # the change of bias reaches the lower byte
    ],
)
def test_each_float_is_decoded(path, target, type_, is_together):
    features = compiled(path, "decoded", target, ["w"], W=type_).features()
    assert ("bytes decoded together" in features) == is_together

    op, w = qcc.load(path, target=runnable(target)).decoded, np.zeros((4, 256, 4), np.uint8)
    for place in range(4):
        w[place, :, place] = range(256)
    w, x = w.reshape(-1, 4), np.ones((9, 4), np.float32)
    expected, bound = op.interpret(x, w, W=type_), op.bind(w=w, W=type_)
    for rows in (1, 9):
        np.testing.assert_array_equal(bound(x[:rows]), expected[:rows])


@pytest.mark.parametrize(
    ("target", "dtype", "added"),
    [("avx512", np.int8, 0), ("avx2", np.int8, -128), ("avx2", np.uint8, 0), ("avx2", np.uint8, -128)],
)
def test_unbound_bytes_are_widened_to_16_bit_fields(path, target, dtype, added):
    type_ = "i8" if dtype == np.int8 else "u8"
    assert "spread bytes" in compiled(path, "shifted", target, [], W=type_, ADDED=added).features()

    op, random = qcc.load(path, target=runnable(target)).shifted, np.random.default_rng(0)
    for m, k in ((1, 512), (3, 70), (5, 33), (40, 130)):
        x, w = random.integers(-128, 128, (m, k), np.int8), random.integers(0, 256, (37, k)).astype(dtype)
        np.testing.assert_array_equal(
            op(x, w, ADDED=added), x.astype(np.int32) @ (w.astype(np.int32) + added).T
        )
