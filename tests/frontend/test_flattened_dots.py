"""A dot over several indices has the bits of a dot over the flattened axis."""

import numpy as np
import pytest

import qcc
from tests.frontend.running import run

FLAT = "op f(a: f32[M, K], b: f32[K]) -> (y: f32[M]) { y[m] = dot[k](a[m, k], b[k]) }"


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def both(text, *arguments):
    result = run(text, *arguments)
    assert qcc.compile(text).f(*arguments).tobytes() == result.tobytes()
    return result


@pytest.mark.parametrize("shape", [(3, 2, 19), (1, 5, 1), (2, 0, 3), (0, 2, 2)])
def test_the_first_index_is_outermost(shape):
    text = """op f(a: f32[M, R, S, C], b: f32[C, R, S]) -> (y: f32[M]) {
        y[m] = dot[r, s, c](a[m, r, s, c], b[c, r, s])
    }"""
    a, b = floats(5, *shape), floats(*shape)
    flat = run(FLAT, a.reshape(5, b.size), b.ravel())
    assert both(text, a, b.transpose(2, 0, 1).copy()).tobytes() == flat.tobytes()


def test_ranges_may_start_anywhere_and_be_empty():
    text = """op f(a: i8[R, C], lo: i32) -> (y: i32) { y = dot[r in lo..R, c in lo..C](a[r, c], r < c) }"""
    a = (floats(6, 7) * 30).astype(np.int8)
    for lo in (0, 2, 9):
        assert both(text, a, lo) == np.triu(a, 1)[lo:, lo:].sum()


def test_a_range_may_use_an_earlier_index():
    text = """op f(a: f32[M, N, N], b: f32[N, N]) -> (y: f32[M]) {
        y[m] = dot[i, j in 1..i + 1](a[m, i, j], b[i, j])
    }"""
    a, b = floats(3, 9, 9), floats(9, 9)
    a[:, 2, 5] = b[0, 0] = np.nan
    a[0] = -1e-45 * np.sign(b) * (np.abs(b) < 0.5)  # the sum is -0.0 at times
    taken = np.tri(9, dtype=bool) & (np.arange(9) > 0)
    assert both(text, a, b).tobytes() == run(FLAT, np.ascontiguousarray(a[:, taken]), b[taken]).tobytes()


def test_blocks_flatten_to_their_axis():
    text = FLAT.replace("dot[k]", "dot[g, k in block(g, 8)]")
    a, b = floats(4, 29), floats(29)
    assert both(text, a, b).tobytes() == run(FLAT, a, b).tobytes()
