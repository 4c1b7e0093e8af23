"""Making quantized layers for a model's float ones, putting them in their places, and undoing that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from qcc.ir.errors import ArgumentError
from qcc.torch._catalog import FormatLike, find_format
from qcc.torch._experts import PREFIX, QuantizedExperts
from qcc.torch._formats import Format, Layouts, layouts_of
from qcc.torch._hooks import current_weights, take_over
from qcc.torch._layers import Expert, QuantizedLayer, new_layer
from qcc.torch._matrix import EncodedMatrix
from qcc.torch._places import Place, places_in
from qcc.torch._statistics import Statistics
from qcc.torch._weight import View

Holder = QuantizedLayer | QuantizedExperts


def replaceable_in(model: nn.Module) -> set[str]:
    """Names the parameters that a quantized layer can stand for."""
    return {place.name for place in places_in(model)}


def empty_layers(
    model: nn.Module,
    names: Sequence[str],
    format: FormatLike,
    parts: Mapping[str, torch.Tensor] | None = None,
    *,
    pieces: int = 1,
    keep_encoded: bool = True,
) -> dict[str, Holder]:
    """Makes the layers for one parameter, which has these names, by the names that they will have.

    The first holds the encoded tensors, which are on the meta device. A format with no encoder needs
    `parts` like them. Each expert's matrix may come in `pieces`, such as the gate and the up projection.
    """
    format, places = find_format(format), [Place.named(model, name) for name in names]
    first = places[0]
    (count, rows, columns), dtype = first.shape, first.tensor.dtype
    layouts = layouts_of(parts) if parts else format.layouts(rows // pieces, columns, dtype)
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


def encoded_layers(
    model: nn.Module,
    names: Sequence[str],
    format: FormatLike,
    weight: torch.Tensor,
    statistics: Sequence[Statistics] | None = None,
    *,
    keep_encoded: bool = True,
) -> dict[str, Holder]:
    """Makes layers as `empty_layers` does, and encodes `weight`. Packing them shows that they work."""
    layers = empty_layers(model, names, format, keep_encoded=keep_encoded)
    try:
        next(iter(layers.values())).encode_(weight, statistics)
        for layer in layers.values():
            layer.pack_()
    except ArgumentError as error:
        raise ArgumentError(f"the layer {names[0].removesuffix('.weight')}: {error}") from None
    return layers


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


def dequantize_(model: nn.Module) -> None:
    """Turns the quantized layers of a model, or of a part of one, into float layers of the same values."""
    for names, holder in holders_in(model).items():
        restore_floats(model, names, nn.Parameter(holder.dequantize()))


def restore_floats(model: nn.Module, names: Sequence[str], weight: nn.Parameter) -> None:
    """Makes `weight` the parameter of these names. The layers stay the same objects."""
    for name in names:
        module_name, _, attribute = name.rpartition(".")
        module = model.get_submodule(module_name)
        if isinstance(module, QuantizedLayer):
            module._become_float(weight)
        else:  # it owns experts, or has had its turn under another name
            vars(module).pop(attribute, None)
            module._modules.pop(PREFIX + attribute, None)
            module._parameters[attribute] = weight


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
