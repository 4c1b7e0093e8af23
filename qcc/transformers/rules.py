"""Transformers' own rules for what a checkpoint is loaded into: the class, the names and the dtypes."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    WeightTransform,
    build_glob_alternation,
    dot_natural_key,
    rename_source_key,
)

from qcc.ir.errors import ArgumentError
from qcc.transformers._weights import Matrix, Weight


def model_class(config: PreTrainedConfig) -> Any:
    """Gives the class that the config names, or else that of its language model."""
    for name in config.architectures or ():
        found = getattr(transformers, name, None)
        if (
            isinstance(found, type)
            and issubclass(found, PreTrainedModel)
            and found.config_class is type(config)
        ):
            return found
    for classes in (
        transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    ):
        if type(config) in classes:
            return classes[type(config)]
    raise ArgumentError(f"transformers has no class for the architectures {config.architectures}")


def keep_in_fp32_(skeleton: PreTrainedModel) -> None:
    """Widens the parameters that `from_pretrained` keeps in float32, such as T5's `wo` in a float16 model."""
    for pattern, dtype in skeleton._get_dtype_plan(skeleton.dtype).items():
        regex = build_glob_alternation([pattern])[0]
        for name, parameter in skeleton.named_parameters():
            if regex.search(name):
                parameter.data = parameter.data.to(dtype)


class Names:
    """Maps a checkpoint's keys to a model's tensors, which `known` has by name."""

    def __init__(self, model: PreTrainedModel, conversions: Sequence[WeightTransform]) -> None:
        conversions = copy.deepcopy(conversions)  # they remember what they have matched
        self._renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
        self._converters = [each for each in conversions if isinstance(each, WeightConverter)]
        self._prefix = model.base_model_prefix
        self.known: dict[str, torch.Tensor] = model.state_dict()

    def find(self, key: str) -> tuple[str, WeightConverter | None, str]:
        """Gives the name that `key` is loaded into, and the converter and the pattern that take it there."""
        name, pattern = rename_source_key(key, self._renamings, self._converters, self._prefix, self.known)
        if name not in self.known and key in self.known:
            return key, None, key
        converter = next((each for each in self._converters if pattern in each.source_patterns), None)
        return name, converter, pattern or key

    def place(self, weights: Mapping[str, Weight]) -> dict[str, Weight]:
        """Gives each parameter's weight. Experts that the model fuses become a list, and stay apart."""
        placed: dict[str, Weight] = {}
        stacks: dict[str, dict[int, list[Matrix]]] = defaultdict(lambda: defaultdict(list))
        for key in sorted(weights, key=dot_natural_key):
            name, converter, pattern = self.find(key)
            weight = weights[key]
            if converter is None:
                placed[name] = weight
            elif isinstance(weight, Matrix) and _only_stacks(converter):
                stacks[name][converter.source_patterns.index(pattern)].append(weight)
            else:
                steps = ", ".join(type(step).__name__ for step in converter.operations)
                raise ArgumentError(f"{key} needs {steps}, which is not implemented for encoded weights")
        for name, stack in stacks.items():
            pieces = [stack[index] for index in sorted(stack)]
            if len({*map(len, pieces)}) > 1:
                raise ArgumentError(
                    f"experts that are only partly quantized, as in {name}, are not implemented"
                )
            placed[name] = [list(expert) for expert in zip(*pieces, strict=True)]
        return placed


def _only_stacks(converter: WeightConverter) -> bool:
    """Tells whether it stacks experts, and then at most joins their rows."""
    steps = [(type(step), getattr(step, "dim", None)) for step in converter.operations]
    return steps in ([(MergeModulelist, 0)], [(MergeModulelist, 0), (Concatenate, 1)])
