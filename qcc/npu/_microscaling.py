"""Quantizers with a one-byte scale for each small block: MX, and NVFP4."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from qcc.npu._dtypes import (
    BFLOAT16,
    E2M1,
    E8M0,
    FLOAT32,
    FLOATS,
    FP4,
    FP8,
    HALVES,
    INT32,
    UINT8,
    DType,
    TypeCode,
    dtype_argument,
    rounding,
)
from qcc.npu._errors import axis_number, choose, integer, invalid, number
from qcc.npu._groups import group_ends
from qcc.npu._library import Call
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, quantized
from qcc.npu._steps import applied, returning
from qcc.npu._table import lacks, tensors
from qcc.npu._views import Tensor

_NVFP4 = 3
_LARGEST = float(np.finfo(np.float32).max)


@operator("(Tensor, Tensor)")
@tensors(input=(FLOATS, "..."))
def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> Plan:
    """Quantizes with a scale byte for each block along `axis`, in pairs: e8m0, or e4m3 with `scale_alg=3`."""
    x, target = input, dtype_argument("dst_type", dst_type, (*FP8, *FP4), E2M1)
    algorithm = choose("scale_alg", scale_alg or 0, (0, 1, 2, _NVFP4))
    size = integer("block_size", block_size)
    if algorithm == _NVFP4:
        return _nvfp4(x, axis, round_mode, target, size, dst_type_max, max_low_bound)
    position = axis_number("axis", axis, x.of_rank(1, 7).rank)
    if size % 32 or not 0 < size <= 1024:
        raise invalid("block_size", "divisible by 32, from 32 to 1024", size)
    options = _scale_rule(algorithm, target, size, dst_type_max, max_low_bound)
    options |= {"Q": target.q, "B": size, "ROUND": rounding(round_mode, target)}
    results = quantized(x, target), _pairs(x, position, size)
    if position == x.rank - 1:
        return Plan(results, Call("paired_mx_quantize", x=x, **options).run)
    matrices = x.reshaped(*x.shape[: position + 1], math.prod(x.shape[position + 1 :]))
    return returning(*Call("paired_mx_quantize_columns", x=matrices, **options).gives(*results))


@operator("(Tensor, Tensor, Tensor, Tensor)")
@tensors(input=(HALVES, "*T M N"))
def npu_dynamic_mx_quant_with_dual_axis(
    input: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
    scale_alg: int = 0,
    dst_type_max: float | None = 0.0,
) -> Plan:
    """Gives the results of `npu_dynamic_mx_quant` along the last axis, and then along the one before it."""
    options = {"round_mode": round_mode, "dst_type": dst_type, "dst_type_max": dst_type_max or 0.0}
    options["scale_alg"] = choose("scale_alg", scale_alg, (0, 1, 2))
    across, down = (applied(npu_dynamic_mx_quant, input=input, axis=axis, **options) for axis in (-1, -2))
    return returning(*across, *down)


@operator("(Tensor, Tensor)")
@tensors(x=(HALVES, "M N"), group_index=(INT32, "G"))
def npu_grouped_dynamic_mx_quant(
    x: Tensor,
    group_index: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: TypeCode = 23,
    blocksize: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float | None = 0.0,
) -> Plan:
    """Quantizes to MX along axis 0, with blocks that restart in each group. Unused scales are zero."""
    choose("blocksize", blocksize, (32,))
    return returning(*mx_in_groups(x, group_index, dst_type, round_mode, scale_alg, dst_type_max))


def mx_in_groups(
    x: Operand,
    listed: Operand,
    dst_type: TypeCode,
    round_mode: object,
    scale_alg: object,
    dst_type_max: object,
) -> Any:
    target, options = _options(dst_type, round_mode, scale_alg, dst_type_max)
    (m, n), ends = x.shape, group_ends(listed, x.shape[0])
    scale = Result((m // 64 + ends.shape[0], n, 2), UINT8)
    return Call("grouped_mx_quantize", x=x, ends=ends, **options).gives(quantized(x, target), scale)


@operator("(Tensor, Tensor, Tensor)")
@tensors(input=(HALVES, "M N | B M N"))
def npu_dynamic_block_mx_quant(
    input: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
) -> Plan:
    """Quantizes with a scale for each 32 x 32 tile, given as along the last axis and the one before it."""
    target, options = _options(dst_type, round_mode, choose("scale_alg", scale_alg, (0, 2)), dst_type_max)
    scales = (_pairs(input, input.rank - back, 32) for back in (1, 2))
    return Plan((quantized(input, target), *scales), Call("paired_mx_quantize_tiles", x=input, **options).run)


@operator("(Tensor, Tensor, Tensor)")
@lacks("smooth_scale")
@tensors(input=(HALVES, "*T K"))
def npu_dynamic_dual_level_mx_quant(
    input: Tensor, *, smooth_scale: Tensor | None = None, round_mode: str = "rint"
) -> Plan:
    """Quantizes to e2m1, with a float32 scale for each 512 values, and under that an MX scale for each 32."""
    x = input.of_rank(1, 7).not_empty()
    outer = Result((*x.shape[:-1], blocks(x.shape[-1], 512)), FLOAT32)
    call = Call("dual_level_quantize", x=x, ROUND=rounding(round_mode, E2M1))
    return Plan((quantized(x, E2M1), outer, _pairs(x, x.rank - 1, 32)), call.run)


@operator()
@tensors(x=((*FP8, UINT8), "*T K"), mxscale=((E8M0, UINT8), "*S 2"))
def npu_anti_mx_quant(
    x: Tensor, mxscale: Tensor, *, axis: int | None = -1, dst_type: TypeCode = 15, src_type: TypeCode = 292
) -> Plan:
    """Undoes `npu_dynamic_mx_quant`."""
    source = dtype_argument("src_type", src_type, (*FP8, *FP4), E2M1)
    target = dtype_argument("dst_type", dst_type, FLOATS, BFLOAT16)
    q = (
        x.of_rank(1, 7)
        .of_type(source if source in FP8 else UINT8, context=f" for src_type {source}")
        .read_as(source)
    )
    position = axis_number("axis", -1 if axis is None else axis, q.rank)
    y = Result((*q.shape[:-1], q.shape[-1] * q.per_element), target)
    scale, op = mxscale.read_as(E8M0).of_shape(_pairs(y, position, 32).shape), "paired_mx_dequantize"
    if position < q.rank - 1:
        q = q.reshaped(*q.shape[: position + 1], math.prod(q.shape[position + 1 :]))
        scale = scale.reshaped(*scale.shape[: position + 1], math.prod(y.shape[position + 1 :]), 2)
        op += "_columns"
    return returning(Call(op, q=q, scale=scale, Q=source.q, Y=target.q).gives(y))


def _options(
    code: TypeCode, round_mode: object, algorithm: object, limit: object
) -> tuple[DType, dict[str, Any]]:
    """Gives the target, and the op's arguments, of an operator that has only blocks of 32."""
    target = dtype_argument("dst_type", code, (*FP8, *FP4))
    rule = _scale_rule(choose("scale_alg", algorithm or 0, (0, 1, 2)), target, 32, limit or 0.0, 0.0)
    return target, rule | {"Q": target.q, "ROUND": rounding(round_mode, target)}


def _scale_rule(
    algorithm: int, target: DType, size: int, limit: object, least_peak: object
) -> dict[str, Any]:
    """Algorithms 1 and 2 both round the scale up. The first bounds the peak, the second its image."""
    choose(
        "scale_alg",
        algorithm,
        (0, 1) if target in FP8 else (0, 2) if target is E2M1 else (0,),
        f" for {target}",
    )
    context = f" with scale_alg={algorithm}"
    options: dict[str, Any] = {"SCALE": "scale_within_limit" if algorithm else "scale_by_exponent"}
    if algorithm == 1:
        options["least_peak"] = _least_peak(least_peak, context)
    else:
        choose("max_low_bound", least_peak, (0.0,), context)
    if algorithm == 2:
        choose("block_size", size, (32,), context)
        image = number("dst_type_max", limit)
        if image != 0 and not 6 <= image <= 12:
            raise invalid("dst_type_max", "0, or from 6 to 12" + context, limit)
        options["limit"] = image or None
    else:
        choose("dst_type_max", limit, (0.0,), context)
    return options


def _least_peak(value: object, context: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= _LARGEST:
        raise invalid("max_low_bound", "a finite float32 of at least 0" + context, repr(value))
    return float(value)


def _pairs(x: Operand | Result, axis: int, size: int) -> Result:
    return Result((*x.shape[:axis], blocks(x.shape[axis], 2 * size), *x.shape[axis + 1 :], 2), UINT8)


def _nvfp4(
    x: Operand, axis: object, round_mode: object, target: DType, size: int, limit: object, least_peak: object
) -> Plan:
    context = " for NVFP4"
    x.of_type(*HALVES, context=context)
    if not 1 <= x.rank <= 7:
        raise RuntimeError(f"NVFP4 requires input rank 1..7, but got the shape {x.shape}")
    if axis_number("axis", axis, x.rank) != x.rank - 1:
        raise invalid("axis", "-1: NVFP4 requires the last axis", axis)
    choose("dst_type", target.name, (E2M1.name,), context)
    choose("block_size", size, (16,), context)
    choose("dst_type_max", limit, (0.0,), context)
    rule = rounding(choose("round_mode", round_mode, ("rint", "floor", "round"), context), target)
    call = Call("paired_nvfp4_quantize", x=x, least_peak=_least_peak(least_peak, context), ROUND=rule)
    return Plan((quantized(x, target), _pairs(x, x.rank - 1, size)), call.run)
