"""SwiGLU and GELU, alone and before a quantization."""

from __future__ import annotations

import math
import sys
from typing import Any

from qcc.npu._dtypes import (
    BYTE_TARGETS,
    FLOAT32,
    FLOATS,
    HALVES,
    HIFLOAT8,
    INDICES,
    INT8,
    INT32,
    INT64,
    DType,
    TypeCode,
    dtype_argument,
    packing_target,
    rounding,
)
from qcc.npu._errors import axis_number, choose, flag, invalid, number, unimplemented
from qcc.npu._groups import group_ends, last_end
from qcc.npu._library import Call, converted, quantized_by
from qcc.npu._microscaling import mx_in_groups, npu_dynamic_mx_quant
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, like, quantized
from qcc.npu._steps import applied, returning, zeros
from qcc.npu._swiglu import quantizer_by_group, swiglu_options
from qcc.npu._table import tensors
from qcc.npu._views import Tensor


def _gated(x: Operand, dim: object, dtype: DType, counts: Operand | None = None, **options: Any) -> Any:
    """Gives SwiGLU along an axis. The axes before it are rows, and those beyond the counts' sum are zeros."""
    axis = axis_number("dim", dim, x.rank)
    if x.shape[axis] % 2:
        raise x.bad_shape(f"even on axis {axis}")
    rows = x.matrix(axis)
    if counts:
        options["rows"] = last_end(group_ends(counts, rows.shape[0], counts=True, may_end_early=True))
    shape = (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :])
    return Call("clipped_swiglu", x=rows, Y=dtype.q, **options).gives(Result(shape, dtype))


@operator()
@tensors(self=(FLOATS, "*T N"))
def npu_swiglu(self: Tensor, dim: int = -1) -> Plan:
    """Computes `silu` of the first half along `dim`, times the second half."""
    return returning(_gated(self, dim, self.type))


@operator()
@tensors(x=(FLOATS, "*T N"), group_index=(INT64, "G"))
def npu_clipped_swiglu(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Plan:
    """Computes `a * sigmoid(alpha * a) * (b + bias)`, with a at most `limit`, and b within it."""
    options = swiglu_options(1 if flag("interleaved", interleaved) else 2, True, limit, alpha, bias)
    return returning(_gated(x, dim, x.type, group_index, **options))


@operator("(Tensor, Tensor)")
@tensors(
    x=(FLOATS, "*T N"), smooth_scales=(FLOAT32, "..."), offsets=(FLOAT32, "..."), group_index=(INT32, "G")
)
def npu_swiglu_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    offsets: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    group_list_type: int = 0,
    dst_type: TypeCode = None,
) -> Plan:
    """Quantizes SwiGLU times each group's `smooth_scales`: with `offsets`, or by a factor for each row."""
    target, scale = packing_target("dst_type", dst_type, (INT8,)), Result(x.of_rank(2).shape[:-1], FLOAT32)
    if x.shape[-1] > 8192:
        raise x.bad_shape("at most 8192 on its last axis")
    v = _gated(x, -1, FLOAT32, **swiglu_options(0, activate_left))
    rows, counts = v.matrix(), choose("group_list_type", group_list_type, (0, 1)) == 1
    ends = group_ends(group_index, rows.shape[0], counts, may_end_early=True)
    smooth, shift = (
        each and quantizer_by_group(each, group_index, rows.shape[1]) for each in (smooth_scales, offsets)
    )
    y = Result((*v.shape[:-1], v.shape[-1] // (1 if target is INT8 else 2)), INT8)  # here int4 comes in int8
    if v.shape[-1] % 2 and target is not INT8:
        raise x.bad_shape("a multiple of 4 on its last axis for int4")
    if choose("quant_mode", quant_mode, (0, 1)):
        smoothing = Call(
            "grouped_quantize", x=rows, ends=ends, scale=smooth, S="f32", Q="f32", ROUND="unrounded"
        )
        return returning(
            *Call("reciprocal_quantize", x=smoothing.gives(like(rows)), Q=target.q).gives(y, scale)
        )
    call = Call("grouped_quantize", x=rows, ends=ends, scale=smooth, zero_point=shift, S="f32", Q=target.q)
    return returning(call.gives(y), zeros(scale, x))


@operator("(Tensor, Tensor, Tensor)")
@tensors(x=(FLOATS, "*T N"), weight=(FLOAT32, "*T 1 | *T"), group_index=(INT64, "G"), scale=(FLOAT32, "G"))
def npu_swiglu_group_quant(
    x: Tensor,
    *,
    weight: Tensor | None = None,
    group_index: Tensor | None = None,
    scale: Tensor | None = None,
    dst_type: TypeCode = 291,
    quant_mode: int = 0,
    block_size: int = 0,
    round_scale: bool = False,
    clamp_limit: float = -1.0,
    dst_type_max: float = 15.0,
    output_origin: bool = False,
) -> Plan:
    """Quantizes SwiGLU times each row's weight to hifloat8, by groups: (y, scales, unquantized)."""
    if choose("quant_mode", quant_mode, (0, 1, 2, 3)) < 2:
        raise unimplemented(f"quant_mode={quant_mode} in npu_swiglu_group_quant; it has 2 and 3")
    count, bound = math.prod(x.of_rank(2, 3).shape[:-1]), number("clamp_limit", clamp_limit)
    # The device takes counts that add up to more than the rows.
    ends = group_ends(group_index, sys.maxsize if group_index else count, counts=True, may_end_early=True)
    options: dict[str, Any] = {
        "bound": bound if bound > 0 else None,
        "weight": weight and weight.vector(count),
    }
    v = _gated(x, -1, FLOAT32, rows=last_end(ends), **options)
    rows, scales = v.matrix(), zeros(Result((0,), FLOAT32), x)
    if quant_mode == 3:
        limit = choose("dst_type_max", dst_type_max, (15.0, 56.0, 224.0, 32768.0))
        scale = scales = Call("group_peaks", x=rows, ends=ends, least=1e-8, limit=limit).gives(
            like(ends, FLOAT32)
        )
    elif not scale:
        raise invalid("scale", "given with quant_mode=2", None)
    factors = scale.of_shape(ends.shape).reshaped(*ends.shape, 1).spread(*ends.shape, rows.shape[1])
    rule = "divide_by" if quant_mode == 3 else "multiply_by"
    y = Call("grouped_quantize", x=rows, ends=ends, scale=factors, Q=HIFLOAT8.q, SCALE=rule).gives(
        like(v, HIFLOAT8)
    )
    origin = converted(v, x.type)
    return returning(
        y, scales, origin if flag("output_origin", output_origin) else zeros(Result((0,), x.type), x)
    )


@operator("(Tensor, Tensor)")
@tensors(x=(HALVES, "*T N"), group_index=(INDICES, "G"))
def npu_swiglu_mx_quant(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    activate_dim: int = -1,
    activate_left: bool = False,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    group_mode: int = 0,
    axis: int = -1,
    dst_type: TypeCode = 296,
    round_mode: str = "rint",
    scale_alg: int = 0,
    max_dtype_value: float = 0.0,
) -> Plan:
    """Applies SwiGLU along `activate_dim`, then `npu_dynamic_mx_quant` along `axis`."""
    last = x.of_rank(2, 7).rank - 1
    gates_last = axis_number("activate_dim", activate_dim, x.rank) == last
    if group_index and (group_mode or not gates_last or axis_number("axis", axis, x.rank) != last):
        raise unimplemented(
            "group_index with a group_mode, or along other axes than the last, in npu_swiglu_mx_quant"
        )
    mode = choose(
        "swiglu_mode", swiglu_mode, (0, 1) if gates_last else (0,), f" with activate_dim={activate_dim}"
    )
    if not 0 < number("clamp_limit", clamp_limit) < math.inf:
        raise invalid("clamp_limit", "positive and finite", clamp_limit)
    v = _gated(
        x,
        activate_dim,
        x.type,
        group_index,
        **swiglu_options(mode, activate_left, clamp_limit, glu_alpha, glu_bias),
    )
    options = {
        "dst_type": dst_type,
        "round_mode": round_mode,
        "scale_alg": scale_alg,
        "dst_type_max": max_dtype_value,
    }
    return returning(*applied(npu_dynamic_mx_quant, input=v, axis=axis, **options))


@operator("(Tensor, Tensor, Tensor, Tensor)")
@tensors(x=(HALVES, "M N"), group_index=(INT64, "G"))
def npu_swiglu_mx_quant_with_dual_axis(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    activate_left: bool = True,
    round_mode: str = "rint",
    scale_alg: int = 1,
    dst_type: TypeCode = 24,
    dst_type_max: float = 0.0,
) -> Plan:
    """Applies SwiGLU, then MX quantization along the rows, and down the columns of each group."""
    v = _gated(x, -1, x.type, **swiglu_options(0, activate_left))
    options: dict[str, Any] = {"dst_type": dst_type, "round_mode": round_mode, "dst_type_max": dst_type_max}
    options["scale_alg"] = choose("scale_alg", scale_alg, (0, 1, 2))
    down = (
        mx_in_groups(v, group_index, **options)
        if group_index
        else applied(npu_dynamic_mx_quant, input=v, axis=0, **options)
    )
    return returning(*applied(npu_dynamic_mx_quant, input=v, **options), *down)


@operator("(Tensor, Tensor?)")
@tensors(
    self=(FLOATS, "*T H"), input_scale=(("self", FLOAT32), "H | 1"), input_offset=(("self", FLOAT32), "H | 1")
)
def npu_gelu_quant(
    self: Tensor,
    *,
    input_scale: Tensor | None = None,
    input_offset: Tensor | None = None,
    approximate: str = "none",
    quant_mode: str = "dynamic",
    dst_type: TypeCode = None,
    round_mode: str = "rint",
) -> Plan:
    """Quantizes `gelu(self) * input_scale`: with `input_offset`, or with a scale for each row."""
    gelu = "gelu" if choose("approximate", approximate, ("none", "tanh")) == "none" else "gelu_tanh"
    target = dtype_argument("dst_type", dst_type, BYTE_TARGETS, INT8)
    v = Call("elementwise", x=self, F=gelu).gives(like(self, FLOAT32))
    rule = rounding(round_mode, target)
    is_static = choose("quant_mode", quant_mode, ("dynamic", "static")) == "static"
    if not input_scale and (is_static or input_offset):
        raise invalid("input_scale", "given with quant_mode='static', or with input_offset", None)
    if input_scale and is_static:
        y = quantized_by(v, input_scale, input_offset, target, ROUND=rule, SCALE="multiply_by")
        return returning(y, None)
    smooth = input_scale and input_scale.vector(self.shape[-1])
    call = Call("dynamic_quantize", x=v, smooth=smooth, Q=target.q, ROUND=rule)
    return Plan((quantized(self.of_rank(2), target), Result(self.shape[:-1], FLOAT32)), call.run)
