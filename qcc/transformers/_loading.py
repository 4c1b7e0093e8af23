"""One call of `from_pretrained`, as qcc takes part in it.

Transformers builds the float model and loads what stays float. Each weight that is encoded takes no memory
meanwhile, and its layer is replaced at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.core_model_loading import ConversionOps, WeightRenaming, WeightTransform
from transformers.modeling_utils import load_state_dict

from qcc.ir.errors import ArgumentError
from qcc.torch import Format, encoded_layers, plan
from qcc.transformers._weights import Tensors, Weight, are_equal, install, weight_of
from qcc.transformers.rules import Names, keep_in_fp32_

# Takes the encoded weights out of a checkpoint's tensors, and gives them by their keys.
TakeWeights = Callable[[Tensors], Mapping[str, Weight]]

_TAKEN = "taken_by_qcc"


class _Loading:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._weights: dict[str, Weight] = {}
        self._floats: set[str] = set()
        keep_in_fp32_(model)
        model.tie_weights(recompute_mapping=False)
        names = defaultdict(list)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            names[id(parameter)].append(name)
        self._ties = list(names.values())

    def _shared(self) -> dict[Sequence[str], Weight]:
        """Gives each weight with all its names. A tie is cut where the checkpoint has other values."""
        shared: dict[Sequence[str], Weight] = {}
        for tie in self._ties:
            rest = [name for name in tie if name not in self._floats]
            while first := next((name for name in rest if name in self._weights), None):
                weight = self._weights[first]
                names = [name for name in rest if are_equal(self._weights.get(name, weight), weight)]
                shared[tuple(names)] = weight
                rest = [name for name in rest if name not in names]
        return shared


class Encoding(_Loading, ConversionOps):
    """Encodes the weights of a float checkpoint, each as transformers hands it over."""

    def __init__(self, model: PreTrainedModel, format: Format, overrides: Mapping[str, Any]) -> None:
        super().__init__(model)
        choices = plan(model, format, overrides=overrides).taken
        for choice in choices:
            if choice.format.needs_statistics:
                raise ArgumentError(
                    f"{choice.format.name}'s encoder takes statistics, so call quantize_ with calibration="
                )
        self.formats = {name: choice.format for choice in choices for name in choice.names}
        self._floats = {name for tie in self._ties for name in tie} - self.formats.keys()
        self._error: ArgumentError | None = None

    def convert(self, input_dict: dict[str, Any], *_: Any, **__: Any) -> dict[str, Any]:
        tensors = {name: value[0] if isinstance(value, list) else value for name, value in input_dict.items()}
        for name in tensors.keys() & self.formats.keys():
            try:
                if self._error is None:
                    self._encode(name, tensors[name])
            except ArgumentError as error:
                self._error = error  # transformers would put a general one in its place
            tensors[name] = tensors[name].new_zeros(()).expand(tensors[name].shape)
        return tensors

    def _encode(self, name: str, tensor: torch.Tensor) -> None:
        [layer] = encoded_layers(self._model, [name], self.formats[name], tensor).values()
        self._weights[name] = weight_of(layer)

    def finish(self) -> None:
        if self._error:
            raise self._error
        # A head whose table stays float has no tensor of its own in the checkpoint.
        for name in [name for tie in self._ties if self._floats.intersection(tie) for name in tie]:
            if name in self.formats and name not in self._weights:
                self._encode(name, self._model.get_parameter(name))
        install(self._model, self._shared())


class Adopting(_Loading):
    """Keeps weights that are already encoded out of transformers' sight."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self._hidden: list[tuple[torch.nn.Module, str]] = []

    def read(
        self, files: Sequence[str], take: TakeWeights, conversions: list[WeightTransform]
    ) -> list[WeightTransform]:
        """Adopts the weights in `files`, and gives the conversions that load the rest."""
        model, names = self._model, Names(self._model, conversions)
        tensors = {key: value for file in files for key, value in load_state_dict(file).items()}
        keys = set(tensors)
        weights = {name: each for name, each in names.place(take(tensors)).items() if name in names.known}
        if not weights:
            raise ArgumentError(f"the checkpoint has no quantized weight that {type(model).__name__} takes")
        places = {key: names.find(key)[0] for key in tensors}
        for key, name in places.items():
            # AutoGPTQ gives each layer a bias.
            if key.endswith(".bias") and name not in names.known and not tensors[key].any():
                del tensors[key]
        self._floats = set(places.values())
        self.adopt(weights)
        model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), _TAKEN}
        return [_Skip(keys - tensors.keys()), *conversions]

    def adopt(self, weights: Mapping[str, Weight]) -> None:
        """Makes these parameters plain attributes, so that transformers neither misses nor fills them."""
        model, self._weights = self._model, dict(weights)
        hidden = {name for names in self._shared() for name in names}
        if both := sorted(weights.keys() - hidden):
            raise ArgumentError(f"{both[0]} is only partly quantized, or is no parameter")
        for name in hidden:
            owner, _, attribute = name.rpartition(".")
            module = model.get_submodule(owner)
            if attribute in module._parameters:
                vars(module)[attribute] = module._parameters.pop(attribute)
                self._hidden.append((module, attribute))
        ties = model.all_tied_weights_keys.items()
        model.all_tied_weights_keys = dict(tie for tie in ties if hidden.isdisjoint(tie))

    def finish(self) -> None:
        for module, attribute in self._hidden:
            module._parameters[attribute] = vars(module).pop(attribute)
        install(self._model, self._shared())


class _Skip(WeightRenaming):
    """Gives the keys that qcc has taken a name that the model ignores."""

    def __init__(self, keys: set[str]) -> None:
        super().__init__(_TAKEN, _TAKEN)
        self._keys = keys

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        return _TAKEN if source_key in self._keys else source_key, None
