"""A weight that stays the same is bound. That must show only in the time."""

import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from qcc import npu
from qcc.npu import _weights, torch_ops

pytestmark = pytest.mark.usefixtures("compiled")


class Layer:
    def __init__(self, product=npu.npu_quant_matmul):
        torch.manual_seed(0)
        self.product = product
        self.x = torch.randint(-9, 9, (3, 256), dtype=torch.int8)
        self.w, self.scale = torch.randint(-9, 9, (256, 256), dtype=torch.int8), torch.rand(256)

    def check(self, calls=1):
        for _ in range(calls):
            y = self.product(self.x, self.w, self.scale, output_dtype=npu.bfloat16)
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
    "as an out": lambda layer: torch.neg(layer.w.clone(), out=layer.w),
    "set": lambda layer: layer.w.set_(layer.w.flip(1)),
    "transposed in place": lambda layer: layer.w.t_(),
    "through its storage": lambda layer: layer.w.untyped_storage().fill_(3),
    "through DLPack": lambda layer: torch.from_dlpack(layer.w).fill_(5),
    "by another thread": lambda layer: (
        ThreadPoolExecutor().submit(torch.inference_mode()(layer.w.zero_)).result()
    ),
}
EXPORTS = {
    "itself": torch.from_dlpack,
    "detached": lambda tensor: torch.from_dlpack(tensor.detach()),
    "a slice": lambda tensor: torch.from_dlpack(tensor[3:9]),
    "a capsule": lambda tensor: torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor.data)),
}


def through_the_dispatcher(*args, **kwargs):
    return torch_ops._call("npu_quant_matmul", args, kwargs)


def test_a_changed_weight_is_never_stale():
    for mode, (name, change) in itertools.product([torch.no_grad, torch.inference_mode], CHANGES.items()):
        with mode():
            layer = Layer()
            layer.check(3)
            assert [set(bound.fixed) for bound in layer.bindings()] == [{"w", "w_scale"}]
            change(layer)
            layer.check(4)
            assert bool(layer.bindings()) == (name != "through NumPy")


def test_memory_that_others_can_write_is_read_at_each_call():
    layer = Layer()
    array = layer.w.numpy()
    layer.check(3)
    array[:] = 1
    layer.check()


def test_an_export_is_read_at_each_call_while_it_lives():
    cases = [(torch.no_grad, npu.npu_quant_matmul, "w", export) for export in EXPORTS.values()]
    for mode, name in itertools.product([torch.no_grad, torch.inference_mode], ["w", "scale"]):
        cases.append((mode, through_the_dispatcher, name, torch.from_dlpack))
    for mode, product, name, export in cases:
        with mode():
            layer = Layer(product)
            view = export(getattr(layer, name))
            layer.check(2)
            assert [set(bound.fixed) for bound in layer.bindings()] == [{"w"}] * (name == "scale")
            view.neg_()
            layer.check()
            del view
            layer.check(2)
            assert layer.bindings()


def test_other_tensors_on_its_storage_do_not_keep_a_weight_from_being_bound():
    for product in (npu.npu_quant_matmul, through_the_dispatcher):
        layer = Layer(product)
        others = torch.nn.Parameter(layer.w, requires_grad=False), layer.w.T, layer.w.view(torch.int32)[0]
        layer.check(2)
        assert layer.bindings()
        others[2].zero_()
        layer.check()


def test_a_new_scale_at_a_freed_address_is_not_the_old_one():
    layer, other = Layer(), Layer()
    layer.check(2)
    for value in range(8):
        layer.scale = other.scale = None
        layer.scale = other.scale = torch.full((256,), float(value))
        other.check()
        layer.check()


def test_a_binding_serves_any_rows_and_dies_with_its_weight():
    layer = Layer()
    layer.check(2)
    op = weakref.ref(layer.bindings()[0].op)
    layer.x = layer.x[:2]
    layer.check()
    assert [bound.op for bound in layer.bindings()] == [op()]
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
