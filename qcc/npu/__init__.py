"""`torch_npu`'s operators for quantized models, on the CPU, for torch tensors and NumPy arrays.

Importing this patches nothing and does not import torch; see `install`.
"""

import importlib
from types import ModuleType

from qcc.npu import _C as _C
from qcc.npu import npu
from qcc.npu._activations import (
    npu_clipped_swiglu,
    npu_gelu_quant,
    npu_swiglu,
    npu_swiglu_group_quant,
    npu_swiglu_mx_quant,
    npu_swiglu_mx_quant_with_dual_axis,
    npu_swiglu_quant,
)
from qcc.npu._attention import (
    _npu_fused_infer_attention_score_get_max_workspace,
    _npu_fused_infer_attention_score_v2_get_max_workspace,
    npu_fused_infer_attention_score,
    npu_fused_infer_attention_score_v2,
    npu_fusion_attention,
)
from qcc.npu._dynamic import (
    npu_dynamic_block_quant,
    npu_dynamic_quant,
    npu_dynamic_quant_asymmetric,
    npu_grouped_dynamic_block_quant,
)
from qcc.npu._expert_swiglu import npu_grouped_matmul_swiglu_quant, npu_grouped_matmul_swiglu_quant_v2
from qcc.npu._formats import Format, empty_with_format, get_npu_format, npu_format_cast, npu_format_cast_
from qcc.npu._fused_matmul import (
    npu_dual_level_quant_matmul,
    npu_grouped_matmul_finalize_routing,
    npu_kronecker_quant,
    npu_transpose_batchmatmul,
    npu_transpose_quant_batchmatmul,
)
from qcc.npu._grouped import npu_grouped_matmul
from qcc.npu._install import install
from qcc.npu._matmul import (
    npu_add_quant_matmul,
    npu_add_quant_matmul_,
    npu_quant_matmul,
    npu_weight_quant_batchmatmul,
)
from qcc.npu._microscaling import (
    npu_anti_mx_quant,
    npu_dynamic_block_mx_quant,
    npu_dynamic_dual_level_mx_quant,
    npu_dynamic_mx_quant,
    npu_dynamic_mx_quant_with_dual_axis,
    npu_grouped_dynamic_mx_quant,
)
from qcc.npu._norm import (
    _npu_quant_rms_norm,
    npu_add_rms_norm,
    npu_add_rms_norm_dynamic_mx_quant,
    npu_add_rms_norm_dynamic_quant,
    npu_add_rms_norm_quant,
    npu_rms_norm,
    npu_rms_norm_dynamic_mx_quant,
    npu_rms_norm_quant,
    npu_rms_norm_quant_v2,
)
from qcc.npu._pages import npu_gather_pa_kv_cache, npu_kv_rmsnorm_rope_cache, npu_scatter_pa_kv_cache
from qcc.npu._quantize import (
    npu_anti_quant,
    npu_convert_weight_to_int4pack,
    npu_dtype_cast,
    npu_group_quant,
    npu_quant_max,
    npu_quantize,
    npu_trans_quant_param,
)
from qcc.npu._rotary import npu_interleave_rope, npu_rotary_mul
from qcc.npu._routing import (
    npu_moe_finalize_routing,
    npu_moe_gating_top_k,
    npu_moe_gating_top_k_softmax,
    npu_moe_init_routing_quant,
    npu_moe_init_routing_v2,
    npu_moe_token_permute,
    npu_moe_token_unpermute,
)
from qcc.npu._scatter import (
    npu_quant_scatter,
    npu_quant_scatter_,
    npu_scatter_nd_update,
    npu_scatter_nd_update_,
    scatter_update,
    scatter_update_,
)
from qcc.npu._swiglu import npu_dequant_swiglu_quant

__all__ = [
    "Format",
    "_npu_fused_infer_attention_score_get_max_workspace",
    "_npu_fused_infer_attention_score_v2_get_max_workspace",
    "_npu_quant_rms_norm",
    "empty_with_format",
    "get_npu_format",
    "install",
    "npu",
    "npu_add_quant_matmul",
    "npu_add_quant_matmul_",
    "npu_add_rms_norm",
    "npu_add_rms_norm_dynamic_mx_quant",
    "npu_add_rms_norm_dynamic_quant",
    "npu_add_rms_norm_quant",
    "npu_anti_mx_quant",
    "npu_anti_quant",
    "npu_clipped_swiglu",
    "npu_convert_weight_to_int4pack",
    "npu_dequant_swiglu_quant",
    "npu_dtype_cast",
    "npu_dual_level_quant_matmul",
    "npu_dynamic_block_mx_quant",
    "npu_dynamic_block_quant",
    "npu_dynamic_dual_level_mx_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_mx_quant_with_dual_axis",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_fused_infer_attention_score",
    "npu_fused_infer_attention_score_v2",
    "npu_fusion_attention",
    "npu_gather_pa_kv_cache",
    "npu_gelu_quant",
    "npu_group_quant",
    "npu_grouped_dynamic_block_quant",
    "npu_grouped_dynamic_mx_quant",
    "npu_grouped_matmul",
    "npu_grouped_matmul_finalize_routing",
    "npu_grouped_matmul_swiglu_quant",
    "npu_grouped_matmul_swiglu_quant_v2",
    "npu_interleave_rope",
    "npu_kronecker_quant",
    "npu_kv_rmsnorm_rope_cache",
    "npu_moe_finalize_routing",
    "npu_moe_gating_top_k",
    "npu_moe_gating_top_k_softmax",
    "npu_moe_init_routing_quant",
    "npu_moe_init_routing_v2",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
    "npu_quant_matmul",
    "npu_quant_max",
    "npu_quant_scatter",
    "npu_quant_scatter_",
    "npu_quantize",
    "npu_rms_norm",
    "npu_rms_norm_dynamic_mx_quant",
    "npu_rms_norm_quant",
    "npu_rms_norm_quant_v2",
    "npu_rotary_mul",
    "npu_scatter_nd_update",
    "npu_scatter_nd_update_",
    "npu_scatter_pa_kv_cache",
    "npu_swiglu",
    "npu_swiglu_group_quant",
    "npu_swiglu_mx_quant",
    "npu_swiglu_mx_quant_with_dual_axis",
    "npu_swiglu_quant",
    "npu_trans_quant_param",
    "npu_transpose_batchmatmul",
    "npu_transpose_quant_batchmatmul",
    "npu_weight_quant_batchmatmul",
    "scatter_update",
    "scatter_update_",
]

# That of the torch_npu whose signatures these are.
__version__ = "2.14.0+qcc"

# Type codes: 256 + CANN's id.
float32 = 256
float16 = 257
int8 = 258
int32 = 259
uint8 = 260
int16 = 262
uint16 = 263
uint32 = 264
int64 = 265
uint64 = 266
float64 = 267
bfloat16 = 283
int4 = 285
hifloat8 = 290
float8_e5m2 = 291
float8_e4m3fn = 292
float8_e8m0fnu = float8_e8m0 = 293
float6_e3m2 = 294
float6_e2m3 = 295
float4_e2m1fn_x2 = 296
float4_e1m2fn_x2 = 297


def __getattr__(name: str) -> ModuleType:
    # These two import torch, so they wait until they are used.
    if name in ("contrib", "testing"):
        return importlib.import_module(f"qcc.npu.{name}")
    raise AttributeError(f"qcc.npu does not implement {name!r}", name=name)
