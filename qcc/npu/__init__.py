"""`torch_npu`'s quantized operators on the CPU, for torch tensors and NumPy arrays.

Importing this patches nothing and does not import torch; see `install`.
"""

import importlib
from types import ModuleType

from qcc.npu import _C as _C
from qcc.npu import npu
from qcc.npu._dynamic import (
    npu_dynamic_block_quant,
    npu_dynamic_quant,
    npu_grouped_dynamic_block_quant,
)
from qcc.npu._expert_swiglu import npu_grouped_matmul_swiglu_quant_v2
from qcc.npu._grouped import npu_grouped_matmul
from qcc.npu._install import install
from qcc.npu._matmul import (
    npu_add_quant_matmul,
    npu_add_quant_matmul_,
    npu_quant_matmul,
    npu_weight_quant_batchmatmul,
)
from qcc.npu._microscaling import npu_dynamic_mx_quant
from qcc.npu._norm import _npu_quant_rms_norm, npu_add_rms_norm_dynamic_quant, npu_add_rms_norm_quant
from qcc.npu._quantize import (
    npu_anti_quant,
    npu_convert_weight_to_int4pack,
    npu_dtype_cast,
    npu_quantize,
    npu_trans_quant_param,
)
from qcc.npu._scatter import npu_quant_scatter, npu_quant_scatter_, scatter_update, scatter_update_
from qcc.npu._swiglu import npu_dequant_swiglu_quant
from qcc.npu._tiles import npu_format_cast

__all__ = [
    "_npu_quant_rms_norm",
    "install",
    "npu",
    "npu_add_quant_matmul",
    "npu_add_quant_matmul_",
    "npu_add_rms_norm_dynamic_quant",
    "npu_add_rms_norm_quant",
    "npu_anti_quant",
    "npu_convert_weight_to_int4pack",
    "npu_dequant_swiglu_quant",
    "npu_dtype_cast",
    "npu_dynamic_block_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_format_cast",
    "npu_grouped_dynamic_block_quant",
    "npu_grouped_matmul",
    "npu_grouped_matmul_swiglu_quant_v2",
    "npu_quant_matmul",
    "npu_quant_scatter",
    "npu_quant_scatter_",
    "npu_quantize",
    "npu_trans_quant_param",
    "npu_weight_quant_batchmatmul",
    "scatter_update",
    "scatter_update_",
]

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
    raise AttributeError(
        f"qcc.npu has no {name!r}: it has only the quantized operators of torch_npu", name=name
    )
