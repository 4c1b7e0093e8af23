"""Products in groups: lists of them, or the rows of one x divided among experts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from qcc.npu import _library
from qcc.npu._dtypes import (
    BFLOAT16,
    E2M1,
    E8M0,
    FLOAT16,
    FLOAT32,
    FLOATS,
    FP8,
    HALVES,
    INT4,
    INT8,
    INT32,
    INT64,
    UINT8,
    DType,
    TypeCode,
    dtype_argument,
)
from qcc.npu._errors import choose, invalid, refuse_given, unimplemented
from qcc.npu._expert_lists import Division, ExpertLists
from qcc.npu._formats import untiled
from qcc.npu._grouped_along_k import split_along_k
from qcc.npu._groups import group_ends
from qcc.npu._matmul import ANTIQUANT_SCALES, OUTPUTS, QUANTIZED, SCALES, weight_only_product
from qcc.npu._modes import product_for
from qcc.npu._operand import Given, Operand, operand_list, packed_weight, reinterpreted
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks
from qcc.npu._product import Factors, Product, on_grouped_rows
from qcc.npu._request import Request
from qcc.npu._steps import step
from qcc.npu._views import Tensor, clear
from qcc.npu._weights import ProductCall

_ACTIVATIONS = {0: "identity", 1: "relu", 2: "gelu_tanh", 4: "gelu_sigmoid", 5: "silu"}


def _expert_product(operands: dict[str, Operand], output: DType) -> tuple[Factors, Product]:
    x, w = operands.pop("x"), operands.pop("weight").of_rank(2, 2)
    factors = Factors(x, w if x.type is FLOAT32 else packed_weight(w))
    product = _group_product(factors, output, operands)
    refuse_given(f"for {factors.types} in this mode", **operands)
    return factors, product


def _group_product(factors: Factors, output: DType, given: dict[str, Operand]) -> Product:
    """Takes from `given` what the mode uses."""
    x, w, bias = factors.x, factors.w, given.pop("bias", None)
    if x.type in QUANTIZED and "scale" in given:
        scale, x_scale = given.pop("scale"), given.pop("per_token_scale", None)
        if w.type is INT4 and scale.type is INT64 and x.type in (INT8, INT4):
            if "offset" in given:
                raise unimplemented("offset in npu_grouped_matmul with packed scales of an int4 weight")
            return _packed_int4(Request(factors, output, scale, x_scale, bias=bias))
        request = Request(factors, output, scale, x_scale, given.pop("offset", None), bias)
        if x_scale and x_scale.rank > 1 and (scale.type is E8M0 or x.type not in (INT8, INT4)):
            request.group_sizes = (1, 1, 32) if scale.type is E8M0 else (1, 128, 128)
        return product_for(request)
    if x.type in FP8 and w.type is E2M1 and "antiquant_scale" in given:
        scale = given.pop("antiquant_scale").of_type(UINT8, E8M0).read_as(E8M0)
        return _fp8_by_mxfp4(Request(factors, output, scale, given.pop("per_token_scale", None), bias=bias))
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
    scale, offset = given.pop("antiquant_scale"), given.pop("antiquant_offset", None)
    size = factors.k // scale.not_empty().shape[0] if scale.rank == 2 else 0
    if scale.rank == 2 and size * scale.shape[0] != factors.k:
        raise scale.bad_shape(f"(G, N) with a G that divides K = {factors.k}")
    return weight_only_product(factors, output, scale, offset, bias, size)


def _fp8_by_mxfp4(request: Request) -> Product:
    """Takes the scales in pairs, or in the older form (M, K / 32) and (K / 32, N)."""
    request.allow(*HALVES)
    if request.scale.rank != 2:
        return product_for(replace(request, group_sizes=(1, 1, 32)))
    m, n, count = request.factors.m, request.factors.n, blocks(request.factors.k, 32)
    arguments = {
        "x_scale": request.need("per_token_scale", request.x_scale, E8M0).of_shape((m, count)),
        "w_scale": request.scale.of_shape((count, n)),
        "bias": request.bias_rows(request.output),
        "Y": request.output.q,
    }
    return Product("flat_mx_matmul", request.output, arguments)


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
        "S": INT64.q,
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
    """Multiplies each group by its own weight, with its own parameters. Rows in no group give zeros."""
    # Scripts match upstream's words.
    if group_type is None and not isinstance(group_list, list | tuple):
        raise RuntimeError("Requires manual passing group_type: -1 for no groups, 0 along M or 2 along K")
    if group_type not in (None, -1, 0, 2):
        raise invalid("The group type", "-1, 0 or 2", repr(group_type))
    refuse_given(
        "(upstream reserves it)",
        activation_input=operand_list("activation_input", activation_input, FLOATS) or None,
        activation_quant_scale=operand_list("activation_quant_scale", activation_quant_scale, FLOATS) or None,
        activation_quant_offset=operand_list("activation_quant_offset", activation_quant_offset, FLOATS)
        or None,
    )
    operands = dict(
        x=operand_list("x", x, (*FLOATS, *QUANTIZED), x_dtype, least=1),
        weight=operand_list("weight", weight, (*FLOATS, *QUANTIZED), weight_dtype, least=1),
        bias=operand_list("bias", bias, (INT32, *FLOATS)),
        scale=operand_list("scale", scale, SCALES, scale_dtype),
        offset=operand_list("offset", offset, FLOATS),
        antiquant_scale=operand_list("antiquant_scale", antiquant_scale, ANTIQUANT_SCALES),
        antiquant_offset=operand_list("antiquant_offset", antiquant_offset, HALVES),
        per_token_scale=operand_list(
            "per_token_scale", per_token_scale, (FLOAT32, E8M0), per_token_scale_dtype
        ),
    )
    output = dtype_argument("output_dtype", output_dtype, OUTPUTS, operands["x"][0].type)
    activation = _ACTIVATIONS[choose("act_type", act_type or 0, tuple(_ACTIVATIONS))]
    if act_type and output not in FLOATS:
        raise unimplemented(f"act_type={act_type} with {output} output")
    is_joined = choose("split_item", split_item or 0, (0, 1, 2, 3)) >= 2
    if group_type == 2:
        if act_type or not is_joined:
            raise unimplemented("group_type=2 with an activation, or with a result for each group")
        return split_along_k(operands, group_list, group_list_type, output)
    lists = ExpertLists(**operands)
    division = Division(lists, group_list, group_type, group_list_type)
    if not is_joined and group_list is not None and (len(x), len(weight)) != (1, division.count):
        rule = f"1 and {division.count} for a result for each group of group_list"
        raise invalid("the lengths of x and weight", rule, f"{len(x)} and {len(weight)}")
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
    is_mixture = is_joined and lists.is_stacked and kinds == 1 and not division.is_in_pairs
    if is_mixture and not division.known and factors.x.type is factors.w.type is INT8 and output in HALVES:
        ends = group_ends(Operand("group_list", group_list, (INT64,)), factors.m, bool(group_list_type), True)
        return Plan([whole], _mixture(lists, ends, product, whole, activation))
    writers = [_writer(*each, activation) for each in products]
    if is_joined:
        return Plan([whole], _joined(lists, division, writers, whole))
    return _apart(lists, division, writers, [each for each, _ in products], output)


def grouped_in_float32(ends: Operand, codes: dict[str, TypeCode], **operands: Operand | None) -> Any:
    """Gives a step for the quantized products of stacked weights, before they are rounded to 16 bits."""
    given = {name: operand for name, operand in operands.items() if operand}
    if given["weight"].rank == 5:
        given["weight"] = untiled(reinterpreted("w", given["weight"], QUANTIZED, "w_dtype", codes["weight"]))
    types = {
        "x": QUANTIZED,
        "weight": QUANTIZED,
        "scale": SCALES,
        "per_token_scale": (FLOAT32, E8M0),
        "bias": FLOATS,
    }
    lists = ExpertLists(
        **{name: operand_list(name, [given[name]], types[name], codes.get(name)) for name in given}
    )
    factors, product = _expert_product(lists.operands(0), BFLOAT16)
    whole, writer = Result((factors.m, factors.n), FLOAT32), _unrounded(product).runner(factors)
    run = _joined(lists, Division(lists, ends, 0, 0), [writer], whole)
    readers = {name: operand.reader() for name, operand in given.items()}

    def run_on_lists(given: Given) -> Tensor:
        return run(
            {name: [read(given)] for name, read in readers.items()} | {"group_list": ends.source(given)}
        )[0]

    return step(run_on_lists, whole)


def _unrounded(product: Product) -> Product:
    return replace(product, output=FLOAT32, arguments=product.arguments | {"Y": FLOAT32.q})


def _mixture(
    lists: ExpertLists, ends: Operand, product: Product, whole: Result, activation: str
) -> Callable[[Given], Any]:
    """Runs all groups in one call. `product` is that of any one expert."""
    firsts = {name: operands[0].first_listed() for name, operands in lists.lists.items()}
    stacked, n = {}, whole.shape[1]
    for name, source in (("w_scale", "scale"), ("inner_bias", "bias"), ("bias", "bias")):
        if product.arguments.get(name) is not None:
            rows = firsts[source].reshaped(lists.experts, firsts[source].shape[-1])
            stacked[name] = rows if rows.shape[1] == n else rows.spread(lists.experts, n).dense()
    call = ProductCall(
        "expert_matmul",
        x=firsts["x"],
        w=firsts["weight"],
        ends=ends,
        x_scale=firsts.get("per_token_scale"),
        **stacked,
        **{name: product.arguments[name] for name in ("SCALE", "S", "Y")},
        X=INT8.q,
        I=INT64.q,
        F=activation,
    )
    run = on_grouped_rows(call, whole)
    return lambda given: [run(given)]


_Writer = Callable[..., object]  # of a group's share of the arguments, and `out`


def _writer(factors: Factors, product: Product, activation: str) -> _Writer:
    if activation == "identity":
        return product.runner(factors)
    exact = _unrounded(product).runner(factors)
    return lambda share, out: _library.find("elementwise")(
        exact(share), F=activation, Y=product.output.q, out=out
    )


def _joined(
    lists: ExpertLists, division: Division, writers: list[_Writer], whole: Result
) -> Callable[[Given], Any]:
    def run(given: Given) -> list[Tensor]:
        y, groups = whole.empty(given["x"][0]), division.groups(given)
        for group in groups:
            if group.stop > group.start:
                writers[group.expert % len(writers)](
                    lists.share(given, group), out=y[group.start : group.stop]
                )
        clear(y[groups[-1].stop :])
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
