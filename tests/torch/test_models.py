"""`quantize_` takes whole models of transformers, and they keep working."""

import copy
import gc
import io
import weakref

import pytest
import safetensors.torch
import torch

import qcc
from qcc.torch import Format, QuantizedLinear, holders_in, quantize_
from tests.torch.tiny import ARCHITECTURES, IDS, error, run, tiny


def quantized(name, format="q4_0", seed=0, **options):
    model = tiny(name, seed)
    quantize_(model, format, progress=False, **options)
    return model


def with_decoded_weights(floats, model):
    with torch.no_grad():
        for names, holder in holders_in(model).items():
            floats.get_parameter(names[0]).copy_(holder.dequantize())
    return floats


def formats(model):
    return {names[0].removesuffix(".weight"): each.format.name for names, each in holders_in(model).items()}


@pytest.fixture
def decoded(monkeypatch):
    """The shapes of all that is decoded."""
    shapes, decode = [], Format.decode
    monkeypatch.setattr(Format, "decode", lambda *args: shapes.append((y := decode(*args)).shape) or y)
    return shapes


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_model_is_taken_whole_and_its_products_run_on_kernels(name, decoded):
    model = tiny(name)
    size = sum(parameter.nbytes for parameter in model.parameters())
    report = quantize_(model, "q4_0", progress=False)
    assert sum(parameter.nbytes for parameter in model.parameters()) <= report.left_nbytes < size / 10
    assert report.float_nbytes == size
    assert report.nbytes == sum(tensor.nbytes for tensor in model.state_dict().values())

    exact = run(with_decoded_weights(tiny(name), model))
    decoded.clear()
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert error(run(model), exact) < 0.02
    assert all(rows <= IDS.numel() for rows, _ in decoded)


@pytest.mark.parametrize("name", ["falcon", "mamba", "gpt_oss", "vit"])
def test_the_gradients_of_what_stays_are_those_of_the_decoded_model(name):
    model = quantized(name)
    floats = with_decoded_weights(tiny(name), model)
    for each in (model, floats):
        y = run(each)
        (y * torch.arange(y.numel()).reshape(y.shape).sin()).sum().backward()
    key, parameter = next(iter(model.named_parameters()))
    assert error(parameter.grad, floats.get_parameter(key).grad) < 0.05


@pytest.mark.parametrize("implementation", ["eager", "batched_mm"])
def test_each_implementation_of_experts_works(implementation):
    model = tiny("gpt_oss", experts_implementation=implementation)
    quantize_(model, "q4_0", progress=False)
    assert error(run(model), run(quantized("gpt_oss"))) < 0.01


@pytest.mark.parametrize("name", ["gemma", "mixtral"])
def test_copies_give_the_same_bits_and_casts_are_followed(name):
    model = quantized(name)
    expected = run(model)
    torch.save(model, file := io.BytesIO())
    assert torch.equal(run(torch.load(io.BytesIO(file.getvalue()), weights_only=False)), expected)
    twin = copy.deepcopy(model)
    twin.load_state_dict(quantized(name, seed=1).state_dict())
    assert torch.equal(run(model), expected) and torch.equal(run(twin), run(quantized(name, seed=1)))
    assert error(run(model.bfloat16()), expected.bfloat16()) < 0.03


@pytest.mark.parametrize(("assign", "keep_encoded"), [(True, True), (False, False), (False, True)])
@pytest.mark.parametrize("name", ["gpt2", "mixtral"])
def test_a_skeleton_is_quantized_and_then_loaded(name, assign, keep_encoded):
    saved = quantized(name)
    with torch.device("meta"):
        model = tiny(name)
        quantize_(model, "q4_0", keep_encoded=keep_encoded, progress=False)
    assert all(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))
    if not assign:
        model.to_empty(device="cpu")
    model.load_state_dict(safetensors.torch.load(safetensors.torch.save(saved.state_dict())), assign=assign)
    if name == "mixtral":
        model.model.rotary_emb = saved.model.rotary_emb  # no state has its buffers
    assert torch.equal(run(model), run(saved))


def test_a_tied_table_is_stored_once_in_8_bits_and_stays_tied():
    model = quantized("llama")
    assert [key for key in model.state_dict() if "layers" not in key and "norm" not in key] == [
        "model.embed_tokens.q8_0_w"
    ]
    assert isinstance(model.lm_head, QuantizedLinear) and model.lm_head.encoded_nbytes == 0
    model.tie_weights()
    run(model)
    packing = model.lm_head._matrix._packing
    run(model)
    assert model.lm_head._matrix._packing is packing
    model.model.embed_tokens.q8_0_w.zero_()
    assert not model.lm_head(torch.ones(64)).any()


def test_overrides_choose_formats_and_the_report_tells_all():
    model = tiny("mixtral")
    overrides = {"q_proj": None, "self_attn": "q8_0", "layers.*.down_proj": "q6_k", "lm_head": "q4_0"}
    report = quantize_(model, "q4_0", overrides=overrides, only=lambda name, _: "k_proj" not in name)
    assert str(report).splitlines() == [
        "q8_0      1 x model.embed_tokens",
        "q8_0      1 x model.layers.*.self_attn.v_proj",
        "q8_0      1 x model.layers.*.self_attn.o_proj",
        "q4_0      1 x model.layers.*.mlp.experts.gate_up_proj",
        "q8_0      1 x model.layers.*.mlp.experts.down_proj (q6_k does not fit)",
        "q4_0      1 x lm_head",
        "floats    1 x model.layers.*.self_attn.q_proj (it is to stay in floats)",
        "floats    1 x model.layers.*.self_attn.k_proj (it is not chosen)",
        "floats    1 x model.layers.*.mlp.gate (no layer that qcc replaces has it)",
        "0.5 MB became 0.1 MB, of which 0.0 MB are left as floats",
    ]
    assert list(formats(model).values()) == [choice.format.name for choice in report.taken]


def test_tied_layers_are_treated_alike():
    assert formats(quantized("llama", overrides={"lm_head": "q4_0"}))["model.embed_tokens"] == "q4_0"
    assert "model.embed_tokens" not in formats(quantized("llama", only=lambda name, _: name != "lm_head"))
    for overrides, message in [
        ({"lm_head": "q4_0", "embed_tokens": "q8_0"}, "are tied, so they cannot be in q8_0 and q4_0"),
        ({"lm_hed": "q4_0"}, "'lm_hed' matches no layer"),
    ]:
        with pytest.raises(qcc.ArgumentError, match=message):
            quantized("llama", overrides=overrides)


def test_the_search_for_a_models_owners_keeps_nothing_alive():
    gc.disable()
    try:
        bystander = torch.ones(1)
        alive = weakref.ref(bystander)
        quantized("gpt2")
        del bystander
        assert alive() is None
    finally:
        gc.enable()


def test_a_model_compiles_as_one_graph():
    model = quantized("gpt2")
    torch.compiler.reset()
    with torch.no_grad():
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        assert torch.equal(compiled(IDS, use_cache=False).logits, run(model))
