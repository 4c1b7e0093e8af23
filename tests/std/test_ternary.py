"""TQ1_0's encoder writes the bytes that the gguf package does."""

import gguf
import numpy as np
import pytest

import qcc
from tests.npu.data import assert_same, normal
from tests.std.weights import STD, gguf_type


def test_the_encoder():
    rng = np.random.default_rng(0)
    x = normal(rng, (60, 512)) * np.float32(2.0 ** rng.integers(-24, 12, (60, 1)))
    x[0], x[1], x[2], x[3:30] = 0, -3, np.resize([1, -0.5, 0.5], 512), rng.integers(-1, 2, (27, 512))
    expected = gguf.quantize(x, gguf_type("tq1_0")[0]).reshape(60, 2, 54)
    assert_same(STD.tq1_0_encode.interpret(x), expected)
    assert_same(STD.tq1_0_encode(x), expected)
    with pytest.raises(qcc.ArgumentError, match="whole blocks"):
        STD.tq1_0_encode(x[:, :33])


def test_bound_weights_are_about_as_small_as_their_file():
    w = np.zeros((256, 8, 54), np.uint8)
    assert STD.tq1_0_linear_int8.bind(w=w).nbytes <= 1.15 * w.nbytes + 4 * len(w)
