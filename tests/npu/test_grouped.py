import numpy as np
import pytest

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, F16, F32, assert_same, column_major, fp8, integers, normal, positive
from tests.npu.reference import f32

E, M, K, N = 4, 11, 64, 24
COUNTS = np.int64([3, 0, 8, 0])
ENDS = np.cumsum(COUNTS)
EXPERT = np.repeat(np.arange(E), COUNTS)
JOINED = {"group_list": ENDS, "split_item": 2, "group_type": 0}


def by_row(x, w, expert=EXPERT):
    return ref.matmul(x[:, None], w[expert])[:, 0]


@pytest.mark.parametrize("act_type", [5, 0, 1, 2, 4])
@pytest.mark.parametrize(
    ("groups", "kind", "expert"),
    [
        (ENDS, 0, EXPERT),
        (COUNTS, 1, EXPERT),
        (np.int64([[2, 3], [0, 8], [1, 0]]), 2, np.repeat([2, 0], [3, 8])),
    ],
)
@pytest.mark.parametrize("bias_type", [np.int32, BF16])
def test_int8_experts(rng, act_type, groups, kind, expert, bias_type):
    x, w = integers(rng, (M, K)), integers(rng, (E, K, N))
    scale, rows, bias = (
        normal(rng, (E, N), BF16, 0.01),
        normal(rng, M, size=0.01),
        integers(rng, (E, N), bias_type),
    )
    v = (
        f32(by_row(x, w, expert) + (bias[expert] if bias_type is np.int32 else 0))
        * f32(scale[expert])
        * rows[:, None]
    )
    expected = ref.activation(v if bias_type is np.int32 else v + f32(bias[expert]), act_type).astype(BF16)
    options = {
        "scale": [scale],
        "per_token_scale": [rows],
        "bias": [bias],
        "output_dtype": BF16,
        "act_type": act_type,
    }
    options |= {"group_list": groups, "group_list_type": kind, "group_type": 0}
    assert_same(npu.npu_grouped_matmul([x], [w], split_item=3, **options), [expected])
    parts = np.split(expected, ENDS[:-1])
    if kind != 2:
        options |= {"scale": list(scale), "bias": list(bias)}
        assert_same(npu.npu_grouped_matmul([x], list(column_major(w)), split_item=0, **options), parts)


@pytest.mark.parametrize("output", [None, F16, np.int32])
def test_int8_experts_with_packed_scales_or_none(rng, output):
    x, w, scale = integers(rng, (M, K)), integers(rng, (E, K, N)), positive(rng, (E, N), size=0.01)
    total = by_row(x, w)
    v = f32(total) * ref.fp19(scale)[EXPERT]
    expected = {None: ref.cast(v, "int8"), F16: v.astype(F16), np.int32: total}[output]
    given = None if output is np.int32 else [ref.packed(scale)]
    assert_same(npu.npu_grouped_matmul([x], [w], scale=given, output_dtype=output, **JOINED), [expected])


@pytest.mark.parametrize("is_fp8", [False, True])
def test_a_float32_scale_is_not_cut(rng, is_fp8):
    shapes, scale = ((M, K), (E, K, N)), normal(rng, (E, N), size=1e-3)
    (x1, x), (x2, w) = (fp8(rng, shape, "e4m3") if is_fp8 else [integers(rng, shape)] * 2 for shape in shapes)
    actual = npu.npu_grouped_matmul([x1], [x2], scale=[scale], output_dtype=F16, **JOINED)
    assert_same(actual, [(f32(by_row(x, w)) * scale[EXPERT]).astype(F16)])


@pytest.mark.parametrize(
    ("is_int8", "shape", "row_shape"),
    [(True, (E, 2, N), (M, 1)), (False, (E, N), (M,)), (False, (E, 2, N), None)],
)
def test_int4_experts_with_packed_scales(rng, is_int8, shape, row_shape):
    x, w = integers(rng, (M, K), bound=128 if is_int8 else 8), integers(rng, (E, K, N), bound=8)
    scale, bias = normal(rng, shape), normal(rng, (E, N))
    rows = row_shape and normal(rng, row_shape)
    steps = ref.fp19(scale).reshape(E, -1, N)[EXPERT]
    centered = np.int32(x[:, None]) - (8 if is_int8 else 0)
    v = ref.block_matmul(centered, w[EXPERT], K // steps.shape[1], lambda g: steps[:, None, g])[:, 0]
    v = (v + bias[EXPERT] if is_int8 else v) * (rows.reshape(M, 1) if row_shape else 1)
    actual = npu.npu_grouped_matmul(
        [x if is_int8 else ref.pack(x, np.int32)],
        [ref.pack(w, np.int32)],
        scale=[ref.packed(scale)],
        bias=[bias] if is_int8 else None,
        per_token_scale=row_shape and [rows],
        output_dtype=BF16,
        **JOINED,
    )
    assert_same(actual, [v.astype(BF16)])


@pytest.mark.parametrize("output", [BF16, np.int32])
def test_no_rows_at_all(rng, output):
    options = JOINED | {"group_list": 0 * ENDS, "scale": [positive(rng, (E, N))], "output_dtype": output}
    actual = npu.npu_grouped_matmul([integers(rng, (0, K))], [integers(rng, (E, K, N))], **options)
    assert_same(actual, [np.zeros((0, N), output)])


@pytest.mark.parametrize("dtype", [F16, BF16, F32])
@pytest.mark.parametrize("act_type", [2, 0])
def test_lists_of_floats(rng, dtype, act_type):
    xs = [normal(rng, shape, dtype) for shape in ((3, 8), (0, 5), (2, 4, 33))]
    ws = [normal(rng, shape, dtype) for shape in ((8, 7), (5, 2), (33, 20))]
    biases = [normal(rng, w.shape[1], dtype) for w in ws]
    vs = [ref.matmul(x, w) + f32(bias) for x, w, bias in zip(xs, ws, biases, strict=True)]
    actual = npu.npu_grouped_matmul(xs, ws, bias=biases, group_type=-1, act_type=act_type)
    assert_same(actual, [ref.activation(v, act_type).astype(dtype) for v in vs])


@pytest.mark.parametrize("is_x_split", [False, True])
@pytest.mark.parametrize("is_stacked", [False, True])
def test_ways_to_list_the_same_groups(rng, is_x_split, is_stacked):
    x, w = normal(rng, (M, K), F16), normal(rng, (E, K, N), F16)
    xs, ws = np.split(x, ENDS[:-1]) if is_x_split else [x], [w] if is_stacked else list(w)
    assert_same(
        npu.npu_grouped_matmul(xs, ws, group_list=ENDS.tolist(), split_item=2), [by_row(x, w).astype(F16)]
    )


@pytest.mark.parametrize(("shape", "group"), [((E, N), 0), ((E, 2, N), 32)])
@pytest.mark.parametrize("is_int4", [False, True])
def test_weight_only_experts(rng, shape, group, is_int4):
    x, w, (scale, offset) = (
        normal(rng, (M, K), BF16),
        integers(rng, (E, K, N), bound=8),
        normal(rng, (2, *shape), BF16),
    )
    parts = [ref.weight_only(x[e == EXPERT], w[e], scale[e], offset[e], group) for e in range(E)]
    weight = ref.pack(w, np.int32) if is_int4 else w
    actual = npu.npu_grouped_matmul(
        [np.concatenate([x, x[:2]])], [weight], antiquant_scale=[scale], antiquant_offset=[offset], **JOINED
    )
    assert_same(actual, [np.concatenate([*parts, np.zeros((2, N))]).astype(BF16)])


@pytest.mark.parametrize("is_mx", [True, False])
def test_fp8_experts(rng, is_mx):
    (x1, x), (x2, w) = fp8(rng, (M, K), "e4m3"), fp8(rng, (E, K, N), "e4m3")
    if is_mx:
        rows, scale = (rng.integers(120, 134, shape, np.uint8) for shape in ((M, 1, 2), (E, 1, N, 2)))
        expected = ref.mx_matmul(x[:, None], w[EXPERT], rows[:, None], scale[EXPERT])[:, 0]
    else:
        rows, scale = normal(rng, M), normal(rng, (E, N))
        expected = by_row(x, w) * scale[EXPERT] * rows[:, None]
    options = JOINED | ({"scale_dtype": 293, "per_token_scale_dtype": 293} if is_mx else {})
    actual = npu.npu_grouped_matmul(
        [x1], [x2], scale=[scale], per_token_scale=[rows], output_dtype=F32, **options
    )
    assert_same(actual, [expected])
