"""A layer's packed weights, kept in step with its tensors, and the custom op by which graphs call them.

One custom op serves all layers, and a handle tells it which to call. The handle is a tensor, so that layers
of one shape share a compiled graph.
"""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from qcc.ir.errors import ArgumentError
from qcc.jit.torch_calls import refuse_gradients
from qcc.torch._watch import Watch, watch

if TYPE_CHECKING:
    from qcc.jit.operator import BoundOperator
    from qcc.torch._formats import Format

Layouts = Mapping[str, tuple[torch.Size, torch.dtype]]

_by_handle: weakref.WeakValueDictionary[int, BoundLayer] = weakref.WeakValueDictionary()


class Packing(NamedTuple):
    """What was made from a layer's tensors, with a watch on each. It is replaced whole, for threads' sake."""

    weights: BoundOperator
    part_watches: Sequence[Watch]
    bias_watch: Watch | None
    ops: dict[torch.dtype, BoundOperator]  # with the bias, for each dtype of activations


class BoundLayer:
    """Packs a layer's tensors again whenever they have changed. A pickle holds `None` in its place."""

    def __init__(
        self,
        format: Format,
        layouts: Layouts,
        dtype: torch.dtype,
        parts: Sequence[torch.Tensor],
        are_kept: bool,
    ) -> None:
        self._format, self._layouts, self._dtype = format, layouts, dtype
        self.packing = self._pack(parts, are_kept)
        self._register()

    def _register(self) -> None:
        # Random, so that a graph from another process cannot reach the wrong weights.
        number = secrets.randbits(63)
        self.handle = torch.tensor(number, device="cpu")
        _by_handle[number] = self

    def update(self, parts: Sequence[torch.Tensor], bias: torch.Tensor | None) -> Packing:
        """Gives the packing of these tensors. `parts` is empty if the layer has not kept them."""
        packing = self.packing
        if len(parts) != len(packing.part_watches) or not all(
            map(_is_unchanged, packing.part_watches, parts)
        ):
            self.packing = packing = self._pack(parts, are_kept=True)
        if not _is_unchanged(packing.bias_watch, bias):
            self.packing = packing = packing._replace(
                bias_watch=None if bias is None else watch(bias), ops={}
            )
        return packing

    def _pack(self, parts: Sequence[torch.Tensor], are_kept: bool) -> Packing:
        for key, part in zip(self._layouts, parts, strict=True):
            if problem := misfit(self._layouts, key, part):
                raise ArgumentError(problem)
        watches = [watch(part) for part in parts if are_kept]
        # Clones, since a kernel's use of a tensor looks like a write to its watch.
        weights = self._format.pack([part.detach().clone() for part in parts], self._dtype)
        return Packing(weights, watches, None, {})

    def op(self, packing: Packing, bias: torch.Tensor | None, rows: int, dtype: torch.dtype) -> BoundOperator:
        if dtype not in packing.ops:
            packing.ops[dtype] = self._format.complete(packing.weights, bias, rows, dtype)
        return packing.ops[dtype]

    def __deepcopy__(self, memo: object) -> BoundLayer:
        twin = object.__new__(BoundLayer)
        vars(twin).update(vars(self), packing=Packing(self.packing.weights, (), None, {}))
        twin._register()
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _nothing, ()


def _nothing() -> None:
    return None


def _is_unchanged(watch: Watch | None, tensor: torch.Tensor | None) -> bool:
    if watch is None or tensor is None:
        return watch is None and tensor is None
    return watch.is_unchanged(tensor)


def misfit(layouts: Layouts, key: str, tensor: torch.Tensor) -> str | None:
    shape, dtype = layouts[key]
    if (tensor.shape, tensor.dtype) == (shape, dtype):
        return None
    return f"{key} must be {dtype} of the shape {tuple(shape)}, not {tensor.dtype} of {tuple(tensor.shape)}"


@torch.library.custom_op("qcc::bound_linear", mutates_args=())
def bound_linear(
    x: torch.Tensor, handle: torch.Tensor, parts: Sequence[torch.Tensor], bias: torch.Tensor | None, rows: int
) -> torch.Tensor:
    layer = _by_handle.get(int(handle))
    if layer is None:
        raise ArgumentError(
            "this graph calls a quantized layer that this process does not have; trace it again"
        )
    y: torch.Tensor = layer.op(layer.update(parts, bias), bias, rows, x.dtype)(x)
    return y.to(x.dtype)


@bound_linear.register_fake
def _(x: torch.Tensor, handle: object, parts: object, bias: object, rows: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], rows))


@bound_linear.register_vmap
def _(
    info: Any, axes: tuple[Any, ...], x: torch.Tensor, handle: Any, parts: Any, bias: Any, rows: int
) -> tuple[torch.Tensor, int]:
    x_axis, _, part_axes, bias_axis, _ = axes
    if bias_axis is None and all(axis is None for axis in part_axes):
        return bound_linear(x.movedim(x_axis, 0), handle, parts, bias, rows), 0

    def member(index: int) -> torch.Tensor:
        def of(tensor: Any, axis: int | None) -> Any:
            return tensor if axis is None else tensor.select(axis, index)

        own_parts = list(map(of, parts, part_axes))
        y: torch.Tensor = bound_linear(of(x, x_axis), handle, own_parts, of(bias, bias_axis), rows)
        return y

    return torch.stack([member(index) for index in range(info.batch_size)]), 0


_library = torch.library.Library("qcc", "FRAGMENT")
refuse_gradients(_library, torch.ops.qcc.bound_linear.default, "a quantized linear layer")
