"""Quantizers with a one-byte scale for each small block: MX, and NVFP4."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from qcc.npu._dtypes import (
    E2M1,
    FLOATS,
    FP4,
    FP8,
    HALVES,
    UINT8,
    DType,
    TypeCode,
    dtype_argument,
    rounding,
)
from qcc.npu._errors import axis_number, choose, integer, invalid, number
from qcc.npu._library import Call
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, quantized
from qcc.npu._views import Tensor

_NVFP4 = 3
_LARGEST = float(np.finfo(np.float32).max)


@operator("(Tensor, Tensor)")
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
    x = Operand("input", input, FLOATS)
    target = dtype_argument("dst_type", dst_type, (*FP8, *FP4), E2M1)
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
    return Plan(results, Call("paired_mx_quantize_columns", x=matrices, **options).run).fitted()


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


def _pairs(x: Operand, axis: int, size: int) -> Result:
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
