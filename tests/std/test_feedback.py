"""Error feedback from a layer's Hessian."""

from pathlib import Path

import gguf
import numpy as np
import pytest

import qcc
from tests.std.weights import STD, gguf_type

K = 512
PLAIN = ("q8_0", "tq2_0", "tq1_0", "mxfp4")
SEARCHED = ("q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs")
THREE_BIT = Path(__file__).parents[2] / "examples" / "formats" / "three_bit.q"


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def factor_of(hessian, damping=0.01):
    damped = np.float64(hessian) + damping * hessian.diagonal().mean() * np.eye(len(hessian))
    return np.linalg.cholesky(np.linalg.inv(damped)).T.astype(np.float32).copy()


@pytest.fixture(scope="module")
def layer():
    """Its weights, its inputs, which are mixtures of a few sources, and their u."""
    inputs = normal(1, 1000, 40) @ normal(2, 40, K) + normal(3, 1000, K)
    return normal(0, 21, K) / 20, inputs, factor_of(inputs.T @ inputs)


def output_error(rounded, w, inputs):
    return ((inputs @ (rounded - w).T) ** 2).sum()


def decoded(name, blocks):
    return gguf.dequantize(blocks.reshape(len(blocks), -1), gguf_type(name)[0])


@pytest.mark.parametrize("name", ["q4_0", "q4_k"])
def test_a_kernel_lowers_the_layers_error_with_the_interpreters_bytes(name, layer):
    (w, inputs, u), op = layer, STD[f"{name}_feedback"]
    blocks, plain = op(w, u), STD[f"{name}_encode"](w)
    assert (blocks.shape, blocks.dtype) == (plain.shape, plain.dtype)
    assert output_error(decoded(name, blocks), w, inputs) < 0.3 * output_error(
        decoded(name, plain), w, inputs
    )
    assert blocks[:2].tobytes() == op.interpret(w[:2], u).tobytes()


@pytest.mark.parametrize("name", PLAIN + SEARCHED)
def test_independent_inputs_leave_each_encoder_as_it_is(name):
    w, u = normal(0, 2, 256), np.eye(256, dtype=np.float32) / 4
    steps = {"STEP": gguf_type(name)[1]} if name in SEARCHED else {}
    blocks = STD[f"{name}_feedback"].interpret(w, u, **steps)
    assert blocks.tobytes() == STD[f"{name}_encode"].interpret(w).tobytes()


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"])
def test_the_scales_of_small_blocks_are_searched_for(name):
    w, size = normal(0, 8, 64), np.exp(normal(1, 64))
    searched = STD[f"{name}_feedback"].interpret(w, np.diag(1 / size))
    errors = [
        output_error(decoded(name, blocks), w, np.diag(size))
        for blocks in (searched, STD[f"{name}_encode"].interpret(w))
    ]
    assert errors[0] < 0.75 * errors[1]


def test_steps_within_a_block_lower_the_error_further(layer):
    w, inputs, u = layer
    errors = [
        output_error(decoded("q3_k", STD.q3_k_feedback.interpret(w[:4], u, STEP=step)), w[:4], inputs)
        for step in (256, 32)
    ]
    assert errors[1] < 0.6 * errors[0]


def test_a_format_of_ones_own(layer):
    (w, inputs, u), ops = layer, qcc.load(THREE_BIT)
    blocks = ops.block_feedback(w, u, ENCODE="three_bit_encode", DECODE="three_bit_decode", BYTES=14)
    errors = [
        output_error(ops.three_bit_decode.interpret(each), w, inputs)
        for each in (blocks, ops.three_bit_encode.interpret(w))
    ]
    assert errors[0] < 0.3 * errors[1]

    left = np.float64(w)
    for b in range(K // 32):
        own = slice(32 * b, 32 * b + 32)
        expected = ops.three_bit_encode.interpret(np.float32(left[:, own]))
        assert (blocks[:, b] == expected[:, 0]).mean() > 0.95  # a near tie may go the other way
        miss = left[:, own] - ops.three_bit_decode.interpret(blocks[:, b : b + 1])
        left -= miss @ np.linalg.inv(u[own, own]) @ u[own]


@pytest.mark.parametrize("name", ["q4_0", "q4_k"])
def test_bad_input_is_refused_before_anything_is_written(name, layer):
    w, u, op = layer[0].copy(), layer[2].copy(), STD[f"{name}_feedback"]
    out = np.full_like(op(w, u), 7)
    for array, at, value, message in [
        (w, (3, 500), np.nan, "a weight is not finite"),
        (w, (3, 500), 1e9, "overflows f16"),
        (u, (3, 500), np.inf, "u must be finite"),
        (u, (500, 500), 0, "with a positive diagonal"),
        (u, (500, 3), 1, "upper triangular"),
    ]:
        kept, array[at] = array[at], value
        with pytest.raises(qcc.BoundsError, match=message):
            op(w, u, out=out)
        array[at] = kept
    assert (out == 7).all()


@pytest.mark.parametrize("size", [1, 64, 150])
def test_the_factor_of_the_inverse_hessian(size):
    inputs = normal(0, 100, size) + normal(1, 100, 1)
    inputs[:, 1:2] = 0
    hessian = inputs.T @ inputs
    u = STD.inverse_hessian_factor(hessian)
    np.testing.assert_allclose(u, factor_of(hessian), atol=1e-4 * u.max())
    assert u.tobytes() == STD.inverse_hessian_factor.interpret(hessian).tobytes()


def test_shrinkage_scales_the_diagonal():
    inputs = normal(0, 100, 70) * np.exp(normal(1, 70))
    hessian = inputs.T @ inputs
    expected = factor_of(hessian + np.diag(hessian.diagonal()) / 2, 0)
    np.testing.assert_allclose(
        STD.inverse_hessian_factor(hessian, 0, 0.5), expected, atol=1e-4 * expected.max()
    )


@pytest.mark.parametrize("hessian", [[[0, 0], [0, 0]], [[1, 2], [2, 1]], [[1, 0], [np.nan, 1]], [[np.inf]]])
def test_a_hessian_with_no_factor_is_refused(hessian):
    with pytest.raises(qcc.BoundsError, match="the Hessian is not"):
        STD.inverse_hessian_factor(np.float32(hessian))


@pytest.mark.parametrize("group", [16, 128])
def test_error_feedback_is_gptq(group):
    w, x = normal(0, 70, 50), normal(1, 200, 50) + normal(2, 200, 1)
    u = np.linalg.cholesky(np.linalg.inv(np.float64(x.T @ x))).T.astype(np.float32).copy()
    scale = abs(normal(3, 70, -(-50 // group))) / 10 + 0.2
    zero = np.full_like(scale, 3)
    left, expected = w.astype(np.float64), np.empty(w.shape)
    for j in range(50):
        expected[:, j] = np.clip(np.round(left[:, j] / scale[:, j // group] + 3), -128, 127)
        error = (left[:, j] - (expected[:, j] - 3) * scale[:, j // group]) / u[j, j]
        left[:, j:] -= np.outer(error, u[j, j:])
    code = STD.error_feedback(w, u, scale, zero, Q="i8", G=group)
    assert code.tobytes() == STD.error_feedback.interpret(w, u, scale, zero, Q="i8", G=group).tobytes()
    assert (code == expected).all()
    assert (code != np.round(w / scale.repeat(group, 1)[:, :50] + 3)).any()


def test_error_feedback_gives_a_group_with_no_scale_its_zero():
    w, u = np.float32([[0, 0, 2, 4]]), np.eye(4, dtype=np.float32)
    assert STD.error_feedback.interpret(w, u, np.float32([[0, 2]]), Q="i8", G=2).tolist() == [[0, 0, 1, 2]]
