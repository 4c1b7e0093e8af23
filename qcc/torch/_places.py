"""Which of a model's parameters are matrices that a quantized layer can stand for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qcc.ir.errors import ArgumentError
from qcc.torch._hooks import current_weights, hidden_change, spent_names
from qcc.torch._layers import QuantizedLayer, is_conv1d
from qcc.torch._weight import View

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


class Place(NamedTuple):
    """A layer's `weight`, or a parameter that stacks the matrices of experts."""

    module_name: str
    module: nn.Module
    attribute: str

    @classmethod
    def named(cls, model: nn.Module, name: str) -> Place:
        module_name, _, attribute = name.rpartition(".")
        module = model.get_submodule(module_name)
        if attribute not in _attributes(module):
            raise ArgumentError(f"{name} is not the weight of a float layer that qcc can replace")
        return cls(module_name, module, attribute)

    @property
    def name(self) -> str:
        return f"{self.module_name}.{self.attribute}".removeprefix(".")

    @property
    def tensor(self) -> Tensor:
        tensor: Tensor = getattr(self.module, self.attribute)
        return tensor

    @property
    def is_experts(self) -> bool:
        return not _is_layer(self.module)

    @property
    def is_embedding(self) -> bool:
        return isinstance(self.module, nn.Embedding)

    @property
    def is_transposed(self) -> bool:
        """Tells whether the last axis is that of the outputs."""
        return bool(_are_transposed(self.module)) if self.is_experts else is_conv1d(type(self.module))

    @property
    def view(self) -> View:
        return View.whole(self.tensor.shape, self.is_transposed)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of matrices, and their rows and columns."""
        count, rows, columns = self.matrices(torch.empty(self.tensor.shape, device="meta")).shape
        return count, rows, columns

    def matrices(self, tensor: Tensor) -> Tensor:
        """Views a tensor of this parameter's shape as `[experts, rows, columns]`."""
        tensor = tensor.mT if self.is_transposed else tensor
        return tensor if self.is_experts else tensor.flatten(1)[None]

    def values(self) -> Tensor:
        return self.tensor.detach() if self.is_experts else current_weights(self.module)[0]

    def refusal(self) -> str | None:
        """Tells why it has to stay as it is."""
        module: Any = self.module
        if nn.utils.parametrize.is_parametrized(module):
            return "it has a parametrization"
        if type(self.tensor) not in (nn.Parameter, Tensor) or self.tensor.dtype not in _FLOATS:
            return "its weight is no plain tensor of floats"
        if not self.tensor.numel():
            return "it is empty"
        if self.is_experts:
            return None
        if self.tensor.ndim != 2 and not isinstance(module, _CONVOLUTIONS):
            return "its weight is no matrix"
        is_subclass = type(module) not in (nn.Linear, nn.Embedding, *_CONVOLUTIONS)
        if is_subclass and (module._modules or module._parameters.keys() - spent_names(module)):
            return "it is a subclass with parameters or modules of its own"
        if self.is_embedding and module.max_norm is not None:
            return "max_norm rewrites its rows"
        if isinstance(module, _CONVOLUTIONS) and not _is_product(module):
            return "its windows overlap, or are padded, dilated or in groups"
        return hidden_change(module)


def places_in(model: nn.Module) -> Iterator[Place]:
    """Gives each place, once for each name that it has."""
    for name, module in model.named_modules(remove_duplicate=False):
        for attribute in _attributes(module):
            yield Place(name, module, attribute)


def _attributes(module: nn.Module) -> list[str]:
    if isinstance(module, QuantizedLayer):
        return []
    if _is_layer(module):
        return ["weight"] if isinstance(getattr(module, "weight", None), Tensor) else []
    if _are_transposed(module) is not None:
        return [name for name, tensor in module.named_parameters(recurse=False) if tensor.ndim == 3]
    return []


def _are_transposed(module: nn.Module) -> bool | None:
    """Tells which way round a module keeps its experts, or gives `None` if it is not known to have any."""
    if isinstance(declared := getattr(module, "is_transposed", None), bool):
        return declared
    # Otherwise the shapes tell, since the first has the outputs of both the gate and the up projection.
    match [getattr(getattr(module, name, None), "shape", ())[1:] for name in ("gate_up_proj", "down_proj")]:
        case [(rows, columns), down] if down == (columns, rows / 2):
            return False
        case [(rows, columns), down] if down == (columns / 2, rows):
            return True
    return None


def _is_layer(module: nn.Module) -> bool:
    return isinstance(module, (nn.Linear, nn.Embedding, *_CONVOLUTIONS)) or is_conv1d(type(module))


def _is_product(layer: Any) -> bool:
    """Tells whether a convolution reads each input at most once, so that its windows are just rows."""
    is_apart = all(step >= size for step, size in zip(layer.stride, layer.kernel_size, strict=True))
    has_padding = any(layer._reversed_padding_repeated_twice)
    return is_apart and not has_padding and layer.groups == 1 and set(layer.dilation) == {1}
