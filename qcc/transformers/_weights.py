"""Encoded weights apart from any layer, and the way from them to a model's layers and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from qcc.ir.errors import ArgumentError, BoundsError
from qcc.torch import Format, QuantizedEmbedding, QuantizedExperts, empty_layers, install_, replaceable_in

Tensors = dict[str, torch.Tensor]


class Matrix(NamedTuple):
    format: Format
    parts: Tensors


# Fused experts are a list, and each is a list of pieces of its rows, such as the gate and the up projection.
Weight = Matrix | list[list[Matrix]]


def matrices_of(weight: Weight) -> list[Matrix]:
    return [weight] if isinstance(weight, Matrix) else [piece for expert in weight for piece in expert]


def are_equal(one: Weight, other: Weight) -> bool:
    if one is other or not (isinstance(one, Matrix) and isinstance(other, Matrix)):
        return one is other
    return one.format is other.format and all(map(torch.equal, one.parts.values(), other.parts.values()))


def weight_of(layer: Any) -> Weight:
    """Gives what a quantized layer holds."""
    if not isinstance(layer, QuantizedExperts):
        return Matrix(layer.format, layer.parts)
    matrices = [Matrix(each.format, each.parts) for each in layer.layers]
    return [matrices[start : start + layer.pieces] for start in range(0, len(matrices), layer.pieces)]


def install(model: nn.Module, weights: dict[Sequence[str], Weight]) -> None:
    """Gives the model these weights, each under all its names. Their tensors are not copied."""
    replaceable = replaceable_in(model)
    for names, weight in weights.items():
        try:
            if replaceable.issuperset(names):
                _replace_layers(model, names, weight)
            else:
                _decode_into(model, names, weight)
        except (ArgumentError, BoundsError, IndexError, RuntimeError) as error:
            raise ArgumentError(f"the checkpoint's {names[0]} does not fit the model: {error}") from None


def _replace_layers(model: nn.Module, names: Sequence[str], weight: Weight) -> None:
    matrices = matrices_of(weight)
    pieces = 1 if isinstance(weight, Matrix) else len(weight[0])
    layers = empty_layers(model, names, matrices[0].format, matrices[0].parts, pieces=pieces)
    holder = next(iter(layers.values()))
    holders = holder.layers if isinstance(holder, QuantizedExperts) else [holder]
    if len(holders) != len(matrices):
        raise ArgumentError(f"it has {len(matrices)} matrices, and not {len(holders)}")
    for each, matrix in zip(holders, matrices, strict=True):
        each.adopt_(matrix.parts, matrix.format)
    install_(model, layers)
    # Tensors of the wrong shape fail here, and not in some later call.
    for layer in layers.values():
        layer.pack_()
        if isinstance(layer, QuantizedEmbedding):
            layer.weight[-1].dequantize()


def _decode_into(model: nn.Module, names: Sequence[str], weight: Weight) -> None:
    """Serves a matrix that is no layer's, such as a router's."""
    if not isinstance(weight, Matrix):
        raise ArgumentError("quantized experts are not implemented for its module")
    empty = model.get_parameter(names[0])
    values = weight.format.decode(list(weight.parts.values()), empty.shape[-1])
    if values.shape != empty.shape:
        raise ArgumentError(f"it has the shape {tuple(values.shape)}, and not {tuple(empty.shape)}")
    parameter = nn.Parameter(values.to(empty.dtype))
    for name in names:
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, parameter)
