"""A Llama decoder for GGUF files. This file only moves bytes: the arithmetic is in llama.q."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFReader

import qcc

STEP = 64  # the most tokens in one call, which bounds the scratch memory and the masked scores
# A layer's matrices, and the file's tensors whose rows each one stacks.
MATRICES = {
    "qk": ("attn_q", "attn_k"),
    "v": ("attn_v",),
    "out": ("attn_output",),
    "up": ("ffn_gate", "ffn_up"),
    "down": ("ffn_down",),
}


class File:
    """A GGUF file's settings and tensors."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self._reader = GGUFReader(path)
        except (ValueError, IndexError) as error:
            raise ValueError(f"it is not a whole GGUF file ({error})") from None
        self.tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in self._reader.tensors}
        if (kind := self.setting("general.architecture")) != "llama":
            raise ValueError(f"its architecture is {kind}, not llama")
        if self.setting("llama.rope.scaling.type", "none") != "none":
            raise ValueError("it scales its positions, which this decoder does not")
        for name in self.tensors:
            if name.endswith((".bias", "_exps")):
                raise ValueError(f"it has {name}, but this decoder has no biases or experts")

    def setting(self, key: str, default: Any = None) -> Any:
        if key not in self._reader.fields and default is None:
            raise ValueError(f"it has no setting {key}")
        return self._reader.fields[key].contents() if key in self._reader.fields else default

    def tensor(self, name: str) -> Any:
        if name not in self.tensors:
            raise ValueError(f"it has no tensor {name}")
        return self.tensors[name]


class Llama:
    """The model, and the cache of one sequence of up to `context` tokens, of which `length` have been fed."""

    def __init__(self, file: File, context: int = 2048, **options: Any) -> None:
        """`options` are those of `qcc.load`."""
        self._file, self._ops = file, qcc.load(Path(__file__).with_name("llama.q"), **options)
        heads = file.setting("llama.attention.head_count")
        shared = file.setting("llama.attention.head_count_kv", heads)
        width = file.setting("llama.attention.key_length", file.setting("llama.embedding_length") // heads)
        eps = file.setting("llama.attention.layer_norm_rms_epsilon")
        frequency = self._ops.frequencies(
            file.setting("llama.rope.freq_base", 10000.0),
            file.setting("llama.rope.dimension_count", width) // 2,
            file.tensor("rope_freqs").data if "rope_freqs" in file.tensors else None,
        )

        room = (context + 31) // 32 * 32 | 32  # an odd number of cache lines, so that rows do not collide
        self._layers = []
        for number in range(file.setting("llama.block_count")):
            arguments = {"A": heads, "H": shared, "D": width, "frequency": frequency, "eps": eps}
            arguments["attention_norm"] = file.tensor(f"blk.{number}.attn_norm").data
            arguments["ffn_norm"] = file.tensor(f"blk.{number}.ffn_norm").data
            for role, parts in MATRICES.items():
                arguments |= self._matrix(role, *(f"blk.{number}.{part}" for part in parts))
            keys = np.zeros((shared, width, room), np.float16)
            values = np.zeros((shared, room, width), np.float16)
            self._layers.append((self._ops.layer.bind(**arguments), keys, values))

        head = self._matrix("head", "output" if "output" in file.tensors else "token_embd")
        self._head = self._ops.head.bind(norm=file.tensor("output_norm").data, eps=eps, **head)
        kind, table = self._blocks("token_embd")
        self._decode, self._table = self._ops[f"{kind.name.lower()}_decode"], table
        self.context, self.length = context, 0

    def feed(self, tokens: Any, every: bool = False) -> Any:
        """Adds `tokens` to the sequence. Gives the logits after the last, or a row after `every` one."""
        if not 0 < len(tokens) <= self.context - self.length:
            raise ValueError(f"there is room for 1 to {self.context - self.length} tokens, not {len(tokens)}")
        if min(tokens) < 0 or max(tokens) >= len(self._table):
            raise ValueError(f"a token must be from 0 to {len(self._table) - 1}")
        rows, logits = self._table[tokens], []
        for first in range(0, len(rows), STEP):
            x = self._decode(rows[first : first + STEP])
            for layer, keys, values in self._layers:
                x = layer(x, self.length, keys, values)
            self.length += len(x)
            if every:
                logits.append(self._head(x))
        return np.concatenate(logits) if every else self._head(x[-1:])[0]

    def likeliest(self, logits: Any) -> int:
        return int(self._ops.likeliest(logits))

    def _blocks(self, *names: str) -> tuple[Any, Any]:
        """The tensors' type, and their rows as blocks of bytes."""
        tensors = [self._file.tensor(name) for name in names]
        kind = tensors[0].tensor_type
        if any(tensor.tensor_type != kind for tensor in tensors):
            raise ValueError(f"{' and '.join(names)} have different types")
        if f"{kind.name.lower()}_linear_int8" not in self._ops:
            raise ValueError(f"{names[0]} is {kind.name}, which is none of the library's quantized formats")
        rows = np.concatenate([t.data for t in tensors]) if names[1:] else np.asarray(tensors[0].data)
        return kind, rows.reshape(len(rows), -1, GGML_QUANT_SIZES[kind][1])

    def _matrix(self, role: str, *names: str) -> dict[str, Any]:
        kind, blocks = self._blocks(*names)
        weights, size = GGML_QUANT_SIZES[kind]
        static, linear = role.upper(), f"{kind.name.lower()}_linear_int8"
        return {f"w_{role}": blocks, static: linear, f"{static}_G": weights, f"{static}_S": size}
