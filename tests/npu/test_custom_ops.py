"""The operators as torch's compiler sees them."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._pytree import tree_leaves, tree_map_only

import qcc.npu.torch_ops  # noqa: F401
from qcc import npu
from tests.npu.calls import CALLS
from tests.npu.data import F16, assert_same_tensors, in_torch, integers, normal, positive, to_torch


def run_all(calls):
    return {name: getattr(npu, name)(**arguments) for name, arguments in calls.items()}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    # Torch's check of the schema cannot compare float8 tensors, so they go as bytes.
    arguments = dict(CALLS[name])
    if "add_quant_matmul" in name:
        for x in ("x1", "x2"):
            arguments |= {x: arguments[x].view(np.uint8), f"{x}_dtype": npu.float8_e4m3fn}
    # The test below traces them all at once, which is quicker.
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(
        getattr(torch.ops.qcc_npu, name).default, (), in_torch(arguments), test_utils=checks
    )


def test_all_operators_compile_into_one_graph():
    eager, compiled = in_torch(CALLS), in_torch(CALLS)
    results = torch.compile(run_all, fullgraph=True, backend="aot_eager")(compiled)
    assert_same_tensors((results, compiled), (run_all(eager), eager))
    assert results["scatter_update_"] is compiled["scatter_update_"]["data"]


def test_meta_tensors_give_shapes_and_errors():
    expected = run_all(in_torch(CALLS))
    on_meta = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), in_torch(CALLS))
    for result, wanted in zip(tree_leaves(run_all(on_meta)), tree_leaves(expected), strict=True):
        if torch.is_tensor(wanted):
            assert (result.shape, result.dtype, result.is_meta) == (wanted.shape, wanted.dtype, True)
    with pytest.raises(RuntimeError, match="quant_mode must be"):
        npu.npu_dynamic_quant(**on_meta["npu_dynamic_quant"], quant_mode="perrow")


class Block(torch.nn.Module):
    def __init__(self, rng):
        super().__init__()
        with pytest.warns(FutureWarning):
            self.linear = npu.contrib.module.LinearA8W8Quant(16, 8, bias=False, output_dtype=torch.bfloat16)
        self.linear.weight.data = to_torch(integers(rng, (8, 16)))
        self.linear.scale.data = to_torch(positive(rng, 8))
        self.smooth = torch.nn.Parameter(torch.ones(16))

    def forward(self, x, cache, position):
        q, _ = npu.npu_dynamic_quant(x, smooth_scales=self.smooth, dst_type=torch.int8)
        y = self.linear(q)
        return npu.scatter_update_(cache, position, y[:, None], 1) + 1


def block_inputs(rng, rows):
    return to_torch(normal(rng, (rows, 16), F16)), torch.zeros(rows, 4, 8).bfloat16(), torch.arange(rows) % 4


def test_one_graph_serves_any_number_of_rows_and_any_weights(rng):
    block, counter = Block(rng), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=counter)
    for rows in (3, 5, 21):
        x, cache, position = block_inputs(rng, rows)
        other = cache.clone()
        assert_same_tensors((compiled(x, cache, position), cache), (block(x, other, position), other))
        block.linear.weight.data = to_torch(integers(rng, (8, 16)))
    assert counter.frame_count == 1
    with pytest.raises(RuntimeError, match="position in indices"):
        compiled(x, cache, position + 1)


def test_export(rng):
    block, (x, cache, position) = Block(rng), block_inputs(rng, 3)
    program = torch.export.export(block, (x, cache.clone(), position))
    assert_same_tensors(program.module()(x, cache.clone(), position), block(x, cache, position))


@pytest.mark.parametrize("listed", [torch.tensor, list])
def test_a_result_for_each_group(listed):
    arguments = in_torch(CALLS["npu_grouped_matmul"]) | {"split_item": 0}
    arguments["weight"] = list(arguments["weight"][0])
    compiled = torch.compile(npu.npu_grouped_matmul, fullgraph=True, backend="aot_eager")
    for ends in ([1, 2], [0, 2]):
        arguments["group_list"] = listed(ends)
        assert_same_tensors(compiled(**arguments), npu.npu_grouped_matmul(**arguments))


def test_one_graph_routes_and_attends_for_any_number_of_tokens():
    def step(x, gamma, lengths):
        y = npu.npu_rms_norm(x, gamma)[0]
        gates, experts, _ = npu.npu_moe_gating_top_k_softmax(y, k=2)
        rows, places, _, _ = npu.npu_moe_init_routing_v2(y, experts, active_num=2 * len(x), expert_num=16)
        y = npu.npu_moe_token_unpermute(npu.npu_swiglu(rows), places, gates)[:, None]
        options = {"actual_seq_lengths": lengths, "actual_seq_lengths_kv": lengths, "input_layout": "TND"}
        return npu.npu_fused_infer_attention_score(y, y, y, **options)[0]

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=counter)
    for lengths in ([2, 5], [4, 7], [3, 21]):
        arguments = torch.randn(lengths[1], 16).half(), torch.ones(16).half(), lengths
        assert_same_tensors(compiled(*arguments), step(*arguments))
    assert counter.frame_count == 1
