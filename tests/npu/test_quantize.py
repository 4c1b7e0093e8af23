import numpy as np
import pytest
import torch

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, CODES, F16, F32, assert_same, awkward, fp8, integers, normal, positive
from tests.npu.reference import f32


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32", "e4m3", "e5m2", "hif8"])
@pytest.mark.parametrize("dtype", [F16, BF16, F32])
@pytest.mark.parametrize("axis", [1, -1, 0])
@pytest.mark.usefixtures("compiled")
def test_dividing(rng, kind, dtype, axis):
    x = awkward(rng, (3, 4, 37), dtype)
    scale, zero = positive(rng, x.shape[axis]), integers(rng, x.shape[axis], np.int32, 9)
    scale[:2] = 1, 0
    along = np.moveaxis(f32(x), axis, -1)
    expected = ref.cast(np.moveaxis(along / scale + f32(zero), -1, axis), kind)
    assert_same(npu.npu_quantize(x, scale, zero, CODES[kind], axis), expected)


@pytest.mark.parametrize("zero_type", [None, np.int8, np.uint8, BF16, F32])
@pytest.mark.parametrize("shape", [(7, 9), (), (0, 3), (2, 0)])
def test_one_scale_ignores_the_axis(rng, zero_type, shape):
    x = np.asarray(normal(rng, shape, F16, 9))
    x.flat[:1] = -0.0
    zero = zero_type and np.array([3], zero_type)
    v = f32(x) / F32(0.5)
    expected = ref.cast(v + 3 if zero_type else v, "e4m3")
    assert_same(
        npu.npu_quantize(x, np.array([0.5], F16), zero, torch.float8_e4m3fn, axis=9), np.asarray(expected)
    )


@pytest.mark.parametrize(
    ("code", "kind"), [(16, "int4"), (3, "int4"), (12, "int8"), (292, "e4m3"), (290, "hif8")]
)
@pytest.mark.parametrize(
    ("axis", "shape"), [(0, (24,)), (-1, (1, 1, 24)), (-2, (4,)), (-2, (1, 4, 1)), (-1, (1,))]
)
def test_multiplying(rng, code, kind, axis, shape):
    x, scale, zero = awkward(rng, (2, 4, 24), BF16), positive(rng, shape, BF16), normal(rng, shape, BF16)
    view = (-1, 1) if axis == -2 else (-1,)
    expected = ref.cast(f32(x) * f32(scale).reshape(view) + f32(zero).reshape(view), kind)
    assert_same(npu.npu_quantize(x, scale, zero, code, axis, False), expected)


@pytest.mark.parametrize("kind", ["hif8", "e4m3", "e5m2"])
@pytest.mark.usefixtures("compiled")
def test_casts(rng, kind):
    x = awkward(rng, (7, 24), F32)
    codes = npu.npu_dtype_cast(x, CODES[kind])
    assert_same(codes[~np.isnan(x)], ref.cast(x, kind)[~np.isnan(x)])
    values = npu.npu_dtype_cast(codes, torch.float32, input_dtype=CODES[kind])
    assert_same(values, np.where(np.isnan(x), x, ref.decode(codes, kind)))


def test_int4_words():
    values = np.array([[1, 2, 3, 4, -1, -2, -8, 7]], np.int32)
    assert_same(npu.npu_convert_weight_to_int4pack(values), np.array([[0x78EF4321]], np.int32))
    assert npu.npu_convert_weight_to_int4pack(np.stack([values] * 2)).tolist() == [[[0x78EF4321]]] * 2


@pytest.mark.parametrize("kind", ["int4", "int8", "e4m3", "hif8"])
@pytest.mark.parametrize(("code", "dtype"), [(None, F16), (torch.bfloat16, BF16)])
@pytest.mark.parametrize(("length", "has_offset"), [(40, True), (1, True), (40, False)])
@pytest.mark.usefixtures("compiled")
def test_anti_quant(rng, kind, code, dtype, length, has_offset):
    if "int" in kind:
        values = integers(rng, (2, 3, 40), bound=8 if kind == "int4" else 128)
        q = ref.pack(values, np.int32) if kind == "int4" else values
    else:
        q, values = fp8(rng, (2, 3, 40), kind)
    scale, offset = normal(rng, length, size=500), normal(rng, length) if has_offset else None
    y = npu.npu_anti_quant(q, scale, offset=offset, dst_dtype=code, src_dtype=290 if kind == "hif8" else None)
    assert_same(y, ((f32(values) + offset if has_offset else f32(values)) * scale).astype(dtype))


@pytest.mark.parametrize(
    ("scale", "offset", "mode", "word"),
    [
        (1.0, -3, 0, 0x7FA03F800000),
        (1.0, None, 0, 0x40003F800000),
        (0.3, None, 0, 0x40003E998000),
        (0.3, None, 1, 0x40003E99A000),
        (-2.0, 1000, 0, 0x5FE0C0000000),
        (1 + 2**-11, 2.5, 1, 0x40403F800000),
        (1 + 3 * 2**-11, -1000, 1, 0x60003F804000),
        (2.0**-127, np.nan, 0, 0x400000400000),
        (2.0**-127, None, 1, 0x400000000000),
        (np.inf, None, 1, 0x40007F800000),
        (np.nan, None, 1, 0x40007FC00000),
    ],
)
def test_packed_words(scale, offset, mode, word):
    assert npu.npu_trans_quant_param(f32([scale]), offset and f32([offset]), mode).tolist() == [word]


@pytest.mark.parametrize("shapes", [((5,), (5,)), ((1,), (5,)), ((5,), (1,)), ((1, 5), (5,)), ((3, 5), None)])
def test_packed_shapes(rng, shapes):
    scale, offset = normal(rng, shapes[0]), shapes[1] and normal(rng, shapes[1], size=200)
    assert_same(
        npu.npu_trans_quant_param(scale, offset), ref.packed(scale, 0.0 if offset is None else offset)
    )
