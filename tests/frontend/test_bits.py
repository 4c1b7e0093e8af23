"""`popcount` and the type `u1`, in the interpreter and on each target."""

import numpy as np
import pytest

import qcc
from qcc.codegen.targets import TARGETS
from tests.frontend.running import lists

PROGRAM = """
op hamming(a: u32[M, K], b: u32[N, K]) -> (y: i32[M, N]) {
    y[m, n] = i32(sum[k](popcount(a[m, k] ^ b[n, k])))
}
op counts(a: i8[N], b: i64[N]) -> (y: i32[N], z: i64[N]) {
    y[i] = popcount(a[i])
    z[i] = popcount(b[i])
}
op signs(x: f32[M, K]) -> (y: u1[M, K]) { y[m, k] = u1(x[m, k] < 0) }
op layer(x: i8[M, K], w: u1[N, K]) -> (y: i32[M, N]) { y[m, n] = dot[k](x[m, k], 2 * w[n, k] - 1) }
"""


def set_bits(values, width):
    return np.vectorize(lambda value: (int(value) % (1 << width)).bit_count())(values)


@pytest.mark.parametrize("target", qcc.targets())
def test_popcount_counts_in_the_arithmetic_type(target):
    ops, random = qcc.compile(PROGRAM, target=target), np.random.default_rng(0)
    a, b = (random.integers(0, 1 << 32, (rows, 37), np.uint32) for rows in (5, 19))
    small = np.arange(-128, 128).astype(np.int8)
    wide = random.integers(-(1 << 63), 1 << 63, 256) >> np.arange(256) % 64
    for hamming, counts in ((ops.hamming, ops.counts), (ops.hamming.interpret, ops.counts.interpret)):
        assert (hamming(a, b) == set_bits(a[:, None] ^ b, 32).sum(axis=2)).all()
        assert (np.array(counts(small, wide)) == [set_bits(small, 32), set_bits(wide, 64)]).all()


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_every_target_counts_in_vectors(target):
    assert {"vec_popcount_i32", "vec_popcount_i64"} <= target.templates.keys()


def test_popcount_of_a_constant_is_a_constant():
    assert lists("op f() -> (y: i8[popcount(11)]) { y[i] = popcount(-1) }") == [32] * 3


def test_popcount_refuses_floats():
    with pytest.raises(qcc.CompileError, match="popcount takes integers, but this is f32"):
        qcc.compile("op f(x: f32) -> (y: i32) { y = popcount(x) }")


def test_u1_is_packed_low_bits_first():
    ops, random = qcc.compile(PROGRAM), np.random.default_rng(1)
    x, w = random.integers(-128, 128, (7, 75), np.int8), random.standard_normal((21, 75), np.float32)
    packed, expected = np.packbits(w < 0, axis=1, bitorder="little"), x @ np.where(w < 0, 1, -1).T
    assert (ops.signs(w) == packed).all() and (ops.signs.interpret(w) == packed).all()
    for y in (ops.layer(x, packed), ops.layer.interpret(x, packed), ops.layer.bind(w=packed, K=75)(x)):
        assert (y == expected).all()
