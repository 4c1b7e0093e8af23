import numpy as np
import pytest

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, CODES, F16, F32, assert_same, awkward, integers, normal, positive
from tests.npu.reference import f32


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("length", [133, 1, 32])
@pytest.mark.usefixtures("compiled")
def test_quant_rms_norm(rng, dtype, length):
    x, gamma, beta = awkward(rng, (3, 4, length), dtype), *normal(rng, (2, 1, length), dtype)
    scale, wide = np.array([0.03], dtype), np.full((3, 4, length + 1), 9, np.int8)
    assert npu._npu_quant_rms_norm(x, gamma, beta, scale, np.int8([-2]), wide[..., :-1]) is None
    assert_same(wide[..., :-1], ref.cast(ref.rms_norm(x, gamma, beta, 1e-5) / f32(scale) - 2, "int8"))
    assert (wide[..., -1] == 9).all()


@pytest.mark.parametrize(
    "types", [(F16, F32, np.int32), (BF16, BF16, BF16), (F32, F32, F32), (F16, F16, np.int32)]
)
@pytest.mark.parametrize(
    ("kind", "divides"), [("int8", True), ("e4m3", False), ("e5m2", True), ("hif8", False)]
)
def test_add_rms_norm_quant(rng, types, kind, divides):
    x1, x2 = awkward(rng, (2, 5, 70), types[0]), normal(rng, (2, 5, 70), types[0])
    gamma, beta = normal(rng, (2, 70), types[0])
    scales, zeros = positive(rng, (2, 70), types[1]), integers(rng, (2, 70), types[2], 9)
    options = {"epsilon": 0.01, "div_mode": divides, "dst_type": CODES[kind]}
    actual = npu.npu_add_rms_norm_quant(
        x1, x2, gamma, scales[0], zeros[0], beta, scales[1], zeros[1], **options
    )
    total = f32(x1) + f32(x2)
    v = ref.rms_norm(total, gamma, beta, 0.01)
    ys = [
        ref.cast((v / f32(s) if divides else v * f32(s)) + f32(z), kind)
        for s, z in zip(scales, zeros, strict=True)
    ]
    assert_same(actual, (*ys, total.astype(types[0])))


@pytest.mark.parametrize("shape", [(3, 16), (16,), (1, 16)])
def test_the_norm_spans_gammas_axes(rng, shape):
    x1, x2 = normal(rng, (2, 2, 3, 16), F16)
    gamma, scale = normal(rng, shape, F16), positive(rng, shape)
    total = f32(x1) + f32(x2)
    v = ref.rms_norm(total.reshape(-1, gamma.size), gamma.ravel(), None, 1e-6).reshape(x1.shape)
    expected = ref.cast(v / scale, "int8"), ref.cast(v, "int8"), total.astype(F16)
    assert_same(npu.npu_add_rms_norm_quant(x1, x2, gamma, scale, None), expected)


@pytest.mark.parametrize(
    ("smooths", "mask", "wanted"),
    [
        (2, None, (1, 1)),
        (0, None, (1, 0)),
        (1, None, (1, 0)),
        (2, [False, True], (0, 1)),
        (1, [True, True], (1, 1)),
    ],
)
@pytest.mark.parametrize(("dtype", "kind"), [(BF16, "int8"), (F16, "int4"), (F16, "e4m3")])
@pytest.mark.usefixtures("compiled")
def test_add_rms_norm_dynamic_quant(rng, smooths, mask, wanted, dtype, kind):
    x1, x2 = awkward(rng, (9, 72), dtype), awkward(rng, (9, 72), dtype)
    gamma, beta, *factors = normal(rng, (2 + smooths, 72), dtype)
    options = {f"smooth_scale{i + 1}": factor for i, factor in enumerate(factors)}
    actual = npu.npu_add_rms_norm_dynamic_quant(
        x1, x2, gamma, beta=beta, output_mask=mask, y_dtype=CODES[kind], **options
    )
    total = f32(x1) + f32(x2)
    assert_same(actual[2], total.astype(dtype))
    for i, factor in enumerate([*factors, 1, 1][:2]):
        expected = ref.dynamic_quant(ref.rms_norm(total, gamma, beta, 1e-6) * f32(factor), kind)
        unused = tuple(np.zeros((), part.dtype) for part in expected)
        assert_same((actual[i], actual[3 + i]), expected if wanted[i] else unused)
