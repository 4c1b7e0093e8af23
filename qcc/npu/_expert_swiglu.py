"""A product with each row's expert, SwiGLU of its halves, and a quantization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from qcc.npu._dtypes import (
    BYTE_TARGETS,
    E1M2,
    E2M1,
    E8M0,
    FLOAT32,
    FLOATS,
    FP4,
    FP8,
    HIFLOAT8,
    INT4,
    INT8,
    INT32,
    INT64,
    NIBBLES,
    DType,
    TypeCode,
    dtype_argument,
)
from qcc.npu._errors import choose, invalid, refuse_given, unimplemented
from qcc.npu._formats import untiled
from qcc.npu._groups import group_ends
from qcc.npu._modes import mx_scales
from qcc.npu._operand import Given, Operand, operand_list, optional, reinterpreted
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, quantized
from qcc.npu._product import Factors, on_grouped_rows
from qcc.npu._steps import applied, returning, zeros
from qcc.npu._table import tensors
from qcc.npu._views import Tensor, clear
from qcc.npu._weights import ProductCall

_BY_COLUMN, _BY_GROUP, _MX = 0, 1, 2
_FP8_PAIRS = [(left, right) for left in FP8 for right in FP8]
_INT4_PAIRS = [(INT8, INT4), (INT4, INT4)]
_PAIRS = {
    _BY_COLUMN: [(INT8, INT8), *_INT4_PAIRS, *_FP8_PAIRS, (HIFLOAT8, HIFLOAT8)],
    _BY_GROUP: _INT4_PAIRS,
    _MX: [*_FP8_PAIRS, *[(left, E2M1) for left in (*FP8, E2M1)]],
}


class _Step(NamedTuple):
    """The call for one expert's rows, and the results for all rows."""

    call: ProductCall
    results: tuple[Result, Result]


@operator("(Tensor, Tensor)")
def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    smooth_scale: Tensor | None = None,
    weight_assist_matrix: Sequence[Tensor] | None = None,
    bias: Tensor | None = None,
    dequant_mode: int = 0,
    dequant_dtype: TypeCode = 0,
    quant_mode: int = 0,
    quant_dtype: TypeCode = 1,
    group_list_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    x_dtype: TypeCode = None,
    weight_dtype: TypeCode = None,
    weight_scale_dtype: TypeCode = None,
    x_scale_dtype: TypeCode = None,
) -> Plan:
    """Multiplies by each row's expert, applies SwiGLU, and quantizes by rows or as MX."""
    values = reinterpreted("x", x, (*BYTE_TARGETS, *NIBBLES), "x_dtype", x_dtype).of_rank(2, 2)
    weights = operand_list("weight", weight, (*BYTE_TARGETS, *NIBBLES), weight_dtype, least=1)
    mode = _mode(values, weights, dequant_mode, quant_mode)
    types = values.type, weights[0].type
    context = f"for {types[0]} x {types[1]}"
    between = FLOATS if mode == _BY_COLUMN and INT4 not in types else (FLOAT32,)
    product = dtype_argument("dequant_dtype", dequant_dtype or None, between, FLOAT32, f" {context}")
    refuse_given(context, bias=bias, smooth_scale=None if types == (INT4, INT4) else smooth_scale)
    scale_types = (E8M0,) if mode == _MX else (INT64,) if types[1] is INT4 else FLOATS
    lists = {
        "weight": weights,
        "weight_scale": operand_list("weight_scale", weight_scale, scale_types, weight_scale_dtype, least=1),
    }
    if types == (INT8, INT4):
        lists["weight_assist_matrix"] = _assists(weight_assist_matrix, context)
    else:
        refuse_given(context, weight_assist_matrix=weight_assist_matrix)
    for name, operands in lists.items():
        if len(operands) != len(weights):
            raise invalid(f"the length of {name}", f"{len(weights)}, as of weight", len(operands))
    is_stacked = len(weights) == 1 and weights[0].rank in (3, 5)
    m, experts = values.shape[0], weights[0].shape[0] if is_stacked else len(weights)
    rows = reinterpreted(
        "x_scale", x_scale, (E8M0 if mode == _MX else FLOAT32,), "x_scale_dtype", x_scale_dtype
    )
    listed = Operand("group_list", group_list, (INT64,)).of_shape(
        (experts,), context=", an entry for each expert"
    )
    counts = choose("group_list_type", group_list_type or 0, (0, 1)) == 1
    ends = group_ends(listed, m, counts, may_end_early=True)
    target = _target(quant_dtype, mode, types)
    if mode != _MX and types[1] is not INT4:
        if not is_stacked:
            raise unimplemented(f"a weight for each expert {context}; it has one of (E, K, N)")
        w, w_scale = (operands[0].first_listed() for operands in lists.values())
        return _all_experts(values, w, w_scale, rows, ends, product, target)

    if is_stacked:
        lists = {name: [_entry(operands[0], experts)] for name, operands in lists.items()}
    smooth = optional("smooth_scale", smooth_scale, (FLOAT32,))
    steps = [
        _mx(values, rows, w, w_scale, target)
        if mode == _MX
        else _int4(values, rows, w, w_scale, assist, smooth and _entry(smooth, experts), mode)
        for w, w_scale, *assist in zip(*lists.values(), strict=True)
    ]
    if any(step.results != steps[0].results for step in steps):
        raise invalid("weight", "a list of tensors of one width", [w.shape for w in weights])
    return _expert_by_expert(steps, ends, list(lists), is_stacked)


@operator("(Tensor, Tensor, Tensor)")
@tensors(
    x=(INT8, "M K"),
    weight=((INT8, INT32), "E K N | E A B 16 C"),
    group_list=(INT64, "E"),
    weight_scale=((*FLOATS, INT64), "E S | E G S"),
    x_scale=(FLOAT32, "M"),
    bias=(FLOAT32, "E S"),
)
def npu_grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    *,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
) -> Plan:
    """Runs the int8 modes of the `_v2` form, with `bias` as its assist matrix, and adds a zero."""
    refuse_given("(upstream reserves it)", offset=offset)
    y, scale = applied(
        npu_grouped_matmul_swiglu_quant_v2,
        x=x,
        weight=[weight],
        weight_scale=[weight_scale],
        x_scale=x_scale,
        group_list=group_list,
        weight_assist_matrix=bias and [bias],
        dequant_mode=_BY_GROUP if weight_scale.rank == 3 else _BY_COLUMN,
    )
    return returning(y, scale, zeros(Result((), FLOAT32), x))


def _mode(x: Operand, weights: list[Operand], dequant_mode: object, quant_mode: object) -> int:
    mode = choose("dequant_mode", dequant_mode or 0, (_BY_COLUMN, _BY_GROUP, _MX))
    types = x.type, weights[0].type
    for w in weights:
        w.of_type(types[1], context=", as of weight[0]")
    if E1M2 in types:
        raise unimplemented(f"{E1M2} operands in npu_grouped_matmul_swiglu_quant_v2")
    modes = [option for option, pairs in _PAIRS.items() if types in pairs]
    if not modes:
        allowed = "int8 x int8 or int4, int4 x int4, fp8 x fp8 or fp4, fp4 x fp4, or hifloat8 x hifloat8"
        raise invalid("x x weight", allowed, f"{types[0]} x {types[1]}")
    choose("dequant_mode", mode, modes, f" for {types[0]} x {types[1]}")
    choose("quant_mode", quant_mode or 0, (_MX if mode == _MX else 0,), f" with dequant_mode={mode}")
    return mode


def _target(code: TypeCode, mode: int, types: tuple[DType, DType]) -> DType:
    code = code or None  # older releases spell the default, int8, as 0
    if mode != _MX:
        return dtype_argument("quant_dtype", code, (INT8,) if INT4 in types else BYTE_TARGETS, INT8)
    target = dtype_argument("quant_dtype", code, (*FP8, *FP4) if types[0] is E2M1 else FP8, INT8, " for MX")
    if target is E1M2:  # upstream's manual and its kernel disagree on this type's scale
        raise unimplemented(f"quant_dtype={E1M2}; it has fp8 and {E2M1}")
    return target


def _assists(given: Sequence[Tensor] | None, context: str) -> list[Operand]:
    if given is None:
        raise invalid("weight_assist_matrix", f"8 times the scaled weight's column sums {context}", None)
    return operand_list("weight_assist_matrix", given, (FLOAT32,), least=1)


def _entry(stacked: Operand, experts: int) -> Operand:
    if stacked.shape[:1] != (experts,):
        raise stacked.bad_shape(f"({experts}, ...), an entry for each expert")
    return stacked.one_entry()


def _all_experts(
    x: Operand, w: Operand, w_scale: Operand, rows: Operand, ends: Operand, product: DType, target: DType
) -> Plan:
    w = untiled(w) if w.rank == 5 else w
    (m, k), (experts, _, n) = x.shape, w.shape
    if w.shape[1] != k or n % 2:
        raise w.bad_shape(f"(E, {k}, N) with an even N")
    scales = {"w_scale": w_scale.of_shape((experts, n)), "x_scale": rows.of_shape((m,))}
    types = {"X": x.type.q, "W": w.type.q, "S": w_scale.type.q, "D": product.q, "Q": target.q}
    call = ProductCall("expert_swiglu_quantize", x=x, w=w, ends=ends, **scales, **types)
    results = Result((m, n // 2), target), Result((m,), FLOAT32)
    return Plan(results, on_grouped_rows(call, *results))


def _factors(x: Operand, w: Operand) -> Factors:
    factors = Factors(x, (untiled(w) if w.rank == 4 else w).of_rank(2, 2).not_empty())
    if factors.n % 2:
        raise w.bad_shape("(K, N) with an even N")
    return factors


def _int4(
    x: Operand,
    rows: Operand,
    w: Operand,
    w_scale: Operand,
    assist: list[Operand],
    smooth: Operand | None,
    mode: int,
) -> _Step:
    factors = _factors(x, w)
    m, n, k = factors.m, factors.n, factors.k
    if mode == _BY_COLUMN:
        w_scale = w_scale.of_shape((n,), context=" with dequant_mode=0").reshaped(1, n)
    elif w_scale.shape[1:] != (n,) or not w_scale.shape[0] or k % w_scale.shape[0]:
        raise w_scale.bad_shape(f"(G, {n}) with dequant_mode=1, where G divides K = {k}")
    arguments = factors.arguments | {"w_scale": w_scale, "x_scale": rows.of_shape((m,))}
    if assist:
        arguments |= {"bias": assist[0].of_shape((n,)), "X_ZERO": 8}
    if smooth:
        arguments["smooth"] = smooth.of_shape((n // 2,), ()).vector(n // 2)
    call = ProductCall("group_scaled_swiglu_quantize", **arguments, GROUP=k // w_scale.shape[0])
    return _Step(call, (Result((m, n // 2), INT8), Result((m,), FLOAT32)))


def _mx(x: Operand, x_scale: Operand, w: Operand, w_scale: Operand, target: DType) -> _Step:
    factors = _factors(x, w)
    m, half = factors.m, factors.n // 2
    scales = mx_scales(factors, x_scale, w_scale, (1, 1, 32))
    call = ProductCall("paired_mx_swiglu_quantize", **factors.arguments, **scales, Q=target.q)
    return _Step(call, (quantized(w, target, (m, half)), Result((m, blocks(half, 64), 2), E8M0)))


def _expert_by_expert(steps: list[_Step], groups: Operand, lists: list[str], is_stacked: bool) -> Plan:
    def run(given: Given) -> Any:
        ends = groups.source(given).tolist()
        y, scale = (result.empty(given["x"]) for result in steps[0].results)
        for expert, rows in enumerate(map(slice, [0, *ends], ends)):
            if rows.start == rows.stop:
                continue
            share = {name: (given[name][0] if is_stacked else given[name])[expert] for name in lists}
            share |= {name: given[name][rows] for name in ("x", "x_scale")}
            if given.get("smooth_scale") is not None:
                share["smooth_scale"] = given["smooth_scale"][expert]
            steps[0 if is_stacked else expert].call.run(share, out=(y[rows], scale[rows]))
        clear(y[ends[-1] :])
        clear(scale[ends[-1] :])
        return y, scale

    return Plan(steps[0].results, run)
