"""The int8 convolutions, against torch's in f64, and the kernels against the interpreter."""

import numpy as np
import pytest
import torch

import qcc
from tests.npu.data import assert_same, integers, normal, positive
from tests.std.weights import STD

# The shapes of x and w, and w as torch takes it.
KINDS = {
    "conv2d_int8": ((2, 9, 12, 7), (19, 3, 2, 7), lambda w: w.permute(0, 3, 1, 2)),
    "depthwise_conv2d_int8": ((2, 9, 12, 19), (3, 2, 19), lambda w: w.permute(2, 0, 1)[:, None]),
    "conv1d_int8": ((2, 31, 7), (19, 5, 7), lambda w: w.permute(0, 2, 1)),
}
each_kind = pytest.mark.parametrize("name", KINDS)


def operands(name):
    rng, (x_shape, w_shape, _) = np.random.default_rng(0), KINDS[name]
    weights = {"w": integers(rng, w_shape), "w_scale": positive(rng, 19), "bias": normal(rng, 19, size=50)}
    return integers(rng, x_shape), weights


def exact_sums(name, x, w, stride, pad):
    x, w = torch.from_numpy(x).double().movedim(-1, 1), KINDS[name][2](torch.from_numpy(w).double())
    convolve = torch.conv2d if x.ndim == 4 else torch.conv1d
    y = convolve(x, w, stride=stride, padding=pad, groups=x.shape[1] // w.shape[1])
    return y.movedim(1, -1).numpy().astype(np.float32)


@each_kind
@pytest.mark.parametrize(("stride", "pad"), [(1, 0), (2, 3)])
def test_signed_activations_to_floats(name, stride, pad):
    x, weights = operands(name)
    options = {**weights, "STRIDE": stride, "PAD": pad, "X": "i8"}
    sums = exact_sums(name, x, weights["w"], stride, pad)
    expected = sums * (np.float32(0.3) * weights["w_scale"]) + weights["bias"]
    assert_same(STD[name].interpret(x, x_scale=0.3, **options), expected)
    assert_same(STD[name].bind(**options)(x, x_scale=0.3), expected)


@each_kind
def test_unsigned_activations_with_a_zero_point_to_a_quantized_result(name):
    x, weights = operands(name)
    x, scale = x.view(np.uint8), np.float32(0.002)
    options = {**weights, "x_scale": scale, "x_zero": 201, "PAD": 1, "Y": "i8", "F": "relu"}
    sums = exact_sums(name, x.astype(np.int32) - 201, weights["w"], 1, 1)
    expected = np.rint(sums * (scale * weights["w_scale"]) + weights["bias"]).clip(0, 127).astype(np.int8)
    assert_same(STD[name].interpret(x, **options), expected)
    assert_same(STD[name](x, **options), expected)
    assert_same(STD[name](x[0], **options), expected[0])


@each_kind
def test_bound_weights_take_any_type_of_activation(name):
    x, weights = operands(name)
    layer = STD[name].bind(**weights)
    assert_same(layer(x.astype(np.float32)), layer(x))


def test_the_largest_window_adds_up_exactly():
    x, w = np.full((1, 65536), -128, np.int8), np.full((1, 1, 65536), -128, np.int8)
    assert STD.conv1d_int8(x, w, np.float32([1]), x_zero=127).item() == 255 * 128 * 65536
    with pytest.raises(qcc.ArgumentError, match="must fit an i32"):
        STD.conv1d_int8(x.repeat(2, 0), w.repeat(2, 1), np.float32([1]))


@each_kind
@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [(np.int8, {"STRIDE": 0}, "STRIDE must"), (np.int8, {"PAD": -1}, "PAD must"), (np.int16, {}, "i8, u8")],
)
def test_bad_arguments_are_explained(name, dtype, options, message):
    x, weights = operands(name)
    with pytest.raises(qcc.Error, match=message):
        STD[name].interpret(x.astype(dtype), **weights, **options)
