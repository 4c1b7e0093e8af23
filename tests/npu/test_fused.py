"""Operators that put an activation, a norm or a change of layout around a quantizer or a product."""

import numpy as np
import pytest
import torch

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, CODES, F16, F32, assert_same, fp8, integers, normal, positive
from tests.npu.reference import f32

ENDS, GROUP = np.int64([2, 2, 5]), [0, 0, 2, 2, 2]


def swiglu(x, axis=-1):
    gate, value = np.split(f32(x), 2, axis)
    return ref.swish(gate) * value


def fp4(rng, shape):
    codes = rng.integers(0, 16, shape)
    return ref.pack(codes), ref.decode(codes, "e2m1")


def scale_codes(rng, *shape):
    return rng.integers(124, 130, shape, np.uint8)


def spread(codes):
    """Scales in pairs along the last axes, as a factor for each value."""
    return ref.decode(codes, "e8m0").reshape(*codes.shape[:-2], -1).repeat(32, -1)


@pytest.mark.parametrize("axes", [1, 2])
def test_norms(rng, axes):
    x, residual = normal(rng, (2, 3, 4, 40), BF16)
    gamma = normal(rng, x.shape[-axes:], BF16)
    for v, (y, rstd, *total) in (
        (f32(x), npu.npu_rms_norm(x, gamma)),
        (f32(x) + f32(residual), npu.npu_add_rms_norm(x, residual, gamma)),
    ):
        assert_same(
            y,
            ref.rms_norm(v.reshape(-1, gamma.size), gamma.ravel(), None, 1e-6).astype(BF16).reshape(x.shape),
        )
        np.testing.assert_allclose(
            rstd, ((v * v).mean((-1, -2)[:axes], keepdims=True) + 1e-6) ** -0.5, 1e-6, strict=True
        )
        assert_same(total, [v.astype(BF16)] * len(total))


@pytest.mark.parametrize("kind", ["int8", "int4", "e5m2"])
def test_quantized_norms(rng, kind):
    x, (gamma, beta), scale, offset = (
        normal(rng, (3, 40), F16),
        normal(rng, (2, 40), F16),
        F16([0.3]),
        np.int8([2]),
    )
    v = ref.rms_norm(x, gamma, beta, 1e-6)
    assert_same(
        npu.npu_rms_norm_quant(x, gamma, beta, scale, offset, dst_dtype=CODES[kind]),
        ref.cast(v / f32(scale) + 2, kind),
    )
    y, _ = npu.npu_rms_norm_quant_v2(x, gamma, scale, beta=beta, div_mode=False, dst_dtype=CODES[kind])
    assert_same(y, ref.cast(v * f32(scale), kind))


def test_norms_to_mx(rng):
    (x, residual), (gamma, beta) = normal(rng, (2, 3, 72), BF16), normal(rng, (2, 72))
    wanted = ref.mx_quant(ref.rms_norm(x, gamma, beta, 1e-6).astype(BF16), "e2m1")
    assert_same(npu.npu_rms_norm_dynamic_mx_quant(x, gamma, beta=beta)[:2], wanted)
    total = f32(x) + f32(residual)
    y, scale = ref.mx_quant(ref.rms_norm(total, gamma, None, 1e-6).astype(BF16), "e4m3", algorithm=1)
    actual = npu.npu_add_rms_norm_dynamic_mx_quant(x, residual, gamma, scale_alg=1, dst_type=24)
    assert_same(actual[:3], (y, total.astype(BF16), scale))


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_swiglu(rng, axis):
    x = normal(rng, (4, 6, 10), BF16)
    assert_same(npu.npu_swiglu(x, axis), swiglu(x, axis).astype(BF16))


@pytest.mark.parametrize("interleaved", [True, False])
def test_clipped_swiglu(rng, interleaved):
    x = normal(rng, (5, 12), size=6)
    gate, value = (x[:, ::2], x[:, 1::2]) if interleaved else np.split(x, 2, 1)
    wanted = ref.swish(np.minimum(gate, 7), 1.702) * (value.clip(-7, 7) + 1)
    wanted[3:] = 0
    assert_same(npu.npu_clipped_swiglu(x, group_index=np.int64([1, 2]), interleaved=interleaved), wanted)


def test_swiglu_quant(rng):
    x, smooth, offsets = normal(rng, (5, 16), F16), positive(rng, (3, 8), size=20), normal(rng, (3, 8))
    v, options = (
        swiglu(x) * smooth[GROUP],
        {"smooth_scales": smooth, "group_index": np.int32(ENDS), "activate_left": True},
    )
    assert_same(npu.npu_swiglu_quant(x, offsets=offsets, **options)[0], ref.cast(v + offsets[GROUP], "int8"))
    factor = 7 / np.abs(v).max(1)
    wanted = ref.cast(v * factor[:, None], "int4").view(np.int8), factor
    assert_same(npu.npu_swiglu_quant(x, quant_mode=1, dst_type=16, **options), wanted)


def test_swiglu_quant_with_as_many_groups_as_columns(rng):
    x, smooth, offsets = normal(rng, (4, 8), F16), positive(rng, 4, size=40), normal(rng, 4, size=9)
    options = {"smooth_scales": smooth, "offsets": offsets, "group_index": np.int32([1, 2, 3, 4])}
    y, _ = npu.npu_swiglu_quant(x, activate_left=True, **options)
    assert_same(y, ref.cast(swiglu(x) * smooth[:, None] + offsets[:, None], "int8"))


def test_swiglu_group_quant(rng):
    x, weight, scale = normal(rng, (5, 16)), normal(rng, (5, 1)), positive(rng, 3)
    v, options = swiglu(x) * weight, {"weight": weight, "group_index": np.int64([2, 0, 9])}
    peaks = f32([np.abs(v[:2]).max(), 1e-8, np.abs(v[2:]).max()]) / 15
    wanted = ref.cast(v / peaks[GROUP, None], "hif8"), peaks, v
    assert_same(npu.npu_swiglu_group_quant(x, quant_mode=3, output_origin=True, **options), wanted)
    assert_same(
        npu.npu_swiglu_group_quant(x, quant_mode=2, scale=scale, **options)[0],
        ref.cast(v * scale[GROUP, None], "hif8"),
    )


def mx_in_groups(x, ends, kind, **options):
    scale, parts = np.zeros((len(x) // 64 + len(ends), x.shape[1], 2), np.uint8), []
    for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        y, own = ref.mx_quant(x[start:end], kind, 0, **options)
        scale[start // 64 + group :][: len(own)] = own
        parts.append(y)
    return np.concatenate(parts), scale


def test_mx_along_both_axes_and_in_groups(rng):
    x, ends = normal(rng, (140, 72), BF16), [70, 70, 75, 140]
    v = swiglu(x).astype(BF16)
    assert_same(
        npu.npu_dynamic_mx_quant_with_dual_axis(x), (*ref.mx_quant(x, "e2m1"), *ref.mx_quant(x, "e2m1", 0))
    )
    assert_same(npu.npu_grouped_dynamic_mx_quant(x, np.int32(ends)), mx_in_groups(x, ends, "e5m2"))
    assert_same(npu.npu_swiglu_mx_quant(x, activate_left=True), ref.mx_quant(v, "e2m1"))
    wanted = *ref.mx_quant(v, "e4m3", algorithm=1), *mx_in_groups(v, ends, "e4m3", algorithm=1)
    assert_same(npu.npu_swiglu_mx_quant_with_dual_axis(x, group_index=np.int64(ends)), wanted)


def test_mx_tiles(rng):
    x = (normal(rng, (64, 96)) * np.kron(4 ** np.arange(6).reshape(2, 3), np.ones((32, 32)))).astype(BF16)
    y, scale = ref.mx_quant(x.reshape(2, 32, 3, 32).swapaxes(1, 2).reshape(2, 3, 1024), "e4m3", size=1024)
    codes = scale[..., 0, 0]
    by_row, by_column = (
        np.pad(codes, ((0, 0), (0, 1))).repeat(32, 0).reshape(64, 2, 2),
        codes.T.repeat(32, 0)[None],
    )
    wanted = y.reshape(2, 3, 32, 32).swapaxes(1, 2).reshape(64, 96), by_row, by_column
    assert_same(npu.npu_dynamic_block_mx_quant(x, dst_type=24), wanted)


def test_mx_back_to_floats(rng):
    (packed, values), across, down = (
        fp4(rng, (64, 128)),
        scale_codes(rng, 64, 2, 2),
        scale_codes(rng, 1, 128, 2),
    )
    assert_same(npu.npu_anti_mx_quant(packed, across, src_type=296), (values * spread(across)).astype(BF16))
    assert_same(
        npu.npu_anti_mx_quant(packed, down, axis=0, src_type=296, dst_type=6),
        values * spread(down.swapaxes(0, 1)).T,
    )


def test_two_levels_of_scales(rng):
    x = normal(rng, (3, 576), BF16)
    outer = np.stack([np.abs(f32(part)).max(1) / 6 for part in np.split(x, [512], 1)], 1)
    y, inner = ref.mx_quant((f32(x) / outer.repeat(512, 1)[:, :576]).astype(BF16), "e2m1")
    assert_same(npu.npu_dynamic_dual_level_mx_quant(x), (y, outer, inner))
    values = (
        ref.decode(np.stack([y & 15, y >> 4], -1).reshape(3, -1), "e2m1")
        * spread(inner)
        * outer.repeat(512, 1)[:, :576]
    )
    actual = npu.npu_dual_level_quant_matmul(
        y, y[:2], outer, outer[:2].T, inner, inner[:2], bias=f32([1, 2]), output_dtype=F16
    )
    np.testing.assert_allclose(actual, values @ values[:2].T + [1, 2], 1e-3)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_quant(rng, approximate):
    x, scale = normal(rng, (3, 40), size=2), positive(rng, 40, size=20)
    v = torch.nn.functional.gelu(torch.from_numpy(x), approximate=approximate).numpy() * scale
    y, absent = npu.npu_gelu_quant(
        x, input_scale=scale, input_offset=f32([3]), approximate=approximate, quant_mode="static"
    )
    assert np.abs(y - v - 3).max() < 0.501
    assert absent is None
    y, rows = npu.npu_gelu_quant(x, input_scale=scale, approximate=approximate)
    np.testing.assert_allclose(rows, np.abs(v).max(1) / 127, 1e-5)
    assert np.abs(y - v / rows[:, None]).max() < 0.501


@pytest.mark.parametrize(
    ("mode", "axis"), [("pertoken", -1), ("groups", -1), ("perchannel", 0), ("pertensor", None)]
)
@pytest.mark.parametrize(("kind", "steps"), [("int8", 255), ("int4", 15)])
def test_asymmetric(rng, mode, axis, kind, steps):
    x, smooth = (
        normal(rng, (5, 16), F16),
        positive(rng, {"groups": (3, 16), "perchannel": 5}.get(mode, 16), F16),
    )
    v = f32(x) * (smooth[GROUP] if mode == "groups" else smooth[:, None] if axis == 0 else smooth)
    peak = v.max(axis, keepdims=True)
    scale = (peak - v.min(axis, keepdims=True)) / steps
    offset = steps // 2 - peak / scale
    options = {"group_index": np.int32(ENDS)} if mode == "groups" else {"quant_mode": mode}
    actual = npu.npu_dynamic_quant_asymmetric(x, smooth_scales=smooth, dst_type=CODES[kind], **options)
    assert_same(actual, (ref.cast(v / scale + offset, kind), scale.ravel(), offset.ravel()))


def test_given_scales_for_groups(rng):
    x, scale = normal(rng, (5, 16)), positive(rng, (3, 16), size=9)
    assert_same(
        npu.npu_group_quant(x, scale, ENDS, offset=f32([1]), dst_dtype=16),
        ref.cast(x * scale[GROUP] + 1, "int4"),
    )
    wanted = ref.cast(x * scale[GROUP, :1], "e5m2"), f32([np.abs(x[:2]).max(), 0, np.abs(x[2:]).max()])
    assert_same(npu.npu_quant_max(x, scale[:, 0], group_list=ENDS), wanted)
    assert_same(npu.npu_quant_max(x, f32([3])), (ref.cast(x * 3, "e5m2"), np.abs(x).max().reshape(1)))


def test_kronecker_quant(rng):
    x, left, right = (normal(rng, shape, F16) for shape in ((3, 5, 16), (5, 5), (16, 16)))
    z = ref.matmul(left, ref.matmul(x, right)).reshape(3, 80)
    y, scale = ref.dynamic_quant(z, "int4", limit=7 / 0.8)
    assert_same(npu.npu_kronecker_quant(x, left, right, 0.8), (y.reshape(3, 5, 2), scale))
    assert_same(npu.npu_kronecker_quant(x, left, right, dst_dtype=296), ref.mx_quant(z, "e2m1"))


def test_transposed_batches(rng):
    x, w, scale = normal(rng, (4, 3, 16), F16), normal(rng, (4, 16, 16), F16), positive(rng, 64, size=9)
    y = ref.matmul(x, w).swapaxes(0, 1)
    assert_same(npu.npu_transpose_batchmatmul(x, w), y.astype(F16))
    actual = npu.npu_transpose_batchmatmul(
        x.swapaxes(0, 1), w.swapaxes(1, 2), perm_x1=[1, 0, 2], perm_x2=[0, 2, 1], batch_split_factor=2
    )
    assert_same(actual, y.reshape(3, 2, 32).swapaxes(0, 1).astype(F16))
    assert_same(
        npu.npu_transpose_batchmatmul(x, w, scale=ref.packed(scale)),
        ref.cast(y.reshape(3, 1, 64) * ref.fp19(scale), "int8"),
    )


def test_transposed_batches_of_mx(rng):
    (x1, x), (x2, w) = fp8(rng, (2, 3, 64), "e4m3"), fp8(rng, (2, 64, 8), "e4m3")
    rows, columns = scale_codes(rng, 2, 3, 1, 2), scale_codes(rng, 2, 1, 8, 2)
    scales = {
        "x1_scale": rows.swapaxes(0, 1).view("float8_e8m0fnu"),
        "x2_scale": columns.view("float8_e8m0fnu"),
    }
    actual = npu.npu_transpose_quant_batchmatmul(
        x1.swapaxes(0, 1), x2, BF16, **scales, group_sizes=[0, 0, 32]
    )
    assert_same(actual, ref.mx_matmul(x, w, rows, columns).swapaxes(0, 1).astype(BF16))


@pytest.mark.parametrize("form", ["bytes along K", "float32 words"])
def test_mxfp4_weights(rng, form):
    (packed, values), codes = fp4(rng, (3, 16, 64)), scale_codes(rng, 3, 16, 1, 2)
    restored = (values * spread(codes)).swapaxes(1, 2)[GROUP]
    options = {"group_list": ENDS, "group_type": 0, "split_item": 2, "output_dtype": BF16}
    if form == "float32 words":
        weight = npu.npu_convert_weight_to_int4pack(values.swapaxes(1, 2).copy())
        assert (weight.dtype, weight.shape) == (F32, (3, 64, 2))
    else:
        weight, options["weight_dtype"] = packed.swapaxes(1, 2), 296
    half, (x1, x), rows = normal(rng, (5, 64), BF16), fp8(rng, (5, 64), "e4m3"), scale_codes(rng, 5, 1, 2)
    flat, by_row = codes[:, :, 0].swapaxes(1, 2), {"per_token_scale_dtype": 293, **options}
    for (actual,), left in (
        (npu.npu_grouped_matmul([half], [weight], antiquant_scale=[flat], **options), f32(half)),
        (
            npu.npu_grouped_matmul(
                [x1], [weight], antiquant_scale=[codes.swapaxes(1, 2)], per_token_scale=[rows], **by_row
            ),
            x * spread(rows),
        ),
        (
            npu.npu_grouped_matmul(
                [x1], [weight], antiquant_scale=[flat], per_token_scale=[rows[:, 0]], **by_row
            ),
            x * spread(rows),
        ),
    ):
        np.testing.assert_allclose(f32(actual), np.einsum("mk,mkn->mn", left, restored), 5e-3, 1e-3)


def test_groups_along_k(rng):
    x, dy, ends = normal(rng, (100, 6), BF16), normal(rng, (100, 8), BF16), np.int64([70, 70, 100])
    parts, options = (
        list(map(slice, [0, 70, 70], ends)),
        {"group_list": ends, "group_type": 2, "split_item": 3},
    )
    wanted = np.stack([ref.matmul(x[part].T, dy[part]) + np.zeros((6, 8), F32) for part in parts])
    assert_same(npu.npu_grouped_matmul([x.T], [dy], **options), [wanted.astype(BF16)])
    (left, rows), (right, columns) = (
        npu.npu_grouped_dynamic_mx_quant(each, np.int32(ends), dst_type=24) for each in (x, dy)
    )
    scales = {
        "scale": [columns],
        "per_token_scale": [rows.swapaxes(0, 1)],
        "scale_dtype": 293,
        "per_token_scale_dtype": 293,
    }
    (actual,) = npu.npu_grouped_matmul([left.T], [right], **scales, **options, output_dtype=F32)
    assert np.linalg.norm(actual - wanted) < 0.07 * np.linalg.norm(wanted)


def test_the_first_version_of_the_experts_swiglu(rng):
    x, w, scale, rows = (
        integers(rng, (6, 32)),
        integers(rng, (3, 32, 8)),
        normal(rng, (3, 8), size=0.01),
        normal(rng, 6, size=0.01),
    )
    both = f32(ref.matmul(x[:5, None], w[GROUP])[:, 0]) * rows[:5, None] * scale[GROUP]
    y, step = ref.dynamic_quant(np.pad(swiglu(both), ((0, 1), (0, 0))))
    assert_same(npu.npu_grouped_matmul_swiglu_quant(x, w, ENDS, scale, rows), (y, step, f32(0)))


@pytest.mark.usefixtures("compiled")
def test_scatter_nd_update(rng):
    data, indices, updates = normal(rng, (3, 4, 5)), np.int32([[[2, 1], [0, 3]]]), normal(rng, (1, 2, 5))
    wanted = data.copy()
    wanted[[2, 0], [1, 3]] = updates
    assert_same(npu.npu_scatter_nd_update(data, indices, updates), wanted)
    with pytest.raises(NotImplementedError, match="these strides"):
        npu.npu_scatter_nd_update_(np.asfortranarray(data), indices, updates)
