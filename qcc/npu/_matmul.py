"""Quantized matrix products."""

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
    DType,
    dtype_argument,
)
from qcc.npu._errors import choose, integer, invalid, refuse_given
from qcc.npu._library import run
from qcc.npu._modes import mx_scales, plan
from qcc.npu._operand import Operand, optional, reinterpreted
from qcc.npu._product import Factors, Product
from qcc.npu._repeat import finish_with, remembered
from qcc.npu._request import Request, check_no_groups, group_sizes_argument
from qcc.npu._views import Tensor, copy_of

QUANTIZED = (*BYTE_TARGETS, INT4, E2M1)
SCALES = (FLOAT32, BFLOAT16, FLOAT16, INT64, E8M0)
OUTPUTS = (INT8, INT32, *FLOATS)


@remembered
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: object = None,
    x1_dtype: object = None,
    x2_dtype: object = None,
    pertoken_scale_dtype: object = None,
    scale_dtype: object = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    """`x1 @ x2` with scales and a bias. The operands' types and the scales' shapes choose the mode."""
    x = reinterpreted("x1", x1, QUANTIZED, "x1_dtype", x1_dtype).of_rank(2, 6)
    w = reinterpreted("x2", x2, QUANTIZED, "x2_dtype", x2_dtype).of_rank(2, 6)
    request = Request(
        Factors(x, w),
        dtype_argument("output_dtype", output_dtype, OUTPUTS, INT8),
        reinterpreted("scale", scale, SCALES, "scale_dtype", scale_dtype),
        offset=optional("offset", offset, (FLOAT32, FLOAT16)),
        bias=optional("bias", bias, (INT32, *FLOATS)),
        y_scale=optional("y_scale", y_scale, (INT64,)),
        group_sizes=group_sizes_argument(group_sizes),
    )
    if pertoken_scale is not None:
        names = "pertoken_scale", "pertoken_scale_dtype"
        request.x_scale = reinterpreted(
            names[0], pertoken_scale, (FLOAT32, E8M0), names[1], pertoken_scale_dtype
        )
    return plan(request).result(request.factors)


@remembered
def npu_add_quant_matmul_(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    *,
    x1_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    x1_dtype: object = None,
    x2_dtype: object = None,
    x1_scale_dtype: object = None,
    x2_scale_dtype: object = None,
) -> Tensor:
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
    return finish_with(op, {"y": y, **factors.arguments, **scales}, returned=y)


def npu_add_quant_matmul(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    *,
    x1_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    x1_dtype: object = None,
    x2_dtype: object = None,
    x1_scale_dtype: object = None,
    x2_scale_dtype: object = None,
) -> Tensor:
    """`npu_add_quant_matmul_` on a copy of `self`."""
    return npu_add_quant_matmul_(
        copy_of(self),
        x1,
        x2,
        x2_scale,
        x1_scale=x1_scale,
        group_sizes=group_sizes,
        x1_dtype=x1_dtype,
        x2_dtype=x2_dtype,
        x1_scale_dtype=x1_scale_dtype,
        x2_scale_dtype=x2_scale_dtype,
    )


@remembered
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
    weight_dtype: object = None,
) -> Tensor:
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`; int8 if there is a `quant_scale`."""
    values = Operand("x", x, HALVES).of_rank(2, 6)
    w = reinterpreted("weight", weight, QUANTIZED, "weight_dtype", weight_dtype).of_rank(2, 6)
    factors = Factors(values, w)
    group = integer("antiquant_group_size", antiquant_group_size)
    if group and (group % 32 or not 0 < group < factors.k):
        raise invalid("antiquant_group_size", f"0, or a multiple of 32 below K = {factors.k}", group)
    choose("inner_precise", inner_precise, (0, 1))
    step = optional("quant_scale", quant_scale, (FLOAT32, INT64))
    if not step:
        refuse_given("without quant_scale", quant_offset=quant_offset)
    product = weight_only_product(
        factors,
        FLOAT32 if step else values.type,
        Operand("antiquant_scale", antiquant_scale, (values.type,)),
        optional("antiquant_offset", antiquant_offset, (values.type,)),
        optional("bias", bias, (values.type, FLOAT32)),
        group,
    )
    if not step:
        return product.result(factors)
    shift = optional("quant_offset", quant_offset, (FLOAT32,))
    steps, shifts = _columns(step, factors.n), shift and _columns(shift, factors.n)
    if step.type is INT64:
        steps, shifts = run("unpack_scales", steps)
    return values.result(
        run("quantize", product.compute(factors), steps, zero_point=shifts, SCALE="multiply_by")
    )


def _columns(operand: Operand, n: int) -> Operand:
    return operand.of_shape((1,), (1, 1), (n,), (1, n)).vector(n)


def weight_only_product(
    factors: Factors, output: DType, scale: Operand, offset: Operand | None, bias: Operand | None, group: int
) -> Product:
    def rows(operand: Operand) -> Operand:
        if not group:
            return _columns(operand, factors.n).reshaped(1, factors.n)
        return operand.of_shape((-(-factors.k // group), factors.n))

    arguments = {
        "scale": rows(scale),
        "offset": offset and rows(offset),
        "bias": bias and _columns(bias, factors.n),
        "GROUP": group,
        "Y": output.q,
    }
    return Product("weight_only_matmul", output, arguments)
