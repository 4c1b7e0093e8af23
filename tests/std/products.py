"""What a linear layer should give."""

import numpy as np

from tests.npu.data import assert_same, normal


def activations(rng, m, k):
    """The first row starts with a block of zeros."""
    x = normal(rng, (m, k))
    x[0, : min(k // 2, 256)] = 0
    return x


def through_int8(x, group):
    """The values that x has after quantizing, in f64."""
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % group)]).reshape(len(x), -1, group)
    scale = abs(blocks).max(axis=2, keepdims=True) / np.float32(127)
    codes = np.rint(np.divide(blocks, scale, out=np.zeros_like(blocks), where=scale > 0))
    return (codes * scale.astype(np.float64)).reshape(len(x), -1)[:, : x.shape[1]]


def assert_product(y, x, dense, bias=0):
    """Within f32's rounding errors of the exact sum. One wrong code, or one more rounding to int8, is not."""
    x, dense = x.astype(np.float64), dense.astype(np.float64)
    assert (y.dtype, y.shape) == (np.float32, (len(x), len(dense)))
    assert np.all(abs(y - (x @ dense.T + bias)) <= 2e-6 * (abs(x) @ abs(dense.T) + abs(bias)))


def assert_compiles_to_the_same_bits(op, kernel, x, arguments):
    """For one row, a few and many, which take different loops."""
    expected = op.interpret(x, **arguments)
    for rows in (1, 3, len(x)):
        assert_same(kernel(x[:rows]), expected[:rows])
