"""The short suite for torch, which holds in every release that qcc allows."""

import numpy as np
import pytest
import torch

import qcc
from qcc.jit import dlpack
from qcc.torch import custom_op, quantize_

SCALE = "op scale(x: f32[*M, N], by: f32) -> (y: f32[*M, N]) { y[m, n] = x[m, n] * by }"


@pytest.mark.parametrize("has_reader", [True, False], ids=["as it is", "as before 2.10"])
def test_a_warm_call_on_tensors_runs_no_python(has_reader, monkeypatch):
    if not has_reader:
        monkeypatch.setattr(dlpack, "tensor_reader", lambda _: 0)
    scale, x = qcc.compile(SCALE).scale, torch.arange(24.0).reshape(4, 6)
    scale(x, 2.0), scale(x, 2.0, out=torch.empty(4, 6))
    with pytest.raises(qcc.ArgumentError, match="float64"):
        scale(x.double(), 2.0)
    with pytest.raises(qcc.ArgumentError, match="meta"):
        scale(x.to("meta"), 2.0)
    monkeypatch.setattr(scale, "_call_generally", None)
    for view in (x[1:, 2:], x[:1], x[:0], x.reshape(2, 2, 6), torch.ones(600, 600)):
        assert torch.equal(scale(view, 3.0), view * 3)
    out = torch.zeros(5, 6)
    scale(x, 2.0, out=out[1:])
    assert torch.equal(out[1:], 2 * x) and out._version == 1


def test_a_custom_op_is_traced():
    scale = custom_op(qcc.compile(SCALE).scale, "anywhere::scale")
    compiled = torch.compile(lambda x: scale(x + 1, 2.0), backend="aot_eager", fullgraph=True)
    assert compiled(torch.ones(2, 3)).tolist() == [[4] * 3] * 2


def test_a_model_is_quantized_saved_and_loaded():
    torch.manual_seed(0)
    models, x = [torch.nn.Sequential(torch.nn.Linear(64, 32)) for _ in range(2)], torch.randn(3, 64)
    with torch.no_grad():
        expected = models[0](x)
        for model in models:
            quantize_(model, "q8_0")
        models[1].load_state_dict(models[0].state_dict())
        np.testing.assert_allclose(models[0](x), expected, atol=0.03)
        assert torch.equal(models[0](x), models[1](x))
