"""Quantizing while loading, and the folder that `save_pretrained` writes."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers.quantizers import auto

import qcc
from qcc.torch import dequantize_, quantize_
from qcc.transformers import QccConfig, load
from tests.transformers import tiny

UP = "model.layers.0.mlp.up_proj.weight"
OWN = """
use "../shared/limit.q"

op rows_encode<X>(x: X[N, K]) -> (code: i8[N, K], scale: f32[N]) {
    scale[n] = max[k](abs(f32(x[n, k]))) / LIMIT
    code[n, k] = i8(x[n, k] / scale[n])
}

op rows_linear(x: f32[*M, K], code: i8[N, K], scale: f32[N]) -> (y: f32[*M, N]) {
    require K > 0, "*/ #error this stays text /* %n \\\\"
    y[m, n] = dot[k](x[m, k], f32(code[n, k])) * scale[n]
}
"""


@pytest.mark.parametrize("kind", tiny.SIZES)
def test_loading_quantizes_as_quantize_does_and_saving_keeps_the_bits(kind, tmp_path):
    floats = tiny.folder(tmp_path / "floats", kind)
    model, other = tiny.opened(floats, quantization_config=QccConfig("q4_0")), tiny.opened(floats)
    quantize_(other, "q4_0", progress=False)
    assert tiny.quantized_layers(model)
    assert torch.equal(tiny.logits(model), tiny.logits(other))

    for index, each in enumerate((model, other)):
        each.save_pretrained(tmp_path / str(index), max_shard_size="60KB")
        again, found = tiny.opened(tmp_path / str(index), output_loading_info=True)
        assert not any(found.values())
        assert torch.equal(tiny.logits(again), tiny.logits(model))


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("part", ["model", "model.layers", "model.layers.0.mlp"])
def test_a_model_of_which_a_part_was_quantized_is_saved_whole(part, is_tied, tmp_path):
    floats = tiny.folder(tmp_path / "floats", tie_word_embeddings=is_tied)
    model, bystander = tiny.opened(floats), tiny.opened(floats)
    quantize_(model.get_submodule(part), "q4_0", progress=False)
    model.save_pretrained(tmp_path / "saved")
    again, found = tiny.opened(tmp_path / "saved", output_loading_info=True)
    assert not any(found.values()) and torch.equal(tiny.logits(again), tiny.logits(model))
    assert not hasattr(bystander, "hf_quantizer")


def test_a_model_that_was_cast_after_quantizing_is_saved_with_its_bits(tmp_path):
    quantize_(model := tiny.model("gpt2"), "q4_0", progress=False)
    model.half().save_pretrained(tmp_path)
    assert torch.equal(tiny.logits(tiny.opened(tmp_path)), tiny.logits(model))


def test_a_model_that_also_ties_a_bias_can_be_tied_again(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    model, ids = (
        transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=64, **sizes)).eval(),
        torch.arange(9)[None],
    )
    torch.nn.init.normal_(model.cls.predictions.bias)
    quantize_(model, "q4_0", progress=False)
    expected = model(ids).logits
    model.save_pretrained(tmp_path)
    for each in (model, transformers.BertForMaskedLM.from_pretrained(tmp_path)):
        each.tie_weights()
        assert torch.equal(each(ids).logits, expected)
    model.dequantize().save_pretrained(tmp_path / "floats")
    again = transformers.BertForMaskedLM.from_pretrained(tmp_path / "floats")
    assert torch.equal(again(ids).logits, model(ids).logits)


def test_a_layer_that_transformers_keeps_in_float32_stays_so(tmp_path):
    config = transformers.T5Config(vocab_size=32, d_model=32, d_kv=32, d_ff=32, num_layers=1, num_heads=1)
    transformers.T5EncoderModel(config).save_pretrained(tmp_path / "floats")
    model = transformers.T5EncoderModel.from_pretrained(
        tmp_path / "floats", dtype=torch.float16, quantization_config=QccConfig("q4_0")
    )
    model.save_pretrained(tmp_path / "saved")
    again = load(tmp_path / "saved")
    assert again.encoder.block[0].layer[1].DenseReluDense.wo.weight.dtype is torch.float32
    assert torch.equal(again(tiny.TOKENS)[0], model(tiny.TOKENS)[0])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved")
    config = QccConfig("q4_0", overrides={"*.down_proj": "q8_0", "*.v_proj": None})
    model = tiny.opened(tiny.folder(path / "floats", tie_word_embeddings=True), quantization_config=config)
    model.save_pretrained(path / "saved")
    return path / "saved", tiny.logits(model)


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "saved")


def test_the_layout_of_version_1(saved):
    tensors = load_file(saved / "model.safetensors")
    assert bytes(tensors[UP]) == b"q4_0"
    assert tensors[f"{UP}.w"].shape == (256, 4, 18)
    assert bytes(tensors["model.layers.0.mlp.down_proj.weight"]) == b"q8_0"
    assert tensors["model.layers.0.self_attn.v_proj.weight"].dtype is torch.float32
    assert bytes(tensors["model.embed_tokens.weight"]) == b"q8_0"
    assert not [key for key in tensors if "lm_head" in key]
    config = json.loads((saved / "config.json").read_text())["quantization_config"]
    assert (config["quant_method"], config["version"], [*config["formats"]]) == ("qcc", 1, ["q4_0", "q8_0"])


def test_the_weights_stay_in_the_file_and_may_be_saved_over_it(saved, original):
    model = load(saved)
    tiny.logits(model)
    assert {tiny.file_of(part) for part in model.model.layers.buffers()} == {"model.safetensors"}
    model.save_pretrained(saved)
    assert torch.equal(tiny.logits(model), original[1])
    assert torch.equal(tiny.logits(tiny.opened(saved)), original[1])


def test_another_head_takes_the_same_body(saved):
    body = transformers.AutoModel.from_pretrained(saved)
    with torch.no_grad():
        assert torch.equal(body(tiny.TOKENS)[0], tiny.opened(saved).model(tiny.TOKENS)[0])


def test_a_part_of_a_loaded_model_is_saved_alone(saved, tmp_path):
    body = tiny.opened(saved).model
    body.save_pretrained(tmp_path / "body")
    again = transformers.AutoModel.from_pretrained(tmp_path / "body")
    assert torch.equal(again(tiny.TOKENS)[0], body(tiny.TOKENS)[0])


@pytest.mark.parametrize("kind", tiny.SIZES)
def test_a_dequantized_model_is_a_float_one(kind, tmp_path):
    floats = tiny.folder(tmp_path / "floats", kind, tie_word_embeddings=True)
    model, quantized = (tiny.opened(floats, quantization_config=QccConfig("q4_0")) for _ in range(2))
    model.dequantize().save_pretrained(tmp_path / "saved")
    assert (
        load_file(tmp_path / "saved/model.safetensors").keys()
        == load_file(floats / "model.safetensors").keys()
    )
    assert torch.equal(tiny.logits(tiny.opened(tmp_path / "saved")), tiny.logits(model))
    assert tiny.error(model, quantized) < 0.05


@pytest.mark.parametrize("part", ["lm_head", "model.embed_tokens"])
def test_one_of_two_tied_layers_is_dequantized_and_saved(saved, part, tmp_path):
    model = tiny.opened(saved)
    dequantize_(model.get_submodule(part))
    model.get_parameter(f"{part}.weight").data *= 2
    model.save_pretrained(tmp_path / "changed")
    assert torch.equal(tiny.logits(load(tmp_path / "changed")), tiny.logits(model))


def test_an_encoder_that_needs_statistics_is_refused(original, tmp_path):
    text = OWN.replace('use "../shared/limit.q"', "const LIMIT = 31")
    (tmp_path / "rows.q").write_text(text.replace("X[N, K])", "X[N, K], importance: f32[K])"))
    with pytest.raises(qcc.ArgumentError, match="takes statistics"):
        tiny.opened(original[0].with_name("floats"), quantization_config=QccConfig(tmp_path / "rows.q"))


def test_without_qcc_loading_fails(saved, monkeypatch):
    monkeypatch.delitem(auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "qcc")
    monkeypatch.delitem(auto.AUTO_QUANTIZER_MAPPING, "qcc")
    with pytest.raises(RuntimeError, match="mismatched"):
        tiny.opened(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"formats": None}, "lacks its formats"),
        ({"formats": {"q4_0": "formats.q", "q8_0": "formats.q"}}, "does not describe"),
    ],
)
def test_a_config_that_is_newer_or_damaged_is_refused(saved, change, message):
    tiny.edit_config(saved, lambda config: config["quantization_config"].update(change))
    with pytest.raises(qcc.ArgumentError, match=message):
        tiny.opened(saved)


@pytest.mark.parametrize("part", [torch.zeros(256, 3, 18), torch.zeros(128, 4, 18), torch.zeros(256, 4, 34)])
def test_a_tensor_of_another_shape_is_refused(saved, part):
    tiny.edit_tensors(saved, lambda tensors: tensors.update({f"{UP}.w": part.byte()}))
    with pytest.raises(qcc.ArgumentError, match="up_proj"):
        tiny.opened(saved)


def test_a_weight_that_the_format_cannot_hold_is_named(tmp_path):
    tiny.edit_tensors(tiny.folder(tmp_path), lambda tensors: tensors[UP].fill_(torch.inf))
    with pytest.raises(qcc.ArgumentError, match="up_proj"):
        tiny.opened(tmp_path, quantization_config=QccConfig("q4_0"))


@pytest.mark.parametrize("factor", [1, -1])
def test_a_tied_table_that_the_checkpoint_has_twice_is_shared_only_if_equal(factor, tmp_path):
    def repeat(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] * factor

    tiny.edit_tensors(tiny.folder(tmp_path, tie_word_embeddings=True), repeat)
    tiny.opened(tmp_path, quantization_config=QccConfig("q8_0")).save_pretrained(tmp_path / "saved")
    assert ("lm_head.weight" in load_file(tmp_path / "saved/model.safetensors")) == (factor != 1)
    assert tiny.error(tiny.opened(tmp_path / "saved"), tiny.opened(tmp_path)) < 0.05


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A folder in a user's format, whose files are gone."""
    path = tmp_path_factory.mktemp("own")
    for name, text in {"q/main/rows.q": OWN, "q/shared/limit.q": "const LIMIT = 31"}.items():
        (path / name).parent.mkdir(parents=True)
        (path / name).write_text(text)
    model = tiny.opened(tiny.folder(path / "floats"), quantization_config=QccConfig(path / "q/main/rows.q"))
    model.save_pretrained(path / "saved")
    shutil.rmtree(path / "q")
    return path / "saved", tiny.logits(model)


def test_a_users_format_is_saved_with_the_model(own):
    path, expected = own
    assert torch.equal(tiny.logits(tiny.opened(path)), expected)
    assert bytes(load_file(path / "model.safetensors")[UP]) == b"rows"
    assert str(path.parent) not in (path / "config.json").read_text()


@pytest.mark.parametrize("used", ["{folder}/limit.q", "limit.q", "../{name}/limit.q"])
def test_a_stored_format_reads_no_file(own, used, tmp_path, monkeypatch):
    """The file is there, and would make the program valid."""
    (tmp_path / "limit.q").write_text("const LIMIT = 31")
    monkeypatch.chdir(tmp_path)
    config = shutil.copytree(own[0], tmp_path / "saved") / "config.json"
    config.write_text(
        config.read_text().replace("stored_1.q", used.format(folder=tmp_path, name=tmp_path.name))
    )
    with pytest.raises(qcc.ArgumentError, match="not stored with it"):
        tiny.opened(config.parent)
