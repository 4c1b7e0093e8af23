"""Products in groups: lists of them, or the rows of one x divided among experts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qcc.npu import _library
from qcc.npu._dtypes import (
    E8M0,
    FLOAT16,
    FLOAT32,
    FLOATS,
    HALVES,
    INT4,
    INT8,
    INT32,
    INT64,
    DType,
    TypeCode,
    dtype_argument,
)
from qcc.npu._errors import choose, invalid, refuse_given, unimplemented
from qcc.npu._expert_lists import Division, ExpertLists
from qcc.npu._library import Call
from qcc.npu._matmul import OUTPUTS, QUANTIZED, SCALES, weight_only_product
from qcc.npu._modes import product_for
from qcc.npu._operand import Given, Operand, operand_list
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result
from qcc.npu._product import Factors, Product
from qcc.npu._request import Request
from qcc.npu._views import Tensor, dense

_ACTIVATIONS = {0: "identity", 1: "relu", 2: "gelu_tanh", 4: "gelu_sigmoid", 5: "silu"}


def _expert_product(operands: dict[str, Operand], output: DType) -> tuple[Factors, Product]:
    factors = Factors(operands.pop("x"), operands.pop("weight").of_rank(2, 2))
    product = _group_product(factors, output, operands)
    refuse_given(f"for {factors.types} in this mode", **operands)
    return factors, product


def _group_product(factors: Factors, output: DType, given: dict[str, Operand]) -> Product:
    """Takes from `given` what the mode uses."""
    x, w, bias = factors.x, factors.w, given.pop("bias", None)
    if x.type in QUANTIZED and "scale" in given:
        scale, x_scale = given.pop("scale"), given.pop("per_token_scale", None)
        if w.type is INT4 and scale.type is INT64 and x.type in (INT8, INT4) and "offset" not in given:
            return _packed_int4(Request(factors, output, scale, x_scale, bias=bias))
        request = Request(factors, output, scale, x_scale, given.pop("offset", None), bias)
        if x_scale and x_scale.rank > 1 and (scale.type is E8M0 or x.type not in (INT8, INT4)):
            request.group_sizes = (1, 1, 32) if scale.type is E8M0 else (1, 128, 128)
        return product_for(request)
    if x.type in QUANTIZED and (x.type, w.type, output) != (INT8, INT8, INT32):
        raise invalid("scale", f"given for {x.type} x {w.type} to {output}", None)
    if x.type in FLOATS and output not in (x.type, FLOAT32):
        raise invalid("output_dtype", f"{x.type} or float32 for {x.type} input", output)
    bias = bias and bias.of_type(*((INT32,) if x.type is INT8 else (x.type, FLOAT32))).of_shape((factors.n,))
    if w.type is x.type:
        return Product("matmul", output, {"bias": bias, "Y": output.q})
    x.of_type(*HALVES, context=f" for a {w.type} weight")
    w.of_type(x.type, *QUANTIZED)
    if "antiquant_scale" not in given:
        raise invalid("antiquant_scale", f"given for a {w.type} weight", None)
    scale, offset = given.pop("antiquant_scale").of_type(x.type), given.pop("antiquant_offset", None)
    size = factors.k // scale.not_empty().shape[0] if scale.rank == 2 else 0
    if scale.rank == 2 and size * scale.shape[0] != factors.k:
        raise scale.bad_shape(f"(G, N) with a G that divides K = {factors.k}")
    return weight_only_product(factors, output, scale, offset and offset.of_type(x.type), bias, size)


def _packed_int4(request: Request) -> Product:
    """Multiplies by int4 with a packed scale for each column, or for each of its equal groups along K."""
    factors, scale, x_scale = request.factors, request.scale, request.x_scale
    m, n, k = factors.m, factors.n, factors.k
    if factors.x.type is INT4 and scale.rank == 1 and not x_scale and request.output is FLOAT16:
        return product_for(request)
    request.allow(*HALVES)
    groups = scale.not_empty().shape[0] if scale.rank == 2 else 1
    if not k or k % groups:
        raise scale.bad_shape(f"(N,), or (G, N) with a G that divides K = {k}")
    arguments = {
        "w_scale": scale.of_shape((n,), (groups, n)).reshaped(groups, n),
        "x_scale": x_scale and x_scale.of_type(FLOAT32).of_shape((m,), (m, 1)).vector(m),
        "GROUP": k // groups,
        "DECODE": "packed_scale",
        "Y": request.output.q,
    }
    if factors.x.type is INT8:
        arguments |= {"bias": request.need("bias", request.bias, FLOAT32).of_shape((n,)), "X_ZERO": 8}
    else:
        request.refuse(request.bias)
    return Product("group_scaled_matmul", request.output, arguments, {"x_scale": 1})


@operator("Tensor[]")
def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Sequence[Tensor] | None = None,
    scale: Sequence[Tensor] | None = None,
    offset: Sequence[Tensor] | None = None,
    antiquant_scale: Sequence[Tensor] | None = None,
    antiquant_offset: Sequence[Tensor] | None = None,
    per_token_scale: Sequence[Tensor] | None = None,
    group_list: Tensor | Sequence[int] | None = None,
    activation_input: Sequence[Tensor] | None = None,
    activation_quant_scale: Sequence[Tensor] | None = None,
    activation_quant_offset: Sequence[Tensor] | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: TypeCode = None,
    x_dtype: TypeCode = None,
    weight_dtype: TypeCode = None,
    scale_dtype: TypeCode = None,
    per_token_scale_dtype: TypeCode = None,
) -> Plan:
    """A product for each group, with its own weight and parameters. `tuning_config` changes no result."""
    refuse_given(
        "(upstream reserves it)",
        activation_input=operand_list("activation_input", activation_input, FLOATS) or None,
        activation_quant_scale=operand_list("activation_quant_scale", activation_quant_scale, FLOATS) or None,
        activation_quant_offset=operand_list("activation_quant_offset", activation_quant_offset, FLOATS)
        or None,
    )
    lists = ExpertLists(
        x=operand_list("x", x, (*FLOATS, *QUANTIZED), x_dtype, least=1),
        weight=operand_list("weight", weight, (*FLOATS, *QUANTIZED), weight_dtype, least=1),
        bias=operand_list("bias", bias, (INT32, *FLOATS)),
        scale=operand_list("scale", scale, SCALES, scale_dtype),
        offset=operand_list("offset", offset, FLOATS),
        antiquant_scale=operand_list("antiquant_scale", antiquant_scale, HALVES),
        antiquant_offset=operand_list("antiquant_offset", antiquant_offset, HALVES),
        per_token_scale=operand_list(
            "per_token_scale", per_token_scale, (FLOAT32, E8M0), per_token_scale_dtype
        ),
    )
    output = dtype_argument("output_dtype", output_dtype, OUTPUTS, lists.x[0].type)
    activation = _ACTIVATIONS[choose("act_type", act_type or 0, tuple(_ACTIVATIONS))]
    if act_type and output not in FLOATS:
        raise unimplemented(f"act_type={act_type} with {output} output")
    is_joined = choose("split_item", split_item or 0, (0, 1, 2, 3)) >= 2
    division = Division(lists, group_list, group_type, group_list_type)
    # Entries of stacked weights, with rows of one x, are alike.
    kinds = 1 if lists.is_stacked and len(lists.x) == 1 else lists.experts
    products = [_expert_product(lists.operands(expert), output) for expert in range(kinds)]
    factors, product = products[0]
    if is_joined or division.is_in_pairs:
        shapes = [(*each.batch, each.m, each.n) for each, _ in products]
        if any(shape[1:] != (factors.n,) for shape in shapes):
            raise invalid(
                "the groups' results", "matrices of one width, to be joined or listed in pairs", shapes
            )
    whole = Result((division.rows, factors.n), output)
    is_mixture = lists.is_stacked and kinds == 1 and not division.is_in_pairs
    if is_joined and is_mixture and factors.x.type is factors.w.type is INT8 and output in HALVES:
        return Plan([whole], _mixture(lists, division, product, factors.n, activation))
    writers = [_writer(*each, activation) for each in products]
    if is_joined:
        return Plan([whole], _joined(lists, division, writers, whole))
    return _apart(lists, division, writers, [each for each, _ in products], output)


def _mixture(
    lists: ExpertLists, division: Division, product: Product, n: int, activation: str
) -> Callable[[Given], Any]:
    """All groups in one call. `product` is that of any one expert."""
    firsts = {name: operands[0] for name, operands in lists.lists.items()}
    stacked = {}
    for name, source in (("w_scale", "scale"), ("inner_bias", "bias"), ("bias", "bias")):
        if product.arguments.get(name) is not None:
            rows = firsts[source].reshaped(lists.experts, firsts[source].shape[-1])
            stacked[name] = (
                rows
                if rows.shape[1] == n
                else rows.spread(lists.experts, n).viewed(dense, (lists.experts, n))
            )
    call = Call(
        "expert_matmul",
        x=firsts["x"],
        w=firsts["weight"],
        x_scale=firsts.get("per_token_scale"),
        **stacked,
        SCALE=product.arguments["SCALE"],
        F=activation,
        Y=product.output.q,
    )

    def run(given: Given) -> list[Tensor]:
        ends = np.array([group.stop for group in division.groups(given)], np.int64)
        return [call.run({name: given[name][0] for name in firsts}, ends=ends)]

    return run


_Writer = Callable[..., object]  # of a group's share of the arguments, and `out`


def _writer(factors: Factors, product: Product, activation: str) -> _Writer:
    if activation == "identity":
        return product.runner(factors)
    exact = replace(product, output=FLOAT32, arguments=product.arguments | {"Y": FLOAT32.q}).runner(factors)
    return lambda share, out: _library.find("elementwise")(
        exact(share), F=activation, Y=product.output.q, out=out
    )


def _joined(
    lists: ExpertLists, division: Division, writers: list[_Writer], whole: Result
) -> Callable[[Given], Any]:
    def run(given: Given) -> list[Tensor]:
        y = whole.empty(given["x"][0])
        for group in division.groups(given):
            if group.stop > group.start:
                writers[group.expert % len(writers)](
                    lists.share(given, group), out=y[group.start : group.stop]
                )
        return [y]

    return run


def _apart(
    lists: ExpertLists, division: Division, writers: list[_Writer], factors: list[Factors], output: DType
) -> Plan:
    def result(expert: int, rows: int | None) -> Result:
        own = factors[expert % len(factors)]
        return Result((rows, *own.x.shape[1:-1], own.n), output)

    def run(given: Given) -> list[Tensor]:
        results = []
        for group in division.groups(given):
            results.append(result(group.expert, group.stop - group.start).empty(given["x"][0]))
            if group.stop > group.start:
                writers[group.expert % len(writers)](lists.share(given, group), out=results[-1])
        return results

    if division.known:
        return Plan([result(group.expert, group.stop - group.start) for group in division.known], run)
    return Plan([result(expert, None) for expert in range(division.count)], run)
