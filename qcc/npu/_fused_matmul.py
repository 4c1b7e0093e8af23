"""Products with something before or after them: a change of axes, a second level of scales, or routing."""

from __future__ import annotations

from collections.abc import Sequence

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
    INDICES,
    INT4,
    INT8,
    INT32,
    INT64,
    UINT8,
    Size,
    TypeCode,
    dtype_argument,
)
from qcc.npu._errors import choose, integer, invalid, number, refuse_given, unimplemented
from qcc.npu._grouped import grouped_in_float32
from qcc.npu._groups import group_ends, last_end
from qcc.npu._library import Call
from qcc.npu._matmul import npu_quant_matmul
from qcc.npu._microscaling import npu_dynamic_mx_quant
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, like, quantized
from qcc.npu._steps import applied, returning, zeros
from qcc.npu._table import lacks, tensors
from qcc.npu._views import Tensor
from qcc.npu._weights import ProductCall

_SAME, _ROWS_FIRST, _TRANSPOSED = (0, 1, 2), (1, 0, 2), (0, 2, 1)
_BYTES = (INT8, UINT8)


def _order(name: str, given: Sequence[int] | None, *allowed: tuple[int, ...]) -> tuple[int, ...]:
    """Checks a permutation of three axes. The first allowed one is the default."""
    order = allowed[0] if given is None else tuple(given)
    if order not in allowed:
        raise invalid(name, " or ".join(str(list(each)) for each in allowed), list(order))
    return order


@operator()
@tensors(input=(FLOATS, "A C K"), weight=("input", "B D E"), scale=(INT64, "S"))
def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
) -> Plan:
    """Multiplies each batch entry, to (M, B, N), or with a packed `scale` to int8 of (M, 1, B * N)."""
    refuse_given("(upstream reserves it)", bias=bias)
    _order("perm_y", perm_y, _ROWS_FIRST)
    x = input.arranged(_order("perm_x1", perm_x1, _SAME, _ROWS_FIRST), _ROWS_FIRST)
    w = weight.arranged(_order("perm_x2", perm_x2, _SAME, _TRANSPOSED), _SAME).not_empty()
    (m, batch, k), n = x.shape, w.shape[2]
    call = ProductCall(
        "batch_matmul", x=x, w=w.of_shape((batch, k, n)), X=x.type.q, Y=(FLOAT32 if scale else x.type).q
    )
    parts = integer("batch_split_factor", batch_split_factor or 1, 1, 1 if scale else batch)
    if batch % parts:
        raise invalid("batch_split_factor", f"a divisor of the {batch} batch entries", parts)
    if scale:
        input.of_type(FLOAT16, context=" with a scale")
        y = call.gives(Result((m, 1, batch * n), FLOAT32))
        return returning(
            Call("quantize_by_packed", x=y, packed=scale.of_shape((batch * n,))).gives(like(y, INT8))
        )
    y = call.gives(Result((m, batch, n), x.type))
    return returning(y if parts == 1 else y.reshaped(m, parts, batch // parts * n).swapped(0, 1).dense())


@operator()
@tensors(
    x1=((*FP8, UINT8), "M B K"),
    x2=((*FP8, UINT8), "B K N | B N K"),
    x1_scale=((FLOAT32, E8M0, INT64), "M | M B J 2 | 1"),
    x2_scale=((FLOAT32, E8M0, INT64), "S | B U V 2"),
)
def npu_transpose_quant_batchmatmul(
    x1: Tensor,
    x2: Tensor,
    dtype: TypeCode,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
    x1_dtype: TypeCode = None,
    x2_dtype: TypeCode = None,
) -> Plan:
    """Computes `npu_quant_matmul` for each batch entry, from (M, B, K) to (M, B, N)."""
    refuse_given("(upstream reserves it)", bias=bias)
    choose("batch_split_factor", batch_split_factor, (1, None))
    _order("perm_x1", perm_x1, _ROWS_FIRST)
    _order("perm_y", perm_y, _ROWS_FIRST)
    output = dtype_argument("dtype", dtype, (*HALVES, HIFLOAT8))
    if output is HIFLOAT8 or (x1_scale and x1_scale.type is INT64):
        raise unimplemented("a hifloat8 result or a packed x1_scale in npu_transpose_quant_batchmatmul")
    if not x2_scale or (x1.type in FP8 and not x1_scale):
        raise invalid("x1_scale and x2_scale", "given", None)
    is_mx = x2_scale.type is E8M0
    order = _order("perm_x2", perm_x2, _SAME, *((_TRANSPOSED,) if is_mx else ()))
    w = x2.arranged(order, _SAME)
    if is_mx and x1_scale:
        if x1.shape[2] % 64:
            raise x1.bad_shape("(M, B, K) with K a multiple of 64 for MX")
        x1_scale = x1_scale.of_rank(4, 4).swapped(0, 1)
        x2_scale = x2_scale.of_rank(4, 4).arranged((*order, 3), range(4))
    elif x1.type in FP8:
        w.of_shape((x1.shape[1], 512, 128), context=" with float32 scales")
    y = applied(
        npu_quant_matmul,
        x1=x1.swapped(0, 1),
        x2=w,
        scale=x2_scale,
        pertoken_scale=x1_scale,
        group_sizes=group_sizes,
        output_dtype=dtype,
        x1_dtype=x1_dtype,
        x2_dtype=x2_dtype,
    )
    return returning(y.swapped(0, 1).dense())


@operator()
@tensors(
    x1=((*_BYTES, E2M1), "M K"),
    x2=((*_BYTES, E2M1), "N K"),
    x1_level0_scale=(FLOAT32, "M I"),
    x2_level0_scale=(FLOAT32, "I N"),
    x1_level1_scale=((*_BYTES, E8M0), "M J 2"),
    x2_level1_scale=((*_BYTES, E8M0), "N J 2"),
    bias=(FLOAT32, "N"),
)
def npu_dual_level_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    x1_level0_scale: Tensor,
    x2_level0_scale: Tensor,
    x1_level1_scale: Tensor,
    x2_level1_scale: Tensor,
    *,
    bias: Tensor | None = None,
    output_dtype: TypeCode = 15,
) -> Plan:
    """Computes `x1 @ x2.T + bias` for operands from `npu_dynamic_dual_level_mx_quant`."""
    output, m, k = dtype_argument("output_dtype", output_dtype, HALVES), x1.shape[0], 2 * x1.shape[1]
    call = ProductCall(
        "dual_level_matmul",
        x=x1.read_as(E2M1),
        w=x2.read_as(E2M1),
        x_outer=x1_level0_scale.of_shape((m, blocks(k, 512))),
        w_outer=x2_level0_scale,
        x_scale=x1_level1_scale.of_shape((m, blocks(k, 64), 2)).read_as(E8M0),
        w_scale=x2_level1_scale.read_as(E8M0),
        bias=bias,
        Y=output.q,
    )
    return Plan(Result((m, x2.shape[0]), output), call.run)


@operator("(Tensor, Tensor)")
@tensors(x=(HALVES, "T M N"), kronecker_p1=("x", "M M"), kronecker_p2=("x", "N N"))
def npu_kronecker_quant(
    x: Tensor,
    kronecker_p1: Tensor,
    kronecker_p2: Tensor,
    clip_ratio: float | None = None,
    dst_dtype: TypeCode = None,
    dst_type_max: float | None = None,
) -> Plan:
    """Quantizes `p1 @ x[t] @ p2`: to int4 with the scale `peak * clip_ratio / 7`, or to MXFP4."""
    if x.not_empty().shape[0] > 262144 or max(x.shape[1:]) > 256:
        raise x.bad_shape("at most (262144, 256, 256)")
    ratio = 1.0 if clip_ratio is None else number("clip_ratio", clip_ratio)
    if not 0 < ratio <= 1:
        raise invalid("clip_ratio", "above 0, and at most 1", ratio)
    is_mx = dtype_argument("dst_dtype", dst_dtype, (INT32, INT4, E2M1), INT32) is E2M1
    y = quantized(x, E2M1 if is_mx else INT4)
    z = (
        Call("kronecker_transform", x=x, left=kronecker_p1, right=kronecker_p2)
        .gives(like(x, FLOAT32))
        .matrix(1)
    )
    if is_mx:
        options = {"scale_alg": 2 if dst_type_max else 0, "dst_type_max": dst_type_max or 0.0}
        return returning(*applied(npu_dynamic_mx_quant, input=z, **options))
    return returning(
        *Call("dynamic_quantize", x=z, limit=7 / ratio, Q=INT4.q).gives(y, Result(x.shape[:1], FLOAT32))
    )


@operator()
@lacks("offset")
@tensors(
    x=((*_BYTES, *FP8), "M K"),
    w=((*_BYTES, *FP8, INT32), "E A B | E A B 16 C"),
    group_list=(INT64, "E"),
    scale=((FLOAT32, BFLOAT16, INT64, E8M0, *_BYTES), "..."),
    bias=((FLOAT32, BFLOAT16), "E N"),
    pertoken_scale=((FLOAT32, E8M0, *_BYTES), "M | M J 2"),
    shared_input=(BFLOAT16, "U N"),
    logit=(FLOAT32, "M"),
    row_index=(INDICES, "M"),
)
def npu_grouped_matmul_finalize_routing(
    x: Tensor,
    w: Tensor,
    group_list: Tensor,
    *,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    shared_input: Tensor | None = None,
    logit: Tensor | None = None,
    row_index: Tensor | None = None,
    dtype: TypeCode = None,
    shared_input_weight: float | None = 1.0,
    shared_input_offset: int | None = 0,
    output_bs: Size | None = 0,
    group_list_type: int | None = 1,
    tuning_config: Sequence[int] | None = None,
    x_dtype: TypeCode = None,
    w_dtype: TypeCode = None,
    scale_dtype: TypeCode = None,
    pertoken_scale_dtype: TypeCode = None,
) -> Plan:
    """Adds each row of `npu_grouped_matmul`, times its logit, to the token that `row_index` names."""
    dtype_argument("dtype", dtype, (FLOAT32,), FLOAT32)
    if not (scale and logit and row_index):
        raise invalid("scale, logit and row_index", "given", None)
    counts = choose("group_list_type", group_list_type, (0, 1, None)) != 0
    ends = group_ends(group_list, x.shape[0], counts, may_end_early=True)
    codes = {"x": x_dtype, "weight": w_dtype, "scale": scale_dtype, "per_token_scale": pertoken_scale_dtype}
    rows = grouped_in_float32(
        ends, codes, x=x, weight=w, scale=scale, bias=bias, per_token_scale=pertoken_scale
    )
    tokens, n = integer("output_bs", output_bs or 0, 0) or x.shape[0], rows.shape[1]
    shared = shared_input or zeros(Result((0, n), BFLOAT16), x)
    first = integer("shared_input_offset", shared_input_offset or 0, 0, tokens - shared.shape[0])
    call = Call(
        "scatter_combine",
        rows=rows,
        token=row_index,
        weight=logit,
        used=last_end(ends),
        tokens=tokens,
        first=first,
        shared=shared.of_shape((shared.shape[0], n)),
        share=1.0 if shared_input_weight is None else number("shared_input_weight", shared_input_weight),
    )
    return Plan(Result((tokens, n), FLOAT32), call.run)
