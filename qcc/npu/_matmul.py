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
from qcc.npu._operand import Operand, optional, packed_weight, reinterpreted
from qcc.npu._operator import in_place, on_a_copy, operator
from qcc.npu._plan import Plan, Result, blocks, like
from qcc.npu._product import Factors, Product
from qcc.npu._request import Request, check_no_groups, group_sizes_argument
from qcc.npu._steps import returning, step
from qcc.npu._views import Tensor

QUANTIZED = (*BYTE_TARGETS, INT4, E2M1)
SCALES = (FLOAT32, BFLOAT16, FLOAT16, INT64, E8M0)
ANTIQUANT_SCALES = (*HALVES, INT64, UINT8, E8M0)
OUTPUTS = (INT8, INT32, *FLOATS)


@operator()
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
    """`x1 @ x2` with scales and a bias. The operands' types and the scales' shapes choose the mode."""
    x = reinterpreted("x1", x1, QUANTIZED, "x1_dtype", x1_dtype).of_rank(2, 6)
    w = reinterpreted("x2", x2, QUANTIZED, "x2_dtype", x2_dtype).of_rank(2, 6)
    output = dtype_argument("output_dtype", output_dtype, OUTPUTS, INT8)
    request = Request(
        Factors(x, w),
        output,
        reinterpreted("scale", scale, SCALES, "scale_dtype", scale_dtype),
        offset=optional("offset", offset, (FLOAT32, FLOAT16)),
        bias=optional("bias", bias, (INT32, *FLOATS)),
        y_scale=optional("y_scale", y_scale, (INT64,)),
        group_sizes=group_sizes_argument(group_sizes),
        cuts_scales=output is not BFLOAT16 or x.type not in (INT8, INT4) or x1_dtype is not None,
    )
    if pertoken_scale is not None:
        names = "pertoken_scale", "pertoken_scale_dtype"
        request.x_scale = reinterpreted(
            names[0], pertoken_scale, (FLOAT32, E8M0), names[1], pertoken_scale_dtype
        )
    return product_for(request).plan(request.factors)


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
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`; int8 if there is a `quant_scale`."""
    values = Operand("x", x, HALVES).of_rank(2, 6)
    w = reinterpreted("weight", weight, (*QUANTIZED, FLOAT32), "weight_dtype", weight_dtype).of_rank(2, 6)
    factors = Factors(values, packed_weight(w))
    group = integer("antiquant_group_size", antiquant_group_size)
    if group and (group % 32 or not 0 < group < factors.k):
        raise invalid("antiquant_group_size", f"0, or a multiple of 32 below K = {factors.k}", group)
    choose("inner_precise", inner_precise, (0, 1))
    scale = optional("quant_scale", quant_scale, (FLOAT32, INT64))
    if not scale:
        refuse_given("without quant_scale", quant_offset=quant_offset)
    exact = weight_only_product(
        factors,
        FLOAT32 if scale else values.type,
        Operand("antiquant_scale", antiquant_scale, ANTIQUANT_SCALES),
        optional("antiquant_offset", antiquant_offset, (*HALVES, INT32)),
        optional("bias", bias, (values.type, FLOAT32)),
        group,
    ).plan(factors)
    if not scale:
        return exact
    y = step(exact.run, Result((*factors.batch, factors.m, factors.n), FLOAT32))
    shift = optional("quant_offset", quant_offset, (FLOAT32,))
    scales, shifts = _columns(scale, factors.n), shift and _columns(shift, factors.n)
    if scale.type is INT64:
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
