"""`npu_grouped_matmul` with groups along K, which gives the gradients of experts' weights."""

from qcc.npu import _library
from qcc.npu._dtypes import E8M0, FLOAT32, FLOATS, FP8, INT64, DType
from qcc.npu._errors import choose, invalid, refuse_given, unimplemented
from qcc.npu._groups import group_ends
from qcc.npu._operand import Given, Operand
from qcc.npu._plan import Plan, Result, blocks
from qcc.npu._views import Tensor


def split_along_k(
    lists: dict[str, list[Operand]], group_list: Tensor, list_type: object, output: DType
) -> Plan:
    """Plans `x[:, group] @ weight[group]` for each group, as (E, M, N)."""
    if any(len(operands) > 1 for operands in lists.values()):
        raise unimplemented("group_type=2 with a tensor for each group")
    operands = {name: operands[0].first_listed() for name, operands in lists.items() if operands}
    x, w = operands.pop("x").of_rank(2, 2), operands.pop("weight").of_rank(2, 2)
    (m, k), n = x.shape, w.shape[1]
    w.of_shape((k, n))
    counts = choose("group_list_type", list_type or 0, (0, 1), " with group_type=2") == 1
    ends = group_ends(Operand("group_list", group_list, (INT64,)), k, counts, may_end_early=True)
    result, scales = Result((ends.shape[0], m, n), output), []
    if x.type in FLOATS:
        w.of_type(x.type)
        choose("output_dtype", output.name, (x.type.name, FLOAT32.name), f" for {x.type} input")
    elif x.type in FP8 and "scale" in operands and operands["scale"].type is E8M0:
        w.of_type(*FP8)
        choose("output_dtype", output.name, [each.name for each in FLOATS], " for MX")
        if "per_token_scale" not in operands:
            raise invalid("per_token_scale", "given for MX", None)
        pairs = k // 64 + ends.shape[0]
        x_scale = operands.pop("per_token_scale").of_type(E8M0).of_shape((m, pairs, 2))
        scales = [x_scale.reader(), operands.pop("scale").of_shape((pairs, n, 2)).reader()]
    else:
        raise unimplemented(f"group_type=2 for {x.type} without MX scales")
    refuse_given("with group_type=2", **operands)
    read_x, read_w = x.reader(), w.reader()

    def run(given: Given) -> list[Tensor]:
        left, right, stops = read_x(given), read_w(given), ends.source(given).tolist()
        y, op = result.empty(left), _library.find("paired_mx_matmul" if scales else "matmul")
        for group, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
            # Each group before this one has a spare pair of scales, for a partial block.
            own = slice(start // 64 + group, start // 64 + group + blocks(stop - start, 64))
            own_scales = (scales[0](given)[:, own], scales[1](given)[own]) if scales else ()
            op(left[:, start:stop], right[start:stop], *own_scales, Y=output.q, out=y[group])
        return [y]

    return Plan([result], run)
