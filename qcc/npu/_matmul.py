"""Quantized matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.npu._dtypes import (
    BFLOAT16,
    BYTE_TARGETS,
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
    UINT8,
    DType,
    TypeCode,
    dtype_argument,
)
from qcc.npu._errors import choose, integer, invalid, refuse_given, unimplemented
from qcc.npu._library import Call
from qcc.npu._modes import mx_scales, product_for
from qcc.npu._operand import Operand, packed_weight, reinterpreted
from qcc.npu._operator import in_place, on_a_copy, operator
from qcc.npu._plan import Plan, Result, blocks, like
from qcc.npu._product import Factors, Product
from qcc.npu._request import Request, check_no_groups, group_sizes_argument
from qcc.npu._steps import returning, step
from qcc.npu._table import tensors
from qcc.npu._views import Tensor

QUANTIZED = (*BYTE_TARGETS, INT4, E2M1)
SCALES = (FLOAT32, BFLOAT16, FLOAT16, INT64, E8M0)
ANTIQUANT_SCALES = (*HALVES, INT64, UINT8, E8M0)
OUTPUTS = (INT8, INT32, *FLOATS)


@operator()
@tensors(
    x1=(QUANTIZED, "...", "x1_dtype"),
    x2=(QUANTIZED, "...", "x2_dtype"),
    scale=(SCALES, "...", "scale_dtype"),
    offset=((FLOAT32, FLOAT16), "..."),
    pertoken_scale=((FLOAT32, E8M0), "...", "pertoken_scale_dtype"),
    bias=((INT32, *FLOATS), "..."),
    y_scale=(INT64, "..."),
)
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: TypeCode = None,
    x1_dtype: TypeCode = None,
    x2_dtype: TypeCode = None,
    pertoken_scale_dtype: TypeCode = None,
    scale_dtype: TypeCode = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Plan:
    """Computes `x1 @ x2` with scales and a bias. The types and the scales' shapes choose the mode."""
    factors = Factors(x1.of_rank(2, 6), x2.of_rank(2, 6))
    output = dtype_argument("output_dtype", output_dtype, OUTPUTS, INT8)
    sizes = group_sizes_argument(group_sizes)
    request = Request(factors, output, scale, pertoken_scale, offset, bias, y_scale, sizes)
    request.cuts_scales = output is not BFLOAT16 or x1.type not in (INT8, INT4) or x1_dtype is not None
    return product_for(request).plan(factors)


@in_place("self")
def npu_add_quant_matmul_(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    *,
    x1_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    x1_dtype: TypeCode = None,
    x2_dtype: TypeCode = None,
    x1_scale_dtype: TypeCode = None,
    x2_scale_dtype: TypeCode = None,
) -> Plan:
    """Adds `x1 @ x2` to `self`: MXFP8 operands, or hifloat8 with one scale each."""
    x = reinterpreted("x1", x1, (*FP8, HIFLOAT8), "x1_dtype", x1_dtype).of_rank(2, 2)
    is_mx = x.type in FP8
    w = reinterpreted("x2", x2, FP8 if is_mx else (HIFLOAT8,), "x2_dtype", x2_dtype).of_rank(2, 2)
    factors = Factors(x, w)
    if not factors.k:
        raise x.bad_shape("(M, K) with K above 0")
    y = Operand("self", self, (FLOAT32,)).of_shape((factors.m, factors.n))
    scale_types = (E8M0,) if is_mx else (FLOAT32,)
    x_scale = reinterpreted("x1_scale", x1_scale, scale_types, "x1_scale_dtype", x1_scale_dtype)
    w_scale = reinterpreted("x2_scale", x2_scale, scale_types, "x2_scale_dtype", x2_scale_dtype)
    sizes = group_sizes_argument(group_sizes)
    if is_mx:
        op, scales = "paired_mx_matmul_add", mx_scales(factors, x_scale, w_scale, sizes)
    else:
        check_no_groups(sizes)
        op = "scaled_matmul_add"
        scales = {"x_scale": x_scale.of_shape((1,)), "w_scale": w_scale.of_shape((1,))}
    return Plan(Result(y.shape, FLOAT32), Call(op, y=y, **factors.arguments, **scales).run)


npu_add_quant_matmul = on_a_copy(npu_add_quant_matmul_)


@operator()
@tensors(
    x=(HALVES, "..."),
    weight=((*QUANTIZED, FLOAT32), "...", "weight_dtype"),
    antiquant_scale=(ANTIQUANT_SCALES, "..."),
    antiquant_offset=((*HALVES, INT32), "..."),
    quant_scale=((FLOAT32, INT64), "..."),
    quant_offset=(FLOAT32, "..."),
    bias=(("x", FLOAT32), "..."),
)
def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: TypeCode = None,
) -> Plan:
    """Computes `x @ ((weight + antiquant_offset) * antiquant_scale) + bias`, as int8 by `quant_scale`."""
    factors = Factors(x.of_rank(2, 6), packed_weight(weight.of_rank(2, 6)))
    group = integer("antiquant_group_size", antiquant_group_size)
    if group and (group % 32 or not 0 < group < factors.k):
        raise invalid("antiquant_group_size", f"0, or a multiple of 32 below K = {factors.k}", group)
    choose("inner_precise", inner_precise, (0, 1))
    output = FLOAT32 if quant_scale else x.type
    exact = weight_only_product(factors, output, antiquant_scale, antiquant_offset, bias, group).plan(factors)
    if not quant_scale:
        refuse_given("without quant_scale", quant_offset=quant_offset)
        return exact
    y = step(exact.run, Result((*factors.batch, factors.m, factors.n), FLOAT32))
    scales, shifts = _columns(quant_scale, factors.n), quant_offset and _columns(quant_offset, factors.n)
    if scales.type is INT64:
        return returning(Call("quantize_by_packed", x=y, packed=scales).gives(like(y, INT8)))
    return returning(Call("quantize_as_packed", x=y, scale=scales, offset=shifts).gives(like(y, INT8)))


def _columns(operand: Operand, n: int) -> Operand:
    return operand.of_shape((1,), (1, 1), (n,), (1, n)).vector(n)


def weight_only_product(
    factors: Factors, output: DType, scale: Operand, offset: Operand | None, bias: Operand | None, group: int
) -> Product:
    def rows(operand: Operand) -> Operand:
        if not group:
            return _columns(operand, factors.n).reshaped(1, factors.n)
        return operand.of_shape((blocks(factors.k, group), factors.n))

    if scale.type is INT64:
        raise unimplemented("a packed antiquant_scale")
    bias = bias and _columns(bias, factors.n)
    if scale.type in (UINT8, E8M0):
        factors.w.of_type(E2M1, *FP8, context=" beside an e8m0 antiquant_scale")
        refuse_given("beside an e8m0 antiquant_scale", antiquant_offset=offset)
        choose("the rows that share an e8m0 antiquant_scale", group, (32,))
        scales = {"w_scale": rows(scale.read_as(E8M0)), "bias": bias, "Y": output.q}
        return Product("mx_weight_matmul", output, scales)
    arguments = {
        "scale": rows(scale.of_type(factors.x.type)),
        "offset": offset and rows(offset.of_type(factors.x.type)),
        "bias": bias,
        "GROUP": group,
        "Y": output.q,
    }
    return Product("weight_only_matmul", output, arguments)
