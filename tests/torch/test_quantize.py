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
from qcc.torch import FORMATS, QuantizedLayer, QuantizedLinear, find_format, plan, quantize_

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
    return ((ours.float() - exact.float()).norm() / exact.float().norm()).item()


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
    ("name", "dtype"), [("Q4_0", torch.float32), ("nvfp4", torch.float32), ("q4_0", torch.bfloat16)]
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


def test_a_format_falls_back_to_the_nearest_that_fits():
    model = nn.Sequential(*(nn.Linear(width, 8, device="meta") for width in (256, 96, 40)))
    for wanted, nearest in {"q4_k": "iq4_nl", "q5_k": "q5_0", "q6_k": "q8_0"}.items():
        assert [choice.format.name for choice in plan(model, wanted).taken] == [wanted, nearest, "int8"]
    model, x = two_layers(40), torch.randn(3, 40)
    exact = model[0](x)
    quantize_(model, "q4_0", progress=False)
    assert 0.001 < error(model[0](x), exact) < 0.01


def test_a_subclass_keeps_its_own_forward():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model, plain, x = nn.Sequential(Doubled(64, 32), Doubled(32, 32)), two_layers()[:1], torch.randn(3, 64)
    model[0].load_state_dict(plain[0].state_dict())
    model[1].gain = nn.Parameter(torch.ones(32))
    assert list(quantize_(model, "q4_0", progress=False).left) == ["1.weight"]
    quantize_(plain, "q4_0", progress=False)
    assert isinstance(model[0], Doubled) and torch.equal(model[0](x), 2 * plain(x))


@pytest.mark.parametrize(
    ("convolution", "is_product"),
    [
        (nn.Conv1d(32, 8, 1, padding="same"), True),
        (nn.Conv2d(32, 8, 1, stride=2, bias=False), True),
        (nn.Conv3d(32, 8, (1, 2, 3), stride=(1, 2, 3)), True),
        (nn.Conv1d(32, 8, 3), False),
        (nn.Conv2d(32, 8, 2, stride=2, padding=1), False),
        (nn.Conv2d(32, 8, 1, groups=2), False),
    ],
    ids=repr,
)
def test_a_convolution_is_taken_if_its_windows_are_rows(convolution, is_product):
    torch.manual_seed(0)
    convolution.reset_parameters()
    model = nn.ModuleList([convolution, nn.Linear(32, 8)])
    quantize_(model, "q8_0", progress=False)
    assert isinstance(model[0], QuantizedLayer) == is_product
    x = torch.randn(2, 32, *(5, 4, 7)[: len(convolution.kernel_size)])
    for each in (x, x[0]):
        assert model[0](each).shape == convolution(each).shape
        assert error(model[0](each), convolution(each)) < 0.02


def test_an_embedding_gives_its_decoded_rows():
    model = nn.ModuleList([nn.Embedding(9, 64), nn.Embedding(9, 64, max_norm=1)])
    report = quantize_(model, "q4_0", progress=False)
    assert (
        plan(nn.Sequential(nn.Embedding(9, 128)), "q4_0", overrides={"0": "nf4"}).taken[0].format.name
        == "iq4_nl"
    )
    assert report.left == {"1.weight": "max_norm rewrites its rows"}
    for ids in (torch.tensor(3), torch.tensor([[8, 0, 8]], dtype=torch.int32), torch.zeros(0, 2).long()):
        assert torch.equal(model[0](ids), model[0].dequantize()[ids])
    assert torch.equal(torch.vmap(model[0])(torch.arange(9)), model[0].dequantize())
    for id in (-1, 9):
        with pytest.raises(IndexError):
            model[0](torch.tensor([id]))


def test_without_torch_the_extra_is_named():
    code = "import sys; sys.modules['torch'] = None; import qcc.torch"
    assert (
        'pip install "qcc[torch]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
