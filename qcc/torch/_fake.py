"""Quantization-aware training."""

from __future__ import annotations

import torch
from torch import Tensor

from qcc.torch._catalog import FormatLike, find_format


class FakeQuantizer(torch.nn.Module):
    """Rounds weights `[N, ...]` as a format does, and lets the gradient pass straight through.

    It serves as a parametrization of a layer's `weight`. If `is_transposed`, the weights are `[K, N]`.
    """

    def __init__(self, format: FormatLike, is_transposed: bool = False) -> None:
        super().__init__()
        self.format, self.is_transposed = find_format(format), is_transposed

    def forward(self, weight: Tensor) -> Tensor:
        # Unlike `weight + (rounded - weight).detach()`, this sum has exactly the rounded values.
        return self._round(weight.detach()) + (weight - weight.detach())

    def _round(self, weight: Tensor) -> Tensor:
        turned = weight.T if self.is_transposed else weight
        rows = torch.atleast_2d(turned).flatten(1)  # type: ignore[no-untyped-call]
        values = self.format.decode(list(self.format.encode(rows).values()), rows.shape[1])
        values = values.to(weight.dtype).reshape(turned.shape)
        return values.T if self.is_transposed else values

    def extra_repr(self) -> str:
        return f"format={self.format.name}"
