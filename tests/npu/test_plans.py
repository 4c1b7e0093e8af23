"""A call like an earlier one skips the rules. That must never show."""

import copy
import weakref

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from qcc import npu
from qcc.npu import _definition, _operand
from tests.npu import reference as ref
from tests.npu.calls import CALLS
from tests.npu.data import (
    BF16,
    F16,
    assert_same,
    assert_same_tensors,
    column_major,
    in_torch,
    integers,
    normal,
    to_torch,
)
from tests.npu.reference import f32


def test_new_values_strides_and_spellings_are_seen(rng):
    w, scale = integers(rng, (16, 16)), normal(rng, 1)
    for x, weight in ((w, w), (integers(rng, (16, 16)), w), (w, column_major(w)), (w[::-1], w.T)):
        scale *= 3
        expected = (f32(ref.matmul(x, weight)) * scale).astype(BF16)
        assert_same(npu.npu_quant_matmul(x, weight, scale, output_dtype=BF16), expected)
        assert_same(npu.npu_quant_matmul(x2=weight, x1=x, scale=scale, output_dtype=BF16), expected)
        assert_same(npu.npu_quant_matmul(x1=x, x2=weight, scale=scale, output_dtype=BF16), expected)


def test_new_options_are_seen(rng):
    x = normal(rng, (2, 8), F16)
    for bound in (0.0, 900.0, np.float32(2000), np.float32(4000)):
        assert_same(
            npu.npu_dynamic_block_quant(x, min_scale=bound), ref.block_quant(x, "int8", 1, 128, bound)
        )


@pytest.mark.parametrize("kind", [np.asarray, to_torch])
def test_a_repeated_call_is_refused_in_the_same_words(kind):
    arguments = {name: kind(value) for name, value in copy.deepcopy(CALLS["npu_quant_scatter_"]).items()}
    npu.npu_quant_scatter_(**arguments, axis=1)
    arguments["self"][...] = 0
    with pytest.raises(RuntimeError, match="axis must be an integer"):
        npu.npu_quant_scatter_(**arguments, axis=1.0)
    arguments["indices"][1] = 4
    with pytest.raises(RuntimeError, match=r"position in indices\[1\] must be in 0..3"):
        npu.npu_quant_scatter_(**arguments, axis=1)
    assert not arguments["self"].any()


def test_a_list_may_change_between_calls():
    arguments = copy.deepcopy(CALLS["npu_add_quant_matmul_"])
    npu.npu_add_quant_matmul_(**arguments)
    arguments["group_sizes"][2] = 64
    with pytest.raises(RuntimeError, match="group_sizes must be"):
        npu.npu_add_quant_matmul_(**arguments)


@pytest.mark.usefixtures("compiled")
def test_tensors_elsewhere_are_refused():
    x = torch.ones(2, 8, dtype=torch.float16)
    npu.npu_dynamic_quant(x, smooth_scales=x[0])
    with pytest.raises(RuntimeError, match=r"input must be a dense tensor on the CPU, but got .* on meta"):
        npu.npu_dynamic_quant(x.to("meta"), smooth_scales=x[0])
    with pytest.raises(RuntimeError, match=r"input must be a dense tensor on the CPU, but got .*sparse"):
        npu.npu_dynamic_quant(x.to_sparse(), smooth_scales=x[0])


def test_a_group_list_is_read_at_each_call(rng):
    x, w, ends = normal(rng, (2, 32), F16), list(normal(rng, (2, 32, 8), F16)), np.int64([1, 2])
    for ends[0] in (1, 0, 2):
        parts = ref.matmul(x[: ends[0]], w[0]), ref.matmul(x[ends[0] :], w[1])
        assert_same(
            npu.npu_grouped_matmul([x], w, group_list=ends, group_type=0),
            [part.astype(F16) for part in parts],
        )
    ends[0] = 3
    with pytest.raises(RuntimeError, match="never fall"):
        npu.npu_grouped_matmul([x], w, group_list=ends, group_type=0)


@pytest.mark.parametrize("name", CALLS)
def test_no_tensor_is_kept_and_no_rule_runs_again(name, monkeypatch):
    operator, first = getattr(npu, name), in_torch(CALLS[name])
    monkeypatch.setattr(_definition.DEFINITIONS[name], "_plans", {})
    expected = copy.deepcopy(operator(**first))
    tensors = [weakref.ref(leaf) for leaf in tree_leaves(first) if torch.is_tensor(leaf)]
    del first
    assert [tensor() for tensor in tensors] == [None] * len(tensors)
    monkeypatch.setattr(_operand.Operand, "__init__", None)
    assert_same_tensors(operator(**in_torch(CALLS[name])), expected)
