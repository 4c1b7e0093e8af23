"""Attention's three operators, which name the same things in three ways."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from qcc.npu._attend import ENDLESS, Attention
from qcc.npu._definition import DEFINITIONS
from qcc.npu._dtypes import FLOAT32, FLOATS, FP8, HALVES, INT8, UINT8, Size, TypeCode
from qcc.npu._errors import choose, flag, invalid, refuse_given, unimplemented
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result
from qcc.npu._steps import returning, zeros
from qcc.npu._table import lacks, tensors
from qcc.npu._views import Tensor

_QUERIES = (*HALVES, INT8, *FP8)
_LAYOUTS = (
    "BSH", "BSND", "BNSD", "TND", "NTD", "BNSD_BSND", "BSH_BNSD", "BSND_BNSD",
    "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND_NTD", "NTD_TND",
)  # fmt: skip


@operator("(Tensor, Tensor)")
@lacks(
    "pse_shift dequant_scale1 quant_scale1 dequant_scale2 quant_scale2 quant_offset2 antiquant_scale "
    "antiquant_offset key_antiquant_offset value_antiquant_offset query_padding_size kv_padding_size "
    "key_shared_prefix value_shared_prefix actual_shared_prefix_len key_rope_antiquant_scale"
)
@tensors(query=(_QUERIES, "..."), key_antiquant_scale=(FLOATS, "..."), value_antiquant_scale=(FLOATS, "..."))
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[Size] | None = None,
    actual_seq_lengths_kv: Sequence[Size] | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Sequence[Size] | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = ENDLESS,
    next_tokens: int = ENDLESS,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> Plan:
    """Computes `softmax(scale * query @ key.T) @ value`, and if asked the log of each softmax's sum."""
    if antiquant_mode or key_antiquant_mode or value_antiquant_mode:
        raise unimplemented("a cache with scales for each token; it has antiquant modes of 0")
    attention = Attention(query, _layout(input_layout), num_heads)
    attention.set_keys(key, value, num_key_value_heads, block_table, block_size, query_rope, key_rope)
    attention.set_lengths(actual_seq_lengths=actual_seq_lengths, actual_seq_lengths_kv=actual_seq_lengths_kv)
    attention.set_mask(atten_mask, sparse_mode, pre_tokens, next_tokens)
    attention.set_scales(key_antiquant_scale, value_antiquant_scale)
    return _inference(attention, scale, flag("softmax_lse_flag", softmax_lse_flag))


@operator("(Tensor, Tensor)")
@lacks(
    "pse_shift dequant_offset_key dequant_offset_value dequant_scale_key_rope quant_scale_out "
    "quant_offset_out quant_scale_p query_dtype key_dtype value_dtype query_rope_dtype key_rope_dtype "
    "key_shared_prefix_dtype value_shared_prefix_dtype dequant_scale_query_dtype dequant_scale_key_dtype "
    "dequant_scale_value_dtype dequant_scale_key_rope_dtype out_dtype"
)
@tensors(
    query=(_QUERIES, "..."),
    dequant_scale_query=(FLOAT32, "..."),
    dequant_scale_key=(FLOATS, "..."),
    dequant_scale_value=(FLOATS, "..."),
    learnable_sink=(HALVES, "..."),
)
def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[Size] | None = None,
    actual_seq_kvlen: Sequence[Size] | None = None,
    block_table: Tensor | None = None,
    dequant_scale_query: Tensor | None = None,
    dequant_scale_key: Tensor | None = None,
    dequant_offset_key: Tensor | None = None,
    dequant_scale_value: Tensor | None = None,
    dequant_offset_value: Tensor | None = None,
    dequant_scale_key_rope: Tensor | None = None,
    quant_scale_out: Tensor | None = None,
    quant_offset_out: Tensor | None = None,
    quant_scale_p: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = ENDLESS,
    next_tokens: int = ENDLESS,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: TypeCode = None,
    key_dtype: TypeCode = None,
    value_dtype: TypeCode = None,
    query_rope_dtype: TypeCode = None,
    key_rope_dtype: TypeCode = None,
    key_shared_prefix_dtype: TypeCode = None,
    value_shared_prefix_dtype: TypeCode = None,
    dequant_scale_query_dtype: TypeCode = None,
    dequant_scale_key_dtype: TypeCode = None,
    dequant_scale_value_dtype: TypeCode = None,
    dequant_scale_key_rope_dtype: TypeCode = None,
    out_dtype: TypeCode = None,
) -> Plan:
    """Extends `npu_fused_infer_attention_score` with sinks and quantized queries."""
    if key_quant_mode or value_quant_mode or (dequant_scale_query is not None and query_quant_mode != 3):
        raise unimplemented("quant modes other than 3 for queries, and 0 for keys and values")
    attention = Attention(query, _layout(input_layout), num_query_heads)
    attention.set_keys(key, value, num_key_value_heads, block_table, block_size, query_rope, key_rope)
    attention.set_lengths(actual_seq_qlen=actual_seq_qlen, actual_seq_kvlen=actual_seq_kvlen)
    attention.set_mask(atten_mask, sparse_mode, pre_tokens, next_tokens)
    attention.set_scales(dequant_scale_key, dequant_scale_value, dequant_scale_query)
    wants_lse = flag("return_softmax_lse", return_softmax_lse)
    return _inference(attention, softmax_scale, wants_lse, learnable_sink)


def _layout(name: object) -> str:
    if name == "NSD":
        raise unimplemented("input_layout='NSD'")
    return choose("input_layout", name, _LAYOUTS)


def _inference(attention: Attention, scale: float, wants_lse: bool, sink: Operand | None = None) -> Plan:
    y, lse, _, _ = attention.results(scale, sink)
    if not wants_lse:
        return returning(y, zeros(Result((0,), FLOAT32), attention.query))
    lse = lse.reshaped(*attention.shape, 1)
    return returning(y, lse.reshaped(*lse.shape[1:]) if attention.is_packed else lse.swapped(1, 2).dense())


@operator("(Tensor, Tensor, Tensor, Tensor)", zeros=3)
@lacks("pse padding_mask prefix dropout_mask")
@tensors(query=(FLOATS, "..."), key=("query", "..."), sink=(FLOAT32, "..."))
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = ENDLESS,
    next_tockens: int = ENDLESS,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[Size] | None = None,
    actual_seq_kvlen: Sequence[Size] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> Plan:
    """Attends without pages: (result, each softmax's peak, its sum, an empty tensor, 0, 0, 0)."""
    if keep_prob != 1:
        raise unimplemented("dropout in npu_fusion_attention")
    layout = choose("input_layout", str(input_layout).upper(), ("BSH", "SBH", "BSND", "BNSD", "TND"))
    attention = Attention(query, layout, head_num)
    attention.set_keys(key, value, None)
    lengths = {"actual_seq_qlen": actual_seq_qlen, "actual_seq_kvlen": actual_seq_kvlen}
    if not attention.is_packed:
        listed = {name: each for name, each in lengths.items() if each is not None and len(each)}
        refuse_given("unless input_layout is TND", **listed)
    attention.set_lengths(**lengths)
    attention.set_mask(atten_mask, sparse_mode, pre_tockens, next_tockens, has_decoding_rules=False)
    y, _, peak, total = attention.results(scale, sink)
    empty = zeros(Result((0,), y.type), attention.query)
    if choose("softmax_layout", softmax_layout, ("", "TND") if attention.is_packed else ("",)):
        statistics = [each.reshaped(*each.shape, 1).spread(*each.shape, 8).dense() for each in (peak, total)]
    else:
        statistics = [attention.by_head(each) for each in (peak, total)]
    return returning(y, *statistics, empty)


def _for_graphs(attend: Any) -> Callable[..., Any]:
    """Adds the form `out` to an operator, and gives its query for a workspace, which here is empty."""
    rules = DEFINITIONS[attend.__name__].rules

    def into(
        *args: Any, out: Sequence[Tensor], workspace: object = None, **kwargs: Any
    ) -> tuple[Tensor, ...]:
        """Writes the results to `out`. An lse that is not asked for is left as it is."""
        pairs = [pair for pair in zip(out, attend(*args, **kwargs), strict=True) if pair[1].shape != (0,)]
        for target, result in pairs:
            if (target.shape, target.dtype) != (result.shape, result.dtype):
                raise invalid(
                    "each of out",
                    f"like its result, {result.dtype} of {result.shape}",
                    f"{target.dtype} of {target.shape}",
                )
        for target, result in pairs:
            target[...] = result
        return tuple(out)

    @functools.wraps(rules)
    def workspace(**arguments: Any) -> Plan:
        rules(**arguments)
        return Plan(empty := Result((0,), UINT8), lambda given: empty.empty(given["query"]))

    attend.out = into
    workspace.__name__ = f"_{attend.__name__}_get_max_workspace"
    workspace.__doc__ = "An empty tensor: no workspace is needed."
    return operator()(workspace)


_npu_fused_infer_attention_score_get_max_workspace = _for_graphs(npu_fused_infer_attention_score)
_npu_fused_infer_attention_score_v2_get_max_workspace = _for_graphs(npu_fused_infer_attention_score_v2)
