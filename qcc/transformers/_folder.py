"""How a saved folder holds encoded weights.

Under a weight's own key lies its format's name, as bytes. Without qcc, transformers finds there a tensor of
the wrong shape, and fails. The encoded tensors lie under `key.part`. Fused experts have `*` for their format,
and a weight under `key.expert.piece` for each piece of each expert's rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import torch

from qcc.ir.errors import ArgumentError
from qcc.torch import Format
from qcc.transformers._weights import Matrix, Tensors, Weight, weight_of

_EXPERTS = "*"


def folder_tensors(key: str, layer: torch.nn.Module) -> Tensors:
    """Gives a folder's tensors for the parameter `key`, which the quantized `layer` stands for."""
    weight = weight_of(layer)
    if isinstance(weight, Matrix):
        return _tensors(key, weight)
    tensors = {key: _text(_EXPERTS)}
    for expert, pieces in enumerate(weight):
        for piece, matrix in enumerate(pieces):
            tensors |= _tensors(f"{key}.{expert}.{piece}", matrix)
    return tensors


def _tensors(key: str, matrix: Matrix) -> Tensors:
    return {key: _text(matrix.format.name)} | {f"{key}.{part}": value for part, value in matrix.parts.items()}


def _text(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def _read_text(tensor: torch.Tensor) -> str:
    return tensor.flatten().view(torch.uint8).numpy().tobytes().decode(errors="replace")


def take_weights(find_format: Callable[[str], Format], tensors: Tensors) -> dict[str, Weight]:
    """Takes the encoded weights out of a folder's tensors."""
    children: dict[str, set[str]] = defaultdict(set)
    for key in tensors:
        while "." in key:
            key, _, child = key.rpartition(".")
            children[key].add(child)

    def take(key: str) -> torch.Tensor:
        if key not in tensors:
            raise ArgumentError(f"the checkpoint lacks {key}")
        return tensors.pop(key)

    def items(key: str) -> list[str]:
        return [f"{key}.{index}" for index in range(len(children[key]) or 1)]

    def take_matrix(key: str) -> Matrix:
        format = find_format(_read_text(take(key)))
        return Matrix(format, {part: take(f"{key}.{part}") for part in format.parts})

    weights: dict[str, Weight] = {}
    for key in sorted(tensors.keys() & children.keys()):  # experts come before their pieces
        if key in tensors and _read_text(tensors[key]) == _EXPERTS:
            del tensors[key]
            weights[key] = [list(map(take_matrix, items(expert))) for expert in items(key)]
        elif key in tensors:
            weights[key] = take_matrix(key)
    return weights
