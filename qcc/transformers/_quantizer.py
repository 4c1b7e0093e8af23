"""qcc on transformers' quantizer interface.

Transformers builds the float model and loads what stays float. Each weight that is encoded takes no memory
meanwhile, and its layer is replaced at the end.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.core_model_loading import ConversionOps, WeightRenaming, WeightTransform
from transformers.modeling_utils import load_state_dict
from transformers.quantizers import HfQuantizer, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from qcc.ir.errors import ArgumentError
from qcc.torch import Format, holders_in, plan
from qcc.transformers._config import METHOD, QccConfig, folder_config
from qcc.transformers._folder import folder_tensors, take_weights
from qcc.transformers._names import Names
from qcc.transformers._weights import Tensors, Weight, are_equal, encode, install, matrices_of, weight_of

_TAKEN = "taken_by_qcc"


@dataclass(eq=False)
class ForeignConfig(QuantizationConfigMixin):
    """Hands the quantizer another tool's weights, or the way to take them out of the checkpoint's tensors."""

    weights: Mapping[str, Weight] = field(default_factory=dict)
    take_weights: Callable[[Tensors], Mapping[str, Weight]] | None = None
    quant_method: Any = METHOD

    def to_dict(self) -> dict[str, Any]:
        return folder_config([])

    def __deepcopy__(self, memo: object) -> ForeignConfig:
        return self


class _Skip(WeightRenaming):
    """Gives the keys that qcc has taken a name that the model ignores."""

    def __init__(self, keys: set[str]) -> None:
        super().__init__(_TAKEN, _TAKEN)
        self._keys = keys

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        return _TAKEN if source_key in self._keys else source_key, None


class _Encode(ConversionOps):
    def __init__(self, quantizer: QccQuantizer) -> None:
        self._quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:  # type: ignore[override]
        tensors = {name: value[0] if isinstance(value, list) else value for name, value in input_dict.items()}
        return {name: self._quantizer.take(context["model"], name, value) for name, value in tensors.items()}


@register_quantizer(METHOD)
class QccQuantizer(HfQuantizer):
    quantization_config: QccConfig | ForeignConfig

    def __init__(self, quantization_config: QccConfig | ForeignConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self.pre_quantized |= isinstance(quantization_config, ForeignConfig)
        self._forget()

    def _forget(self) -> None:
        self._files: Sequence[str] | None = None  # only while loading
        self._planned: dict[str, Format] = {}
        self._weights: dict[str, Weight] = {}
        self._floats: set[str] = set()
        self._ties: list[list[str]] = []
        self._hidden: list[tuple[torch.nn.Module, str]] = []
        self._error: ArgumentError | None = None

    def validate_environment(self, *_: Any, device_map: Mapping[str, Any] | None = None, **__: Any) -> None:
        for device in device_map.values() if isinstance(device_map, Mapping) else ():
            if str(device) != "cpu":
                raise ArgumentError(f"qcc runs on the CPU, so device_map cannot name {device!r}")

    def update_device_map(self, device_map: object) -> None:
        return None

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **context: Any) -> None:
        self._files = context["checkpoint_files"] or []

    def update_weight_conversions(
        self, weight_conversions: list[WeightTransform], model: PreTrainedModel
    ) -> list[WeightTransform]:
        """Chooses the weights to encode, or takes those that are. This is the last hook before loading."""
        config = self.quantization_config
        if self._files is None:  # an adapter is being loaded
            return weight_conversions
        self._ties = _ties(model)
        if isinstance(config, ForeignConfig):
            if config.take_weights:
                return self._take_from_files(model, config.take_weights, weight_conversions)
            self._weights = dict(config.weights)
            self._hide(model)
            return []
        if self.pre_quantized:  # its keys are the model's own
            take = functools.partial(take_weights, functools.cache(config.stored_format))
            return self._take_from_files(model, take, [])
        if config.format is None:
            raise ArgumentError("a saved folder's config cannot quantize; pass QccConfig(format)")
        choices = plan(model, config.format, overrides=config.overrides).taken
        self._planned = {name: choice.format for choice in choices for name in choice.names}
        self._floats = {name for tie in self._ties for name in tie} - self._planned.keys()
        return weight_conversions

    def _take_from_files(
        self,
        model: PreTrainedModel,
        take: Callable[[Tensors], Mapping[str, Weight]],
        conversions: list[WeightTransform],
    ) -> list[WeightTransform]:
        tensors = {key: value for file in self._files or () for key, value in load_state_dict(file).items()}
        keys, names = set(tensors), Names(model, conversions)
        placed = names.place(take(tensors))
        self._weights = {name: weight for name, weight in placed.items() if name in names.known}
        if not self._weights:
            raise ArgumentError(f"the checkpoint has no quantized weight that {type(model).__name__} takes")
        for key in [key for key in tensors if key.endswith(".bias") and names.find(key)[0] not in names.known]:
            if not tensors[key].any():  # AutoGPTQ gives each layer a bias
                del tensors[key]
        self._floats = {names.find(key)[0] for key in tensors}
        self._hide(model)
        model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), _TAKEN}
        return [_Skip(keys - tensors.keys()), *conversions]

    def _hide(self, model: PreTrainedModel) -> None:
        """Makes the encoded parameters plain attributes, so that transformers neither misses nor fills them."""
        hidden = {name for names in self._shared() for name in names}
        for name in hidden:
            owner, _, attribute = name.rpartition(".")
            module = model.get_submodule(owner)
            if attribute in module._parameters:
                vars(module)[attribute] = module._parameters.pop(attribute)
                self._hidden.append((module, attribute))
        ties = model.all_tied_weights_keys.items()
        model.all_tied_weights_keys = {target: source for target, source in ties if not hidden & {target, source}}

    def _shared(self) -> dict[Sequence[str], Weight]:
        """Gives each weight with all its names. A tied name that the checkpoint gives other values is apart."""
        shared: dict[Sequence[str], Weight] = {}
        for tie in self._ties:
            rest = [name for name in tie if name not in self._floats]
            while first := next((name for name in rest if name in self._weights), None):
                weight = self._weights[first]
                names = [name for name in rest if are_equal(self._weights.get(name, weight), weight)]
                shared[tuple(names)] = weight
                rest = [name for name in rest if name not in names]
        return shared

    def param_needs_quantization(self, model: PreTrainedModel, param_name: str, **_: Any) -> bool:
        return param_name in self._planned

    def get_quantize_ops(self) -> _Encode:
        return _Encode(self)

    def take(self, model: PreTrainedModel, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Encodes a tensor of the checkpoint if it is in the plan, and gives what the model holds meanwhile."""
        if name not in self._planned:
            return tensor
        try:
            if self._error is None:
                self._weights[name] = encode(model, name, self._planned[name], tensor)
        except ArgumentError as error:
            self._error = error  # transformers would put a general one in its place
        return tensor.new_zeros(()).expand(tensor.shape)

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **_: Any) -> PreTrainedModel:
        if self._error:
            raise self._error
        for module, attribute in self._hidden:
            module._parameters[attribute] = vars(module).pop(attribute)
        # A head whose table stays float has no tensor of its own in the checkpoint.
        for name in [name for tie in self._ties if self._floats.intersection(tie) for name in tie]:
            if name in self._planned and name not in self._weights:
                self._weights[name] = encode(model, name, self._planned[name], model.get_parameter(name))
        install(model, self._shared())
        self._forget()
        self._describe(model)
        return model

    def _describe(self, model: PreTrainedModel) -> None:
        weights = map(weight_of, holders_in(model).values())
        formats = (matrix.format for weight in weights for matrix in matrices_of(weight))
        self.quantization_config = model.config.quantization_config = QccConfig.from_dict(folder_config(formats))

    def get_state_dict_and_metadata(self, model: PreTrainedModel) -> tuple[Tensors | None, dict[str, str]]:
        """Gives the tensors to save. The layers are asked anew, since merging an adapter may change them."""
        layers = {names[0]: layer for names, layer in holders_in(model).items()}
        if getattr(model, "_hf_peft_config_loaded", False):  # only the adapter is saved
            return None, {}
        if not layers:
            vars(model.config).pop("quantization_config", None)
            return None, {}
        self._describe(model)
        model._weight_conversions = []  # encoded weights cannot go back to the layout that they came from
        encoded = {key: value for name, layer in layers.items() for key, value in folder_tensors(name, layer).items()}
        parts = set(map(id, encoded.values()))
        state = model.state_dict(keep_vars=True)
        return {key: value.detach() for key, value in state.items() if id(value) not in parts} | encoded, {}

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True


def _ties(model: PreTrainedModel) -> list[list[str]]:
    """Ties the skeleton's weights, and gives the names of each parameter."""
    model.tie_weights(recompute_mapping=False)
    names = defaultdict(list)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names[id(parameter)].append(name)
    return list(names.values())


def attach(model: PreTrainedModel) -> None:
    """Makes `save_pretrained` write qcc's folder for a model that `quantize_` has changed."""
    model.hf_quantizer = QccQuantizer(QccConfig.from_dict(folder_config([])))
