"""Which layers `quantize_` replaces, and what they compute."""

import gc
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import qcc
from qcc.torch import FORMATS, QuantizedLinear, find_format, quantize_

# Bits a weight, and the error on evenly spread weights, as a share of the result.
EXPECTED = {
    "q8_0": (8.5, 0.008),
    "q5_1": (6, 0.04),
    "q5_0": (5.5, 0.045),
    "q4_1": (5, 0.08),
    "q4_0": (4.5, 0.085),
    "tq2_0": (2.0625, 0.6),
    "tq1_0": (1.6875, 0.6),
    "mxfp4": (4.25, 0.2),
    "q6_k": (6.5625, 0.02),
    "q5_k": (5.5, 0.04),
    "q4_k": (4.5, 0.08),
    "q3_k": (3.4375, 0.15),
    "q2_k": (2.625, 0.3),
    "iq4_nl": (4.5, 0.085),
    "iq4_xs": (4.25, 0.085),
    "nvfp4": (4.5, 0.13),
    "nf4": (4.5, 0.12),
    "mxfp6": (8.25, 0.04),
    "mxfp8": (8.25, 0.07),
    "fp8_block": (8, 0.04),
}


def two_layers(width=64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 5)).requires_grad_(False)


def encoded(format, layer):
    parts = format.encoder.interpret(layer.weight)
    return parts if isinstance(parts, tuple) else (parts,)


def error(ours, exact):
    return float((ours.float() - exact.float()).norm() / exact.float().norm())


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_its_size_and_its_error(name):
    layer, x, format = two_layers(256)[0], torch.randn(7, 256), find_format(name)
    parts = encoded(format, layer)
    bits, limit = EXPECTED[name]
    assert sum(part.nbytes for part in parts) * 8 / (32 * 256) == pytest.approx(bits, abs=0.01)
    assert limit / 3 < error(format.linear.interpret(x, *parts, bias=layer.bias), layer(x)) < limit


def test_every_encoder_of_the_library_has_a_name():
    used = {find_format(name).encoder._signature.declaration.name.replace("_scaled", "") for name in FORMATS}
    assert used == {name for name in qcc.compile("use std") if name.endswith("_encode")}


@pytest.mark.parametrize(
    ("name", "dtype"), [("Q4_0", torch.float32), ("nvfp4", torch.bfloat16), ("q4_k", torch.bfloat16)]
)
def test_a_layer_gives_the_interpreters_bits(name, dtype):
    model, x, format = two_layers(256)[:1].to(dtype), torch.randn(2, 3, 256).to(dtype), find_format(name)
    expected = format.linear.interpret(x, *encoded(format, model[0]), bias=model[0].bias.float(), Y=dtype)
    quantize_(model, name, progress=False)
    assert torch.equal(model(x), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_pair_of_ops_needs_no_bias_and_no_open_type(ops, dtype):
    model, x = two_layers()[:1].to(dtype), torch.randn(3, 64).to(dtype)
    product = ops.rows_linear.interpret(x.float(), *ops.rows_encode.interpret(model[0].weight.float()))
    expected = (product + model[0].bias).to(dtype)
    quantize_(model, (ops.rows_encode, ops.rows_linear), progress=False)
    assert torch.equal(model(x), expected)


def test_the_float_weights_are_freed_and_progress_is_shown(capsys):
    model = two_layers()
    weight = weakref.ref(model[0].weight)
    gc.disable()
    try:
        quantize_(model, "q4_0")
        assert weight() is None
    finally:
        gc.enable()
    assert not list(model.parameters())
    assert "q4_0: 100%" in capsys.readouterr().err
    assert "in_features=64, out_features=32, bias=True, format=q4_0" in repr(model)


def test_a_shared_layer_stays_shared_and_only_chooses():
    shared = nn.Linear(32, 32)
    model = nn.ModuleDict({"a": shared, "b": nn.Sequential(shared), "head": nn.Linear(32, 32)})
    quantize_(model, "q4_0", only=lambda name, layer: name != "head", progress=False)
    assert isinstance(model["a"], QuantizedLinear) and model["b"][0] is model["a"]
    assert type(model["head"]) is nn.Linear


def test_an_error_leaves_the_model_as_it_was(ops, monkeypatch):
    model = two_layers()
    layers = list(model)
    for arguments, message in [
        ((model, "awq"), "no encoder for 'awq', only for q8_0"),
        ((model, ops.rows_encode), "or a pair of ops"),
        ((model, (ops.rows_encode, ops.ramp)), r"ramp must take .* results \(code, scale\)"),
        ((model, (ops.rows_encode, ops.rows_first)), "but the layer has 32 outputs"),
        ((model[0], "q4_0"), "wrap it in torch.nn.Sequential"),
        ((nn.ReLU(), "q4_0"), "has no layer to quantize"),
    ]:
        with pytest.raises(qcc.ArgumentError, match=message):
            quantize_(*arguments, progress=False)

    def interrupt_the_last(layer):
        if len(layer.weight) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(QuantizedLinear, "pack_", interrupt_the_last)
    with pytest.raises(KeyboardInterrupt):
        quantize_(model, "q4_0", progress=False)
    assert list(model) == layers


def test_torchs_fused_transformer_falls_back_to_the_layers():
    torch.manual_seed(0)
    model, x = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval(), torch.randn(2, 5, 32)
    with torch.no_grad():
        exact = model(x)
        quantize_(model, "q4_0", progress=False)
        assert 0.001 < error(model(x), exact) < 0.05


def test_graphs_call_the_kernels():
    models, x = [two_layers(), two_layers()], torch.randn(3, 64)
    models[1][0].weight.mul_(2)
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    for model in models:
        quantize_(model, "q4_0", progress=False)
        assert torch.equal(torch.compile(model, fullgraph=True, backend=counter)(x), model(x))
    assert counter.frame_count == 1
    assert torch.equal(make_fx(model)(x)(-x), model(-x))

    exported = torch.export.export(model, (x,)).module()
    assert torch.equal(exported(-x), model(-x))
    model.load_state_dict(models[0].state_dict())
    assert torch.equal(exported(x), models[0](x))
    del model, models
    torch.compiler.reset()
    gc.collect()
    with pytest.raises(qcc.ArgumentError, match="trace it again"):
        exported(x)


def test_without_torch_the_extra_is_named():
    code = "import sys; sys.modules['torch'] = None; import qcc.torch"
    assert (
        'pip install "qcc[torch]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
