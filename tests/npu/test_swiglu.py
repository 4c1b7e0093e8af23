import numpy as np
import pytest
import torch

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, CODES, F16, F32, assert_same, awkward, integers, normal, positive
from tests.npu.reference import f32

T, H = 9, 20
MODES = [(0, False), (0, True), (1, False), (2, False), (2, True)]


def swiglu(d, mode=0, left=False):
    a, b = (d[..., ::2], d[..., 1::2]) if mode == 1 else np.split(d, 2, -1)[:: 1 if left else -1]
    if mode == 0:
        return ref.swish(a) * b
    return ref.swish(np.minimum(a, f32(7)), 1.702) * (np.clip(b, f32(-7), f32(7)) + 1)


@pytest.mark.parametrize(("mode", "left"), MODES)
@pytest.mark.parametrize("counts", [[2, 0, 5], [9], [0]])
@pytest.mark.usefixtures("compiled")
def test_groups_of_int32(rng, mode, left, counts):
    x, rows = integers(rng, (T, 2 * H), np.int32), normal(rng, (T, 1))
    scale, smooth = normal(rng, (len(counts), 2 * H), size=0.1), normal(rng, (len(counts), H), F16)
    bias, group = integers(rng, scale.shape, np.int32), np.repeat(np.arange(len(counts)), counts)
    d = f32(x[: len(group)] + bias[group]) * scale[group] * rows[: len(group)]
    y, y_scale = np.zeros((T, H), np.int8), np.zeros(T, F32)
    y[: len(group)], y_scale[: len(group)] = ref.dynamic_quant(swiglu(d, mode, left) * f32(smooth[group]))
    options = {"weight_scale": scale, "activation_scale": rows, "bias": bias, "quant_scale": smooth}
    options |= {"group_index": np.int64(counts), "activate_left": left, "swiglu_mode": mode}
    assert_same(npu.npu_dequant_swiglu_quant(x, quant_mode=1, **options), (y, y_scale))


@pytest.mark.parametrize(("dtype", "shape"), [(F32, (2 * H,)), (F16, (2, 2 * H)), (BF16, (1, 2 * H))])
def test_a_float_bias_comes_after_the_scales(rng, dtype, shape):
    x, rows, group = integers(rng, (T, 2 * H), np.int32), normal(rng, (T, 1)), np.repeat([0, 1], [4, 5])
    scale, bias = normal(rng, (2, 2 * H), size=0.1), normal(rng, shape, dtype)
    v = swiglu(f32(x) * scale[group] * rows + np.broadcast_to(f32(bias), scale.shape)[group])
    options = {"weight_scale": scale, "activation_scale": rows, "bias": bias, "group_index": np.int64([4, 5])}
    assert_same(npu.npu_dequant_swiglu_quant(x, quant_mode=1, **options), ref.dynamic_quant(v))
    assert_same(npu.npu_dequant_swiglu_quant(x, **options)[0], ref.cast(v, "int8"))


@pytest.mark.parametrize(("mode", "left"), MODES)
@pytest.mark.parametrize("shape", [(1, H), (1,)])
def test_static(rng, mode, left, shape):
    x, scale, offset = awkward(rng, (3, 3, 2 * H), BF16), positive(rng, shape), normal(rng, shape)
    actual = npu.npu_dequant_swiglu_quant(
        x, quant_scale=scale, quant_offset=offset, activate_left=left, swiglu_mode=mode
    )
    assert_same(
        actual, (ref.cast(swiglu(f32(x), mode, left) / scale + offset, "int8"), np.zeros((3, 3), F32))
    )


def test_a_static_scale_for_each_of_as_many_groups_as_columns(rng):
    x, scale, offset = normal(rng, (H, 2 * H), F16), positive(rng, H, size=0.1), normal(rng, H, size=9)
    y, _ = npu.npu_dequant_swiglu_quant(
        x, quant_scale=scale, quant_offset=offset, group_index=np.ones(H, np.int64)
    )
    assert_same(y, ref.cast(swiglu(f32(x)) / scale[:, None] + offset[:, None], "int8"))


def test_an_integer_bias_does_not_wrap():
    x, scale = np.int32([[2**30, 2**30]]), f32([2.0**-28] * 2)
    assert npu.npu_dequant_swiglu_quant(x, weight_scale=scale, bias=x[0])[0].tolist() == [[64]]


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("e4m3", 0), ("e5m2", 0), ("hif8", 1), ("e1m2", 0), *[("e2m1", mode) for mode in range(5)]],
)
def test_result_types(rng, kind, mode):
    x = awkward(rng, (T, 2 * H), F16)
    actual = npu.npu_dequant_swiglu_quant(
        x, quant_mode=1, dst_type=CODES[kind], round_mode=mode, activate_dim=1
    )
    assert_same(
        actual,
        ref.dynamic_quant(swiglu(f32(x)), kind, mode=("rint", "round", "floor", "ceil", "trunc")[mode]),
    )


@pytest.mark.parametrize(("groups", "list_type"), [([0, 4, 4, 9], 0), ([0, 4, 0, 5], 1)])
@pytest.mark.parametrize("kind", ["int8", "e4m3"])
def test_experts(rng, groups, list_type, kind):
    x, w, expert = integers(rng, (T, 70)), integers(rng, (4, 70, 2 * H)), np.repeat([1, 3], [4, 5])
    x[2] = 0
    scale, rows = normal(rng, (4, 2 * H), size=0.01), normal(rng, T, size=0.01)
    c = f32(ref.matmul(x[:, None], w[expert])[:, 0]) * rows[:, None] * scale[expert]
    options = {"group_list_type": list_type, "quant_dtype": CODES[kind]}
    actual = npu.npu_grouped_matmul_swiglu_quant_v2(x, [w], [scale], rows, np.int64(groups), **options)
    assert_same(actual, ref.dynamic_quant(swiglu(c, left=True), kind))


def test_experts_in_tiles(rng):
    x, w, ends = integers(rng, (T, 48)), integers(rng, (2, 48, 64)), np.int64([4, 9])
    scale, rows = normal(rng, (2, 64), size=0.01), normal(rng, T, size=0.01)
    tiles = np.empty((2, 2, 3, 16, 32), np.int8)
    for e, k, n in np.ndindex(w.shape):
        tiles[e, n // 32, k // 16, k % 16, n % 32] = w[e, k, n]
    assert_same(
        npu.npu_grouped_matmul_swiglu_quant_v2(x, [tiles], [scale], rows, ends),
        npu.npu_grouped_matmul_swiglu_quant_v2(x, [w], [scale], rows, ends),
    )


def test_tiles_as_a_view_of_a_format_cast(rng):
    x, w, ends = integers(rng, (T, 48)), integers(rng, (2, 48, 64)), np.int64([4, 9])
    scale, rows = normal(rng, (2, 64), size=0.01), normal(rng, T, size=0.01)
    expected = npu.npu_grouped_matmul_swiglu_quant_v2(x, [w], [scale], rows, ends)
    by_hand = torch.tensor(w).reshape(2, 3, 16, 2, 32).permute(0, 3, 1, 2, 4).contiguous()
    viewed = npu.npu_format_cast(torch.tensor(w), 29).view(by_hand.shape)
    for tiles in (viewed, npu.npu_format_cast(by_hand, 29)):
        assert_same(npu.npu_grouped_matmul_swiglu_quant_v2(x, [tiles], [scale], rows, ends), expected)
