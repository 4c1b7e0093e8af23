"""A model on disk, as a skeleton on the meta device whose parameters can be read one at a time."""

from __future__ import annotations

import copy
import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import dot_natural_key

import qcc
from qcc.models.errors import reading
from qcc.models.files import CONFIG
from qcc.models.shards import Shards
from qcc.transformers.rules import Names, keep_in_fp32_, model_class


class Checkpoint:
    """`skeleton` is the model in its own dtype, and `names` are those of its tensors, a tied one's once.

    `unused` are the checkpoint's keys for which the model has no place.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with reading(folder / CONFIG):
            self.config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self._shards = Shards(folder, vars(self.config).pop("quantization_config", None))
        self.config.dtype = self.config.dtype or self._shards.dtype
        self._map_names()
        if self._has_distinct_ties():  # transformers, too, then keeps both
            for config in (self.config, self.config.get_text_config(decoder=True)):
                config.tie_word_embeddings = False
            self._map_names()

    def __reduce__(self) -> tuple[Any, ...]:
        """Sends only the folder's name to another worker, which opens it again."""
        return Checkpoint, (self.folder,)

    @property
    def title(self) -> str:
        """Gives the model's name. In the hub's cache, its folder is `models--OWNER--NAME/snapshots/ID`."""
        if self.folder.parent.name == "snapshots":
            return self.folder.parent.parent.name.rpartition("--")[2]
        return self.folder.name

    def new_skeleton(self, dtype: torch.dtype = torch.float32) -> PreTrainedModel:
        """Gives the model with no weights. Buffers that are never saved, such as RoPE's, have values."""
        with reading(self.folder / CONFIG), torch.device("meta"):
            model: PreTrainedModel = model_class(self.config)._from_config(
                copy.deepcopy(self.config), dtype=dtype
            )
        keep_in_fp32_(model)
        for name, buffer in list(model.named_non_persistent_buffers()):
            owner, _, own = name.rpartition(".")
            setattr(model.get_submodule(owner), own, torch.zeros_like(buffer, device="cpu"))
        model.initialize_weights()  # type: ignore[no-untyped-call]
        model.train(False)
        return model

    def numel(self, name: str) -> int:
        return self._names.known[name].numel()

    def read(self, name: str) -> torch.Tensor:
        """Gives a tensor as the model has it, with experts stacked, but in the checkpoint's own dtype."""
        tensor = self._read(next(each for each in self._aliases[name] if each in self._keys))
        expected = self._names.known[name]
        if tensor.shape != expected.shape:
            raise qcc.ArgumentError(
                f"{name} has the shape {tuple(tensor.shape)}, but {CONFIG} calls for {tuple(expected.shape)}"
            )
        if expected.is_floating_point() and not tensor.is_floating_point():
            raise qcc.ArgumentError(
                f"{name} holds {tensor.dtype}, not floats; is the model quantized already?"
            )
        return tensor

    def _read(self, name: str) -> torch.Tensor:
        keys = self._keys[name]
        first, converter, _ = self._names.find(keys[0])
        if converter is None:
            if keys[1:]:
                raise qcc.ArgumentError(f"{keys[0]} and {keys[1]} are both {name}")
            return self._shards.read(keys[0])
        converter = copy.deepcopy(converter)
        for key in keys:
            read: Any = functools.partial(self._shards.read, key)
            converter.add_tensor(first, key, self._names.find(key)[2], read)
        with reading(f"the tensors that make up {name}"):
            made = converter.convert(first, model=self.skeleton, config=self.skeleton.config)[name]
        tensor: torch.Tensor = made[0] if isinstance(made, list) else made
        return tensor

    def _map_names(self) -> None:
        is_half = self.config.dtype in (torch.float16, torch.bfloat16)
        self.skeleton = self.new_skeleton(self.config.dtype if is_half else torch.float32)
        self._names = Names(self.skeleton, get_model_conversion_mapping(self.skeleton))
        self._find_keys()
        self._find_ties()

    def _find_keys(self) -> None:
        """Finds the keys of the checkpoint that make up each of the model's tensors."""
        self._keys: dict[str, list[str]] = {}
        self.unused: list[str] = []
        ignored = self.skeleton._keys_to_ignore_on_load_unexpected or ()
        for key in sorted(self._shards.keys, key=dot_natural_key):
            first, converter, _ = self._names.find(key)
            if first in self._names.known:
                # One tensor of the checkpoint may be split into several of the model's.
                targets = converter.target_patterns if converter else [first]
                for target in targets:
                    self._keys.setdefault(first.replace(targets[0], target), []).append(key)
            elif not any(re.search(pattern, first) for pattern in (*ignored, r"rotary_emb\.inv_freq")):
                self.unused.append(key)

    def _find_ties(self) -> None:
        """Finds all the names of each tensor, of which the checkpoint must have one."""
        tied: dict[int, list[str]] = defaultdict(list)
        for name, tensor in self.skeleton.state_dict(keep_vars=True).items():
            tied[id(tensor)].append(name)
        self._aliases = {name: names for names in tied.values() for name in names}
        self.names = [names[0] for names in tied.values() if self._keys.keys() & names]
        optional = self.skeleton._keys_to_ignore_on_load_missing or ()
        for names in tied.values():
            if not self._keys.keys() & names and not any(re.search(each, names[0]) for each in optional):
                raise qcc.ArgumentError(f"{self.folder} has no tensor for {names[0]}")

    def _has_distinct_ties(self) -> bool:
        stored = ([name for name in self._aliases[first] if name in self._keys] for first in self.names)
        return any(
            not torch.equal(self._read(names[0]), self._read(other))
            for names in stored
            for other in names[1:]
        )
