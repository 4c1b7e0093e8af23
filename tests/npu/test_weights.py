"""A weight that stays the same is bound. That must show only in the time."""

import gc
import itertools
import weakref

import pytest
import torch

from qcc import npu
from qcc.npu import _weights

pytestmark = pytest.mark.usefixtures("compiled")


class Layer:
    def __init__(self):
        torch.manual_seed(0)
        self.x = torch.randint(-9, 9, (3, 256), dtype=torch.int8)
        self.w, self.scale = torch.randint(-9, 9, (256, 256), dtype=torch.int8), torch.rand(256)

    def check(self, calls=1):
        for _ in range(calls):
            y = npu.npu_quant_matmul(self.x, self.w, self.scale, output_dtype=torch.bfloat16)
            assert torch.equal(y, (self.x.float() @ self.w.float() * self.scale).bfloat16())

    def bindings(self):
        histories = _weights._histories.get(self.w.untyped_storage(), {})
        return [history.bound for history in histories.values() if history.bound]


CHANGES = {
    "in place": lambda layer: layer.w.neg_(),
    "through data": lambda layer: layer.w.data[3].fill_(7),
    "through NumPy": lambda layer: layer.w.numpy().fill(2),
    "by an operator": lambda layer: npu.npu_scatter_nd_update_(
        layer.w, torch.tensor([[0], [1], [2]]), layer.x
    ),
    "new data": lambda layer: setattr(layer.w, "data", layer.w.flip(0)),
    "the scale": lambda layer: layer.scale.data.mul_(2),
    "another scale": lambda layer: setattr(layer, "scale", layer.scale * 2),
}


def test_a_changed_weight_is_never_stale():
    for mode, (name, change) in itertools.product([torch.no_grad, torch.inference_mode], CHANGES.items()):
        with mode():
            layer = Layer()
            layer.check(3)
            assert [set(fixed) for fixed, _ in layer.bindings()] == [{"w", "w_scale"}]
            change(layer)
            layer.check(4)
            assert bool(layer.bindings()) == (name != "through NumPy")


def test_memory_that_others_can_write_is_read_at_each_call():
    layer = Layer()
    array = layer.w.numpy()
    layer.check(3)
    array[:] = 1
    layer.check()


def test_a_binding_serves_any_rows_and_dies_with_its_weight():
    layer = Layer()
    layer.check(2)
    op = weakref.ref(layer.bindings()[0][1])
    layer.x = layer.x[:2]
    layer.check()
    assert [bound for _, bound in layer.bindings()] == [op()]
    del layer
    gc.collect()
    assert op() is None


def test_a_weight_that_keeps_changing_is_seldom_bound():
    layer, bindings = Layer(), 0
    for _ in range(10):
        layer.w.neg_()
        layer.check(3)
        bindings += len(layer.bindings())
    assert bindings == 2


def test_int4_experts_that_share_a_storage_are_each_bound():
    torch.manual_seed(0)
    values, x = (
        torch.randint(-8, 8, (2, 512, 256), dtype=torch.int32),
        torch.randint(-2, 2, (2, 512)).bfloat16(),
    )
    w, scale = npu.npu_convert_weight_to_int4pack(values), torch.ones(2, 256).bfloat16()
    options = {
        "antiquant_scale": [scale],
        "group_list": torch.tensor([1, 2]),
        "group_type": 0,
        "split_item": 2,
    }
    for factor, bound in ((1, 0), (1, 2), (1, 2), (0, 0)):
        (y,) = npu.npu_grouped_matmul([x], [w if factor else w.zero_()], **options)
        assert torch.equal(y, (factor * x.float()[:, None] @ values.float())[:, 0].bfloat16())
        assert sum(bool(each.bound) for each in _weights._histories[w.untyped_storage()].values()) == bound
