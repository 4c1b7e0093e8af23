"""Choosing each token's experts, sending it to them, and combining what they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from qcc.npu._dtypes import (
    BOOL,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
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
    Size,
    TypeCode,
    dtype_argument,
)
from qcc.npu._errors import choose, flag, integer, invalid, number, refuse_given, unimplemented
from qcc.npu._library import Call, converted, quantized_by
from qcc.npu._microscaling import npu_dynamic_mx_quant
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, like
from qcc.npu._steps import applied, returning, zeros
from qcc.npu._table import lacks, tensors
from qcc.npu._views import Tensor, packed_bytes

_ROWS = (*FLOATS, INT8, UINT8, *FP8)
_COPY, _STATIC, _DYNAMIC = -1, 0, 1
_MX = {2: E5M2, 3: E4M3, 9: E2M1}


@operator("(Tensor, Tensor, Tensor)")
@tensors(x=(FLOATS, "*T E"), finished=(BOOL, "*T"))
def npu_moe_gating_top_k_softmax(x: Tensor, finished: Tensor | None = None, k: int = 1) -> Plan:
    """Gives the k largest of each row's softmax, their experts, and `j * T + t` for the j-th of row t."""
    shape = (*x.of_rank(2, 3).shape[:-1], integer("k", k, 1, min(x.shape[-1], 1024)))
    call = Call("top_experts", x=x, K=shape[-1], finished=finished)
    return Plan((Result(shape, x.type), Result(shape, INT32), Result(shape, INT32)), call.run)


@operator("(Tensor, Tensor, Tensor)")
@lacks("input_ids tid2eid")
@tensors(x=(FLOATS, "T E"), bias=("x", "E"))
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    input_ids: Tensor | None = None,
    tid2eid: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> Plan:
    """Picks the k best experts in the best groups: (weights, experts, and with `out_flag` all scores)."""
    if choose("renorm", renorm, (0, 1)) or choose("norm_type", norm_type, (0, 1, 2)) == 2:
        raise unimplemented("renorm=1 or norm_type=2 in npu_moe_gating_top_k")
    tokens, experts = x.shape
    groups = integer("group_count", group_count, 1)
    two = choose("group_select_mode", group_select_mode, (0, 1))
    if experts > 2048 or experts % groups or experts // groups <= two:
        raise x.bad_shape(f"(T, E) with at most 2048 experts, in {groups} equal groups of at least {two + 1}")
    kept = integer("k_group", k_group, 1, groups)
    shape = tokens, integer("k", k, 1, experts // groups * kept)
    y, expert, score = Call(
        "top_experts_in_groups",
        x=x,
        bias=bias,
        K=shape[1],
        groups=groups,
        kept=kept,
        SIGMOID=int(norm_type),
        TWO=two,
        factor=number("routed_scaling_factor", routed_scaling_factor),
        eps=number("eps", eps),
    ).gives(Result(shape, x.type), Result(shape, INT32), like(x, FLOAT32))
    return returning(y, expert, score if flag("out_flag", out_flag) else zeros(like(score), x))


@operator("(Tensor, Tensor)")
@tensors(tokens=((*FLOATS, INT8), "T H"), indices=(INDICES, "T K | T"))
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: Size | None = None, padded_mode: bool = False
) -> Plan:
    """Gives a row for each pair of a token and an expert, sorted by expert, and the row of each pair."""
    choose("padded_mode", padded_mode, (False,))
    k = indices.shape[1] if indices.rank == 2 else 1
    pairs = tokens.shape[0] * k
    wanted = 0 if num_out_tokens is None else integer("num_out_tokens", num_out_tokens)
    rows = min(wanted, pairs) if wanted > 0 else max(pairs + wanted, 0)
    order, place = Call("sort_pairs", expert=indices.reshaped(pairs)).gives(*[Result((pairs,), INT32)] * 2)
    return returning(_gathered(tokens, order.rows(0, rows), k), place)


@operator()
@tensors(permuted_tokens=(FLOATS, "R H"), sorted_indices=(INT32, "P"), probs=(FLOATS, "T K"))
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[Size] | None = None,
) -> Plan:
    """Gives the sum of each token's rows, weighted by `probs`. A pair that has no row adds nothing."""
    choose("padded_mode", padded_mode, (False,))
    tokens, k = probs.shape if probs else (sorted_indices.shape[0], 1)
    place = sorted_indices.of_shape((tokens * k,), context=", an entry for each of probs").reshaped(tokens, k)
    (rows, width), most = permuted_tokens.shape, tokens * k - 1
    call = Call(
        "combine", rows=permuted_tokens, place=place, weight=probs, least=-1, most=max(most, rows - 1)
    )
    return Plan(Result((tokens, width), permuted_tokens.type), call.run)


@operator()
@tensors(
    expanded_permuted_rows=(FLOATS, "R H | E C H"),
    skip1=("expanded_permuted_rows", "T H"),
    skip2=("expanded_permuted_rows", "T H"),
    bias=("expanded_permuted_rows", "E H"),
    scales=(FLOATS, "T K"),
    expanded_src_to_dst_row=(INT32, "P"),
    export_for_source_row=(INT32, "T K"),
)
def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None = 0,
    k: int | None = 1,
) -> Plan:
    """Computes `skip1 + skip2` and the weighted sum of each token's rows, each with its expert's bias."""
    mode = choose("drop_pad_mode", drop_pad_mode or 0, (0, 1, 2, 3))
    rows = expanded_permuted_rows.of_rank(2 + mode % 2, 2 + mode % 2).matrix()
    if not skip1:
        refuse_given("without skip1", skip2=skip2)
    per_token = scales.not_empty().shape[1] if scales else integer("k", k or 1, 1)
    tokens = next(
        (each.shape[0] for each in (scales, skip1) if each), expanded_src_to_dst_row.shape[0] // per_token
    )
    place = expanded_src_to_dst_row.of_shape((tokens * per_token,))
    place = place.reshaped(per_token, tokens).swapped(0, 1) if mode < 2 else place.reshaped(tokens, per_token)
    arguments = {"rows": rows, "place": place, "weight": scales, "skip1": skip1, "skip2": skip2}
    arguments |= {"least": -1 if mode else 0, "most": rows.shape[0] - 1}
    if bias:
        if not export_for_source_row:
            raise invalid("export_for_source_row", "given with a bias", None)
        arguments |= {"bias": bias, "expert": export_for_source_row.of_shape(place.shape)}
    call = Call("combine_biased" if bias else "combine", **arguments)
    return Plan(Result((tokens, rows.shape[1]), rows.type), call.run)


class _Routes(NamedTuple):
    """The shape that the rows are given in, and the results of the op `route`."""

    shape: tuple[int, ...]
    order: Operand
    place: Operand
    counts: Operand
    ends: Operand
    token: Operand
    owner: Operand


@operator("(Tensor, Tensor, Tensor, Tensor)")
@tensors(
    x=(_ROWS, "T H"), expert_idx=(INT32, "T K"), scale=((FLOAT32, UINT8, E8M0), "..."), offset=(FLOAT32, "1")
)
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: Size = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] | None = None,
    row_idx_type: int = 0,
    x_dtype: TypeCode = None,
) -> Plan:
    """Sorts the pairs of a token and an active expert by expert: (rows, their indices, counts, scales)."""
    kind = choose("expert_tokens_num_type", expert_tokens_num_type, (0, 1, 2))
    experts = integer("expert_num", expert_num, 1, 5120 if kind == 2 else 10240)
    bounds = [integer("each of active_expert_range", bound) for bound in active_expert_range or (0, experts)]
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= experts:
        raise invalid("active_expert_range", f"[low, high] with 0 <= low < high <= {experts}", bounds)
    if choose("drop_pad_mode", drop_pad_mode, (0, 1)):
        choose("active_expert_range", str(bounds), (str([0, experts]),), " with drop_pad_mode=1")
        choose("row_idx_type", row_idx_type, (0,), " with drop_pad_mode=1")
        choose("quant_mode", quant_mode, (_COPY, _STATIC, _DYNAMIC), " with drop_pad_mode=1")
        kind = 1
    routes = _route(expert_idx, bounds[0], bounds[1], active_num, expert_capacity if drop_pad_mode else None)
    if kind == 2:
        call = Call("tally_in_pairs", count=routes.counts, low=bounds[0], rows=experts)
        counts = call.gives(Result((experts, 2), INT64))
    else:
        counts = routes.counts if kind else routes.ends
    if quant_mode == _DYNAMIC and not x.shape[0]:
        scale = None  # with no tokens the device does not look at it
    held = dtype_argument("x_dtype", x_dtype, (*_ROWS, HIFLOAT8, E2M1, *[INT4] * (quant_mode == 13)), x.type)
    rows, scales = _expanded(x, scale, offset, routes, quant_mode, held)
    return returning(
        rows,
        routes.order if choose("row_idx_type", row_idx_type, (0, 1)) else routes.place,
        counts if flag("expert_tokens_num_flag", expert_tokens_num_flag) else zeros(like(counts), x),
        scales or zeros(like(routes.token, FLOAT32), x),
    )


@operator("(Tensor, Tensor, Tensor?, Tensor?, Tensor?)")
@tensors(x=(FLOATS, "T H"), expert_idx=(INT32, "T K"), scale=(FLOAT32, "..."), offset=(FLOAT32, "1"))
def npu_moe_init_routing_quant(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: Size = 1024,
    expert_capacity: int = 0,
    expert_num: int = 256,
    drop_pad_mode: int = 0,
    expert_tokens_num_mode: int = 0,
    expert_tokens_before_capacity_flag: bool = False,
    quant_mode: int = 1,
) -> Plan:
    """Routes to int8 rows: (rows, their indices, counts, counts before dropping, scales)."""
    drops = choose("drop_pad_mode", drop_pad_mode, (0, 1))
    kind = choose("expert_tokens_num_mode", expert_tokens_num_mode, (0, 1, 2))
    routes = _route(
        expert_idx, 0, integer("expert_num", expert_num, 1), active_num, expert_capacity if drops else None
    )
    rows, scales = _expanded(
        x, scale, offset, routes, choose("quant_mode", quant_mode, (_STATIC, _DYNAMIC)), x.type
    )
    wide = routes.ends if kind == 1 and not drops else routes.counts
    counts = converted(wide, INT32)
    wants_all = flag("expert_tokens_before_capacity_flag", expert_tokens_before_capacity_flag)
    return returning(
        rows,
        routes.place,
        counts if kind and not drops else None,
        counts if drops and wants_all else None,
        scales,
    )


def _route(expert: Operand, low: int, high: int, active_num: object, capacity: object) -> _Routes:
    tokens, k = expert.shape
    pairs, active = tokens * k, integer("active_num", active_num, -1)
    each = 0 if capacity is None else integer("expert_capacity", capacity, 1, tokens)
    rows = (high - low) * each if each else min(active, pairs) if active > 0 else pairs
    call = Call(
        "route", expert=expert.reshaped(pairs), k=k, low=low, experts=high - low, capacity=each, rows=rows
    )
    by_pair, by_row = Result((pairs,), INT32), Result((rows,), INT32)
    by_expert = Result((high - low,), INT64)
    results = call.gives(by_pair, by_pair, by_expert, by_expert, by_row, by_row)
    return _Routes((high - low, each) if each else (rows,), *results)


def _expanded(
    x: Operand, scale: Operand | None, offset: Operand | None, routes: _Routes, mode: object, held: DType
) -> tuple[Operand, Operand | None]:
    """Gives the experts' rows and their scales."""
    if mode in (4, 5, 6, 7, 8, *range(11, 18)):
        raise unimplemented(f"quant_mode={mode} in npu_moe_init_routing_v2")
    mode, (tokens, width) = choose("quant_mode", mode, (_COPY, _STATIC, _DYNAMIC, *_MX)), x.shape
    context = f"with quant_mode={mode}"
    refuse_given(context, offset=None if mode == _STATIC else offset, scale=scale if mode in _MX else None)
    if mode == _COPY:
        pairs = blocks(width * (2 if held is E2M1 else 1), 64)
        if scale and held in (*FP8, E2M1):
            scale = scale.of_type(UINT8, E8M0).read_as(UINT8).of_shape((tokens, pairs, 2))
        elif scale:
            scale.of_type(FLOAT32).of_shape((tokens,))
    elif mode in _MX:
        x, scale = applied(npu_dynamic_mx_quant, input=x.of_type(*HALVES), dst_type=_MX[mode].codes[0])
        if scale and _MX[mode] in FP8:
            scale = scale.read_as(E8M0).matrix(1)
    elif mode == _STATIC:
        if not (scale and offset):
            raise invalid("scale and offset", f"given {context}", None)
        x = quantized_by(
            x.of_type(*FLOATS), scale.of_type(FLOAT32).of_shape((1,)), offset, INT8, SCALE="multiply_by"
        )
        scale = None
    else:
        arguments = {"x": x.of_type(*FLOATS), "token": routes.token}
        if scale:
            experts = routes.counts.shape[0]
            smooth = scale.of_type(FLOAT32).of_shape((experts, width), (1, width)).spread(experts, width)
            arguments |= {"owner": routes.owner, "smooth": smooth}
        call = Call("gather_then_quantize" if scale else "quantize_then_gather", **arguments)
        rows, scales = call.gives(Result((*routes.shape, width), INT8), like(routes.token, FLOAT32))
        return rows, scales
    rows = _gathered(x, routes.token).reshaped(*routes.shape, x.shape[1])
    return rows, scale and _gathered(scale, routes.token)


def _gathered(x: Operand, pair: Operand, k: int = 1) -> Operand:
    """Copies rows as bytes, so that one kernel serves all types."""
    rows = x.matrix(1)
    width = rows.shape[1] * x.dtype.itemsize
    call = Call("gather_rows", x=rows.viewed(packed_bytes, (rows.shape[0], width)), pair=pair, k=k)
    copied: Operand = call.gives(Result((*pair.shape, *x.shape[1:]), x.type))
    return copied
