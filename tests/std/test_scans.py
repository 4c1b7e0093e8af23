"""The ops that carry a state along an axis, beside their textbook forms in NumPy."""

import numpy as np
import pytest

import qcc

STD = qcc.compile("use std")


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(2, 11, 300), (3, 50), (2, 0), (9, 0)])
def test_cumsum_adds_in_order(shape):
    x = normal(0, *shape)
    assert STD.cumsum(x).tobytes() == STD.cumsum.interpret(x).tobytes() == x.cumsum(-1).tobytes()
    counts = np.int8([127, 127, -5])
    assert STD.cumsum(counts, Y="i32").tolist() == [127, 254, 249]


def test_gated_delta_rule():
    tokens, heads, d, e = 9, 3, 20, 33
    q, k, v = normal(0, tokens, heads, d), normal(1, tokens, heads, d) / 5, normal(2, tokens, heads, e)
    gate, beta, start = (
        -abs(normal(3, tokens, heads)),
        abs(normal(4, tokens, heads)) / 2,
        normal(5, heads, d, e),
    )
    state, expected = start.astype(np.float64), []
    for t in range(tokens):
        state *= np.exp(gate[t])[:, None, None]
        delta = (v[t] - np.einsum("hd,hde->he", k[t], state)) * beta[t, :, None]
        state += k[t, :, :, None] * delta[:, None]
        expected.append(np.einsum("hd,hde->he", q[t], state))
    compiled, interpreted = start.copy(), start.copy()
    y = STD.gated_delta_rule(q, k, v, gate, beta, compiled)
    assert y.tobytes() == STD.gated_delta_rule.interpret(q, k, v, gate, beta, interpreted).tobytes()
    assert compiled.tobytes() == interpreted.tobytes()
    np.testing.assert_allclose(y, expected, atol=2e-5)
    np.testing.assert_allclose(compiled, state, atol=2e-5)
