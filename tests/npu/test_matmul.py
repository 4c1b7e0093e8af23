import tracemalloc

import numpy as np
import pytest

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, F16, F32, assert_same, column_major, fp8, integers, normal, positive
from tests.npu.reference import f32

M, K, N = 5, 72, 24
MX = {"scale_dtype": 293, "pertoken_scale_dtype": 293, "group_sizes": [1, 1, 32]}


def int8_operands(rng, x_batch=(), w_batch=()):
    x, w = integers(rng, (*x_batch, M, K)), integers(rng, (*w_batch, K, N))
    x[..., 0, :] = w[..., 0] = -128
    return x, w


def int4_layout(values, along):
    """An int4 weight in int32 words."""
    return ref.pack(values, np.int32) if along == "n" else ref.pack(values.T, np.int32).T


def fp4_weight(rng, k, along):
    codes = rng.integers(0, 16, (k, N))
    return ref.pack(codes) if along == "n" else ref.pack(codes.T).T, ref.decode(codes, "e2m1")


def mx_scales(rng, k, batch=()):
    x_scale = rng.integers(120, 134, (*batch, M, -(-k // 64), 2), np.uint8)
    w_scale = rng.integers(120, 134, (*batch, -(-k // 64), N, 2), np.uint8)
    x_scale[..., 0, 0, :], w_scale[..., 0, :3, 0] = 0, (0, 254, 255)
    if -(-k // 32) % 2:
        x_scale[..., -1, 1] = w_scale[..., -1, :, 1] = 255  # padding, which must not be read
    return x_scale, w_scale


@pytest.mark.parametrize("layout", [np.asarray, column_major])
@pytest.mark.parametrize("has_bias", [True, False])
def test_int32_output_ignores_the_scale(rng, layout, has_bias):
    x, w = int8_operands(rng)
    bias = integers(rng, N, np.int32, 2**30) if has_bias else None
    y = npu.npu_quant_matmul(x, layout(w), f32([np.nan]), bias=bias, output_dtype=np.int32)
    assert_same(y, ref.matmul(x, w) + (bias if has_bias else 0))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("length", [N, 1])
@pytest.mark.usefixtures("compiled")
def test_int8_output_rounds_the_offset_apart(rng, is_packed, length):
    x, w = int8_operands(rng)
    scale, offset, bias = (
        positive(rng, length, size=0.01),
        normal(rng, length, size=150),
        integers(rng, N, np.int32),
    )
    offset[0] = 2.5
    given = ref.packed(scale, offset) if is_packed else scale
    expected = ref.int9(f32(ref.matmul(x, w) + bias) * ref.fp19(scale)) + ref.int9(offset)
    assert_same(npu.npu_quant_matmul(x, w, given, offset=offset, bias=bias), ref.cast(expected, "int8"))


FLOAT_OUTPUTS = [
    (BF16, F32, True, BF16),
    *[
        (BF16, scale, rows, bias)
        for scale in (F32, BF16)
        for rows in (True, False)
        for bias in (None, np.int32, F32)
    ],
    *[(F16, F32, True, bias) for bias in (None, np.int32, F16, F32)],
    *[(F16, scale, False, bias) for scale in (F32, np.int64, np.uint64) for bias in (None, np.int32)],
    (BF16, np.int64, False, np.int32),
]


@pytest.mark.parametrize(("output", "scale_type", "has_rows", "bias_type"), FLOAT_OUTPUTS)
def test_float_output(rng, output, scale_type, has_rows, bias_type):
    x, w = int8_operands(rng)
    x[1] = 0
    is_packed = np.dtype(scale_type).kind in "iu"
    scale = normal(rng, N, F32 if is_packed else scale_type, 0.1)
    scale[:3] = 1, np.inf, np.nan
    rows, bias = normal(rng, M) if has_rows else None, bias_type and normal(rng, N, bias_type, 900)
    v = f32(ref.matmul(x, w) + (bias if bias_type is np.int32 else 0))
    v = v * (ref.fp19(scale) if is_packed or (output is F16 and not has_rows) else f32(scale))
    v = v * rows[:, None] if has_rows else v
    v = v if bias_type in (None, np.int32) else v + f32(bias)
    given = (ref.packed(scale) | 0x1FFF).view(scale_type) if is_packed else scale
    for weight in (w, column_major(w)):
        y = npu.npu_quant_matmul(x, weight, given, pertoken_scale=rows, bias=bias, output_dtype=output)
        assert_same(y, v.astype(output))


def test_naming_the_type_of_x1_cuts_a_scale_for_bfloat16(rng):
    (x, w), scale = int8_operands(rng), normal(rng, N)
    y = npu.npu_quant_matmul(x, w, scale, output_dtype=BF16, x1_dtype=np.int8)
    assert_same(y, (f32(ref.matmul(x, w)) * ref.fp19(scale)).astype(BF16))


def test_a_bias_does_not_wrap():
    one = np.ones((1, 1), np.int8)
    assert npu.npu_quant_matmul(one, one, f32([2.0**-25]), bias=np.int32([2**31 - 1])).tolist() == [[64]]


@pytest.mark.parametrize(
    ("x_batch", "w_batch", "bias_shape"),
    [
        ((3,), (), (N,)),
        ((3,), (3,), (3, 1, N)),
        ((3,), (), (3, 1, N)),
        ((), (3,), (N,)),
        ((2, 1), (3,), (N,)),
        ((2, 1, 2, 1), (1, 1), (N,)),
        ((0,), (0,), (N,)),
        ((), (), (1, N)),
    ],
)
def test_batches(rng, x_batch, w_batch, bias_shape):
    x, w = int8_operands(rng, x_batch, w_batch)
    scale, rows, bias = normal(rng, N), normal(rng, M), normal(rng, bias_shape, BF16)
    y = npu.npu_quant_matmul(x, w, scale, pertoken_scale=rows, bias=bias, output_dtype=BF16)
    assert_same(y, (f32(ref.matmul(x, w)) * scale * rows[:, None] + f32(bias)).astype(BF16))


@pytest.mark.parametrize("shape", [(2, 0, 3), (0, 4, 3), (2, 4, 0)])
def test_empty_operands(shape):
    m, k, n = shape
    y = npu.npu_quant_matmul(np.ones((m, k), np.int8), np.ones((k, n), np.int8), f32([1]), output_dtype=BF16)
    assert_same(y, np.zeros((m, n), BF16))


@pytest.mark.usefixtures("compiled")
def test_the_weight_is_not_copied(rng):
    x, scale, rows, bias = (
        integers(rng, (1, 1024)),
        normal(rng, 1024),
        normal(rng, 1),
        normal(rng, 1024, BF16),
    )
    w = integers(rng, (1024, 1024))
    for weight in (w, w.T):
        npu.npu_quant_matmul(x, weight, scale, pertoken_scale=rows, bias=bias, output_dtype=BF16)
        tracemalloc.start()
        npu.npu_quant_matmul(x, weight, scale, pertoken_scale=rows, bias=bias, output_dtype=BF16)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < w.nbytes / 10


@pytest.mark.parametrize("along", ["k", "n"])
@pytest.mark.parametrize("output", [F16, BF16])
def test_int4(rng, along, output):
    x, w = integers(rng, (M, K), bound=8), integers(rng, (K, N), bound=8)
    scale, rows, bias = normal(rng, N), normal(rng, M) if output is BF16 else None, integers(rng, N, np.int32)
    v = f32(ref.matmul(x, w) + bias)
    expected = (v * ref.fp19(scale) if rows is None else v * scale * rows[:, None]).astype(output)
    options = {"pertoken_scale": rows, "bias": bias, "output_dtype": output}
    assert_same(
        npu.npu_quant_matmul(ref.pack(x, np.int32), int4_layout(w, along), scale, **options), expected
    )
    in_bytes = ref.pack(w) if along == "n" else ref.pack(w.T).T
    assert_same(
        npu.npu_quant_matmul(ref.pack(x), in_bytes, scale, x1_dtype=285, x2_dtype=285, **options), expected
    )


@pytest.mark.parametrize("along", ["n", "k"])
@pytest.mark.parametrize("has_offset", [True, False])
@pytest.mark.usefixtures("compiled")
def test_int4_groups(rng, along, has_offset):
    x, w = integers(rng, (M, 512), bound=8), integers(rng, (512, N), bound=8)
    # Quarters, so that the formula's own order of operations is exact too.
    scale, offset, rows = normal(rng, (2, N)), f32(integers(rng, (2, N), bound=30) / 4), normal(rng, (M, 1))
    shifted = f32(w) - np.repeat(offset, 256, 0) * has_offset
    expected = ref.block_matmul(x, shifted, 256, lambda g: scale[g]) * rows
    options = {
        "offset": offset.astype(F16) if has_offset else None,
        "pertoken_scale": rows,
        "output_dtype": F16,
    }
    y = npu.npu_quant_matmul(ref.pack(x, np.int32), int4_layout(w, along), scale, **options)
    assert_same(y, expected.astype(F16))


@pytest.mark.parametrize("along", ["n", "k"])
def test_int8_by_int4(rng, along):
    x, w = integers(rng, (M, 512)), integers(rng, (512, N), bound=8)
    scale, offset, rows = normal(rng, (2, N)), normal(rng, N), normal(rng, (M, 1))
    expected = (
        ref.block_matmul(x.astype(np.int32) - 8, w, 256, lambda g: ref.fp19(scale[g])) + offset
    ) * rows
    options = {"offset": offset, "pertoken_scale": rows, "output_dtype": BF16, "group_sizes": [0, 0, 256]}
    assert_same(
        npu.npu_quant_matmul(x, int4_layout(w, along), ref.packed(scale), **options), expected.astype(BF16)
    )


@pytest.mark.parametrize(
    ("kinds", "output"), [(("e4m3", "e5m2"), F32), (("hif8",) * 2, BF16), (("e5m2",) * 2, F16)]
)
@pytest.mark.parametrize(("rows", "columns"), [(M, N), (0, N), (0, 1), (1, N), (1, 1), (M, 1)])
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.usefixtures("compiled")
def test_fp8(rng, kinds, output, rows, columns, has_bias):
    (x1, x), (x2, w) = fp8(rng, (M, K), kinds[0]), fp8(rng, (K, N), kinds[1])
    scale, x_scale, bias = normal(rng, columns), normal(rng, rows) if rows else None, normal(rng, N)
    v, addend = ref.matmul(x, w), bias if has_bias else f32(-0.0)
    if not rows:
        v = (v + addend) * ref.fp19(scale)
    elif (rows, columns, has_bias) == (1, 1, False):
        v = v * ref.fp19(scale * x_scale)
    else:
        v = v * scale * x_scale[:, None] + addend
    options = {"pertoken_scale": x_scale, "bias": bias if has_bias else None, "output_dtype": output}
    options |= {"x1_dtype": 290, "x2_dtype": 290} if "hif8" in kinds else {}
    assert_same(npu.npu_quant_matmul(x1, x2, scale, **options), v.astype(output))
    if not rows:
        assert_same(npu.npu_quant_matmul(x1, x2, ref.packed(scale), **options), v.astype(output))


@pytest.mark.parametrize(("k", "batch"), [(72, ()), (128, (2,)), (1, ())])
@pytest.mark.parametrize(("kinds", "output"), [(("e4m3", "e4m3"), F32), (("e5m2", "e4m3"), BF16)])
@pytest.mark.usefixtures("compiled")
def test_mxfp8(rng, k, batch, kinds, output):
    (x1, x), (x2, w) = fp8(rng, (*batch, M, k), kinds[0]), fp8(rng, (*batch, k, N), kinds[1])
    (x_scale, w_scale), bias = mx_scales(rng, k, batch), normal(rng, N)
    y = npu.npu_quant_matmul(x1, x2, w_scale, pertoken_scale=x_scale, bias=bias, output_dtype=output, **MX)
    assert_same(y, (ref.mx_matmul(x, w, x_scale, w_scale) + bias).astype(output))


@pytest.mark.parametrize("along", ["k", "n"])
def test_mxfp4(rng, along):
    codes, (x2, w), (x_scale, w_scale) = (
        rng.integers(0, 16, (M, K)),
        fp4_weight(rng, K, along),
        mx_scales(rng, K),
    )
    options = {"pertoken_scale": x_scale, "x1_dtype": 296, "x2_dtype": 296, "output_dtype": F32, **MX}
    y = npu.npu_quant_matmul(ref.pack(codes), x2, w_scale, **options)
    assert_same(y, ref.mx_matmul(ref.decode(codes, "e2m1"), w, x_scale, w_scale))


@pytest.mark.parametrize("along", ["n", "k"])
@pytest.mark.parametrize("is_mx", [False, True])
def test_fp8_by_fp4(rng, along, is_mx):
    (x1, x), (x2, w), y_scale = fp8(rng, (M, K), "e4m3"), fp4_weight(rng, K, along), normal(rng, (1, N))
    options = {"x2_dtype": 296, "y_scale": ref.packed(y_scale), "output_dtype": BF16}
    if is_mx:
        x_scale, scale = mx_scales(rng, K)
        v, options = ref.mx_matmul(x, w, x_scale, scale), options | MX | {"pertoken_scale": x_scale}
    else:
        scale = normal(rng, (3, N), BF16)
        v = ref.matmul(x, (w * f32(scale).repeat(32, 0)[:K]).astype(BF16).astype(x1.dtype))
    assert_same(npu.npu_quant_matmul(x1, x2, scale, **options), (v * ref.fp19(y_scale)).astype(BF16))


@pytest.mark.parametrize(("rows", "batch"), [(1, ()), (128, ()), (128, (2,))])
@pytest.mark.usefixtures("compiled")
def test_fp8_blocks(rng, rows, batch):
    (x1, x), (x2, w) = fp8(rng, (*batch, 130, 140), "e4m3"), fp8(rng, (140, 135), "e4m3")
    x_scale, scale = normal(rng, (*batch, -(-130 // rows), 2)), normal(rng, (2, 2))
    a, b = np.repeat(x_scale, rows, -2)[..., :130, :], np.repeat(scale, 128, 1)[:, :135]
    y = npu.npu_quant_matmul(
        x1, x2, scale, pertoken_scale=x_scale, group_sizes=[rows, 128, 128], output_dtype=F32
    )
    assert_same(y, ref.block_matmul(x, w, 128, lambda j: a[..., j, None] * b[j]))


@pytest.mark.parametrize(("k", "sizes"), [(72, [1, 1, 32]), (128, None), (33, [0, 0, 32])])
@pytest.mark.parametrize("kinds", [("e4m3", "e5m2"), ("e4m3", "e4m3")])
def test_add_mx(rng, k, sizes, kinds):
    (x1, x), (x2, w) = fp8(rng, (M, k), kinds[0]), fp8(rng, (k, N), kinds[1])
    (x_scale, w_scale), y = mx_scales(rng, k), normal(rng, (M, N))
    options = {"x1_scale": x_scale, "group_sizes": sizes, "x1_scale_dtype": 293, "x2_scale_dtype": 293}
    before, expected = y.copy(), y + ref.mx_matmul(x, w, x_scale, w_scale)
    assert_same(npu.npu_add_quant_matmul(y, column_major(x1), x2, w_scale.view(np.int8), **options), expected)
    assert_same(y, before)
    assert npu.npu_add_quant_matmul_(y, x1, x2, w_scale, **options) is y
    assert_same(y, expected)


@pytest.mark.parametrize("m", [M, 0])
def test_add_hifloat8(rng, m):
    (x1, x), (x2, w), y = fp8(rng, (m, K), "hif8"), fp8(rng, (K, N), "hif8"), normal(rng, (m, N))
    a, b = normal(rng, (2, 1))
    actual = npu.npu_add_quant_matmul(y, x1, x2, b, x1_scale=a, x1_dtype=290, x2_dtype=290)
    assert_same(actual, y + ref.matmul(x, w) * (a * b))


@pytest.mark.parametrize(("shape", "group"), [((3, N), 32), ((N,), 0), ((1, N), 0), ((1,), 0)])
@pytest.mark.parametrize("along", ["n", "k", None])
@pytest.mark.parametrize(("dtype", "has_offset"), [(F16, True), (BF16, False)])
def test_weight_only(rng, shape, group, along, dtype, has_offset):
    x, w = normal(rng, (M, K), dtype), integers(rng, (K, N), bound=8 if along else 128)
    x[0, 0], x[1, 1] = np.inf, np.nan
    scale, offset = normal(rng, shape, dtype), normal(rng, shape, dtype) if has_offset else None
    bias, weight = normal(rng, (1, N), F16 if dtype is F16 else F32), int4_layout(w, along) if along else w
    y = npu.npu_weight_quant_batchmatmul(x, weight, scale, offset, bias=bias, antiquant_group_size=group)
    assert_same(y, (ref.weight_only(x, w, scale, offset, group) + f32(bias)).astype(dtype))


@pytest.mark.parametrize("is_packed", [True, False])
def test_weight_only_to_int8(rng, is_packed):
    x, w, scale = normal(rng, (M, K), F16), integers(rng, (K, N)), normal(rng, N, F16, 0.1)
    step, offset = positive(rng, N), normal(rng, N, size=9)
    given = (ref.packed(step, offset), None) if is_packed else (step, offset)
    y = npu.npu_weight_quant_batchmatmul(x, w, scale, None, *given)
    assert_same(y, ref.cast(ref.weight_only(x, w, scale) * ref.fp19(step) + f32(ref.int9(offset)), "int8"))
