"""Loading a state from release 0.1.0.

That release put each `torch.nn.Linear` that the format fitted in that format, on its own, and left all else
as floats. Before such a state is loaded, the layers that `quantize_` now treats otherwise are made that way.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from qcc.torch._formats import Format
from qcc.torch._places import Place
from qcc.torch._plan import IS_TASK_HEAD
from qcc.torch._replace import empty_layers, holders_in, install_, replaceable_in, restore_floats
from qcc.torch._report import Report


class Migration:
    """A hook for `register_load_state_dict_pre_hook`. It is made before the layers are replaced."""

    def __init__(self, model: nn.Module, format: Format, report: Report, keep_encoded: bool) -> None:
        self._format, self._keep_encoded = format, keep_encoded
        heads = {name for name, reason in report.left.items() if reason == IS_TASK_HEAD}
        names = heads.union(*(choice.names for choice in report.taken))
        self._encoded = {
            place.name
            for place in (Place.named(model, name) for name in names)
            if type(place.module) is nn.Linear and format.fits(*place.shape[1:])
        }
        self._heads = heads & self._encoded
        self._changed = {
            choice.names
            for choice in report.taken
            if choice.format is not format or len(choice.names) > 1 or choice.names[0] not in self._encoded
        }

    @property
    def is_needed(self) -> bool:
        return bool(self._encoded and (self._changed or self._heads))

    def __call__(self, model: nn.Module, state: Mapping[str, Any], prefix: str, *_: object) -> None:
        keys = {key.removeprefix(prefix) for key in state}
        encoded = {f"{self._format.name}_{part}" for part in self._format.parts}
        for layer, _dot, tensor in (key.rpartition(".") for key in keys):
            if f"{layer}.weight" in self._encoded - self._heads and tensor not in (*encoded, "bias"):
                return  # that release wrote no such key for this format

        def keys_of(name: str) -> set[str]:
            return {name.removesuffix("weight") + key for key in encoded}

        misplaced = keys - {name for name, _ in model.named_buffers(remove_duplicate=False)}
        for names, holder in holders_in(model).items():
            if names in self._changed and set(names).union(*map(keys_of, names)) & misplaced:
                restore_floats(model, names, nn.Parameter(holder.dequantize()))
                self._encode_as_released(model, names)
        for name in self._heads & replaceable_in(model):
            if keys_of(name) & misplaced:
                self._encode_as_released(model, [name])

    def _encode_as_released(self, model: nn.Module, names: Sequence[str]) -> None:
        weight = model.get_parameter(names[0])
        linears: dict[nn.Module, list[str]] = {}
        for name in filter(self._encoded.__contains__, names):
            linears.setdefault(Place.named(model, name).module, []).append(name)
        for own_names in linears.values():
            layers = empty_layers(model, own_names, self._format, keep_encoded=self._keep_encoded)
            if not weight.is_meta:  # the state may come in shards, or be refused
                next(iter(layers.values())).encode_(weight)
            install_(model, layers)
