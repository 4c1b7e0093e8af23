"""Integer inputs near the ends of 32 bits do not wrap on their way to a float."""

import numpy as np
import pytest

from tests.npu.data import assert_same
from tests.std.weights import STD

X = np.int32([[-(2**31), 2**30, 50_000, -3] * 8])
ROW = np.full(32, 3, np.int32)
CALLS = {
    "rms_norm": (X, ROW),
    "dequantize": (X, ROW, -ROW),
    "dynamic_quantize": (X, ROW),
    **dict.fromkeys(("block_quantize", "tile_quantize", "mx_quantize"), (X,)),
    **dict.fromkeys(("mx_encode", "nf4_encode", "nvfp4_tensor_scale", "nvfp4_encode"), (X,)),
}


@pytest.mark.parametrize("name", CALLS)
def test_integers_give_what_floats_give(name):
    assert_same(STD[name].interpret(*CALLS[name]), STD[name].interpret(*map(np.float32, CALLS[name])))


def test_a_residual_saturates():
    y, total = STD.add_rms_norm.interpret(X, X, ROW)
    assert_same(y, STD.rms_norm.interpret(2 * np.float32(X), ROW))
    assert total[0, :4].tolist() == [-(2**31), 2**31 - 1, 100_000, -6]


def test_the_least_gate_is_shut():
    assert STD.swiglu.interpret(X, np.ones_like(X), Y="f32")[0, 0] == 0
