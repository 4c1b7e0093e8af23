"""Writing a GGUF file. The header is made from the skeleton, so each tensor goes straight to its place."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

import qcc
from qcc.models.checkpoint import Checkpoint
from qcc.models.errors import trying_to
from qcc.models.gguf.settings import add_settings, architecture_of, rope_factors
from qcc.models.gguf.types import file_type_of, type_of
from qcc.models.gguf.vocabulary import add_vocabulary
from qcc.torch import Format, plan

_FALLBACKS = ("iq4_nl", "q5_0", "q8_0", "f16")
_ROPE_FACTORS = "rope_freqs.weight"


class GgufWriter:
    """What it does not take encoded, it writes as float32."""

    def __init__(
        self, path: Path, checkpoint: Checkpoint, format: Format, overrides: Mapping[str, Format | None]
    ) -> None:
        model = checkpoint.skeleton
        self._path, self._config, self._architecture = path, model.config, architecture_of(model)
        self._names = gguf.get_tensor_name_map(self._architecture, model.config.num_hidden_layers)
        header = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[self._architecture])
        header.add_type("model")
        header.add_name(checkpoint.title)
        header.add_file_type(file_type_of(type_of(format)))
        header.add_quantization_version(gguf.GGML_QUANT_VERSION)
        add_settings(header, model)
        add_vocabulary(header, checkpoint.folder, model.config.vocab_size)

        self.report = plan(model, format, overrides=overrides, fallbacks=_FALLBACKS)
        types = {each: type_of(each) for each in {choice.format for choice in self.report.taken}}
        chosen = {choice.names[0]: types[choice.format] for choice in self.report.taken}
        shapes = model.state_dict()
        for name in checkpoint.names:
            for key, piece in self._pieces(name, shapes[name]):
                _declare(header, key, piece.shape, chosen.get(name, Type.F32))
        if (factors := rope_factors(model)) is not None:
            _declare(header, _ROPE_FACTORS, factors.shape, Type.F32)
        self._places = _write_header(header, path)
        if factors is not None:
            self._put(_ROPE_FACTORS, factors)

    @staticmethod
    def tensors_of(name: str, layer: torch.nn.Module) -> dict[str, torch.Tensor]:
        """Gives rows of bytes, in a stack for experts."""
        rows = [
            tensor.flatten(1).view(torch.uint8) for key, tensor in layer.state_dict().items() if key != "bias"
        ]
        return {name: torch.stack(rows) if isinstance(layer, torch.nn.ModuleList) else rows[0]}

    def write(self, tensors: dict[str, torch.Tensor]) -> None:
        for name, tensor in tensors.items():
            for key, piece in self._pieces(name, tensor):
                self._put(key, piece.float() if piece.is_floating_point() else piece)

    def finish(self) -> None:
        assert not self._places, "each tensor of the header has been written"

    def _pieces(self, name: str, tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
        """Gives a parameter as llama.cpp has it. Only whole rows move, so they may be floats or bytes."""
        layer, _, own = name.rpartition(".")
        if own == "gate_up_proj":
            pieces = zip((f"{layer}.gate_proj", f"{layer}.up_proj"), tensor.chunk(2, 1), strict=True)
            yield from ((self._key(each, "weight"), half) for each, half in pieces)
        elif own == "down_proj":
            yield self._key(name, "weight"), tensor
        elif self._architecture is gguf.MODEL_ARCH.LLAMA and layer.endswith(("q_proj", "k_proj")):
            # RoPE's pairs are half a head apart in transformers, and neighbours in llama.cpp's Llama.
            config = self._config
            heads = config.num_attention_heads if layer.endswith("q_proj") else config.num_key_value_heads
            yield (
                self._key(layer, own),
                torch.unflatten(tensor, 0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2),
            )
        else:
            yield self._key(layer, own), tensor

    def _key(self, layer: str, own: str) -> str:
        if (known := self._names.get_name(layer)) is None:
            raise qcc.ArgumentError(f"GGUF has no name for {layer}")
        return f"{known}.{own}"

    def _put(self, key: str, tensor: torch.Tensor) -> None:
        start, size = self._places.pop(key)
        assert tensor.nbytes == size, key
        with self._path.open("r+b") as file:
            file.seek(start)
            file.write(tensor.contiguous().numpy().data)


def _declare(header: gguf.GGUFWriter, key: str, shape: torch.Size, type: Type) -> None:
    block, size = gguf.GGML_QUANT_SIZES[type]
    if shape[-1] % block:
        raise qcc.ArgumentError(f"the rows of {key} are not whole blocks of {type.name}")
    header.add_tensor_info(key, shape, np.dtype(np.float32), shape.numel() // block * size, type)


def _write_header(header: gguf.GGUFWriter, path: Path) -> dict[str, tuple[int, int]]:
    """Makes the file at its full size, and gives where each tensor starts, and its bytes."""
    with trying_to("write the model's settings as GGUF"), contextlib.closing(header):
        header.write_header_to_file()
        header.write_kv_data_to_file()
        header.write_ti_data_to_file()
    places, end = {}, header.ggml_pad(path.stat().st_size, header.data_alignment)
    for key, tensor in header.tensors[0].items():
        places[key] = end, tensor.nbytes
        end += header.ggml_pad(tensor.nbytes, header.data_alignment)
    os.truncate(path, end)
    return places
