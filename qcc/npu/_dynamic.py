"""Quantizers that take their scales from the data."""

from __future__ import annotations

import math
from typing import Any

from qcc.npu import _library
from qcc.npu._dtypes import (
    BYTE_TARGETS,
    E5M2,
    FLOAT32,
    FLOATS,
    FP8,
    HALVES,
    HIFLOAT8,
    INT4,
    INT8,
    INT32,
    INT64,
    DType,
    TypeCode,
    dtype_argument,
    quantization_limit,
    rounding,
)
from qcc.npu._errors import choose, invalid, number, unimplemented
from qcc.npu._groups import Groups
from qcc.npu._library import Call
from qcc.npu._operand import Given, Operand, optional
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, quantized
from qcc.npu._views import Tensor

_DYNAMIC_OPS = {
    "pertoken": "dynamic_quantize",
    "perchannel": "dynamic_quantize_columns",
    "pertensor": "dynamic_quantize_tensor",
}


def dynamic_target(name: str, value: object) -> DType:
    """The type that a dynamic quantizer is asked for; int32 stands for the int4 values in it."""
    target = dtype_argument(name, value, (*BYTE_TARGETS, INT4, INT32), INT8)
    return INT4 if target is INT32 else target


@operator("(Tensor, Tensor)")
def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: TypeCode = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> Plan:
    """Quantizes `input * smooth_scales` with a scale for each row, each column or the whole tensor.

    `smooth_scales` runs along the last axis, or with `quant_mode="perchannel"` along the one before it.
    """
    x = Operand("input", input, HALVES).of_rank(2)
    target = dynamic_target("dst_type", dst_type)
    op = _DYNAMIC_OPS[choose("quant_mode", quant_mode, tuple(_DYNAMIC_OPS))]
    limit = quantization_limit(dst_type_max, target, free=True)
    scale_shape = {"pertoken": x.shape[:-1], "perchannel": x.shape[:-2] + x.shape[-1:], "pertensor": (1,)}
    results = quantized(x, target), Result(scale_shape[quant_mode], FLOAT32)
    smooth = optional("smooth_scales", smooth_scales, FLOATS)
    listed = optional("group_index", group_index, (INT32, INT64))
    if not listed:
        length = x.shape[-2 if quant_mode == "perchannel" else -1]
        call = Call(op, x=x, smooth=smooth and smooth.of_shape((length,)), limit=limit, Q=target.q)
        plan = Plan(results, call.run)
    elif not smooth:
        raise invalid("smooth_scales", "given with group_index", None)
    elif quant_mode != "pertoken":
        raise unimplemented(f"group_index with quant_mode={quant_mode!r}")
    else:
        groups = Groups(listed, math.prod(x.shape[:-1]))
        smooth.of_shape((groups.count, x.shape[-1]))
        call = Call("grouped_dynamic_quantize", x=x, smooth=smooth, limit=limit, Q=target.q)
        plan = Plan(results, lambda given: call.run(given, ends=groups.ends(given)))
    return plan.fitted() if target is INT4 else plan


@operator("(Tensor, Tensor)")
def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: TypeCode = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> Plan:
    """Quantizes with a float32 scale for each block of rows and columns."""
    values = Operand("x", x, FLOATS).of_rank(2, 3).not_empty()
    target = dtype_argument("dst_type", dst_type, BYTE_TARGETS, INT8)
    op, options = _block_options(target, min_scale, round_mode, row_block_size, col_block_size)
    *batch, m, n = values.shape
    scale = Result((*batch, blocks(m, int(row_block_size)), blocks(n, options["C"])), FLOAT32)
    call = Call(op, x=values, limit=quantization_limit(dst_type_max, target), **options)
    return Plan((quantized(values, target), scale), call.run)


@operator("(Tensor, Tensor)")
def npu_grouped_dynamic_block_quant(
    x: Tensor,
    group_list: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: TypeCode = 291,
    row_block_size: int = 1,
    col_block_size: int = 128,
    group_list_type: int = 0,
    dst_type_max: float = 0.0,
) -> Plan:
    """`npu_dynamic_block_quant` with row blocks that restart in each group. Unused scales are zero."""
    values = Operand("x", x, HALVES).of_rank(2, 3)
    target = dtype_argument("dst_type", dst_type, (*FP8, HIFLOAT8), E5M2)
    op, options = _block_options(target, min_scale, round_mode, row_block_size, col_block_size)
    choose("group_list_type", group_list_type, (0,), " (end rows)")
    limit = quantization_limit(dst_type_max, target, free=True)
    *batch, m, n = values.shape
    groups = Groups(Operand("group_list", group_list, (INT32,)), m)
    scale = Result((*batch, m // int(row_block_size) + groups.count, blocks(n, options["C"])), FLOAT32)
    results = quantized(values, target), scale
    if row_block_size != 1:
        tiles = Call("grouped_tile_quantize", x=values, limit=limit, **options)
        return Plan(results, lambda given: tiles.run(given, ends=groups.ends(given)))
    rows = Call(op, x=values, limit=limit, **options)

    def run(given: Given) -> tuple[Tensor, Tensor]:
        """No block of one row crosses a group's edge."""
        ends = groups.ends(given)
        y, dense = rows.run(given)
        return y, _library.find("spread_scales")(dense, ends)

    return Plan(results, run)


def _block_options(
    target: DType, min_scale: object, round_mode: object, row_block_size: object, col_block_size: object
) -> tuple[str, dict[str, Any]]:
    rows = choose("row_block_size", row_block_size, (1, 128, 256, 512))
    options: dict[str, Any] = {
        "min_inverse": number("min_scale", min_scale, least=0),
        "Q": target.q,
        "C": choose("col_block_size", col_block_size, (64, 128, 192, 256)),
        "ROUND": rounding(round_mode, target),
    }
    return ("block_quantize", options) if rows == 1 else ("tile_quantize", options | {"R": rows})
