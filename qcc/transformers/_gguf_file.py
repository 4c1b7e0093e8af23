"""A GGUF file's settings, and the transformers config that they stand for."""

from __future__ import annotations

import contextlib
import struct
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFValueType
from transformers import CONFIG_MAPPING, PreTrainedConfig
from transformers.integrations.gguf.gguf_config_mapping import GGUF_CONFIG_ARCHS

from qcc.ir.errors import ArgumentError

# Only the tokenizer has longer arrays.
_LONGEST_SETTING = 1024
# Sizes that transformers leaves at their defaults for some architectures, with the file's names for them.
_SIZES = {
    "head_dim": "attention.key_length",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "rope_theta": "rope.freq_base",
}
_ORIGINAL = "original_max_position_embeddings"
# Tensors that become a part of the config.
ROPE_FACTORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")


class GgufFile(gguf.GGUFReader):
    """Reads a file but for its vocabulary, which takes seconds and more memory than a small model."""

    def __init__(self, path: str) -> None:
        try:
            super().__init__(path, "c")
        except (ValueError, IndexError, KeyError, struct.error) as error:
            raise ArgumentError(f"{path} is not a whole GGUF file of a known kind ({error})") from None
        if self.byte_order != "I":
            raise ArgumentError(f"{path} is a big-endian GGUF file, which is not implemented")
        self.path = path
        self.settings = {
            name: field.contents()
            for name, field in self.fields.items()
            if field.data and not name.startswith("GGUF.")
        }
        if self.settings.get("split.count", 1) > 1:
            raise ArgumentError(
                f"{path} is a part of a split GGUF file; join it with llama-gguf-split --merge"
            )
        self.architecture: str = self.settings.get("general.architecture", "")

    def setting(self, name: str, default: Any = None) -> Any:
        """Gives one of the architecture's own settings."""
        return self.settings.get(f"{self.architecture}.{name}", default)

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[Any], list[int], list[GGUFValueType]]:
        if raw_type == GGUFValueType.ARRAY:
            kind, count = struct.unpack_from("<IQ", self.data.data, orig_offs)
            if count > _LONGEST_SETTING:
                end, data = orig_offs + 12, self.data.data
                if kind == GGUFValueType.STRING:
                    for _ in range(count):
                        end += 8 + struct.unpack_from("<Q", data, end)[0]
                else:
                    end += count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
                return end - orig_offs, [], [], [GGUFValueType.ARRAY]
        return super()._get_field_parts(orig_offs, raw_type)


def config_of(file: GgufFile) -> PreTrainedConfig:
    """Gives transformers' reading of the settings, with those that it passes over."""
    tensors = {tensor.name: tensor for tensor in file.tensors}
    if "token_embd.weight" not in tensors:
        raise ArgumentError(f"{file.path} is no language model: it lacks token_embd.weight")
    vocabulary = int(tensors["token_embd.weight"].shape[-1])
    if file.architecture in GGUF_CONFIG_ARCHS:
        settings = file.settings | {"tokenizer.ggml.tokens": vocabulary}
        values = GGUF_CONFIG_ARCHS[file.architecture](settings, tuple(tensors))
    else:
        values = _read_by_transformers(file) | {"vocab_size": vocabulary}
    config_class = CONFIG_MAPPING[values.pop("model_type")]
    # Gemma 4's settings are those of only some layers, and its class has the right ones for all.
    if file.architecture != "gemma4":
        if file.architecture not in GGUF_CONFIG_ARCHS:
            values = _sizes(file, config_class) | values
        if scaling := _rope_scaling(file, tensors):
            values["rope_scaling"] = values.pop("rope_parameters", {}) | scaling
            if _ORIGINAL in scaling:  # Phi-3's class has a default, which would win
                values[_ORIGINAL] = scaling[_ORIGINAL]
    config: PreTrainedConfig = config_class(**values)
    return config


def _sizes(file: GgufFile, config_class: type) -> dict[str, Any]:
    sizes = {name: file.setting(key) for name, key in _SIZES.items()}
    sizes["n_positions"] = file.settings.get("gpt2.context_length")
    if rotated := file.setting("rope.dimension_count"):
        head = sizes["head_dim"] or file.setting("embedding_length") // file.setting("attention.head_count")
        sizes["partial_rotary_factor"] = rotated / head if rotated < head else None
    return {
        name: value
        for name, value in sizes.items()
        if value is not None and not isinstance(getattr(config_class, name, None), property)
    }


def _read_by_transformers(file: GgufFile) -> dict[str, Any]:
    """Lets transformers read a copy of the file that has neither the vocabulary nor the weights."""
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "settings.gguf"), file.architecture)
        for name, value in file.settings.items():
            if name not in ("general.architecture", "general.alignment", "tokenizer.ggml.tokens"):
                writer.add_key_value(name, value, *file.fields[name].types[:2])
        writer.add_token_list(["a", "b"])
        for tensor in file.tensors:
            writer.add_tensor(tensor.name, np.zeros(1, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        with contextlib.suppress(ValueError):
            values = PreTrainedConfig.get_config_dict(folder, gguf_file="settings.gguf")[0]
            if values["model_type"] in CONFIG_MAPPING:
                return values
    raise ArgumentError(f"transformers does not map the GGUF architecture {file.architecture!r}")


def _rope_scaling(file: GgufFile, tensors: dict[str, gguf.ReaderTensor]) -> dict[str, Any]:
    """Gives how the file stretches its rotations, in transformers' words."""
    kind, factor = file.setting("rope.scaling.type", "none"), file.setting("rope.scaling.factor", 1.0)
    context = file.setting("context_length")
    original = file.setting("rope.scaling.original_context_length", context)
    if factors := [tensors[name].data.tolist() for name in ROPE_FACTORS if name in tensors]:
        return {
            "rope_type": "longrope",
            "short_factor": factors[0],
            "long_factor": factors[-1],
            "factor": context / original,
            "attention_factor": file.setting("rope.scaling.attn_factor", 1.0),
            _ORIGINAL: original,
        }
    if kind == "none":
        return {}
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        return {"rope_type": kind, "factor": factor, _ORIGINAL: original}
    raise ArgumentError(f"{file.path} scales its rotations by {kind!r}, which is not implemented")
