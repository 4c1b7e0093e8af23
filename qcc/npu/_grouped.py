"""Products in groups: lists of them, or the rows of one x divided among experts."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcc.npu._dtypes import (
    E8M0,
    FLOAT32,
    FLOATS,
    HALVES,
    INT4,
    INT8,
    INT32,
    DType,
    dtype_argument,
)
from qcc.npu._errors import choose, invalid, refuse_given, unimplemented
from qcc.npu._groups import ends_array, expert_spans
from qcc.npu._library import run
from qcc.npu._matmul import OUTPUTS, QUANTIZED, SCALES, weight_only_product
from qcc.npu._modes import plan
from qcc.npu._operand import Operand, operand_list
from qcc.npu._product import Factors, Product
from qcc.npu._request import Request
from qcc.npu._views import Array, Tensor

Tensors = Sequence[Tensor] | None

_ACTIVATIONS = {0: "identity", 1: "relu", 2: "gelu_tanh", 4: "gelu_sigmoid", 5: "silu"}


@dataclass(frozen=True)
class _Group:
    expert: int
    source: int  # which of the tensors in x
    start: int
    stop: int


class _Arguments:
    """The lists that `npu_grouped_matmul` takes, and each group's share of them."""

    def __init__(self, x: list[Operand], weight: list[Operand], **lists: list[Operand]) -> None:
        self.x, self.weight, self.lists = x, weight, lists
        self.is_stacked = len(weight) == 1 and weight[0].rank == 3
        self.experts = weight[0].shape[0] if self.is_stacked else len(weight)
        for name, operands in lists.items():
            count = len(x if name == "per_token_scale" else weight)
            if operands and len(operands) != count:
                raise invalid(f"the length of {name}", str(count), len(operands))
            if (
                operands
                and self.is_stacked
                and name != "per_token_scale"
                and operands[0].shape[:1] != (self.experts,)
            ):
                raise operands[0].bad_shape(f"({self.experts}, ...), an entry for each expert")

    def _of_expert(self, operands: list[Operand], expert: int) -> Operand:
        return operands[0].entry(expert) if self.is_stacked else operands[expert]

    def product(self, group: _Group, output: DType) -> tuple[Factors, Product]:
        x = self.x[group.source]
        factors = Factors(
            x.rows(group.start, group.stop), self._of_expert(self.weight, group.expert).of_rank(2, 2)
        )
        given = {
            name: self._of_expert(operands, group.expert)
            for name, operands in self.lists.items()
            if operands and name != "per_token_scale"
        }
        if self.lists["per_token_scale"]:
            x_scale = self.lists["per_token_scale"][group.source]
            if x_scale.shape[:1] != x.shape[:1]:
                raise x_scale.bad_shape(f"({x.shape[0]}, ...), an entry for each row of x")
            given["per_token_scale"] = x_scale.rows(group.start, group.stop)
        product = _group_product(factors, output, given)
        refuse_given(f"for {x.type} x {factors.w.type} in this mode", **given)
        return factors, product


def _group_product(factors: Factors, output: DType, given: dict[str, Operand]) -> Product:
    """Takes from `given` what the mode uses."""
    x, w, bias = factors.x, factors.w, given.pop("bias", None)
    if x.type in QUANTIZED and "scale" in given:
        scale, x_scale = given.pop("scale"), given.pop("per_token_scale", None)
        request = Request(factors, output, scale, x_scale, given.pop("offset", None), bias)
        if x_scale and x_scale.rank > 1 and (scale.type is E8M0 or x.type not in (INT8, INT4)):
            request.group_sizes = (1, 1, 32) if scale.type is E8M0 else (1, 128, 128)
        return plan(request)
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


def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Tensors = None,
    scale: Tensors = None,
    offset: Tensors = None,
    antiquant_scale: Tensors = None,
    antiquant_offset: Tensors = None,
    per_token_scale: Tensors = None,
    group_list: Tensor | Sequence[int] | None = None,
    activation_input: Tensors = None,
    activation_quant_scale: Tensors = None,
    activation_quant_offset: Tensors = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: object = None,
    x_dtype: object = None,
    weight_dtype: object = None,
    scale_dtype: object = None,
    per_token_scale_dtype: object = None,
) -> list[Tensor]:
    """A product for each group, with its own weight and parameters. `tuning_config` changes no result."""
    refuse_given(
        "(upstream reserves it)",
        activation_input=operand_list("activation_input", activation_input, FLOATS) or None,
        activation_quant_scale=operand_list("activation_quant_scale", activation_quant_scale, FLOATS) or None,
        activation_quant_offset=operand_list("activation_quant_offset", activation_quant_offset, FLOATS)
        or None,
    )
    arguments = _Arguments(
        operand_list("x", x, (*FLOATS, *QUANTIZED), x_dtype, least=1),
        operand_list("weight", weight, (*FLOATS, *QUANTIZED), weight_dtype, least=1),
        bias=operand_list("bias", bias, (INT32, *FLOATS)),
        scale=operand_list("scale", scale, SCALES, scale_dtype),
        offset=operand_list("offset", offset, FLOATS),
        antiquant_scale=operand_list("antiquant_scale", antiquant_scale, HALVES),
        antiquant_offset=operand_list("antiquant_offset", antiquant_offset, HALVES),
        per_token_scale=operand_list(
            "per_token_scale", per_token_scale, (FLOAT32, E8M0), per_token_scale_dtype
        ),
    )
    first = arguments.x[0]
    output = dtype_argument("output_dtype", output_dtype, OUTPUTS, first.type)
    activation = _ACTIVATIONS[choose("act_type", act_type or 0, tuple(_ACTIVATIONS))]
    if act_type and output not in FLOATS:
        raise unimplemented(f"act_type={act_type} with {output} output")
    is_joined = choose("split_item", split_item or 0, (0, 1, 2, 3)) >= 2
    groups = _groups(arguments, group_list, group_type, group_list_type)
    if _is_mixture(arguments, groups, output):
        y = _mixture(arguments, groups, output, activation)
        results = [y] if is_joined else [y[group.start : group.stop] for group in groups]
    else:
        results = _one_by_one(arguments, groups, output, activation, is_joined)
    return [first.result(y) for y in results]


def _groups(arguments: _Arguments, group_list: object, group_type: object, list_type: object) -> list[_Group]:
    if choose("group_type", group_type, (None, -1, 0, 2)) == 2:
        raise unimplemented("group_type=2, which splits K; it has -1 and 0")
    kind = choose("group_list_type", list_type or 0, (0, 1, 2))
    x, experts = arguments.x, arguments.experts
    if group_type == -1:
        refuse_given("with group_type=-1", group_list=group_list)
    if group_list is None or len(x) > 1:
        if len(x) != experts:
            raise invalid(
                "x", f"a tensor for each of the {experts} weights, or one with a group_list", len(x)
            )
        groups = [_Group(i, i, 0, operand.of_rank(2, 6).shape[0]) for i, operand in enumerate(x)]
        lengths = [group.stop for group in groups]
        if group_list is not None:
            listed = [end - start for _, start, end in expert_spans(group_list, kind, experts, sum(lengths))]
            if listed != lengths:
                raise invalid("group_list", f"groups of {lengths} rows, as in x", listed)
        return groups
    spans = expert_spans(group_list, kind, experts, x[0].of_rank(2, 2).shape[0])
    return [_Group(expert, 0, start, end) for expert, start, end in spans]


def _is_mixture(arguments: _Arguments, groups: list[_Group], output: DType) -> bool:
    """Whether `expert_matmul` does all groups in one call."""
    (x, *others), w = arguments.x, arguments.weight[0]
    return (
        arguments.is_stacked
        and not others
        and (x.rank, x.type, w.type) == (2, INT8, INT8)
        and output in HALVES
        and [group.expert for group in groups] == list(range(arguments.experts))
    )


def _mixture(arguments: _Arguments, groups: list[_Group], output: DType, activation: str) -> Array:
    # All experts have the first one's types and shapes, so its product has the rules for all.
    factors, product = arguments.product(groups[0], output)
    shape = arguments.experts, factors.n
    stacked = {}
    for name, source in (("w_scale", "scale"), ("inner_bias", "bias"), ("bias", "bias")):
        if product.arguments.get(name) is not None:
            array = arguments.lists[source][0].array
            stacked[name] = np.broadcast_to(array.reshape(len(array), array[0].size), shape)
    x_scale = arguments.lists["per_token_scale"]
    y: Array = run(
        "expert_matmul",
        arguments.x[0],
        arguments.weight[0],
        ends_array([group.stop for group in groups]),
        x_scale=x_scale[0] if x_scale else None,
        SCALE=product.arguments["SCALE"],
        F=activation,
        Y=output.q,
        **stacked,
    )
    return y


def _one_by_one(
    arguments: _Arguments, groups: list[_Group], output: DType, activation: str, is_joined: bool
) -> list[Array]:
    if is_joined and arguments.is_stacked and len(arguments.x) == 1:
        # Most experts may have no rows, and any one of them has the rules for all.
        groups = [group for group in groups if group.stop > group.start] or groups[:1]
    calls = [arguments.product(group, output) for group in groups]
    shapes = [(*factors.batch, factors.m, factors.n) for factors, _ in calls]
    if not is_joined:
        results = parts = [np.empty(shape, output.storage) for shape in shapes]
    elif any(shape[1:] != shapes[0][-1:] for shape in shapes):
        raise invalid("the groups' results", "matrices of one width, for split_item 2 and 3", shapes)
    else:
        ends = list(itertools.accumulate(shape[0] for shape in shapes))
        results = [np.empty((ends[-1], shapes[0][1]), output.storage)]
        parts = np.split(results[0], ends[:-1])
    for (factors, product), y in zip(calls, parts, strict=True):
        if y.size and activation == "identity":
            product.compute_into(y, factors)
        elif y.size:
            exact = replace(product, output=FLOAT32, arguments=product.arguments | {"Y": FLOAT32.q})
            run("elementwise", exact.compute(factors), F=activation, Y=output.q, out=y)
    return results
