"""qcc on transformers' quantizer interface."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.core_model_loading import WeightTransform
from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from qcc.ir.errors import ArgumentError
from qcc.torch import dequantize_, holders_in
from qcc.transformers._config import METHOD, QccConfig, folder_config
from qcc.transformers._folder import folder_tensors, take_weights
from qcc.transformers._loading import Adopting, Encoding, TakeWeights
from qcc.transformers._weights import Tensors, Weight, matrices_of, weight_of

_FLOAT_TIES = "_qcc_float_ties"


@dataclass(eq=False)
class ForeignConfig(QuantizationConfigMixin):
    """Hands the quantizer another tool's weights, or the way to take them out of the checkpoint's tensors."""

    weights: Mapping[str, Weight] = field(default_factory=dict)
    take_weights: TakeWeights | None = None
    quant_method: Any = METHOD

    def to_dict(self) -> dict[str, Any]:
        return folder_config([])

    def __deepcopy__(self, memo: object) -> ForeignConfig:
        return self


@register_quantizer(METHOD)
class QccQuantizer(HfQuantizer):
    quantization_config: QccConfig | ForeignConfig

    def __init__(self, quantization_config: QccConfig | ForeignConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self.pre_quantized |= isinstance(quantization_config, ForeignConfig)
        self._files: Sequence[str] | None = None
        self._loading: Adopting | Encoding | None = None

    def update_device_map(self, device_map: object) -> None:
        for device in device_map.values() if isinstance(device_map, Mapping) else ():
            if str(device) != "cpu":
                raise ArgumentError(f"qcc runs on the CPU, so device_map cannot name {device!r}")

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **context: Any) -> None:
        self._files = context["checkpoint_files"] or []

    def update_weight_conversions(
        self, weight_conversions: list[WeightTransform], model: PreTrainedModel
    ) -> list[WeightTransform]:
        """Chooses the weights to encode, or takes those that are. This is the last hook before loading."""
        config, files, self._files = self.quantization_config, self._files, None
        if files is None:  # an adapter is being loaded
            return weight_conversions
        if isinstance(config, QccConfig) and not self.pre_quantized:
            if config.format is None:
                raise ArgumentError("a saved folder's config cannot quantize; pass QccConfig(format)")
            self._loading = Encoding(model, config.format, config.overrides)
            return weight_conversions
        self._loading = loading = Adopting(model)
        if isinstance(config, QccConfig):  # its keys are the model's own
            return loading.read(
                files, functools.partial(take_weights, functools.cache(config.stored_format)), []
            )
        if config.take_weights:
            return loading.read(files, config.take_weights, weight_conversions)
        loading.adopt(config.weights)
        return []

    def param_needs_quantization(self, model: PreTrainedModel, param_name: str, **_: Any) -> bool:
        return isinstance(self._loading, Encoding) and param_name in self._loading.formats

    def get_quantize_ops(self) -> object:
        return self._loading

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **_: Any) -> PreTrainedModel:
        if self._loading:
            self._loading.finish()
        self._loading = None
        _forget_encoded_ties(model)
        self._describe(model)
        for part in model.modules():  # such as a vision tower, which may be saved alone
            if isinstance(part, PreTrainedModel) and part is not model:
                attach(part)
        return model

    def _dequantize(self, model: PreTrainedModel, dtype: Any = None) -> PreTrainedModel:
        dequantize_(model)
        _recall_ties(model)
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype  # as saving leaves the config's
        return model if dtype in (None, model.dtype) else model.to(dtype)

    def _describe(self, model: Any) -> None:
        """Makes the model's config that of a saved folder."""
        weights = map(weight_of, holders_in(model).values())
        stored = folder_config(matrix.format for weight in weights for matrix in matrices_of(weight))
        self.quantization_config = model.config.quantization_config = QccConfig.from_dict(stored)
        model._weight_conversions = []  # encoded weights cannot go back to the layout that they came from

    def get_state_dict_and_metadata(self, model: PreTrainedModel) -> tuple[Tensors | None, dict[str, str]]:
        """Gives the tensors to save. The layers are asked anew, since merging an adapter may change them."""
        if getattr(model, "_hf_peft_config_loaded", False):  # only the adapter is saved
            return None, {}
        if not holders_in(model):  # all its layers have been replaced by float ones
            vars(model.config).pop("quantization_config", None)
            _recall_ties(model)
            return None, {}
        self._describe(model)
        encoded: Tensors = {}
        for names, layer in holders_in(model).items():
            encoded |= folder_tensors(names[0], layer)
        parts = set(map(id, encoded.values()))
        state = model.state_dict(keep_vars=True)
        return {key: value.detach() for key, value in state.items() if id(value) not in parts} | encoded, {}

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True


def attach(model: Any) -> None:
    """Makes `save_pretrained` write qcc's folder for a model that has quantized layers."""
    model.hf_quantizer = QccQuantizer(QccConfig.from_dict(folder_config([])))
    _forget_encoded_ties(model)


def _forget_encoded_ties(model: PreTrainedModel) -> None:
    """Keeps `tie_weights` from failing where it looks for an encoded weight among the parameters."""
    for owner in model.modules():
        if isinstance(owner, PreTrainedModel):
            try:
                owner.get_expanded_tied_weights_keys()
            except ValueError:
                names = [name for name, _ in owner.named_parameters(remove_duplicate=False)]
                vars(owner).setdefault(_FLOAT_TIES, owner._tied_weights_keys)
                owner._tied_weights_keys = {
                    target: source
                    for target, source in (owner._tied_weights_keys or {}).items()
                    if all(any(re.match(end, name) for name in names) for end in (target, source))
                }


def _recall_ties(model: PreTrainedModel) -> None:
    """Undoes `_forget_encoded_ties`, for a model that is in floats again."""
    for own in map(vars, model.modules()):
        if _FLOAT_TIES in own:
            own["_tied_weights_keys"] = own.pop(_FLOAT_TIES)
