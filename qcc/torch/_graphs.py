"""The custom ops by which graphs, transforms and autograd reach an encoded matrix.

The same ops serve all matrices, and a handle tells them which to use. The handle is a tensor, so that layers
of one shape share a compiled graph.
"""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from qcc.ir.errors import ArgumentError
from qcc.jit.torch_calls import refuse_gradients
from qcc.jit.torch_marks import references_to


class Kernels(Protocol):
    """Computes on plain tensors. `parts` are the encoded ones, or none if only their packing is kept."""

    def run_linear(self, x: Tensor, parts: Sequence[Tensor], bias: Tensor | None, held: int) -> Tensor:
        """`held` counts the references that the running call has to each part."""

    def run_decoder(self, parts: Sequence[Tensor]) -> Tensor: ...


_by_handle: weakref.WeakValueDictionary[int, Kernels] = weakref.WeakValueDictionary()


def new_handle(kernels: Kernels) -> Tensor:
    # Random, so that a graph from another process cannot reach the wrong weights.
    number = secrets.randbits(63)
    _by_handle[number] = kernels
    with torch.inference_mode(False):  # autograd saves it
        return torch.tensor(number, device="cpu")


def all_kernels() -> list[Kernels]:
    return list(_by_handle.values())


def _find(handle: Tensor) -> Kernels:
    if kernels := _by_handle.get(int(handle)):
        return kernels
    raise ArgumentError("this graph calls a quantized layer that this process does not have; trace it again")


def linear(x: Tensor, handle: Tensor, parts: Sequence[Tensor], bias: Tensor | None, rows: int) -> Tensor:
    """Gives `x @ w.T + bias`, with gradients for `x` and `bias`."""
    y: Tensor
    if torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad)):
        y = _Linear.apply(x, bias, handle, rows, *parts)  # type: ignore[no-untyped-call]
    else:
        y = _linear(x, handle, parts, bias, rows)
    return y


class _Linear(torch.autograd.Function):
    """Keeps no activations and no float weights. The rounding of `x` in a kernel counts as the identity."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, bias: Tensor | None, handle: Tensor, rows: int, *parts: Tensor) -> Any:
        return _linear(x, handle, parts, bias, rows)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, _, handle, ctx.rows, *parts = inputs
        ctx.columns = x.shape[-1]
        ctx.save_for_backward(handle, *parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        handle, *parts = ctx.saved_tensors
        of_x = of_bias = None
        if any(ctx.needs_input_grad[4:]):
            raise RuntimeError("the encoded tensors of a quantized layer have no gradient")
        if ctx.needs_input_grad[0]:
            of_x = gradient @ decode(handle, parts, ctx.rows, ctx.columns).to(gradient.dtype)
        if ctx.needs_input_grad[1]:
            of_bias = gradient.reshape(-1, ctx.rows).sum(0)
        return of_x, of_bias, None, None, *(None for _ in parts)


@torch.library.custom_op("qcc::bound_linear", mutates_args=())
def _linear(x: Tensor, handle: Tensor, parts: Sequence[Tensor], bias: Tensor | None, rows: int) -> Tensor:
    # The handle came the same way as the parts, so torch holds it as often.
    held = references_to(handle)
    return _find(handle).run_linear(x, parts, bias, held).to(x.dtype)


@_linear.register_fake
def _(x: Tensor, handle: object, parts: object, bias: object, rows: int) -> Tensor:
    return x.new_empty((*x.shape[:-1], rows))


@_linear.register_vmap
def _(info: Any, axes: Any, x: Tensor, handle: Any, parts: Any, bias: Any, rows: int) -> tuple[Tensor, int]:
    x_axis, _, part_axes, bias_axis, _ = axes
    if bias_axis is None and all(axis is None for axis in part_axes):
        return _linear(x.movedim(x_axis, 0), handle, parts, bias, rows), 0
    results = [
        _linear(_of(x, x_axis, at), handle, _each_of(parts, part_axes, at), _of(bias, bias_axis, at), rows)
        for at in range(info.batch_size)
    ]
    return torch.stack(results), 0


@torch.library.custom_op("qcc::decode", mutates_args=())
def decode(handle: Tensor, parts: Sequence[Tensor], rows: int, columns: int) -> Tensor:
    return _find(handle).run_decoder(parts)


@decode.register_fake
def _(handle: Tensor, parts: Sequence[Tensor], rows: int, columns: int) -> Tensor:
    return (parts[0] if parts else handle).new_empty((rows, columns), dtype=torch.float32)


@decode.register_vmap
def _(info: Any, axes: Any, handle: Any, parts: Any, rows: int, columns: int) -> tuple[Tensor, int]:
    results = [decode(handle, _each_of(parts, axes[1], at), rows, columns) for at in range(info.batch_size)]
    return torch.stack(results), 0


def _of(tensor: Any, axis: int | None, index: int) -> Any:
    return tensor if axis is None else tensor.select(axis, index)


def _each_of(tensors: Sequence[Tensor], axes: Sequence[int | None], index: int) -> list[Tensor]:
    return [_of(tensor, axis, index) for tensor, axis in zip(tensors, axes, strict=True)]


_library = torch.library.Library("qcc", "FRAGMENT")
refuse_gradients(_library, torch.ops.qcc.bound_linear.default, "a quantized linear layer")
refuse_gradients(_library, torch.ops.qcc.decode.default, "a quantized layer's decoder")
