"""Checkpoints of tiny models. Each function writes one, and gives the float model that it stands for.

AutoGPTQ and AutoAWQ are no longer maintained, so their layouts come from the library's tests.
"""

import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import transformers

from tests.std import weights
from tests.transformers import tiny


def by_matrix(path, settings, pack, kind="llama", **sizes):
    """`pack` takes floats [N, K], and gives a layer's tensors and the floats that they stand for."""
    packed = {}

    def decode(tensors):
        for key, weight in tensors.items():
            if weight.dim() == 2 and (".layers." in key or ".h." in key):
                packed[key], dense = pack(weight.T if kind == "gpt2" else weight)
                tensors[key] = (dense.T if kind == "gpt2" else dense).contiguous()

    def encode(tensors):
        for key, parts in packed.items():
            del tensors[key]
            tensors |= {
                key.removesuffix("weight") + part: value.contiguous() for part, value in parts.items()
            }

    with tempfile.TemporaryDirectory() as floats:
        tiny.edit_tensors(tiny.folder(Path(floats), kind, **sizes), decode)
        reference = tiny.opened(floats)
    tiny.edit_tensors(tiny.folder(path, kind, **sizes), encode)
    tiny.edit_config(path, lambda config: config.update(quantization_config=settings))
    return reference


def _drawn(draw, **options):
    random = np.random.default_rng(0)

    def pack(weight):
        parts, dense = draw(random, *weight.shape, group=64, **options)
        shrink = np.float16(2.0 ** -np.ceil(np.log2(dense.std() * 8)))  # exactly
        parts["scales"] = parts["scales"] * shrink
        return {name: torch.tensor(part) for name, part in parts.items()}, torch.tensor(
            dense * shrink
        ).float()

    return pack


def gptq(path, kind="llama", bits=4, version=1, act_order=False):
    layout = "gptq" if version == 1 else "gptq_v2"
    settings = {"quant_method": "gptq", "bits": bits, "group_size": 64, "checkpoint_format": layout}
    pack = _drawn(weights.gptq, bits=bits, version=version, act_order=act_order)
    return by_matrix(path, settings, pack, kind, **{"num_local_experts": 16} if kind == "mixtral" else {})


def awq(path):
    settings = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm", "zero_point": True}
    return by_matrix(path, settings, _drawn(weights.awq))


def fp8(path, kind="llama"):
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = transformers.FineGrainedFP8Config(weight_block_size=(1 if kind == "mixtral" else 32, 64))
    packer = Fp8Quantize(SimpleNamespace(quantization_config=config))

    def pack(weight):
        parts = packer.convert({"layer.weight": weight})
        code, scale = parts["layer.weight"], parts["layer.weight_scale_inv"]
        dense = code.float() * torch.kron(scale, torch.ones(config.weight_block_size))
        return {"weight": code, "weight_scale_inv": scale}, dense

    return by_matrix(path, config.to_dict(), pack, kind)


def nf4(path, kind="llama", is_nested=False):
    with mock.patch.dict(sys.modules, kernels=None):  # or it would fetch code from the hub
        import bitsandbytes

        modules = {name: module for name, module in sys.modules.items() if name != "kernels"}
    sys.modules |= modules
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=is_nested
    )
    model = tiny.opened(tiny.folder(path / "floats", kind), quantization_config=config, device_map="cpu")
    model.save_pretrained(path)
    reference = tiny.model(kind)
    for name, weight in model.named_parameters():
        if isinstance(weight, bitsandbytes.nn.Params4bit):
            dense = bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state)
            reference.get_parameter(name).data = dense.T.contiguous() if kind == "gpt2" else dense
    return reference


def compressed(path, scheme, model=None, group_size=None):
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = model or tiny.model()
    chosen = quantization.preset_name_to_scheme(scheme, ["Linear"])
    chosen.weights.group_size = group_size or chosen.weights.group_size
    config = quantization.QuantizationConfig(config_groups={"all": chosen}, ignore=["lm_head"])
    reference = type(model)(model.config).to(model.dtype).eval()
    reference.load_state_dict(model.state_dict())
    quantization.apply_quantization_config(model, config)
    for name, layer in model.named_modules():
        if not hasattr(layer, "weight_scale"):
            continue
        weight, scale = layer.weight.data, layer.weight_scale
        rows, columns = scale.shape if scale.dim() == 2 else (1, 1)
        tiles = weight.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
        low, high, whole = tiles.amin((1, 3)), tiles.amax((1, 3)), None
        if hasattr(layer, "weight_global_scale"):
            layer.weight_global_scale.data = whole = generate_gparam(weight.min(), weight.max())
        found, zero = calculate_qparams(low, high, chosen.weights, whole)
        scale.data = found.view(scale.shape).to(scale.dtype)
        layer.weight_zero_point.data = zero.view(scale.shape)
        reference.get_submodule(name).weight.data = quantization.fake_quantize(
            weight, scale.data, layer.weight_zero_point.data, chosen.weights, global_scale=whole
        )
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(path)
    compressor.update_config(path)
    return reference
