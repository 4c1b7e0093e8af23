"""torch.compile, and the oneDNN and fbgemm kernels that torch ships."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.data import Array, Convolution, to_torch
from benchmarks.timing import Call

warnings.filterwarnings("ignore", module=r"torch\.|benchmarks\.peers")  # of deprecated quantized tensors


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles for fixed sizes. It forgets the function's other graphs, whose guards each call would try."""
    torch._dynamo.reset_code(function.__code__)  # type: ignore[attr-defined]
    return torch.compile(function, dynamic=False, fullgraph=True)


def onednn_f32_linear(x: Array, w: Array) -> Call:
    packed = torch.ops.mkldnn._reorder_linear_weight(to_torch(w), len(x))
    return partial(torch.ops.mkldnn._linear_pointwise.default, to_torch(x), packed, None, "none", [], "")


def onednn_int8_linear(x: Array, x_scale: float, w: Array, w_scale: Array, bias: Array) -> Call:
    """Takes `x` as u8 about 128: with i8, oneDNN falls back to reference code."""
    packed = torch.ops.onednn.qlinear_prepack(to_torch(w), list(x.shape))
    weights = packed, to_torch(w_scale), torch.zeros(len(w), dtype=torch.int64), to_torch(bias)
    output: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""
    return partial(torch.ops.onednn.qlinear_pointwise.default, to_torch(x), x_scale, 128, *weights, *output)


def fbgemm_int8_weights(w: Array, w_scale: Array, bias: Array) -> Any:
    torch.backends.quantized.engine = "fbgemm"
    zeros = torch.zeros(len(w), dtype=torch.int64)
    quantized = torch._make_per_channel_quantized_tensor(to_torch(w), to_torch(w_scale).double(), zeros, 0)
    return torch.ops.quantized.linear_prepack(quantized, to_torch(bias))


def fbgemm_int8_linear(x: Array, x_scale: float, packed: Any) -> Call:
    """Takes `x` as f32, which fbgemm quantizes as it packs it. No other form gives f32 results."""
    linear = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return partial(linear, to_torch(x), x_scale, 128, packed)


def _geometry(conv: Convolution) -> tuple[list[int], list[int], list[int], int]:
    return [conv.stride] * 2, [conv.pad] * 2, [1, 1], conv.groups


def onednn_int8_convolution(conv: Convolution) -> Call:
    x, w, w_scale, bias = map(to_torch, (conv.x, conv.w, conv.w_scale, conv.float_bias))
    packed = torch.ops.onednn.qconv_prepack(w, w_scale, 1.0, conv.zero, *_geometry(conv), list(x.shape))
    weights = packed, w_scale, torch.zeros(len(w), dtype=torch.int64), bias, *_geometry(conv)
    output: tuple[Any, ...] = 1.0, conv.zero, None, "none", [], ""
    return partial(torch.ops.onednn.qconv_pointwise.default, x, 1.0, conv.zero, *weights, *output)


def quantized_convolution(conv: Convolution, engine: str) -> Call:
    torch.backends.quantized.engine = engine
    scales = to_torch(conv.w_scale).double(), torch.zeros(len(conv.w), dtype=torch.int64)
    w = torch._make_per_channel_quantized_tensor(to_torch(conv.w), *scales, 0)
    packed = torch.ops.quantized.conv2d_prepack(w, to_torch(conv.float_bias), *_geometry(conv))
    x = torch._make_per_tensor_quantized_tensor(to_torch(conv.x), 1.0, conv.zero)
    return partial(torch.ops.quantized.conv2d.new, x, packed, 1.0, conv.zero)
