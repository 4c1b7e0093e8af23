"""A Llama decoder for GGUF files. This file only moves bytes: the arithmetic is in llama.q.

It reads a file as llama.cpp does, and refuses one with a setting or a tensor that it does not implement.
"""

import math
import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFEndian, GGUFReader, dequantize

import qcc

STEP = 96  # the most tokens in one call, so that a layer's temporaries stay in the caches
# A layer's matrices, and the file's tensors whose rows each one stacks.
MATRICES = {
    "qk": ("attn_q", "attn_k"),
    "v": ("attn_v",),
    "out": ("attn_output",),
    "up": ("ffn_gate", "ffn_up"),
    "down": ("ffn_down",),
}
# The settings that the decoder reads, or that leave its result as it is.
KNOWN_SETTINGS = [
    *("llama.block_count", "llama.context_length", "llama.embedding_length", "llama.feed_forward_length"),
    *("llama.vocab_size", "llama.tensor_data_layout", "llama.attention.layer_norm_*"),
    *("llama.attention.head_count", "llama.attention.head_count_kv"),
    *("llama.attention.key_length", "llama.attention.value_length"),
    *("llama.rope.dimension_count", "llama.rope.freq_base", "llama.rope.scale_linear"),
    *("llama.rope.scaling.factor", "llama.rope.scaling.finetuned"),
    *("llama.rope.scaling.original_context_length", "llama.rope.scaling.yarn_*"),
]
# The settings of which it implements only these values.
LIMITED_SETTINGS = {
    "llama.rope.scaling.type": ["none", "linear"],
    "llama.rope.scaling.attn_factor": [1],
    "llama.attention.causal": [True],
    "llama.attention.clamp_kqv": [0],
    "llama.attention.max_alibi_bias": [0],
    "llama.attention.sliding_window": [0],
    "llama.expert_count": [0],
    "llama.expert_used_count": [0],
    "llama.nextn_predict_layers": [0],
    "llama.pooling_type": [0],
}


class File:
    """A GGUF file's settings and tensors. Of a split file, `path` names the first part."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        first = _read(path, "it")
        self._fields = first.fields
        self.tensors: dict[str, Any] = {}
        for part in [first, *self._other_parts(os.fspath(path))]:
            for tensor in part.tensors:
                if self.tensors.setdefault(tensor.name, tensor) is not tensor:
                    raise ValueError(f"two of its parts have the tensor {tensor.name}")
        if (count := self.setting("split.tensors.count", int, len(self.tensors))) != len(self.tensors):
            raise ValueError(f"its split.tensors.count is {count}, but it has {len(self.tensors)} tensors")
        if (kind := self.setting("general.architecture", str)) != "llama":
            raise ValueError(f"its architecture is {kind}, not llama")
        # The settings under prism say how the activations are to be rotated.
        self.check_settings(("llama.", "prism."), KNOWN_SETTINGS, LIMITED_SETTINGS)

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def setting(self, key: str, kind: type, default: Any = None) -> Any:
        """Gives a setting of the type `kind`. Without a default, the file must have it."""
        if key not in self:
            if default is None:
                raise ValueError(f"it has no setting {key}")
            return default
        value = self._fields[key].contents()
        if type(value) is not kind:
            raise ValueError(f"its {key} is of the type {type(value).__name__}, not {kind.__name__}")
        if kind in (int, float) and not 0 <= value < math.inf:
            raise ValueError(f"its {key} cannot be {value}")
        return value

    def positive(self, key: str, kind: type, default: Any = None) -> Any:
        if not (value := self.setting(key, kind, default)):
            raise ValueError(f"its {key} cannot be {value}")
        return value

    def check_settings(
        self, prefixes: tuple[str, ...], known: Sequence[str], limited: Mapping[str, list[Any]]
    ) -> None:
        """Refuses a setting under `prefixes` that fits no pattern in `known` and no value in `limited`."""
        for key, field in self._fields.items():
            is_checked = key.startswith(prefixes) and not any(fnmatchcase(key, each) for each in known)
            if is_checked and (value := field.contents()) not in limited.get(key, []):
                raise ValueError(f"its {key} is {value!s:.40}, which this example does not implement")

    def tensor(self, name: str) -> Any:
        if name not in self.tensors:
            raise ValueError(f"it has no tensor {name}")
        return self.tensors[name]

    def _other_parts(self, path: str) -> list[GGUFReader]:
        count = self.setting("split.count", int, 1)
        if count <= 1:
            return []
        if number := self.setting("split.no", int):
            raise ValueError(f"it is part {number + 1} of {count}; name the first part")
        if not path.endswith(ending := f"-00001-of-{count:05}.gguf"):
            raise ValueError(f"its split.count is {count}, so its name must end in {ending}")
        parts = []
        for number in range(1, count):
            name = f"{path.removesuffix(ending)}-{number + 1:05}-of-{count:05}.gguf"
            parts.append(_read(name, name))
            if not (field := parts[-1].get_field("split.no")) or field.contents() != number:
                raise ValueError(f"the split.no of {name} is not {number}")
        return parts


def _read(path: str | os.PathLike[str], subject: str) -> GGUFReader:
    try:
        reader = GGUFReader(path)
    except (ValueError, IndexError, KeyError) as error:
        raise ValueError(f"{subject} is not a whole GGUF file ({error})") from None
    if reader.endianess != GGUFEndian.LITTLE:
        raise ValueError(f"{subject} has the big-endian byte order, which this example does not implement")
    return reader


def _head_sizes(file: File) -> tuple[int, int, int]:
    """Gives the number of query heads, that of the heads in the cache, and the width of each."""
    heads = file.positive("llama.attention.head_count", int)
    shared = file.positive("llama.attention.head_count_kv", int, heads)
    usual = file.positive("llama.embedding_length", int) // heads
    width = file.positive("llama.attention.key_length", int, usual)
    for key in ("llama.attention.value_length", "llama.rope.dimension_count"):
        if (found := file.setting(key, int, width)) != width:
            raise ValueError(f"its {key} is {found}, but its keys have {width} elements")
    return heads, shared, width


def _check_tensors(file: File) -> None:
    """Refuses a tensor that the decoder would not use, or whose shape is not what the settings say."""
    heads, shared, width = _head_sizes(file)
    features, hidden = (file.positive(f"llama.{part}_length", int) for part in ("embedding", "feed_forward"))
    words = file.setting("llama.vocab_size", int, len(file.tensor("token_embd.weight").data))
    layer = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (features,)),
        "attn_q": (heads * width, features),
        **dict.fromkeys(("attn_k", "attn_v"), (shared * width, features)),
        "attn_output": (features, heads * width),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (hidden, features)),
        "ffn_down": (features, hidden),
    }
    shapes = {f"{name}.weight": (words, features) for name in ("token_embd", "output")}
    shapes |= {"output_norm.weight": (features,), "rope_freqs.weight": (width // 2,)}
    for number in range(min(file.positive("llama.block_count", int), len(file.tensors))):
        shapes |= {f"blk.{number}.{name}.weight": shape for name, shape in layer.items()}
    for name, tensor in file.tensors.items():
        if name not in shapes:
            raise ValueError(f"it has the tensor {name}, which this example does not implement")
        if (shape := tuple(reversed(tensor.shape.tolist()))) != shapes[name]:
            raise ValueError(f"{name} has the shape {shape}, but the settings call for {shapes[name]}")


def _position_scale(file: File) -> float:
    """Gives what positions are divided by. A factor with no type is linear, and one of 0 means none."""
    if file.setting("llama.rope.scaling.type", str, "linear") == "none":
        return 1.0
    older = file.setting("llama.rope.scale_linear", float, 0.0)
    return file.setting("llama.rope.scaling.factor", float, older) or 1.0


class Llama:
    """The model, and the cache of one sequence of up to `context` tokens, of which `length` have been fed."""

    def __init__(self, file: File, context: int = 2048, **options: Any) -> None:
        """Binds the file's weights. `options` are those of `qcc.load`."""
        _check_tensors(file)
        self._file, self._ops = file, qcc.load(Path(__file__).with_name("llama.q"), **options)
        heads, shared, width = _head_sizes(file)
        eps = file.setting("llama.attention.layer_norm_rms_epsilon", float)
        frequency = self._ops.frequencies(
            file.positive("llama.rope.freq_base", float, 10000.0),
            width // 2,
            _position_scale(file),
            self._vector("rope_freqs") if "rope_freqs.weight" in file.tensors else None,
        )

        room = (context + 31) // 32 * 32 | 32  # an odd number of cache lines, so that rows do not collide
        self._layers = []
        for number in range(file.setting("llama.block_count", int)):
            arguments = {"A": heads, "H": shared, "D": width, "frequency": frequency, "eps": eps}
            arguments["attention_norm"] = self._vector(f"blk.{number}.attn_norm")
            arguments["ffn_norm"] = self._vector(f"blk.{number}.ffn_norm")
            for role, parts in MATRICES.items():
                arguments |= self._matrix(role, *(f"blk.{number}.{part}" for part in parts))
            keys = np.zeros((shared, width, room), np.float16)
            values = np.zeros((shared, room, width), np.float16)
            self._layers.append((self._ops.layer.bind(**arguments), keys, values))

        head = self._matrix("head", "output" if "output.weight" in file.tensors else "token_embd")
        self._head = self._ops.head.bind(norm=self._vector("output_norm"), eps=eps, **head)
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

    def _vector(self, name: str) -> Any:
        tensor = self._file.tensor(f"{name}.weight")
        if tensor.tensor_type.name not in ("F32", "F16", "BF16"):
            raise ValueError(f"{name} is {tensor.tensor_type.name}, not F32, F16 or BF16")
        return dequantize(tensor.data, tensor.tensor_type)

    def _blocks(self, *names: str) -> tuple[Any, Any]:
        """Gives the tensors' type, and their rows as blocks of bytes."""
        tensors = [self._file.tensor(f"{name}.weight") for name in names]
        kind = tensors[0].tensor_type
        if any(tensor.tensor_type != kind for tensor in tensors):
            raise ValueError(f"{' and '.join(names)} have different types")
        # The library's NVFP4 is that of checkpoints, which keep their scales apart from their codes.
        if f"{kind.name.lower()}_linear_int8" not in self._ops or kind.name == "NVFP4":
            raise ValueError(f"{names[0]} is {kind.name}, which is none of the library's GGUF formats")
        rows = np.concatenate([t.data for t in tensors]) if names[1:] else np.asarray(tensors[0].data)
        return kind, rows.reshape(len(rows), -1, GGML_QUANT_SIZES[kind][1])

    def _matrix(self, role: str, *names: str) -> dict[str, Any]:
        kind, blocks = self._blocks(*names)
        weights, size = GGML_QUANT_SIZES[kind]
        static, linear = role.upper(), f"{kind.name.lower()}_linear_int8"
        return {f"w_{role}": blocks, static: linear, f"{static}_G": weights, f"{static}_S": size}
