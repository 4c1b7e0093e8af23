"""Quantizers that take their scales from the data."""

import math

from qcc.npu._dtypes import (
    BYTE_TARGETS,
    E2M1,
    FLOATS,
    FP4,
    FP8,
    HALVES,
    HIFLOAT8,
    INT4,
    INT8,
    INT32,
    INT64,
    DType,
    dtype_argument,
    quantization_limit,
    rounding,
)
from qcc.npu._errors import axis_number, choose, integer, invalid, number, unimplemented
from qcc.npu._groups import ends_array, group_ends
from qcc.npu._library import run
from qcc.npu._operand import Operand, as_carried, check_packable, optional
from qcc.npu._repeat import finish_with, remembered
from qcc.npu._views import Tensor, Tensors

_DYNAMIC_OPS = {
    "pertoken": "dynamic_quantize",
    "perchannel": "dynamic_quantize_columns",
    "pertensor": "dynamic_quantize_tensor",
}


def dynamic_target(name: str, value: object) -> DType:
    """The type that a dynamic quantizer is asked for; int32 stands for the int4 values in it."""
    target = dtype_argument(name, value, (*BYTE_TARGETS, INT4, INT32), INT8)
    return INT4 if target is INT32 else target


@remembered
def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: object = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> Tensors:
    """Quantizes `input * smooth_scales` with a scale for each row, each column or the whole tensor."""
    x = Operand("input", input, HALVES).of_rank(2)
    target = dynamic_target("dst_type", dst_type)
    op = _DYNAMIC_OPS[choose("quant_mode", quant_mode, tuple(_DYNAMIC_OPS))]
    limit = quantization_limit(dst_type_max, target, free=True)
    check_packable(x, target, x.shape[-1])
    smooth = optional("smooth_scales", smooth_scales, FLOATS)
    groups = optional("group_index", group_index, (INT32, INT64))
    if not groups:
        arguments = {
            "x": x,
            "smooth": smooth and smooth.of_shape(x.shape[-1:]),
            "limit": limit,
            "Q": target.q,
        }
        if target is not INT4:
            return finish_with(op, arguments)
        y, scale = run(op, **arguments)
    elif not smooth:
        raise invalid("smooth_scales", "given with group_index", None)
    elif quant_mode != "pertoken":
        raise unimplemented(f"group_index with quant_mode={quant_mode!r}")
    else:
        ends = group_ends(groups, math.prod(x.shape[:-1]))
        factors = smooth.of_shape((len(ends), x.shape[-1]))
        y, scale = run("grouped_dynamic_quantize", x, ends_array(ends), factors, limit=limit, Q=target.q)
    return x.result(as_carried(y, target)), x.result(scale)


@remembered
def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: object = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> Tensors:
    """Quantizes with a power-of-two scale for each block along `axis`. Scales are e8m0 bytes, in pairs."""
    x = Operand("input", input, FLOATS).of_rank(1, 7)
    position = axis_number("axis", axis, x.rank)
    target = dtype_argument("dst_type", dst_type, (*FP8, *FP4), E2M1)
    rule = _mx_scale_rule(scale_alg, target, dst_type_max, max_low_bound)
    if integer("block_size", block_size) % 32 or not 0 < block_size <= 1024:
        raise invalid("block_size", "divisible by 32, from 32 to 1024", block_size)
    check_packable(x, target, x.shape[-1])
    statics = {"Q": target.q, "B": int(block_size), "SCALE": rule, "ROUND": rounding(round_mode, target)}
    if position == x.rank - 1:
        return finish_with("paired_mx_quantize", {"x": x, **statics})
    before, after = x.shape[: position + 1], x.shape[position + 1 :]
    y, scale = run("paired_mx_quantize_columns", x.reshaped(*before, math.prod(after)), **statics)
    y = y.reshape(*x.shape[:-1], x.shape[-1] // (2 if target in FP4 else 1))
    return x.result(y), x.result(scale.reshape(*scale.shape[: position + 1], *after, 2))


def _mx_scale_rule(scale_alg: object, target: DType, dst_type_max: object, max_low_bound: object) -> str:
    if integer("scale_alg", scale_alg or 0) in (2, 3):
        raise unimplemented(f"scale_alg={scale_alg}; it has 0 and 1")
    for name, value in (("dst_type_max", dst_type_max), ("max_low_bound", max_low_bound)):
        if number(name, value) != 0:
            raise unimplemented(f"{name}={value} in npu_dynamic_mx_quant; it must be 0")
    rounds_up = choose("scale_alg", scale_alg or 0, (0, 1) if target in FP8 else (0,), f" for {target}")
    return "mx_scale_ceil" if rounds_up else "mx_scale_floor"


@remembered
def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: object = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> Tensors:
    """Quantizes with a float32 scale for each block of rows and columns."""
    values = Operand("x", x, FLOATS).of_rank(2, 3).not_empty()
    target = dtype_argument("dst_type", dst_type, BYTE_TARGETS, INT8)
    op, options = _block_options(target, min_scale, round_mode, row_block_size, col_block_size)
    return finish_with(op, {"x": values, "limit": quantization_limit(dst_type_max, target), **options})


def npu_grouped_dynamic_block_quant(
    x: Tensor,
    group_list: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: object = 291,
    row_block_size: int = 1,
    col_block_size: int = 128,
    group_list_type: int = 0,
    dst_type_max: float = 0.0,
) -> Tensors:
    """`npu_dynamic_block_quant` with row blocks that restart in each group. Unused scales are zero."""
    values = Operand("x", x, HALVES).of_rank(2, 3)
    target = dtype_argument("dst_type", dst_type, (*FP8, HIFLOAT8))
    op, options = _block_options(target, min_scale, round_mode, row_block_size, col_block_size)
    choose("group_list_type", group_list_type, (0,), " (end rows)")
    limit = quantization_limit(dst_type_max, target, free=True)
    ends = ends_array(group_ends(Operand("group_list", group_list, (INT32,)), values.shape[-2]))
    if row_block_size == 1:  # no block crosses a group's edge
        y, dense = run(op, values, limit=limit, **options)
        scale = run("spread_scales", dense, ends)
    else:
        y, scale = run("grouped_tile_quantize", values, ends, limit=limit, **options)
    return values.result(y), values.result(scale)


def _block_options(
    target: DType, min_scale: object, round_mode: object, row_block_size: object, col_block_size: object
) -> tuple[str, dict[str, object]]:
    rows = choose("row_block_size", row_block_size, (1, 128, 256, 512))
    options: dict[str, object] = {
        "min_inverse": number("min_scale", min_scale, least=0),
        "Q": target.q,
        "C": choose("col_block_size", col_block_size, (64, 128, 192, 256)),
        "ROUND": rounding(round_mode, target),
    }
    return ("block_quantize", options) if rows == 1 else ("tile_quantize", options | {"R": rows})
