"""NF4 with its table rounded to int8, against the exact product and the interpreter."""

import numpy as np
import pytest
import torch

from tests.npu.data import normal, positive
from tests.std.products import activations, assert_compiles_to_the_same_bits, assert_product, through_int8
from tests.std.weights import STD

EVERY_CODE = np.uint8([[0x01, 0x23, 0x45, 0x67, 0x89, 0xAB, 0xCD, 0xEF]])
TABLE = torch.from_numpy(STD.nf4_decode.interpret(EVERY_CODE, np.float32([1]))[0]).double()


@pytest.mark.parametrize(("k", "group"), [(192, 64), (96, 32)])
def test_the_layer_multiplies_by_the_rounded_table(k, group):
    rng, n = np.random.default_rng(0), 20
    code, absmax, x = (
        rng.integers(0, 16, (n, k), np.uint8),
        positive(rng, n * k // 64),
        activations(rng, 9, k),
    )
    arguments = {"w": code[:, ::2] << 4 | code[:, 1::2], "absmax": absmax, "bias": normal(rng, n), "R": group}
    dense = (TABLE * 127).round().div(127).numpy()[code] * absmax.repeat(64).reshape(n, k)
    op = STD.nf4_rounded_linear_int8
    assert_product(op.interpret(x, **arguments), through_int8(x, group), dense, arguments["bias"])
    assert_compiles_to_the_same_bits(op, op.bind(**arguments), x, arguments)


def test_no_weight_moves_by_more_than_is_stated():
    y = STD.nf4_rounded_linear_int8.interpret(np.eye(16, dtype=np.float32), EVERY_CODE, np.float32([1]), G=16)
    error = abs(y[:, 0] - TABLE.numpy())
    assert error.max() <= 0.0037 and error[[0, 7, 15]].max() < 1e-6
