"""The steps around a decoder layer's products, against NumPy."""

import numpy as np
import pytest

import qcc
from tests.npu import reference as ref
from tests.npu.data import F16, assert_same, normal
from tests.std.weights import GGUF, STD, gguf_type, gguf_weights


def both(op, *arguments, **named):
    """The interpreter's result, which must also be the kernel's."""
    y = op.interpret(*arguments, **named)
    assert_same(op(*arguments, **named), y)
    return y


def test_embedding():
    table, ids = normal(np.random.default_rng(0), (9, 21), F16), np.int64([[8, 0], [3, 3]])
    assert_same(both(STD.embedding, table, ids), table[ids])
    with pytest.raises(qcc.BoundsError):
        STD.embedding(table, ids - 1)


@pytest.mark.parametrize("name", GGUF)
def test_embedding_of_a_gguf_table(name):
    op, ids = STD[f"{name}_embedding"], np.int32([[8, 0], [3, 3]])
    arguments, table = gguf_weights(name, np.random.default_rng(0), 9, 2 * gguf_type(name)[1])
    assert_same(op.interpret(ids=ids, **arguments), table[ids])
    if name == "q6_k":
        assert_same(op(ids=ids, **arguments), table[ids])


def test_add_norm_and_quantize():
    rng = np.random.default_rng(0)
    (x, residual), gamma = normal(rng, (2, 3, 45), F16), normal(rng, 45)
    total = x.astype(np.float32) + residual
    v = ref.rms_norm(total, gamma, None, 1e-5)
    scale = abs(v).max(axis=1) / np.float32(127)
    expected = np.int8(np.rint(v / scale[:, None])), scale, total.astype(F16)
    assert_same(both(STD.add_rms_norm_dynamic_quantize, x, residual, gamma), expected)


def test_swiglu():
    gate, up = normal(np.random.default_rng(0), (2, 3, 45), size=5)
    expected = np.float64(gate) / (1 + np.exp(-np.float64(gate))) * up
    np.testing.assert_allclose(both(STD.swiglu, gate, up), expected, rtol=1e-6)


@pytest.mark.parametrize("pairs", [20, 7])
@pytest.mark.parametrize("name", ["rope", "rope_interleaved"])
def test_rope_multiplies_each_pair_by_a_complex_number(name, pairs):
    x, position = normal(np.random.default_rng(0), (4, 3, 40)), np.int32([0, 1, 77, 131071])
    frequency = np.float32(10000 ** -(np.arange(pairs) / pairs))
    real = np.arange(pairs) * (1 if name == "rope" else 2)
    imaginary = real + (pairs if name == "rope" else 1)
    angle = np.float64(np.float32(position)[:, None, None] * frequency)
    turned, expected = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angle), np.float64(x)
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    np.testing.assert_allclose(both(STD[name], x, position, frequency), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("size", [1, 8, 32, 512])
def test_hadamard(size):
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / np.sqrt(2)
    x = normal(np.random.default_rng(0), (3, 3 * size))
    expected = (x.reshape(-1, size) @ matrix).reshape(x.shape)
    np.testing.assert_allclose(both(STD.hadamard, x, G=size), expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize(("size", "message"), [(12, "power of two"), (16, "whole blocks")])
def test_hadamard_refuses_other_sizes(size, message):
    with pytest.raises(qcc.Error, match=message):
        STD.hadamard.interpret(np.ones(24, np.float32), G=size)
