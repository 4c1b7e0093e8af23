"""`npu_grouped_matmul_swiglu_quant_v2` beyond int8."""

import ml_dtypes
import numpy as np
import pytest

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, CODES, assert_same, assert_same_tensors, fp8, in_torch, integers, normal
from tests.npu.reference import f32

M, E = 9, 4
ENDS = np.int64([0, 4, 4, 9])
SHARES = [(1, slice(0, 4)), (3, slice(4, 9))]
fused = npu.npu_grouped_matmul_swiglu_quant_v2


def swiglu(products):
    gate, value = np.split(np.concatenate(products), 2, -1)
    return ref.swish(gate) * value


def along_k(nibbles, word=np.uint8):
    return ref.pack(nibbles.swapaxes(-1, -2), word).swapaxes(-1, -2)


def int4_case(rng, x_bits=8, groups=None, smooth=None, layout="N", k=96, n=128):
    """Arguments, and their results. Upstream multiplies an int8's two halves apart."""
    x, w = integers(rng, (M, k), bound=2 ** (x_bits - 1)), integers(rng, (E, k, n), bound=8)
    scale, rows = normal(rng, (E, groups or 1, n), size=0.01), normal(rng, M, size=0.1)
    words = scale.view(np.uint32).astype(np.int64)
    tiles = w.reshape(E, k // 16, 16, n // 64, 64).transpose(0, 3, 1, 2, 4)
    weight = along_k(w, np.int32) if layout == "K" else ref.pack(tiles if layout == "NZ" else w, np.int32)
    arguments = {"x": x if x_bits == 8 else ref.pack(x, np.int32), "weight": [weight], "x_scale": rows}
    arguments |= {"weight_scale": [words if groups else words[:, 0]], "dequant_mode": 1 if groups else 0}
    size, scale, assist = k // (groups or 1), ref.fp19(scale), np.zeros((E, n), np.float32)
    if x_bits == 8:
        assist = f32(8 * (w * np.repeat(scale, size, 1)).sum(1))
        arguments["weight_assist_matrix"] = [assist]
        x = 16 * (x.astype(np.int32) >> 4) + (x & 15) - 8
    v = swiglu(
        [
            (ref.block_matmul(x[at], w[e], size, scale[e].__getitem__) + assist[e]) * rows[at, None]
            for e, at in SHARES
        ]
    )
    if smooth:
        arguments["smooth_scale"] = factors = normal(rng, smooth)
        v = v * factors.reshape(E, -1)[np.repeat([1, 3], [4, 5])]
    return arguments | {"group_list": ENDS}, ref.dynamic_quant(v)


def mx_case(rng, x_kind="e4m3", w_kind="e4m3", kind="e4m3", layout="N", k=72, n=140):
    def operand(kind, shape, pack):
        if kind != "e2m1":
            return fp8(rng, shape, kind)
        codes = rng.integers(0, 16, shape)
        return pack(codes), ref.decode(codes, kind)

    x, x_values = operand(x_kind, (M, k), ref.pack)
    w, w_values = operand(w_kind, (E, k, n), along_k if layout == "K" else ref.pack)
    pairs = -(-k // 64)
    x_scale, w_scale = (rng.integers(121, 127, s, np.uint8) for s in [(M, pairs, 2), (E, pairs, n, 2)])
    x[2], x_values[2], x_scale[5, 0, 0] = 0, 0, 255
    v = swiglu([ref.mx_matmul(x_values[at], w_values[e], x_scale[at], w_scale[e]) for e, at in SHARES])
    y, codes = ref.mx_quant(v.astype(BF16), kind)
    arguments = {"x": x, "weight": [w], "weight_scale": [w_scale], "x_scale": x_scale, "group_list": ENDS}
    arguments |= {"dequant_mode": 2, "quant_mode": 2, "quant_dtype": CODES[kind]}
    arguments |= {"x_dtype": CODES[x_kind], "weight_dtype": CODES[w_kind]}
    arguments |= {"x_scale_dtype": 293, "weight_scale_dtype": 293}
    return arguments, (y, codes.view(ml_dtypes.float8_e8m0fnu))


@pytest.mark.parametrize("layout", ["N", "K", "NZ"])
@pytest.mark.parametrize(
    ("x_bits", "groups", "smooth"), [(8, 3, None), (8, None, None), (4, None, (E, 64)), (4, 2, (E,))]
)
@pytest.mark.usefixtures("compiled")
def test_int4(rng, x_bits, groups, smooth, layout):
    arguments, expected = int4_case(rng, x_bits, groups, smooth, layout)
    assert_same(fused(**arguments), expected)


@pytest.mark.parametrize(
    "case",
    [
        ("e4m3", "e4m3", "e4m3"),
        ("e5m2", "e4m3", "e5m2"),
        ("e4m3", "e2m1", "e4m3", "K"),
        ("e2m1", "e2m1", "e2m1"),
        ("e2m1", "e2m1", "e5m2", "K"),
    ],
)
def test_mx(rng, case):
    arguments, expected = mx_case(rng, *case)
    assert_same(fused(**arguments), expected)


@pytest.mark.parametrize("kind", ["e4m3", "e5m2", "hif8"])
def test_byte_floats_with_a_scale_for_each_row(rng, kind):
    (x, x_values), (w, w_values) = fp8(rng, (M, 40), kind), fp8(rng, (E, 40, 12), kind)
    scale, rows = normal(rng, (E, 12), BF16, 0.1), normal(rng, M, size=0.1)
    v = swiglu([ref.matmul(x_values[at], w_values[e]) * rows[at, None] * f32(scale[e]) for e, at in SHARES])
    codes = dict.fromkeys(["x_dtype", "weight_dtype", "quant_dtype"], CODES[kind])
    assert_same(fused(x, [w], [scale], rows, ENDS, **codes), ref.dynamic_quant(v, kind))


@pytest.mark.parametrize("case", [mx_case, int4_case])
def test_a_tensor_for_each_expert_in_torch(rng, case):
    arguments, expected = case(rng)
    arguments |= {name: list(value[0]) for name, value in arguments.items() if isinstance(value, list)}
    arguments |= {"group_list": np.int64([0, 4, 0, 5]), "group_list_type": 1}
    assert_same_tensors(fused(**in_torch(arguments)), expected)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        (int4_case, {"weight_assist_matrix": None}, "weight_assist_matrix must be 8 times"),
        (int4_case, {"weight_assist_matrix": [np.ones((3, 128), np.float32)]}, "an entry for each expert"),
        (int4_case, {"smooth_scale": np.ones(E, np.float32)}, "smooth_scale must be None for int8 x int4"),
        (int4_case, {"dequant_mode": 1, "weight_scale": [np.ones((E, 5, 128), np.int64)]}, "divides K = 96"),
        (int4_case, {"weight_scale": [np.ones((E, 3, 128), np.int64)]}, "with dequant_mode=0"),
        (int4_case, {"weight_scale": [np.ones(128, np.int64)] * E}, "length of weight_scale must be 1"),
        (int4_case, {"quant_dtype": 24}, "quant_dtype must be int8"),
        (int4_case, {"group_list": np.int64([0, 4, 4, 99])}, "covers 99"),
        (mx_case, {"quant_mode": 0}, "quant_mode must be 2 with dequant_mode=2"),
        (mx_case, {"quant_dtype": 1}, "quant_dtype must be float8.* for MX"),
        (mx_case, {"x_scale_dtype": None}, "dtype of x_scale must be float8_e8m0fnu .see x_scale_dtype"),
        (mx_case, {"x_scale": np.ones((M, 1, 2), np.uint8)}, "shape of x_scale"),
        (mx_case, {"weight_dtype": 1}, "x x weight must be .* but got float8_e4m3fn x int8"),
        (mx_case, {"weight_dtype": 297}, "does not implement float4_e1m2fn_x2 operands"),
        (mx_case, {"x_dtype": 296, "weight_dtype": 296, "quant_dtype": 297}, "not implement quant_dtype"),
        (mx_case, {"weight": [np.ones((E, 2, 2, 16, 32), np.uint8)]}, "not implement .* in NZ tiles"),
    ],
)
def test_refused(rng, case, changes, message):
    with pytest.raises(RuntimeError, match=message):
        fused(**case(rng)[0] | changes)
