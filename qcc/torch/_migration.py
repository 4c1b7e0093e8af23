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
        if any(prefix + name in state for name in self._encoded):
            return  # it is a float model's state, which is refused
        for names, holder in holders_in(model).items():
            if names in self._changed and self._is_old(model, names, state, prefix):
                keep_encoded = isinstance(holder, QuantizedExperts) or holder._matrix.keeps_encoded
                _restore_floats(model, names, holder)
                modules: dict[nn.Module, list[str]] = {}
                for name in filter(self._encoded.__contains__, names):
                    modules.setdefault(Place.named(model, name).module, []).append(name)
                for own_names in modules.values():
                    install_(model, empty_layers(model, own_names, self._format, keep_encoded=keep_encoded))

    def _is_old(self, model: nn.Module, names: Sequence[str], state: Mapping[str, Any], prefix: str) -> bool:
        for name in names:
            module_name = name.rpartition(".")[0]
            key = f"{self._format.name}_{self._format.parts[0]}"
            is_misplaced = key not in model.get_submodule(module_name)._buffers
            if prefix + name in state or (is_misplaced and f"{prefix}{module_name}.{key}" in state):
                return True
        return False


def _restore_floats(model: nn.Module, names: Sequence[str], holder: Holder) -> None:
    weight = nn.Parameter(holder.dequantize())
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
