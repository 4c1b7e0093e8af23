"""The encoders that search. The `gguf` package decodes their bytes."""

import gguf
import numpy as np
import pytest

import qcc
from tests.npu.data import BF16, assert_same
from tests.std.weights import STD, gguf_type

# The errors of ggml_quantize_chunk, in llama-cpp-python 0.3.38, on `weights()` with each of `importances()`.
GGML = {
    "q2_k": (0.1031, 0.07708, 0.001411),
    "q3_k": (0.03, 0.02652, 0.004824),
    "q4_k": (0.006485, 0.006084, 0.0001358),
    "q5_k": (0.001664, 0.001577, 0.0001543),
    "q6_k": (0.0004227, 0.0003935, 2.93e-05),
    "iq4_nl": (0.007387, 0.006897, 8.942e-05),
    "iq4_xs": (0.007527, 0.00706, 0.0004326),
}
each_format = pytest.mark.parametrize("name", GGML)


def weights():
    """With long tails, as a layer's have, and a short last tile of rows."""
    return np.float32(np.random.default_rng(0).standard_t(6, (37, 512)) / 20)


def importances():
    """None, even ones, and those of activations with outliers."""
    rng = np.random.default_rng(1)
    spiked = rng.lognormal(0, 1, 512) * np.where(np.arange(512) % 200 == 77, 1e5, 1)
    return None, rng.random(512, np.float32), np.float32(spiked)


def decoded(name, blocks):
    return gguf.dequantize(blocks.reshape(len(blocks), -1), gguf_type(name)[0])


def error(name, blocks, x, importance=None):
    weight = np.ones(x.shape[1]) if importance is None else np.float64(importance)
    return ((decoded(name, blocks) - np.float64(x)) ** 2 @ weight).sum() / (np.float64(x) ** 2 @ weight).sum()


def encode(name, x, importance=None):
    """With one kernel for all of a format's tests."""
    given = np.ones(x.shape[-1]) if importance is None else importance
    return STD[f"{name}_encode"](np.float32(x), np.float32(given))


@each_format
def test_the_error_is_below_ggmls(name):
    x = weights()
    for importance, theirs in zip(importances(), GGML[name], strict=True):
        assert error(name, encode(name, x, importance), x, importance) < theirs


@each_format
def test_a_kernel_gives_the_interpreters_bytes(name):
    x, importance = weights()[:19], importances()[2]
    x[0], x[1], x[2], x[3] = 0, abs(x[1]), x[2] * 1e-5, x[3] * 1e-39
    blocks = encode(name, x, importance)
    assert_same(blocks, STD[f"{name}_encode"].interpret(x, importance))
    assert_same(blocks[17:], encode(name, x[17:], importance))
    assert encode(name, x[:0]).shape == (0, *blocks.shape[1:])


def test_no_importance_is_an_even_one_for_any_float_and_any_leading_axes():
    x = weights()[:6].astype(BF16)
    assert_same(STD.q3_k_encode(x.reshape(2, 3, 512)), encode("q3_k", x).reshape(2, 3, 2, 110))


@each_format
def test_blocks_of_one_value_keep_it(name):
    x = np.float32([[0], [-0.0], [1], [-1], [0.3], [-77], [6e4]]).repeat(256, axis=1)
    np.testing.assert_allclose(decoded(name, encode(name, x)), x, rtol=1e-3)


@each_format
def test_tiny_weights_are_no_worse_than_zeros(name):
    x = weights()
    usual = error(name, encode(name, x), x)
    assert error(name, encode(name, x / 100), x / 100) < 1.1 * usual
    for size in (1e-5, 1e-7, 1e-12, 1e-25, 1e-40):
        assert error(name, encode(name, x * size), x * size) <= 1 + 1e-9


@each_format
def test_only_the_ratios_of_importance_count(name):
    x, importance = weights(), importances()[1]
    for factor in (2.0**-100, 2.0**120):
        assert_same(encode(name, x, importance * factor), encode(name, x, importance))
    assert_same(encode(name, x, 0 * importance), encode(name, x))
    importance[::2] = importance[:64] = 0
    assert error(name, encode(name, x, importance), x, importance) < error(
        name, encode(name, x), x, importance
    )


@each_format
def test_bad_input_is_refused_before_anything_is_written(name):
    x, importance = weights(), importances()[1]
    op, out = STD[f"{name}_encode"], np.full_like(encode(name, x), 7)

    def refuse(message, array, at, value):
        kept, array[at] = array[at], value
        with pytest.raises(qcc.BoundsError, match=message):
            op(x, importance, out=out)
        array[at] = kept

    importance[300] = 0
    for value in (np.nan, np.inf, -np.inf):
        refuse("a weight is not finite", x, (36, 300), value)
    for value in (1e9, -1e9, 1e25, -3e38):
        refuse("a block's scale overflows f16", x, (20, 301), value)
    for value in (-1e-9, np.nan, np.inf):
        refuse("an importance is negative or not finite", importance, 511, value)
    assert (out == 7).all()
    with pytest.raises(qcc.ArgumentError, match="whole blocks"):
        op(x[:, :300], importance[:300])


def test_a_format_of_ones_own_can_use_a_search():
    ops = qcc.compile("""
        use std
        fn nearest(a) = clamp(round(a), -2, 1)
        const peaks: f32[4] = [-2.6, -2.2, -1.8, 1.4]
        op rounded(x: f32[N, 32 * B], importance: f32[32 * B] = 1) -> (y: f32[N, 32 * B]) {
            d = scaled_search<NEAREST = nearest>(x, importance, peaks)
            y[n, k] = d[n, k // 32] * nearest(x[n, k] / d[n, k // 32])
        }
    """)
    x = weights().reshape(-1, 32)
    d = np.take_along_axis(x, abs(x).argmax(1)[:, None], 1) / -2
    plain = d * np.clip(np.round(x / d), -2, 1)
    assert ((ops.rounded.interpret(x) - x) ** 2).sum() < 0.9 * ((plain - x) ** 2).sum()
