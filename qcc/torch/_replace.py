"""Making quantized layers for a model's float ones, and putting them in their places."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from qcc.torch._catalog import FormatLike, find_format
from qcc.torch._experts import PREFIX, QuantizedExperts
from qcc.torch._formats import Format, Layouts
from qcc.torch._hooks import current_weights, take_over
from qcc.torch._layers import Expert, QuantizedLayer, new_layer
from qcc.torch._matrix import EncodedMatrix
from qcc.torch._places import Place
from qcc.torch._weight import View

Holder = QuantizedLayer | QuantizedExperts


def empty_layers(
    model: nn.Module,
    names: Sequence[str],
    format: FormatLike,
    layouts: Layouts | None = None,
    *,
    pieces: int = 1,
    keep_encoded: bool = True,
) -> dict[str, Holder]:
    """Makes the layers for one parameter, which has these names, by the names that they will have.

    The first holds the encoded tensors, which are on the meta device. A format with no encoder needs their
    `layouts`. Each expert's matrix may come in `pieces`, such as the gate and the up projection.
    """
    format, places = find_format(format), [Place.named(model, name) for name in names]
    first = places[0]
    (count, rows, columns), dtype = first.shape, first.tensor.dtype
    layouts = layouts or format.layouts(rows // pieces, columns, dtype)
    if first.is_experts:
        shape = rows // pieces, columns
        layers = [_expert(shape, dtype, format, layouts, keep_encoded) for _ in range(count * pieces)]
        experts = QuantizedExperts(layers, first.tensor.shape, first.is_transposed, pieces)
        return {f"{place.module_name}.{PREFIX}{place.attribute}".lstrip("."): experts for place in places}

    made = {place.module: new_layer(type(place.module)) for place in places}
    matrix = EncodedMatrix((rows, columns), dtype, made[first.module]._buffers, format, layouts)
    # An embedding reads the encoded tensors.
    matrix.keeps_encoded = keep_encoded or any(place.is_embedding for place in places)
    for place in places:
        layer = made[place.module]
        layer._matrix, layer._view = matrix, place.view
        if not place.is_embedding:
            bias = current_weights(place.module)[1]
            layer._buffers["bias"] = None if bias is None else bias.clone()
    return {place.module_name: made[place.module] for place in places}


def _expert(
    shape: tuple[int, int], dtype: torch.dtype, format: Format, layouts: Layouts, keep_encoded: bool
) -> QuantizedLayer:
    layer = new_layer(Expert)
    matrix = EncodedMatrix(shape, dtype, layer._buffers, format, layouts)
    matrix.keeps_encoded = keep_encoded
    layer._buffers["bias"] = None
    view = View(shape, (shape[1], 1))
    vars(layer).update(_matrix=matrix, _view=view, out_features=shape[0], in_features=shape[1])
    return layer


def install_(model: nn.Module, layers: Mapping[str, Holder]) -> None:
    """Puts the layers from `empty_layers` in the model, which lets go of the float weights."""
    sources = {
        layer: model.get_submodule(name)
        for name, layer in layers.items()
        if isinstance(layer, QuantizedLayer)
    }
    for replacement, source in sources.items():
        take_over(replacement, source)
    for name, layer in layers.items():
        owner_name, _, child = name.rpartition(".")
        owner = model.get_submodule(owner_name)
        owner.register_module(child, layer.train(owner.training) if layer not in sources else layer)
        if isinstance(layer, QuantizedExperts):
            owner._parameters.pop(child.removeprefix(PREFIX), None)
            vars(owner)[child.removeprefix(PREFIX)] = layer.weight


def holders_in(model: nn.Module) -> dict[tuple[str, ...], Holder]:
    """Gives each layer that holds encoded tensors, by the names of the parameter that they stand for."""
    groups: dict[object, list[tuple[str, Holder]]] = {}
    experts = {layer for each in model.modules() if isinstance(each, QuantizedExperts) for layer in each}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, QuantizedExperts):
            owner, dot, child = name.rpartition(".")
            groups.setdefault(module, []).append((owner + dot + child.removeprefix(PREFIX), module))
        elif isinstance(module, QuantizedLayer) and module not in experts:
            groups.setdefault(module._matrix, []).append((f"{name}.weight", module))
    for group in groups.values():
        group.sort(key=lambda each: isinstance(each[1], QuantizedLayer) and not each[1]._is_holder)
    return {tuple(name for name, _ in group): group[0][1] for group in groups.values()}
