"""Tiny models with random weights, and what the tests ask of a loaded one."""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from qcc.torch import QuantizedLinear

TOKENS = torch.arange(3, 10)[None]
_DECODER = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
SIZES = {
    "llama": _DECODER,
    "mixtral": _DECODER | {"num_local_experts": 11, "num_experts_per_tok": 11},  # 10 sorts before 2 as text
    "gpt2": {"n_embd": 128, "n_layer": 1, "n_head": 4, "n_positions": 16},
}


def model(kind="llama", **settings):
    torch.manual_seed(0)
    common = {"vocab_size": 96, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.1}
    config = transformers.AutoConfig.for_model(kind, **common | SIZES[kind] | settings)
    made = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in made.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    return made


def folder(path, kind="llama", **settings):
    model(kind, **settings).save_pretrained(path)
    return path


def opened(path, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(path, **options)


@torch.no_grad()
def logits(model):
    return model(TOKENS).logits


def error(model, reference):
    """The distance between two models' logits, as a share of their size."""
    return float((logits(model) - logits(reference)).norm() / logits(reference).norm())


def quantized_layers(model):
    return [layer for layer in model.modules() if isinstance(layer, QuantizedLinear)]


def file_of(tensor):
    """The name of the file that a tensor's memory maps, if any."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, *_, name = line.split()
        start, end = (int(address, 16) for address in addresses.split("-"))
        if start <= tensor.const_data_ptr() < end:
            return Path(name).name
    return None


def edit_config(path, edit):
    config = json.loads((path / "config.json").read_text())
    edit(config)
    (path / "config.json").write_text(json.dumps(config))


def edit_tensors(path, edit):
    tensors = {key: value.clone() for key, value in load_file(path / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, path / "model.safetensors", {"format": "pt"})
