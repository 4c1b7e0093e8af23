"""The experts of a mixture that keeps their weights in one tensor of three axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from torch import Tensor, nn

from qcc.ir.errors import ArgumentError
from qcc.torch._formats import Format
from qcc.torch._layers import QuantizedLayer
from qcc.torch._statistics import Statistics
from qcc.torch._weight import QuantizedWeight, View

# The owner's attribute `down_proj` stands for the weights, and its module `quantized_down_proj` holds them.
PREFIX = "quantized_"


class QuantizedExperts(nn.ModuleList):
    """A quantized linear layer for each expert, or for each of an expert's `pieces` of equally many rows.

    The module that owns the experts keeps its own `forward`, which reaches the kernels through `weight`.
    """

    weight: QuantizedWeight

    def __init__(
        self, layers: Iterable[QuantizedLayer], shape: Sequence[int], is_transposed: bool, pieces: int
    ) -> None:
        super().__init__(layers)
        self.is_transposed, self.pieces = is_transposed, pieces
        matrices = [layer._matrix for layer in self.layers]
        stack = [matrices[start : start + pieces] for start in range(0, len(matrices), pieces)]
        vars(self)["weight"] = QuantizedWeight(stack, View.whole(shape, is_transposed))

    @property
    def layers(self) -> list[QuantizedLayer]:
        layers: list[Any] = list(self)
        return layers

    @property
    def format(self) -> Format:
        """The first expert's format."""
        return self.layers[0].format

    def dequantize(self) -> Tensor:
        return self.weight.dequantize().contiguous()

    def encode_(self, weight: Tensor, statistics: Sequence[Statistics] | None = None) -> None:
        """Encodes a tensor of the float parameter's shape, with each expert's statistics."""
        if weight.shape != self.weight.shape:
            raise ArgumentError(f"the experts must have the shape {self.weight.shape}, not {weight.shape}")
        matrices = weight.mT if self.is_transposed else weight
        for index, layer in enumerate(self.layers):
            expert, piece = divmod(index, self.pieces)
            layer.encode_(
                matrices[expert].chunk(self.pieces)[piece], statistics[expert] if statistics else None
            )

    def pack_(self) -> None:
        for layer in self.layers:
            layer.pack_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self.weight.follow_dtype()  # in place, since the owner has it too
        return self
