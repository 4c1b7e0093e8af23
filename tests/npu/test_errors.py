"""Each case changes a valid call in one way, and must be refused with the cause named and nothing written."""

import copy

import ml_dtypes
import numpy as np
import pytest

from qcc import npu
from tests.npu.calls import CALLS
from tests.npu.data import BF16, E4M3, F16, F32

I8, U8, I32, I64 = np.int8, np.uint8, np.int32, np.int64


def ones(dtype, *shape):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


REFUSED = {
    "_npu_quant_rms_norm": [
        ({"x": ones(F32, 2, 8)}, "dtype of x must be float16 or bfloat16, but got float32"),
        ({"x": [1.0]}, "x must be a tensor or a NumPy array, but got list"),
        ({"gamma": ones(BF16, 8)}, "dtype of gamma must be float16"),
        ({"gamma": ones(F16, 2, 8)}, r"shape of gamma must be \(1, 8\), but got \(2, 8\)"),
        ({"beta": ones(F16, 1, 8)}, "shape of beta"),
        ({"scale": ones(F16)}, r"shape of scale must be \(1,\)"),
        ({"offset": ones(I32, 1)}, "dtype of offset must be int8"),
        ({"output": ones(I8, 16)}, "shape of output"),
        ({"output": read_only(ones(I8, 2, 8))}, "read-only"),
        ({"eps": 0}, "eps must be"),
        ({"eps": "small"}, "eps must be a number"),
    ],
    "npu_add_quant_matmul_": [
        ({"x1_scale": None}, "x1_scale must be a tensor"),
        ({"group_sizes": None}, "cannot be inferred from K = 32"),
        ({"group_sizes": [1, 32]}, "group_sizes must be three integers"),
        ({"group_sizes": [1, 1, 64]}, r"group_sizes must be \[1, 1, 32\]"),
        ({"x1": ones(E4M3, 2, 0), "x2": ones(E4M3, 0, 8)}, "K above 0"),
        ({"x2": ones(E4M3, 31, 8)}, r"shape of x2 must be \(..., 32, N\)"),
        ({"x2": ones(U8, 32, 8), "x2_dtype": 290}, "x2_dtype must be float8"),
        ({"x2_scale": ones(U8, 8, 1, 2)}, r"shape of x2_scale must be \(1, 8, 2\)"),
        ({"x2_scale_dtype": None}, "dtype of x2_scale must be float8_e8m0fnu .*x2_scale_dtype"),
        ({"x1_scale": ones(F32, 2, 1, 2)}, "dtype of x1_scale .* to be read as float8_e8m0fnu"),
        ({"self": ones(F16, 2, 8)}, "dtype of self"),
        ({"self": ones(F32, 8, 2)}, "shape of self"),
    ],
    "npu_quant_matmul": [
        ({"scale": ones(F16, 8)}, "dtype of scale must be float32 or int64"),
        ({"scale": ones(BF16, 8), "output_dtype": F16}, "dtype of scale"),
        ({"scale": ones(I64, 8), "output_dtype": I32}, "dtype of scale"),
        ({"scale": ones(I64, 8), "output_dtype": F16, "pertoken_scale": ones(F32, 2)}, "dtype of scale"),
        ({"scale": ones(F32, 7)}, "shape of scale"),
        ({"output_dtype": F32}, "output_dtype must be int8, float16, bfloat16 or int32"),
        ({"output_dtype": 36}, "output_dtype must be .* but got 36"),
        ({"pertoken_scale": ones(F32, 2)}, "pertoken_scale must be None"),
        ({"pertoken_scale": ones(F32, 8), "output_dtype": BF16}, r"shape of pertoken_scale must be \(2,\)"),
        ({"offset": ones(F32, 8), "output_dtype": F16}, "offset must be None"),
        ({"bias": ones(F32, 8)}, "dtype of bias must be int32"),
        ({"bias": ones(F16, 8), "output_dtype": F16}, "dtype of bias must be int32"),
        ({"bias": ones(F16, 8), "output_dtype": BF16}, "dtype of bias"),
        ({"bias": ones(I32, 1, 1, 8)}, "shape of bias"),
        ({"x1": ones(I8, 32)}, "shape of x1 must be of rank 2 to 6"),
        ({"x1": ones(I8, 2, 2, 32), "x2": ones(I8, 3, 32, 8)}, "shapes that broadcast"),
        ({"x2": ones(E4M3, 32, 8)}, "x1 x x2 must be .* but got int8 x float8_e4m3fn"),
        ({"group_sizes": [0, 0, 65536]}, "0..65535"),
        ({"group_sizes": [1, 1, 32]}, "group_sizes must be None"),
        ({"y_scale": ones(I64, 1, 8)}, "y_scale must be None"),
        ({"x1": ones(I32, 2, 4), "x2": ones(I32, 32, 1)}, "output_dtype must be float16 for int4"),
    ],
    "npu_trans_quant_param": [
        ({"round_mode": 2}, "round_mode must be 0, 1"),
        ({"offset": ones(F32, 3)}, "shape of offset"),
        ({"scale": ones(F32, 2, 8), "offset": ones(F32, 8)}, "with an offset"),
    ],
    "npu_quantize": [
        ({"dtype": 291}, "dtype must be a torch dtype, or the code"),
        ({"dtype": 16}, "with div_mode=True"),
        ({"axis": 2}, r"axis must be in -2..1"),
        ({"axis": 0}, "shape of scales"),
        ({"zero_points": ones(I32, 1)}, "shape of zero_points"),
        ({"div_mode": False}, "dtype of scales must be float16"),
        ({"div_mode": False, "axis": -3}, "axis must be -2"),
        ({"input": ones(F32, 2, 4), "scales": ones(F32, 1), "dtype": 3, "div_mode": False}, "multiple of 8"),
    ],
    "scatter_update_": [
        ({"axis": -3}, "batch axis"),
        ({"updates": ones(F32, 2, 1, 8)}, "dtype of updates"),
        ({"updates": ones(F16, 3, 1, 8)}, "shape of updates"),
        ({"updates": ones(F16, 2, 5, 8)}, "shape of updates"),
        ({"updates": ones(F16, 2, 1, 7)}, "shape of updates"),
        ({"updates": ones(F16, 2, 0, 8)}, "without an axis of size 0"),
        ({"indices": ones(I32, 2, 1)}, "shape of indices"),
        ({"indices": ones(F32, 2)}, "dtype of indices"),
    ],
    "npu_quant_scatter_": [
        ({"self": ones(E4M3, 2, 4, 8)}, "dtype of self must be int8 when dst_type is int8"),
        ({"dst_type": npu.bfloat16}, "dst_type must be .* but got bfloat16"),
        ({"self": ones(U8, 2, 4, 8), "dst_type": 290}, "round_mode must be 'round' or 'hybrid'"),
        ({"round_mode": "floor"}, "round_mode must be 'rint'"),
        ({"axis": -1}, "axis must be neither"),
        ({"quant_axis": 1}, "quant_axis"),
        ({"reduce": "add"}, "reduce must be 'update', but got 'add'"),
        ({"quant_scales": ones(BF16, 8)}, "dtype of quant_scales"),
        ({"quant_scales": ones(F32, 1)}, "8 elements"),
        ({"quant_zero_points": ones(F32, 8)}, "dtype of quant_zero_points"),
    ],
    "npu_dynamic_block_quant": [
        ({"x": ones(F16, 0, 8)}, "size 0"),
        ({"x": ones(F16, 8)}, "rank 2 to 3"),
        ({"min_scale": -1}, "min_scale must be a number of at least 0"),
        ({"min_scale": np.nan}, "min_scale"),
        ({"row_block_size": 2}, "row_block_size must be 1, 128, 256 or 512"),
        ({"col_block_size": 32}, "col_block_size"),
        ({"dst_type": 290}, "round_mode"),
        ({"dst_type": 290, "round_mode": "round", "dst_type_max": 100}, "dst_type_max"),
        ({"dst_type_max": 15}, "dst_type_max must be 0.0 for int8"),
    ],
    "npu_grouped_dynamic_block_quant": [
        ({"group_list": I32([2, 1, 2])}, "never fall.* got 1 at position 1"),
        ({"group_list": I32([-1, 2])}, "never fall"),
        ({"group_list": I32([1])}, "exactly the 2 rows, but got one that covers 1"),
        ({"group_list": I32([3])}, "covers 3"),
        ({"group_list": I32([])}, "size 0"),
        ({"group_list": I64([2])}, "dtype of group_list"),
        ({"group_list_type": 1}, "group_list_type"),
        ({"dst_type": 1}, "dst_type"),
        ({"x": ones(F32, 2, 8)}, "dtype of x"),
    ],
    "npu_dynamic_quant": [
        ({"input": ones(F16, 8)}, "rank 2"),
        ({"quant_mode": "perrow"}, "quant_mode"),
        ({"group_index": I32([2])}, "smooth_scales must be given"),
        ({"group_index": I32([1]), "smooth_scales": ones(F16, 1, 8)}, "covers 1"),
        ({"smooth_scales": ones(F16, 7)}, "shape of smooth_scales"),
    ],
    "npu_dynamic_mx_quant": [
        ({"block_size": 48}, "block_size"),
        ({"input": ones(F16, 2, 7)}, "multiple of 2"),
        ({"scale_alg": 1}, "scale_alg must be 0 or 2 for float4"),
        ({"scale_alg": 2, "dst_type": 297}, "scale_alg must be 0 for float4"),
        ({"scale_alg": 2, "block_size": 64}, "block_size must be 32 with scale_alg=2"),
        ({"scale_alg": 2, "dst_type_max": 5.0}, "dst_type_max must be 0, or from 6 to 12"),
        ({"dst_type_max": 6.0}, "dst_type_max must be 0.0 with scale_alg=0"),
        ({"scale_alg": 1, "dst_type": 292, "max_low_bound": -1.0}, "max_low_bound must be a finite"),
        ({"scale_alg": 3}, "block_size must be 16 for NVFP4"),
        ({"scale_alg": 3, "block_size": 16, "axis": 0}, "NVFP4 requires the last axis"),
        ({"scale_alg": 3, "block_size": 16, "dst_type": 292}, "dst_type must be .* for NVFP4"),
        ({"scale_alg": 3, "block_size": 16, "max_low_bound": 1e40}, "max_low_bound must be a finite"),
        ({"max_low_bound": 1.0}, "max_low_bound must be 0.0 with scale_alg=0"),
        ({"dst_type": 292, "round_mode": "floor"}, "round_mode"),
    ],
    "npu_grouped_matmul": [
        ({"x": ones(F16, 2, 32)}, "x must be a list of tensors"),
        ({"group_list": I64([2, 1])}, "never fall"),
        ({"group_list": I64([0, 3])}, "covers 3"),
        ({"group_list": [0, 1]}, "covers 1"),
        ({"group_type": None}, "Requires manual passing group_type"),
        ({"group_type": 1}, "The group type must be"),
        ({"split_item": 0}, "lengths of x and weight must be 1 and 2"),
        ({"group_list": I64([3, -1]), "group_list_type": 1}, "not negative"),
        ({"group_list": I64([[2, 2]]), "group_list_type": 2}, "experts in group_list must be in 0..1"),
        ({"group_list": I64([2])}, "an entry for each weight"),
        ({"group_list": [2]}, "length of group_list must be 2"),
        ({"group_list": [2, 1]}, "never fall"),
        ({"x": [ones(F16, 1, 32)] * 2, "group_list": I64([0, 2])}, r"groups of \[1, 1\] rows"),
        ({"group_list": None}, "one with a group_list"),
        ({"group_type": 2}, "shape of weight.* of rank 2"),
        ({"act_type": 3}, "act_type"),
        ({"act_type": np.array(0)}, "act_type must be a Python value, but got a tensor"),
        ({"scale": [ones(F32, 2, 8)]}, "scale must be None"),
        ({"bias": [ones(F16, 3, 8)]}, "an entry for each expert"),
        ({"weight": [ones(I8, 2, 32, 8)]}, "antiquant_scale must be given"),
        ({"weight": [ones(BF16, 2, 32, 8)]}, "dtype of weight"),
        ({"weight": [ones(F16, 32, 8), ones(F16, 32, 4)]}, "one width"),
        ({"activation_input": [ones(F16, 2)]}, "activation_input must be None"),
    ],
    "npu_grouped_matmul_swiglu_quant_v2": [
        ({"group_list": I64([1, 3])}, "covers 3"),
        ({"weight": [ones(I8, 2, 32, 7)]}, "even N"),
        ({"weight": [ones(I8, 2, 1, 2, 16, 8)]}, "shape of weight.* K/16, 16, 32"),
        ({"weight": [ones(I32, 2, 32, 1)]}, "dtype of weight_scale.* must be int64"),
        ({"quant_mode": 2}, "quant_mode must be 0 with dequant_mode=0"),
        ({"dequant_mode": 1}, "dequant_mode must be 0 for int8 x int8"),
        ({"dequant_dtype": 3}, "dequant_dtype must be"),
        ({"weight": [ones(I8, 32, 8)] * 2, "weight_scale": [ones(F32, 8)] * 2}, "not implement a weight for"),
        ({"bias": ones(I32, 2, 8)}, "bias must be None"),
    ],
    "npu_add_rms_norm_quant": [
        ({"axis": 0}, "axis must be -1"),
        ({"x2": ones(F16, 1, 8)}, "shape of x2"),
        ({"scales1": ones(BF16, 8)}, "dtype of scales1 must be float32 or float16"),
        ({"zero_points2": ones(I32, 8)}, "zero_points2 must be None without scales2"),
    ],
    "npu_add_rms_norm_dynamic_quant": [
        ({"output_mask": [False, False]}, "output_mask"),
        ({"smooth_scale2": ones(F16, 8)}, "smooth_scale2 must be None"),
    ],
    "npu_weight_quant_batchmatmul": [
        ({"antiquant_group_size": 32}, "below K = 32"),
        ({"antiquant_scale": ones(F32, 8)}, "dtype of antiquant_scale"),
        ({"quant_offset": ones(F32, 8)}, "quant_offset must be None"),
    ],
    "npu_convert_weight_to_int4pack": [
        ({"weight": np.full((1, 8), 8, I32)}, "not one of the 16"),
        ({"weight": np.full((1, 8), 5, F32)}, "not one of the 16"),
        ({"weight": ones(I32, 8, 8).T}, "weight must be contiguous"),
        ({"weight": ones(I32, 1, 9)}, "multiple of 8"),
    ],
    "npu_dequant_swiglu_quant": [
        ({"x": ones(F16, 2, 7)}, "even"),
        ({"x": ones(I32, 2, 8)}, "weight_scale must be a tensor"),
        ({"bias": ones(I32, 8)}, "bias must be None unless x is int32"),
        ({"group_index": I64([1, 2])}, "at most the 2 rows"),
        ({"activate_dim": 0}, "does not implement activate_dim"),
        ({"quant_mode": 1, "quant_offset": ones(F32, 4)}, "quant_offset must be None"),
        ({"round_mode": 2}, "round_mode must be 0 for int8"),
    ],
    "npu_dtype_cast": [({"dtype": 1}, "dtype must be float16"), ({"mode": 1}, "unexpected keyword .*mode")],
    "npu_anti_quant": [
        ({"dst_dtype": F32}, "dst_dtype"),
        ({"dst_dtype": -10, "offset": I32([2])}, "Input dst_type must be valid, but got UNKNOWN_SCALAR"),
        ({"x": ones(ml_dtypes.int4, 2, 4)}, "dtype of x must be .* but got int4"),
        ({"scale": ones(F32, 2)}, "shape of scale"),
        ({"src_dtype": 1, "x": ones(I32, 2, 1)}, "dtype of x"),
    ],
    "npu_rms_norm": [
        ({"gamma": ones(BF16, 8)}, "dtype of gamma must be float16 or float32"),
        ({"gamma": ones(F16, 7)}, r"gamma must be \(..., 8\)"),
    ],
    "npu_add_rms_norm": [
        ({"x2": ones(F16, 1, 8)}, r"shape of x2 must be \(2, 8\), but got \(1, 8\)"),
        ({"x2": None}, "x2 must be a tensor"),
    ],
    "npu_swiglu": [({"self": ones(F16, 3, 8), "dim": 0}, "even on axis 0")],
    "npu_rotary_mul": [({"r1": ones(F16, 3, 1, 16), "r2": ones(F16, 3, 1, 16)}, "one that broadcasts")],
    "npu_interleave_rope": [({"x": ones(F16, 1, 1, 2, 32)}, r"\(B, N, S, 64\)")],
    "npu_gelu_quant": [
        (
            {"input_scale": None, "input_offset": ones(F16, 8), "quant_mode": "dynamic"},
            "input_scale must be given",
        )
    ],
    "npu_transpose_batchmatmul": [
        ({"perm_x1": I64([1, 0, 2])}, "perm_x1 must be a list, but got ndarray"),
        ({"perm_x1": 1}, "perm_x1 must be a list, but got int"),
    ],
    "npu_fusion_attention": [
        ({"key": ones(I8, 2, 2, 16), "value": ones(I8, 2, 2, 16)}, "dtype of key must be float16"),
        ({"input_layout": "BSH"}, "actual_seq_qlen must be None unless input_layout is TND"),
    ],
    "npu_kronecker_quant": [({"clip_ratio": 1.5}, "clip_ratio")],
    "npu_moe_gating_top_k_softmax": [({"k": 9}, "k must be in 1..8")],
    "npu_moe_gating_top_k": [
        ({"group_count": 3}, "3 equal groups"),
        ({"group_count": 8}, "k must be in 1..1"),
    ],
    "npu_moe_init_routing_v2": [
        ({"expert_idx": ones(I64, 2, 2)}, "dtype of expert_idx must be int32"),
        ({"expert_num": -1}, "expert_num"),
        ({"active_expert_range": [1, 4]}, "active_expert_range"),
        ({"quant_mode": 0}, "scale and offset must be given"),
        ({"drop_pad_mode": 1, "expert_capacity": 3}, "expert_capacity must be in 1..2"),
    ],
    "npu_moe_token_unpermute": [({"sorted_indices": I32([0, 1, 2, 4])}, "index of a row is out of range")],
    "npu_moe_finalize_routing": [
        ({"expanded_src_to_dst_row": I32([0, 1, 2, -1])}, "index of a row is out of range")
    ],
    "npu_grouped_matmul_finalize_routing": [({"row_index": I64([0, 2])}, "row_index is out of range")],
    "npu_scatter_nd_update_": [({"indices": I64([[0], [3]])}, "indices are out of range")],
    "npu_scatter_pa_kv_cache": [
        ({"slot_mapping": I32([0, 32])}, "beyond the cache"),
        ({"cache_mode": "PA_NZ"}, "shape of key_cache"),
    ],
    "npu_kv_rmsnorm_rope_cache": [
        ({"index": I64([0, 4])}, "beyond the cache"),
        ({"ckv_cache": ones(I8, 2, 2, 1, 512)}, "scale of ckv_cache must be given"),
    ],
    "npu_fused_infer_attention_score": [
        ({"sparse_mode": 3}, "atten_mask must be given"),
        ({"sparse_mode": 3, "atten_mask": ones(bool, 2, 2)}, r"\(2048, 2048\)"),
        ({"actual_seq_lengths": [1]}, "exactly the 2 rows"),
        ({"actual_seq_lengths_kv": None}, "actual_seq_lengths_kv must be given"),
        ({"actual_seq_lengths": 2}, "actual_seq_lengths must be a list"),
        ({"num_heads": 4}, "TND with 4 heads"),
        ({"key": ones(I8, 2, 2, 16), "value": ones(I8, 2, 2, 16)}, "scales of key and value must be given"),
        (
            {
                **dict.fromkeys(("key", "value"), ones(F16, 1, 16, 32)),
                "block_table": I32([[1]]),
                "block_size": 16,
            },
            "block that the cache lacks",
        ),
    ],
}

# Modes that the device has.
LACKING = [
    ("npu_quant_matmul", {"scale": ones(F32, 1, 1), "pertoken_scale": ones(F32, 2, 1), "output_dtype": BF16}),
    ("npu_weight_quant_batchmatmul", {"antiquant_scale": ones(I64, 8)}),
    ("npu_dequant_swiglu_quant", {"swiglu_mode": 3}),
    (
        "npu_grouped_matmul",
        {
            "x": [ones(I8, 2, 32)],
            "weight": [ones(I32, 2, 32, 1)],
            "scale": [ones(I64, 2, 8)],
            "offset": [ones(F32, 2, 8)],
        },
    ),
    ("npu_moe_init_routing_v2", {"quant_mode": 13}),
    ("npu_kv_rmsnorm_rope_cache", {"v": ones(F16, 1, 1, 2, 128)}),
    ("npu_fused_infer_attention_score", {"pse_shift": ones(F16, 1)}),
    ("npu_fused_infer_attention_score_v2", {"key_rope_dtype": 290}),
    ("npu_fusion_attention", {"keep_prob": 0.9}),
]


@pytest.mark.parametrize(("name", "changes"), LACKING)
def test_a_mode_that_qcc_lacks_says_so(name, changes):
    with pytest.raises(NotImplementedError, match="does not implement"):
        getattr(npu, name)(**CALLS[name] | changes)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [pytest.param(name, *case, id=f"{name}-{case[1]}") for name, cases in REFUSED.items() for case in cases],
)
def test_refused(name, changes, message):
    arguments = copy.deepcopy(CALLS[name]) | changes
    before = copy.deepcopy(arguments)
    for _ in range(2):  # the second call may find a plan
        with pytest.raises(RuntimeError, match=message):
            getattr(npu, name)(**arguments)
    for key, value in arguments.items():
        if isinstance(value, np.ndarray):
            assert value.tobytes() == before[key].tobytes()
