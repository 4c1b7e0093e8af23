"""`load` on the folders that other tools quantized."""

import json
import shutil
from functools import partial

import pytest
import torch

import qcc
from qcc.transformers import load
from tests.transformers import packers, tiny

EXACT, ROUNDED = 1e-5, 0.03  # with float activations, and with those in int8
CHECKPOINTS = {
    "gptq": (packers.gptq, ROUNDED),
    "gptq_v2 in activation order": (partial(packers.gptq, kind="gpt2", version=2, act_order=True), ROUNDED),
    "gptq experts": (partial(packers.gptq, kind="mixtral"), ROUNDED),
    "awq": (packers.awq, ROUNDED),
    "fp8": (packers.fp8, EXACT),
    "nf4": (partial(packers.nf4, kind="gpt2"), EXACT),
    "nested nf4": (partial(packers.nf4, is_nested=True), EXACT),
    **{
        scheme: (partial(packers.compressed, scheme=scheme), ROUNDED)
        for scheme in ("W4A16", "W4A16_ASYM", "W8A16", "W8A8", "NVFP4A16", "MXFP4A16")
    },
    "FP8_DYNAMIC": (partial(packers.compressed, scheme="FP8_DYNAMIC"), EXACT),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_runs_from_its_file(name, tmp_path):
    write, tolerance = CHECKPOINTS[name]
    reference = write(tmp_path)
    model = load(tmp_path)
    assert type(model) is type(reference)
    assert tiny.error(model, reference) < tolerance
    assert not [name for name, p in model.named_parameters() if p.dim() > 1 and "proj" in name]
    for layer in tiny.quantized_layers(model):
        assert tiny.file_of(max(layer.buffers(), key=torch.numel)) == "model.safetensors"


def test_such_a_model_is_saved_as_qccs_folder(tmp_path):
    packers.gptq(tmp_path, "mixtral")
    model = load(tmp_path)
    model.save_pretrained(tmp_path / "again")
    assert torch.equal(tiny.logits(tiny.opened(tmp_path / "again")), tiny.logits(model))


@pytest.fixture(scope="module")
def gptq(tmp_path_factory):
    path = tmp_path_factory.mktemp("gptq")
    return path, packers.gptq(path)


@pytest.fixture
def folder(gptq, tmp_path):
    return shutil.copytree(gptq[0], tmp_path / "copy")


def test_options_reach_the_layers_and_the_config(gptq):
    path, reference = gptq
    model = load(path, activations="float", use_cache=False)
    assert tiny.error(model, reference) < EXACT
    assert model.config.use_cache is False


def test_a_folder_as_autogptq_wrote_it(folder, gptq):
    """Its settings are in a file of their own, and each layer has a bias and a `g_idx`."""

    def move_settings(config):
        settings = config.pop("quantization_config")
        (folder / "quantize_config.json").write_text(json.dumps({"bits": settings["bits"], "group_size": 64}))

    def add(tensors):
        for key in [key for key in tensors if key.endswith("qweight")]:
            words, outputs = tensors[key].shape
            tensors[key.replace("qweight", "bias")] = torch.zeros(outputs)
            tensors[key.replace("qweight", "g_idx")] = torch.arange(8 * words, dtype=torch.int32) // 64

    tiny.edit_config(folder, move_settings)
    tiny.edit_tensors(folder, add)
    assert torch.equal(tiny.logits(load(folder)), tiny.logits(load(gptq[0])))


def test_a_bias_of_zeros_stays_where_the_model_has_one(tmp_path):
    packers.gptq(tmp_path, "gpt2", version=2, act_order=True)
    tiny.edit_tensors(tmp_path, lambda tensors: tensors["transformer.h.0.mlp.c_fc.bias"].zero_())
    assert not load(tmp_path).transformer.h[0].mlp.c_fc.bias.any()


COMPRESSED = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {}}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "aqlm"}, "'aqlm'"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "'marlin'"),
        ({"quant_method": "gptq", "rotation": "hadamard"}, "rotation"),
        ({"quant_method": "awq", "version": "GEMV"}, "'gemv'"),
        ({"load_in_8bit": True}, "LLM.int8"),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "fp4"}, "'fp4'"),
        (COMPRESSED | {"format": "marlin-24"}, "'marlin-24'"),
        (COMPRESSED | {"transform_config": {"config_groups": {}}}, "transform_config"),
        (COMPRESSED | {"kv_cache_scheme": {"num_bits": 8}}, "kv_cache_scheme"),
        (COMPRESSED | {"sparsity_config": {"format": "sparse-bitmask"}}, "'sparse-bitmask'"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(folder, settings, named):
    tiny.edit_config(folder, lambda config: config.update(quantization_config=settings))
    with pytest.raises(qcc.ArgumentError, match=f"{named}.* not implemented"):
        load(folder)


UP, DOWN = "model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj"


def swap(tensors):
    for part in ("qweight", "qzeros", "scales"):
        tensors[f"{UP}.{part}"] = tensors[f"{DOWN}.{part}"].clone()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop(f"{UP}.scales"), f"lacks {UP}.scales"),
        (lambda tensors: tensors.pop("model.norm.weight"), "lacks model.norm.weight"),
        (lambda tensors: tensors.update({f"{UP}.outliers": torch.ones(1)}), f"{UP}.outliers"),
        (lambda tensors: tensors.update({f"{UP}.bias": torch.ones(256)}), f"{UP}.bias"),
        (lambda tensors: tensors.update({f"{UP}.qweight": torch.ones(0)}), UP),
        (lambda tensors: tensors.update({f"{UP}.qzeros": torch.ones(1, 1).int()}), UP),
        (swap, UP),
    ],
)
def test_a_tensor_that_is_missing_unused_or_misshapen_is_an_error(folder, edit, message):
    tiny.edit_tensors(folder, edit)
    with pytest.raises(qcc.ArgumentError, match=message):
        load(folder)


def test_a_float_model_is_refused(tmp_path):
    with pytest.raises(qcc.ArgumentError, match=r"not quantized.*QccConfig"):
        load(tiny.folder(tmp_path))
