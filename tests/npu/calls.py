"""A small valid call of each operator."""

import numpy as np

from tests.npu.data import E4M3, F16, integers, normal, positive

_rng = np.random.default_rng(0)
_x, _row = normal(_rng, (2, 8), F16), normal(_rng, 8, F16)
_scale, _bytes, _weight = positive(_rng, 8, size=0.01), integers(_rng, (2, 32)), integers(_rng, (32, 8))
_slab = {"indices": np.int32([3, 0]), "updates": _x[:, None]}

CALLS = {
    "_npu_quant_rms_norm": {
        "x": _x,
        "gamma": _row,
        "beta": _row,
        "scale": F16([0.1]),
        "offset": np.int8([2]),
        "output": np.zeros((2, 8), np.int8),
    },
    "npu_add_quant_matmul_": {
        "self": normal(_rng, (2, 8)),
        "x1": _bytes.astype(E4M3),
        "x2": _weight.astype(E4M3),
        "x2_scale": np.full((1, 8, 2), 125, np.uint8),
        "x1_scale": np.full((2, 1, 2), 128, np.uint8),
        "group_sizes": [1, 1, 32],
        "x1_scale_dtype": 293,
        "x2_scale_dtype": 293,
    },
    "npu_quant_matmul": {"x1": _bytes, "x2": _weight, "scale": _scale},
    "npu_trans_quant_param": {"scale": _scale},
    "npu_quantize": {"input": _x, "scales": _scale, "zero_points": None, "dtype": 24},
    "scatter_update_": {"data": np.zeros((2, 4, 8), F16), **_slab, "axis": 1},
    "npu_quant_scatter_": {"self": np.zeros((2, 4, 8), np.int8), **_slab, "quant_scales": _scale},
    "npu_dynamic_block_quant": {"x": _x},
    "npu_grouped_dynamic_block_quant": {"x": _x, "group_list": np.int32([1, 2])},
    "npu_dynamic_quant": {"input": _x},
    "npu_dynamic_mx_quant": {"input": _x},
    "npu_grouped_matmul": {
        "x": [normal(_rng, (2, 32), F16)],
        "weight": [normal(_rng, (2, 32, 8), F16)],
        "group_list": np.int64([1, 2]),
        "split_item": 2,
    },
    "npu_grouped_matmul_swiglu_quant_v2": {
        "x": _bytes,
        "weight": [integers(_rng, (2, 32, 8))],
        "weight_scale": [positive(_rng, (2, 8))],
        "x_scale": _scale[:2],
        "group_list": np.int64([1, 2]),
    },
    "npu_add_rms_norm_quant": {"x1": _x, "x2": _x, "gamma": _row, "scales1": _scale, "zero_points1": None},
    "npu_add_rms_norm_dynamic_quant": {"x1": _x, "x2": _x, "gamma": _row},
    "npu_weight_quant_batchmatmul": {"x": _bytes.astype(F16), "weight": _weight, "antiquant_scale": _row},
    "npu_convert_weight_to_int4pack": {"weight": integers(_rng, (2, 8), np.int32, 8)},
    "npu_dequant_swiglu_quant": {"x": _x},
    "npu_dtype_cast": {"self": _x, "dtype": 290},
    "npu_anti_quant": {"x": _weight, "scale": _scale},
}
CALLS |= {name[:-1]: arguments for name, arguments in CALLS.items() if name.endswith("_")}
