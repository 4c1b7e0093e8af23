"""Quantizers that take their scales from the data."""

from __future__ import annotations

import math
from typing import Any

from qcc.npu._dtypes import (
    BYTE_TARGETS,
    E5M2,
    FLOAT32,
    FLOATS,
    FP8,
    HALVES,
    HIFLOAT8,
    INDICES,
    INT4,
    INT8,
    INT32,
    DType,
    TypeCode,
    dtype_argument,
    packing_target,
    quantization_limit,
    rounding,
)
from qcc.npu._errors import choose, invalid, number, unimplemented
from qcc.npu._groups import group_ends
from qcc.npu._library import Call
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, like, quantized
from qcc.npu._steps import returning
from qcc.npu._table import tensors
from qcc.npu._views import Tensor

_DYNAMIC_OPS = {
    "pertoken": "dynamic_quantize",
    "perchannel": "dynamic_quantize_columns",
    "pertensor": "dynamic_quantize_tensor",
}


@operator("(Tensor, Tensor)")
@tensors(input=(HALVES, "*T K"), smooth_scales=(FLOATS, "..."), group_index=(INDICES, "G"))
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
    x, target = input.of_rank(2), packing_target("dst_type", dst_type)
    op = _DYNAMIC_OPS[choose("quant_mode", quant_mode, tuple(_DYNAMIC_OPS))]
    limit = quantization_limit(dst_type_max, target, free=True)
    results = quantized(x, target), _scales(x, quant_mode)
    smooth, ends = _smoothing(x, smooth_scales, group_index, quant_mode)
    call = Call(
        "grouped_dynamic_quantize" if ends else op, x=x, smooth=smooth, ends=ends, limit=limit, Q=target.q
    )
    return returning(*call.gives(*results)) if target is INT4 else Plan(results, call.run)


@operator("(Tensor, Tensor, Tensor)")
@tensors(input=(HALVES, "*T K"), smooth_scales=(FLOATS, "..."), group_index=(INT32, "G"))
def npu_dynamic_quant_asymmetric(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: TypeCode = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> Plan:
    """Computes `npu_dynamic_quant` over the target's whole range: (`x / scale + offset`, scale, offset)."""
    x, target = input.of_rank(2), packing_target("dst_type", dst_type)
    scales = _scales(x, choose("quant_mode", quant_mode, tuple(_DYNAMIC_OPS)))
    results, options = (quantized(x, target), scales, scales), {"Q": target.q}
    limit = quantization_limit(dst_type_max, target, free=True)
    smooth, ends = _smoothing(x, smooth_scales, group_index, quant_mode)
    if quant_mode == "perchannel":
        return returning(
            *Call("asymmetric_quantize_columns", x=x, smooth=smooth, limit=limit, **options).gives(*results)
        )
    x = x.matrix()
    if smooth:
        groups = {"ends": ends or group_ends(None, x.shape[0]), "scale": smooth.matrix()}
        x = Call("grouped_quantize", x=x, **groups, Q=FLOAT32.q, ROUND="unrounded").gives(like(x, FLOAT32))
    rows = x if quant_mode == "pertoken" else x.matrix(0)
    return returning(*Call("asymmetric_quantize", x=rows, limit=limit, **options).gives(*results))


def _scales(x: Operand, mode: str) -> Result:
    return Result(
        {"pertoken": x.shape[:-1], "perchannel": x.shape[:-2] + x.shape[-1:], "pertensor": (1,)}[mode],
        FLOAT32,
    )


def _smoothing(
    x: Operand, smooth: Operand | None, listed: Operand | None, mode: str
) -> tuple[Operand | None, Operand | None]:
    """Checks the smoothing factors, and gives them with the ends of their groups, if they have any."""
    if not listed:
        return smooth and smooth.of_shape((x.shape[-2 if mode == "perchannel" else -1],)), None
    if not smooth:
        raise invalid("smooth_scales", "given with group_index", None)
    if mode != "pertoken":
        raise unimplemented(f"group_index with quant_mode={mode!r}")
    ends = group_ends(listed, math.prod(x.shape[:-1]))
    return smooth.of_shape((*ends.shape, x.shape[-1])), ends


@operator("(Tensor, Tensor)")
@tensors(x=(FLOATS, "..."))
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
    *batch, m, n = x.of_rank(2, 3).not_empty().shape
    target = dtype_argument("dst_type", dst_type, BYTE_TARGETS, INT8)
    op, options = _block_options(target, min_scale, round_mode, row_block_size, col_block_size)
    scale = Result((*batch, blocks(m, int(row_block_size)), blocks(n, options["C"])), FLOAT32)
    call = Call(op, x=x, limit=quantization_limit(dst_type_max, target), **options)
    return Plan((quantized(x, target), scale), call.run)


@operator("(Tensor, Tensor)")
@tensors(x=(HALVES, "..."), group_list=(INT32, "G"))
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
    """Quantizes in blocks whose rows restart in each group. Unused scales are zero."""
    *batch, m, n = x.of_rank(2, 3).shape
    target = dtype_argument("dst_type", dst_type, (*FP8, HIFLOAT8), E5M2)
    op, options = _block_options(target, min_scale, round_mode, row_block_size, col_block_size)
    choose("group_list_type", group_list_type, (0,), " (end rows)")
    limit = quantization_limit(dst_type_max, target, free=True)
    ends = group_ends(group_list, m)
    scale = Result((*batch, m // int(row_block_size) + ends.shape[0], blocks(n, options["C"])), FLOAT32)
    if row_block_size != 1:
        tiles = Call("grouped_tile_quantize", x=x, ends=ends, limit=limit, **options)
        return Plan((like(x, target), scale), tiles.run)
    # No block of one row crosses a group's edge.
    rows = Call(op, x=x, limit=limit, **options)
    y, dense = rows.gives(like(x, target), Result((*batch, m, scale.shape[-1]), FLOAT32))
    return returning(y, Call("spread_scales", dense=dense, ends=ends).gives(scale))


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
