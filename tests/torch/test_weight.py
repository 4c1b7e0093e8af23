"""A quantized layer's `weight` reads and writes as the float one did."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from qcc.torch import empty_layers, install_, quantize_

X = torch.randn(2, 3, 64, generator=torch.Generator().manual_seed(0))


def quantized(seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 32, bias=False))
    quantize_(model, "q4_0", progress=False)
    return model[0]


PRODUCTS = {
    "linear": lambda w: functional.linear(X, w),
    "on the right": lambda w: X @ w.T,
    "on the left": lambda w: (w @ X.mT).mT,
    "detached": lambda w: X @ w.data.detach().float().t(),
    "einsum": lambda w: torch.einsum("btk,nk->btn", X, w),
}
READS = {
    "rows": lambda w: w[3:9:2] + 0,
    "a column": lambda w: w[:, 5].clone(),
    "indices": lambda w: w[torch.tensor([[-1, 2]])],
    "a mask": lambda w: w[torch.arange(32) > 20],
    "chunks": lambda w: torch.cat(w.chunk(2)[::-1]),
    "another shape": lambda w: X[0] @ w.view(64, 32),
    "the other way round": lambda w: X[0, :, :32] @ w,
    "part of the columns": lambda w: X[0, :, :32] @ w[:, 32:].T,
    "addmm with factors": lambda w: torch.addmm(X[0, 0, :32], X[0], w.T, alpha=2),
    "bits": lambda w: w.view(torch.int32),
    "numpy": lambda w: torch.tensor(w.numpy()),
    "a list": lambda w: torch.tensor(w[0].tolist()),
}
WRITES = {
    "a row": lambda w: w[3].zero_(),
    "an item": lambda w: w.data.__setitem__((3, 5), 0.5),
    "a transpose": lambda w: w.T[:7].mul_(2),
    "out": lambda w: torch.add(w, 0.01, out=w),
    "data =": lambda w: setattr(w, "data", w.data + 0.01),
    "foreach": lambda w: torch._foreach_add_([w], 0.01),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_products_give_the_kernels_bits_and_other_reads_the_decoded_values(mode):
    layer = quantized()
    with mode():
        assert [name for name, use in PRODUCTS.items() if not torch.equal(use(layer.weight), layer(X))] == []
        values = layer.dequantize()
        assert [name for name, use in READS.items() if not torch.equal(use(layer.weight), use(values))] == []


@pytest.mark.filterwarnings("ignore:q4_0 would lose a change")
@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_not_lost(write):
    layer = quantized()
    before, expected = layer.dequantize(), layer.dequantize()
    layer(X)
    WRITES[write](layer.weight)
    WRITES[write](expected)
    assert (layer.dequantize() - expected).norm() < (before - expected).norm() / 4
    assert (layer(X) - X @ expected.T).norm() < (X @ (before - expected).T).norm() / 4


def test_a_change_far_below_a_step_is_kept_on_average():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(256, 256))
    quantize_(model, "q4_0", progress=False)
    before = model[0].dequantize()
    change = torch.randn(256, 256, generator=torch.Generator().manual_seed(0)) * before.max() / 127 / 30
    with pytest.warns(UserWarning, match="now in int8"):
        model[0].weight.data += change
    kept = ((model[0].dequantize() - before) * change).sum() / change.square().sum()
    assert 0.85 < kept < 1.15


def test_new_values_keep_the_format():
    layer = quantized()
    torch.manual_seed(1)
    layer.weight.copy_(nn.Linear(64, 32).weight.detach())
    assert torch.equal(layer.q4_0_w, quantized(1).q4_0_w)
    with pytest.raises(ValueError, match="cannot be resized"):
        layer.weight.data = torch.zeros(33, 64)


def test_adopted_tensors_are_neither_copied_nor_written():
    memory = quantized(1).q4_0_w.numpy().copy()
    model, before = nn.Sequential(nn.Linear(64, 32, bias=False, device="meta")), memory.copy()
    install_(model, empty_layers(model, ["0.weight"], "q4_0"))
    model[0].adopt_({"w": torch.from_numpy(memory)})
    assert all(torch.equal(model(X), quantized(1)(X)) for _ in range(2))
    assert model[0].q4_0_w.data_ptr() == memory.ctypes.data
    model[0].load_state_dict(quantized(2).state_dict())
    assert torch.equal(model(X), quantized(2)(X)) and (memory == before).all()
