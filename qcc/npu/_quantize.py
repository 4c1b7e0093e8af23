"""Quantization with given scales, and back."""

from __future__ import annotations

import math

from qcc.npu._dtypes import (
    BFLOAT16,
    BYTE_TARGETS,
    E2M1,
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
    DType,
    TypeCode,
    code_of,
    dtype_argument,
    packing_target,
    rounding,
    scaling,
)
from qcc.npu._errors import axis_number, choose, either, integer, invalid
from qcc.npu._groups import group_ends
from qcc.npu._library import Call
from qcc.npu._operand import Given, Operand, optional
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, like, quantized
from qcc.npu._steps import returning
from qcc.npu._table import tensors
from qcc.npu._views import Tensor, is_dense, packed_bytes

_DIVIDING_CODES = (0, 1, 3, 12, 13, 14, 23, 24, 290)
_CASTABLE = (*FLOATS, *FP8, HIFLOAT8)


@operator()
@tensors(input=(FLOATS, "..."))
def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: TypeCode,
    axis: int = 1,
    div_mode: bool = True,
) -> Plan:
    """Rounds `input / scales + zero_points` to `dtype`; with `div_mode=False` the scales multiply."""
    x, rule = input.of_rank(0), scaling(div_mode)
    rules = _dividing_rules if div_mode else _multiplying_rules
    target, channel, scale, zero = rules(x, scales, zero_points, dtype, integer("axis", axis))
    shape = x.shape or (1,)
    result = quantized(x, target)
    op, values = "quantize", x.reshaped(*shape)
    if channel is None or channel == x.rank - 1:
        channels = shape[-1]
    else:
        op, channels = "quantize_rows", shape[channel]
        values = values.reshaped(*shape[: channel + 1], math.prod(shape[channel + 1 :]))
    arguments = {"x": values, "scale": scale.vector(channels), "zero_point": zero and zero.vector(channels)}
    call = Call(op, **arguments, Q=target.q, SCALE=rule)
    return Plan(result, call.run) if values is x and target is not INT4 else returning(call.gives(result))


_Rules = tuple[DType, int | None, Operand, Operand | None]


def _dividing_rules(
    x: Operand, scales: Tensor, zero_points: Tensor | None, dtype: object, axis: int
) -> _Rules:
    target = dtype_argument("dtype", dtype, (UINT8, INT32, *BYTE_TARGETS), context=" with div_mode=True")
    if code_of(dtype) not in _DIVIDING_CODES:
        raise invalid(
            "dtype", f"a torch dtype, or the code {either(_DIVIDING_CODES)}, with div_mode=True", dtype
        )
    scale = Operand("scales", scales, (FLOAT32, x.type)).of_rank(1, 1)
    channel = None
    if scale.shape != (1,):
        channel = axis_number("axis", axis, x.rank)
        scale.of_shape((1,), (x.shape[channel],))
    zero = optional("zero_points", zero_points, (INT8, UINT8, INT32, BFLOAT16, FLOAT32))
    return target, channel, scale, zero and zero.of_shape(scale.shape)


def _multiplying_rules(
    x: Operand, scales: Tensor, zero_points: Tensor | None, dtype: object, axis: int
) -> _Rules:
    target = dtype_argument("dtype", dtype, (*BYTE_TARGETS, INT4, INT32), context=" with div_mode=False")
    if axis < -2:
        raise invalid("axis", "-2, or -1 and above for the last axis, with div_mode=False", axis)
    channel = axis_number("axis", min(axis, -1), x.of_rank(1).rank)
    full = tuple(size if position == channel else 1 for position, size in enumerate(x.shape))
    scale = Operand("scales", scales, (x.type,)).of_shape((1,), (x.shape[channel],), full, (1,) * x.rank)
    zero = optional("zero_points", zero_points, (x.type,))
    return INT4 if target is INT32 else target, channel, scale, zero and zero.of_shape(scale.shape)


@operator()
@tensors(x=((INT8, INT4, *FP8, HIFLOAT8), "...", "src_dtype"), scale=((FLOAT32, BFLOAT16), "S"))
def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: TypeCode = None,
    src_dtype: TypeCode = None,
) -> Plan:
    """Computes `(x + offset) * scale` along the last axis, from int8 or packed int4."""
    target = dtype_argument("dst_dtype", dst_dtype, HALVES, FLOAT16)
    shift = optional("offset", offset, (scale.type,))  # scripts expect a bad dst_dtype to be named first
    q = x if x.of_rank(0 if x.type is INT4 else 1).rank else x.reshaped(1)
    length = q.shape[-1] * q.per_element
    scale.of_shape((1,), (length,))
    rows = {"scale": scale.vector(length), "offset": shift and shift.of_shape(scale.shape).vector(length)}
    call = Call("dequantize", q=q.in_bytes(), **rows, Q=q.type.q, Y=target.q)
    return Plan(Result((*q.shape[:-1], length), target), call.run)


@operator()
@tensors(x=(FLOATS, "T H"), scale=(FLOATS, "G H"), group_index=(INDICES, "G"), offset=("scale", "1"))
def npu_group_quant(
    x: Tensor, scale: Tensor, group_index: Tensor, *, offset: Tensor | None = None, dst_dtype: TypeCode = None
) -> Plan:
    """Computes `x * scale + offset` as int8 or int4, with the scales of each row's group."""
    target, ends = packing_target("dst_dtype", dst_dtype, (INT8,)), group_ends(group_index, x.shape[0])
    call = Call(
        "grouped_quantize",
        x=x,
        ends=ends,
        scale=scale,
        zero_point=offset and offset.spread(*scale.shape),
        Q=target.q,
    )
    return returning(call.gives(quantized(x, target)))


@operator("(Tensor, Tensor)")
@tensors(x=(FLOATS, "*T H"), group_list=(INT64, "G"), scale=(FLOAT32, "G"))
def npu_quant_max(
    x: Tensor,
    scale: Tensor,
    *,
    round_mode: str = "rint",
    dst_dtype: TypeCode = 291,
    group_list: Tensor | None = None,
) -> Plan:
    """Rounds `x * scale` to an 8-bit float, and gives the peak of x, or of each group along axis 0."""
    target = dtype_argument("dst_dtype", dst_dtype, (*FP8, HIFLOAT8))
    rows = x.not_empty().matrix(1 if x.rank > 1 else 0)
    # Upstream does not read a list of one group.
    ends = group_ends(group_list if group_list and group_list.shape != (1,) else None, rows.shape[0])
    factors = scale.of_shape(ends.shape).reshaped(*ends.shape, 1).spread(*ends.shape, rows.shape[1])
    y = Call(
        "grouped_quantize", x=rows, ends=ends, scale=factors, Q=target.q, ROUND=rounding(round_mode, target)
    )
    return returning(
        y.gives(like(x, target)), Call("group_peaks", x=rows, ends=ends).gives(like(ends, x.type))
    )


@operator()
@tensors(weight=((INT32, FLOAT32), "K N | E K N"))
def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Plan:
    """Packs each 8 values of a row into one word: int4 from int32, or e2m1 from float32."""
    integer("inner_k_tiles", inner_k_tiles)
    words = Result(quantized(weight.not_empty(), INT4).shape, weight.type)
    call = Call("exact_codes", x=weight, Q=(INT4 if weight.type is INT32 else E2M1).q)

    def run(given: Given) -> Tensor:
        if not is_dense(given["weight"]):
            raise invalid("weight", "contiguous", "a view with other strides")
        # A large result of an op does not own its memory, and only a weight that does can be bound.
        y = words.empty(given["weight"])
        call.run(given, out=packed_bytes(y))
        return y

    return Plan(words, run)


@operator()
@tensors(self=(_CASTABLE, "...", "input_dtype"))
def npu_dtype_cast(self: Tensor, dtype: TypeCode, input_dtype: TypeCode = None) -> Plan:
    """Rounds from one float type to another, which is how scripts make and read hifloat8 tensors."""
    target = dtype_argument("dtype", dtype, _CASTABLE)
    call = Call("elementwise", x=self if self.rank else self.reshaped(1), X=self.type.q, Y=target.q)
    return returning(call.gives(like(self, target)))


@operator()
@tensors(scale=(FLOAT32, "N | G N"), offset=(FLOAT32, "..."))
def npu_trans_quant_param(scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0) -> Plan:
    """Packs each scale, as fp19, and its offset, as 9 bits, into an int64."""
    shape, rounds = scale.not_empty().shape, choose("round_mode", round_mode, (0, 1, None))
    if offset:
        if scale.rank == 2:
            scale.of_shape((1, shape[1]), context=" with an offset")
        if shape == (1,) and offset.not_empty().rank == 1:
            shape = offset.shape
        offset.of_shape((1,), (shape[-1],), (1, 1), (1, shape[-1]))
    length = math.prod(shape)
    arguments = {"scale": scale.vector(length), "offset": offset and offset.vector(length)}
    call = Call("pack_scales", **arguments, FP19="fp19_round" if rounds else None)
    return returning(call.gives(Result(shape, INT64)))
