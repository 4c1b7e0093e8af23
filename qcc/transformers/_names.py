"""From a checkpoint's keys to the model's parameters, by transformers' own rules."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from transformers import PreTrainedModel
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    WeightTransform,
    dot_natural_key,
    rename_source_key,
)

from qcc.ir.errors import ArgumentError
from qcc.transformers._weights import Matrix, Weight


class Names:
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
