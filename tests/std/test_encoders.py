"""The encoders write the bytes that gguf's and torchao's do."""

import gguf
import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

import qcc
from tests.npu.data import BF16, assert_same, normal, to_torch
from tests.std.weights import E4M3, NF4, STD, gguf_type, spread

TORCHAO_TYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e3m2": "fp6_e3m2",
    "e2m3": "fp6_e2m3",
    "e2m1": torch.float4_e2m1fn_x2,
}
GGUF = ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "tq2_0", "tq1_0", "mxfp4")
RULES = ("floor", "ceil", "rceil", "even")


def rows():
    """Of many sizes, with blocks of zeros, of one value, of equal peaks, and of ties."""
    rng = np.random.default_rng(0)
    x = normal(rng, (200, 512)) * np.float32(2.0 ** rng.integers(-24, 12, (200, 1)))
    x[0], x[1], x[2] = 0, -3, np.resize([1, -1, 0.5], 512)
    peaks = [1, 4, 6, 7, 7.5, 7.75, 8, 15, 16, 28, 30, 31, 127, 256, 300, 448, 450, 496, 500]
    for row, peak in enumerate(peaks, 3):
        x[row] = rng.integers(-8, 9, 512) * 2.0 ** rng.integers(-2, 3, 512) % peak * rng.choice([-1, 1], 512)
        x[row, 5::16] = peak * (-1) ** row
    return x + np.float32(0)


def codes(tensor):
    return tensor.view(torch.uint8).numpy() if torch.is_tensor(tensor) else tensor.view(np.uint8)


@pytest.mark.parametrize("name", GGUF)
def test_gguf(name):
    (kind, _, nbytes), x, encode = gguf_type(name), rows(), STD[f"{name}_encode"]
    expected = gguf.quantize(x, kind).reshape(len(x), -1, nbytes)
    assert_same(encode.interpret(x), expected)
    assert_same(encode(x), expected)
    with pytest.raises(qcc.ArgumentError, match="whole blocks"):
        encode(x[:, :33])


@pytest.mark.parametrize("name", GGUF)
def test_gguf_refuses_what_it_cannot_hold(name):
    x, encode = rows(), STD[f"{name}_encode"]
    out = np.full_like(encode(x), 7)
    cases = dict.fromkeys((np.nan, np.inf, -np.inf), "a weight is not finite")
    cases |= {} if name == "mxfp4" else dict.fromkeys((1e7, -1e7, 3e38), "a block's scale overflows f16")
    for value, message in cases.items():
        x[-1, 500] = value
        for run in (encode, encode.interpret):
            with pytest.raises(qcc.BoundsError, match=message):
                run(x, out=out)
    assert (out == 7).all()


def test_gguf_scales_and_minimums_reach_the_largest_f16():
    for name, peak in (("q8_0", 127 * 65519), ("q4_1", -65519)):
        encode, x = STD[f"{name}_encode"], np.full((1, 32), peak, np.float32)
        np.testing.assert_allclose(STD[f"{name}_decode"].interpret(encode(x)), x, rtol=1e-3)
        with pytest.raises(qcc.BoundsError, match="overflows f16"):
            encode(x * np.float32(1.0001))


def test_gguf_mxfp4_scales_neither_wrap_nor_round_up():
    x = np.float32([[2.0**-130], [np.nextafter(np.float32(256), 0)], [256]]).repeat(32, axis=1)
    assert STD.mxfp4_encode(x)[:, 0, 0].tolist() == [0, 132, 133]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("element", TORCHAO_TYPES)
def test_mx(element, rule):
    x = rows()
    x[-1, 0], x[-1, 40], x[-2] = np.inf, -np.inf, x[1] * 1e38
    scale, code = to_mx(to_torch(x), TORCHAO_TYPES[element], 32, ScaleCalculationMode(rule))
    is_compiled = list(TORCHAO_TYPES).index(element) % 4 == RULES.index(rule)  # each type, and each rule
    for run in (STD.mx_encode.interpret, STD.mx_encode)[: 1 + is_compiled]:
        assert_same(tuple(map(codes, run(x, Q=element, SCALE=f"mx_{rule}"))), (codes(code), codes(scale)))


@pytest.mark.parametrize("rule", RULES)
def test_mx_blocks_that_are_tiny_or_hold_a_nan(rule):
    x = np.float32([[2.0**-130, 0], [np.nan, 1]])
    code, scale = STD.mx_encode.interpret(x, SCALE=f"mx_{rule}")
    assert codes(scale).ravel().tolist() == [0, 255]
    assert_same(STD.mx_decode.interpret(code, scale), np.float32([x[0], [np.nan, np.nan]]))


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_nvfp4(dtype):
    x = rows().astype(dtype)
    theirs = per_tensor_amax_to_scale(to_torch(x).abs().max())
    ours = STD.nvfp4_tensor_scale(x)
    assert ours == theirs.item()
    for given, tensor_scale in ((ours, theirs), (None, None)):
        scale, code = nvfp4_quantize(to_torch(x), per_tensor_scale=tensor_scale)
        for run in (STD.nvfp4_encode.interpret, STD.nvfp4_encode):
            assert_same(tuple(map(codes, run(x, given))), (codes(code), codes(scale)))


@pytest.mark.parametrize("value", [0, 0.001])
def test_nvfp4_blocks_of_zeros_come_back_as_zeros(value):
    x = np.float32([[0] * 16 + [value] * 16])
    tensor_scale = STD.nvfp4_tensor_scale(x)
    y = STD.nvfp4_decode.interpret(*STD.nvfp4_encode(x, tensor_scale), tensor_scale)
    np.testing.assert_allclose(y, x, rtol=1e-6)


def test_nf4_takes_the_nearest_entry_in_blocks_that_span_rows():
    x = normal(np.random.default_rng(0), (5, 50))
    x.ravel()[64:128] = 0
    absmax = np.maximum.reduceat(abs(x).ravel(), np.arange(0, x.size, 64))
    scaled = x.ravel() * (1 / spread(np.where(absmax, absmax, 1), 64, x.size))
    code = abs(scaled[:, None] - np.float64(NF4)).argmin(axis=1)
    expected = np.uint8(16 * code[::2] + code[1::2]).reshape(5, 25), absmax
    assert_same(STD.nf4_encode.interpret(x), expected)
    assert_same(STD.nf4_encode(x), expected)


def test_block_fp8():
    x = normal(np.random.default_rng(0), (130, 200))
    peaks = np.maximum.reduceat(np.maximum.reduceat(abs(x), [0, 128], axis=0), [0, 128], axis=1)
    scale = peaks / np.float32(448)
    code = (x / spread(scale, 128, 200).repeat(128, axis=0)[:130]).astype(E4M3)
    assert_same(STD.fp8_block_encode(x), (code, scale))
