"""Training on a quantized base."""

import copy

import peft
import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import parametrize

import qcc
from qcc.torch import FakeQuantizer, QuantizedLinear, dequantize_, holders_in, quantize_
from tests.torch.tiny import IDS, error, run, tiny

X = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("pair", "keep_encoded", "is_compiled"), [(False, True, True), (False, False, False), (True, True, False)]
)
def test_the_gradient_of_the_input_is_that_of_the_decoded_weights(ops, pair, keep_encoded, is_compiled):
    torch.manual_seed(0)
    model, x, upstream = nn.Sequential(nn.Linear(64, 32)), X.clone().requires_grad_(), X[:, :32]
    format, weight = (ops.rows_encode, ops.rows_linear) if pair else "q8_0", model[0].weight
    quantize_(model, format, keep_encoded=keep_encoded, progress=False)
    assert 0.001 < error(model[0].dequantize(), weight) < 0.01
    torch.compiler.reset()
    y = (torch.compile(model, fullgraph=True, backend="aot_eager") if is_compiled else model)(x)
    y.backward(upstream)
    assert torch.equal(y, model(X)) and torch.equal(x.grad, upstream @ model[0].dequantize())


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:The following .*_pattern keys")
@pytest.mark.parametrize(
    ("name", "format", "widened", "safe_merge"),
    [("gpt2", "q4_0", "int8", False), ("mixtral", "q8_0", "f16", True)],
)
def test_lora_trains_and_a_merge_keeps_what_it_learned(name, format, widened, safe_merge):
    def quantized():
        model = tiny(name)
        quantize_(model, format, progress=False)
        return model

    base = run(quantized())
    model = peft.get_peft_model(quantized(), peft.LoraConfig(r=4, target_modules="all-linear"))
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=5e-4)
    losses = []
    for _ in range(3):
        losses.append(model(input_ids=IDS, labels=IDS).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[2] < losses[1] < losses[0]

    tuned = run(model)
    with pytest.warns(UserWarning, match=f"{format} would lose a change .* now in {widened}"):
        merged = model.merge_and_unload(safe_merge=safe_merge)
    assert error(run(merged), tuned) < error(base, tuned) / 2
    assert {holder.format.name for holder in holders_in(merged).values()} == {"q8_0", widened}
    loaded = quantized()
    loaded.load_state_dict(merged.state_dict())
    assert torch.equal(run(loaded), run(merged))


def classifier(**options):
    model = transformers.AutoModelForSequenceClassification.from_config(tiny("bert").config).eval()
    quantize_(model, "q4_0", progress=False, **options)
    return model


def test_peft_trains_a_tasks_head_and_its_modules_to_save(tmp_path):
    config = peft.LoraConfig(task_type="SEQ_CLS", modules_to_save=["pooler", "word_embeddings"])
    model = peft.get_peft_model(classifier(), config)
    run(model).sum().backward()
    trained = [each for name, each in model.named_parameters() if "modules_to_save" in name]
    assert [each.grad.any() for each in trained] == [True] * 5
    assert isinstance(model.bert.pooler.original_module.dense, QuantizedLinear)
    torch.optim.SGD(trained, lr=0.1).step()
    model.save_pretrained(tmp_path)
    assert torch.equal(run(peft.PeftModel.from_pretrained(classifier(), tmp_path)), run(model.eval()))


def test_modules_to_save_keep_their_ties():
    model = nn.ModuleDict(
        {"body": nn.Linear(64, 64), "pair": nn.Sequential(nn.Embedding(8, 64), nn.Linear(64, 8))}
    )
    model.pair[1].weight = model.pair[0].weight
    quantize_(model, "q4_0", progress=False)
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["body"], modules_to_save=["pair"]))
    table, head = model.pair.modules_to_save.default
    assert table.weight is head.weight and torch.equal(
        head.weight, model.pair.original_module[0].dequantize()
    )


def test_modules_to_save_with_experts_must_be_dequantized():
    quantize_(model := tiny("mixtral"), "q4_0", progress=False)
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["mlp"])
    with pytest.raises(qcc.ArgumentError, match="quantized experts, which peft cannot train"):
        peft.get_peft_model(copy.deepcopy(model), config)
    dequantize_(model.model.layers[0].mlp)
    run(peft.get_peft_model(model, config)).sum().backward()
    assert model.model.layers[0].mlp.experts.down_proj.grad.any()


def test_a_state_with_an_encoded_head_loads():
    """Release 0.1.0 wrote such states."""
    saved, model = classifier(overrides={"classifier": "q4_0"}), classifier()
    model.load_state_dict(saved.state_dict())
    assert model.classifier.format.name == "q4_0" and torch.equal(run(model), run(saved))


def test_an_adapter_is_saved_and_loaded_on_a_model_that_has_no_parameters_left(tmp_path):
    def quantized():
        torch.manual_seed(0)
        quantize_(model := nn.Sequential(nn.Linear(64, 32)), "q4_0", progress=False)
        return model

    tuned = peft.get_peft_model(quantized(), peft.LoraConfig(target_modules=["0"], init_lora_weights=False))
    tuned.save_pretrained(tmp_path)
    assert torch.equal(peft.PeftModel.from_pretrained(quantized(), tmp_path)(X), tuned(X))
    assert not torch.equal(quantized()(X), tuned(X))


@pytest.mark.parametrize("pair", [False, True])
def test_a_fake_quantizer_rounds_as_quantize_does_and_passes_the_gradient(ops, pair):
    torch.manual_seed(0)
    model, format = nn.Sequential(nn.Linear(64, 32)), (ops.rows_encode, ops.rows_linear) if pair else "q4_0"
    parametrize.register_parametrization(model[0], "weight", FakeQuantizer(format))
    model(X).sum().backward()
    assert torch.allclose(model[0].parametrizations.weight.original.grad, X.sum(0).expand(32, 64))
    rounded = model[0].weight
    parametrize.remove_parametrizations(model[0], "weight", leave_parametrized=False)
    assert torch.equal(FakeQuantizer(format, is_transposed=True)(model[0].weight.T).T, rounded)
    quantize_(model, format, progress=False)
    assert torch.equal(model[0].dequantize(), rounded)
