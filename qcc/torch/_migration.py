"""Loading a state from release 0.1.0.

That release put each `torch.nn.Linear` that the format fitted in that format, on its own, and left all else
as floats. Before such a state is loaded, the layers that `quantize_` now treats otherwise are made that way.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from qcc.torch._experts import PREFIX, QuantizedExperts
from qcc.torch._formats import Format
from qcc.torch._layers import QuantizedLayer
from qcc.torch._places import Place
from qcc.torch._replace import Holder, empty_layers, holders_in, install_
from qcc.torch._report import Choice


class Migration:
    """A hook for `register_load_state_dict_pre_hook`. It is made before the layers are replaced."""

    def __init__(self, model: nn.Module, format: Format, choices: Sequence[Choice]) -> None:
        self._format = format
        self._encoded = {
            name
            for choice in choices
            for name in choice.names
            if type(Place.named(model, name).module) is nn.Linear and format.fits(*choice.shape[1:])
        }
        self._changed = {
            choice.names
            for choice in choices
            if choice.format is not format or len(choice.names) > 1 or choice.names[0] not in self._encoded
        }

    @property
    def is_needed(self) -> bool:
        return bool(self._encoded and self._changed)

    def __call__(self, model: nn.Module, state: Mapping[str, Any], prefix: str, *_: object) -> None:
        keys = {key.removeprefix(prefix) for key in state}
        encoded = {f"{self._format.name}_{part}" for part in self._format.parts}
        for layer, _dot, tensor in (key.rpartition(".") for key in keys):
            if f"{layer}.weight" in self._encoded and tensor not in (*encoded, "bias"):
                return  # that release wrote no such key for this format
        misplaced = keys - {name for name, _ in model.named_buffers(remove_duplicate=False)}
        for names, holder in holders_in(model).items():
            old = {*names, *(name.removesuffix("weight") + key for name in names for key in encoded)}
            if names in self._changed and old & misplaced:
                self._make_as_released(model, names, holder)

    def _make_as_released(self, model: nn.Module, names: Sequence[str], holder: Holder) -> None:
        keep_encoded = isinstance(holder, QuantizedExperts) or holder._matrix.keeps_encoded
        weight = nn.Parameter(holder.dequantize())
        _restore_floats(model, names, weight)
        linears: dict[nn.Module, list[str]] = {}
        for name in filter(self._encoded.__contains__, names):
            linears.setdefault(Place.named(model, name).module, []).append(name)
        for own_names in linears.values():
            layers = empty_layers(model, own_names, self._format, keep_encoded=keep_encoded)
            if not weight.is_meta:  # the state may come in shards, or be refused
                next(iter(layers.values())).encode_(weight)
            install_(model, layers)


def _restore_floats(model: nn.Module, names: Sequence[str], weight: nn.Parameter) -> None:
    for name in names:
        module_name, _, attribute = name.rpartition(".")
        module = model.get_submodule(module_name)
        own = vars(module)
        if isinstance(module, QuantizedLayer):
            for key in module._matrix.layouts:
                module._buffers.pop(key, None)
            if "bias" in module._buffers:
                bias = module._buffers.pop("bias")
                module._parameters["bias"] = None if bias is None else nn.Parameter(bias)
            del own["_matrix"], own["_view"]
            module.__class__ = module.float_class  # type: ignore[assignment]
        own.pop(attribute, None)
        module._modules.pop(PREFIX + attribute, None)
        module._parameters[attribute] = weight
