"""SwiGLU between a dequantization and a quantization."""

from __future__ import annotations

import math
from typing import Any

from qcc.npu._dtypes import (
    BYTE_TARGETS,
    FLOAT32,
    FLOATS,
    FP4,
    HIFLOAT8,
    INT8,
    INT32,
    INT64,
    DType,
    TypeCode,
    dtype_argument,
)
from qcc.npu._errors import axis_number, choose, flag, invalid, number, refuse_given, unimplemented
from qcc.npu._groups import group_ends
from qcc.npu._library import Call
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, quantized
from qcc.npu._product import on_grouped_rows
from qcc.npu._steps import returning, step
from qcc.npu._table import tensors
from qcc.npu._views import Tensor

_ROUNDING = ("round_even", "round_away", "round_floor", "round_ceil", "round_trunc")


@operator("(Tensor, Tensor)")
@tensors(
    x=((INT32, *FLOATS), "*T N"),
    weight_scale=(FLOAT32, "..."),
    activation_scale=(FLOAT32, "..."),
    bias=((INT32, *FLOATS), "..."),
    quant_scale=(FLOATS, "..."),
    quant_offset=(FLOATS, "..."),
    group_index=(INT64, "G"),
)
def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: TypeCode = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> Plan:
    """Dequantizes x, applies SwiGLU and quantizes. Static scales, and rows in no group, are zero."""
    *leading, width = x.of_rank(2).shape
    if width % 2:
        raise x.bad_shape("even on its last axis")
    if activate_dim is not None and axis_number("activate_dim", activate_dim, x.rank) != len(leading):
        raise unimplemented(f"activate_dim={activate_dim}; it must be the last axis")
    target = dtype_argument("dst_type", dst_type, (*BYTE_TARGETS, *FP4), INT8)
    results = quantized(x, target, (*leading, width // 2)), Result((*leading,), FLOAT32)
    rows = math.prod(leading)
    ends = group_ends(group_index, rows, counts=True, may_end_early=True)
    arguments = swiglu_options(swiglu_mode, activate_left, clamp_limit, glu_alpha, glu_bias)
    arguments |= {
        "x": x.reshaped(rows, width),
        "ends": ends,
        "Q": target.q,
        "ROUND": _rounding(round_mode, target),
    }
    if x.type is not INT32:
        refuse_given(
            "unless x is int32", weight_scale=weight_scale, activation_scale=activation_scale, bias=bias
        )
    elif not weight_scale:
        raise invalid("weight_scale", "a tensor if x is int32", None)
    else:
        arguments["w_scale"] = _by_group(weight_scale, ends.shape[0], width)
    if bias:
        arguments["inner_bias" if bias.type is INT32 else "bias"] = _by_group(bias, ends.shape[0], width)
    if activation_scale:
        activation_scale.of_shape((*leading,), (*leading, 1), (rows,), (rows, 1))
        arguments["x_scale"] = activation_scale.vector(rows)
    factors, offsets = (
        each and quantizer_by_group(each, group_index, width // 2) for each in (quant_scale, quant_offset)
    )
    if choose("quant_mode", quant_mode, (0, 1)):
        refuse_given("with quant_mode=1", quant_offset=quant_offset)
        call = Call("swiglu_dynamic_quantize", **arguments, smooth=factors)
    else:
        call = Call("swiglu_quantize", **arguments, scale=factors, zero_point=offsets)
    flat = Result((rows, results[0].shape[-1]), results[0].type), Result((rows,), FLOAT32)
    return returning(*step(on_grouped_rows(call, *flat), *results))


def swiglu_options(
    mode: object, gate_first: object, bound: object = None, alpha: object = None, shift: object = None
) -> dict[str, Any]:
    if mode == 3:
        raise unimplemented("swiglu_mode=3")
    mode = choose("swiglu_mode", mode, (0, 1, 2))
    halves = "first_half_gates" if flag("activate_left", gate_first) else "second_half_gates"
    options: dict[str, Any] = {"COLUMN": "even_columns_gate" if mode == 1 else halves}
    if mode:
        options["bound"] = number("clamp_limit", bound, least=0)
        options |= {"alpha": number("glu_alpha", alpha), "shift": number("glu_bias", shift)}
    return options


def quantizer_by_group(parameter: Operand, group_index: Operand | None, width: int) -> Operand:
    """Reads a vector as long as `group_index` as a value for each group, even if it would fit a row."""
    if group_index and parameter.shape == group_index.shape:
        parameter = parameter.reshaped(*group_index.shape, 1)
    return _by_group(parameter, group_index.shape[0] if group_index else 1, width)


def _by_group(parameter: Operand, groups: int, width: int) -> Operand:
    """Gives a row for each group, from a row or a single value for each or for all."""
    parameter.of_shape((groups, width), (width,), (1, width), (groups, 1), (groups,), (1,))
    if parameter.shape[-1] == width:
        return parameter.spread(groups, width)
    column = parameter.reshaped(math.prod(parameter.shape), 1).spread(groups, width)
    return column if math.prod(parameter.shape) == 1 else column.dense()


def _rounding(round_mode: object, target: DType) -> str:
    """This operator numbers its modes: rint, round, floor, ceil and trunc."""
    modes = (1,) if target is HIFLOAT8 else range(len(_ROUNDING)) if target in FP4 else (0,)
    return _ROUNDING[choose("round_mode", round_mode or 0, modes, f" for {target}")]
