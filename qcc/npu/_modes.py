"""The modes of a quantized product: which op and arguments its types and shapes call for."""

from typing import Any

from qcc.npu._dtypes import (
    BFLOAT16,
    E2M1,
    E8M0,
    FLOAT16,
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
)
from qcc.npu._errors import invalid, unimplemented
from qcc.npu._operand import Operand
from qcc.npu._plan import blocks
from qcc.npu._product import Factors, Product
from qcc.npu._request import GroupSizes, Request, check_group_sizes, check_no_groups


def product_for(request: Request) -> Product:
    types = request.factors.x.type, request.factors.w.type
    if types == (INT8, INT8):
        if request.x_scale and request.x_scale.rank > 1 and request.scale.rank > 1:
            raise unimplemented("int8 operands with a scale for each block")
        return _integer(request)
    if types == (INT4, INT4):
        is_grouped = request.scale.rank == 2 and (request.offset or request.scale.shape[0] > 1)
        return _int4_groups(request) if is_grouped or request.group_sizes[2] else _integer(request)
    if types == (INT8, INT4):
        return _int8_by_int4(request)
    if types[0] in FP8 and types[1] is E2M1:
        return _mx(request) if request.scale.type is E8M0 else _fp8_by_fp4(request)
    if request.scale.type is E8M0 and (types == (E2M1, E2M1) or (types[0] in FP8 and types[1] in FP8)):
        return _mx(request)
    if types == (HIFLOAT8, HIFLOAT8) or (types[0] in FP8 and types[1] in FP8):
        return _fp8_blocks(request) if request.x_scale and request.x_scale.rank > 1 else _fp8(request)
    allowed = "int8 x int8 or int4, int4 x int4, fp8 x fp8 or fp4, hifloat8 x hifloat8, or MX fp4 x fp4"
    raise invalid(f"{request.factors.x.name} x {request.factors.w.name}", allowed, request.factors.types)


def _integer(request: Request) -> Product:
    factors, output, scale = request.factors, request.output, request.scale
    check_no_groups(request.group_sizes)
    if factors.x.type is INT8:
        request.allow(INT8, *HALVES, INT32)
    elif request.x_scale:
        request.allow(*HALVES)
    else:
        request.allow(FLOAT16, mode=" without a scale for each row")
    scale_types = [FLOAT32, BFLOAT16] if output in (BFLOAT16, INT32) else [FLOAT32]
    if not request.x_scale and output is not INT32:
        scale_types.append(INT64)
    w_scale = request.columns(scale.of_type(*scale_types, context=request.context))
    request.refuse(request.y_scale, None if output is INT8 else request.offset)
    if output in HALVES:
        return _integer_to_float(request, w_scale)
    request.refuse(request.x_scale)
    bias = request.bias_rows(INT32)
    if output is INT32:
        return Product("matmul", output, {"bias": bias, "Y": output.q}, {"bias": 1})
    offset = request.offset and request.columns(request.offset.of_type(FLOAT32))
    if scale.type is INT64:
        return Product("packed_requantized_matmul", output, {"packed": w_scale, "bias": bias}, {"bias": 1})
    return Product(
        "requantized_matmul", output, {"scale": w_scale, "offset": offset, "bias": bias}, {"bias": 1}
    )


def _integer_to_float(request: Request, w_scale: Operand) -> Product:
    is_packed = request.scale.type is INT64
    is_cut = request.cuts_scales and not request.x_scale and request.scale.type is FLOAT32
    takes_floats = not (is_packed or (is_cut and request.output is FLOAT16))
    bias = request.bias_rows(*((INT32, request.output, FLOAT32) if takes_floats else (INT32,)))
    rule = "scale_by_packed" if is_packed else "scale_by_fp19" if is_cut else None
    m = request.factors.m
    x_scale = request.x_scale and request.x_scale.of_type(FLOAT32).of_shape((m,))
    return _scaled(request, w_scale, x_scale, bias, rule, bias is not None and bias.type is INT32)


def _scaled(
    request: Request,
    w_scale: Operand,
    x_scale: Operand | None,
    bias: Operand | None,
    rule: str | None,
    bias_is_inner: bool,
) -> Product:
    name = "inner_bias" if bias_is_inner else "bias"
    arguments = {"w_scale": w_scale, "x_scale": x_scale, name: bias, "SCALE": rule}
    arguments |= {"S": w_scale.type.q, "Y": request.output.q}
    return Product("scaled_matmul", request.output, arguments, {"x_scale": 1, name: 1})


def _fp8(request: Request) -> Product:
    scale, x_scale, m = request.scale, request.x_scale, request.factors.m
    request.allow(*FLOATS)
    request.refuse(request.offset, request.y_scale)
    check_no_groups(request.group_sizes)
    w_scale = request.columns(
        scale.of_type(*((FLOAT32,) if x_scale else (FLOAT32, INT64)), context=request.context)
    )
    bias = request.bias_rows(FLOAT32)
    if not x_scale:
        rule = "scale_by_packed" if scale.type is INT64 else "scale_by_fp19" if request.cuts_scales else None
        return _scaled(request, w_scale, None, bias, rule, True)
    rows = x_scale.of_type(FLOAT32).of_shape((m,), (1,)).vector(m)
    is_cut = request.cuts_scales and x_scale.shape == (1,) and scale.shape[-1] == 1 and bias is None
    return _scaled(request, w_scale, rows, bias, "scale_by_fp19" if is_cut else None, False)


def mx_scales(
    factors: Factors, x_scale: Operand, w_scale: Operand, group_sizes: GroupSizes
) -> dict[str, Any]:
    m, n, k = factors.m, factors.n, factors.k
    pairs = blocks(k, 64)
    x_scale.of_type(E8M0).of_shape((m, pairs, 2), (*factors.x.shape[:-1], pairs, 2))
    w_scale.of_type(E8M0).of_shape((pairs, n, 2), (*factors.w.shape[:-2], pairs, n, 2))
    check_group_sizes(group_sizes, (m, n, k), (m, n, 2 * pairs), (1, 1, 32))
    return {"x_scale": x_scale, "w_scale": w_scale}


def _y_scale(request: Request) -> Operand | None:
    if (request.factors.x.type in FP8) != (request.factors.w.type in FP8):
        return request.y_scale and request.columns(request.y_scale)
    request.refuse(request.y_scale)
    return None


def _mx(request: Request) -> Product:
    request.allow(*FLOATS)
    request.refuse(request.offset)
    x_scale = request.need("pertoken_scale", request.x_scale, E8M0)
    arguments = mx_scales(request.factors, x_scale, request.scale, request.group_sizes)
    bias = request.bias_rows(FLOAT32, *((request.output,) if request.factors.w.type is E2M1 else ()))
    arguments |= {"bias": bias, "y_scale": _y_scale(request), "Y": request.output.q}
    return Product("paired_mx_matmul", request.output, arguments, {"x_scale": 3, "w_scale": 3, "bias": 1})


def _fp8_blocks(request: Request) -> Product:
    factors = request.factors
    m, n, k = factors.m, factors.n, factors.k
    request.allow(*FLOATS)
    request.refuse(request.offset, request.bias, request.y_scale)
    x_scale = request.need("pertoken_scale", request.x_scale, FLOAT32)
    rows = request.group_sizes[0] or (1 if x_scale.shape[-2] == m else 128)
    if rows not in (1, 128):
        raise invalid("group_sizes", "[1, 128, 128] or [128, 128, 128]", list(request.group_sizes))
    counts = down, across, deep = blocks(m, rows), blocks(n, 128), blocks(k, 128)
    check_group_sizes(request.group_sizes, (m, n, k), counts, (rows, 128, 128))
    x_scale.of_shape((down, deep), (*factors.x.shape[:-2], down, deep))
    w_scale = request.scale.of_type(FLOAT32).of_shape((deep, across), (*factors.w.shape[:-2], deep, across))
    arguments = {"x_scale": x_scale, "w_scale": w_scale, "BM": rows, "Y": request.output.q}
    ranks = {"x_scale": 2, "w_scale": 2}
    return Product("block_scaled_matmul", request.output, arguments, ranks, rows_are_independent=False)


def _group_scales(request: Request, size: int, *allowed: DType) -> dict[str, Any]:
    """Gives the arguments of a mode in which `size` rows of w share their scales."""
    request.allow(*HALVES)
    request.refuse(request.bias)
    if any(given not in (0, want) for given, want in zip(request.group_sizes, (1, 1, size), strict=True)):
        raise invalid("group_sizes", f"None or [0, 0, {size}]{request.context}", list(request.group_sizes))
    scale = request.scale.of_type(*allowed, context=request.context)
    scale.of_shape((blocks(request.factors.k, size), request.factors.n))
    return {"w_scale": scale, "GROUP": size, "S": scale.type.q, "Y": request.output.q}


def _row_scales(request: Request) -> Operand:
    m = request.factors.m
    return request.need("pertoken_scale", request.x_scale, FLOAT32).of_shape((m, 1), (m,)).vector(m)


def _int4_groups(request: Request) -> Product:
    request.refuse(request.y_scale)
    arguments = _group_scales(request, 256, FLOAT32) | {"x_scale": _row_scales(request)}
    if not request.offset:
        return Product("group_scaled_matmul", request.output, arguments, {"x_scale": 1})
    zero = request.offset.of_type(FLOAT16, context=request.context).of_shape(request.scale.shape)
    return Product("group_affine_matmul", request.output, arguments | {"w_zero": zero}, {"x_scale": 1})


def _int8_by_int4(request: Request) -> Product:
    request.refuse(request.y_scale)
    arguments = _group_scales(request, 256, INT64) | {"x_scale": _row_scales(request)}
    offset = request.need("offset", request.offset, FLOAT32).of_shape((request.factors.n,))
    arguments |= {"bias": offset, "X_ZERO": 8, "DECODE": "packed_scale"}
    return Product("group_scaled_matmul", request.output, arguments, {"x_scale": 1})


def _fp8_by_fp4(request: Request) -> Product:
    request.refuse(request.x_scale, request.offset)
    arguments = _group_scales(request, 32, *HALVES) | {"y_scale": _y_scale(request)}
    return Product("restored_matmul", request.output, arguments)
