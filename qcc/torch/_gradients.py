"""Kernels have no gradients. Asking for one is an error, but only once a backward pass really runs."""

from __future__ import annotations

from typing import Any

import torch


# An op of its own, since `torch.compile` traces the backward pass whenever an input requires a gradient.
@torch.library.custom_op("qcc::refuse_gradient", mutates_args=())
def _refuse(gradient: torch.Tensor, shape: list[int], dtype: torch.dtype, name: str) -> torch.Tensor:
    raise RuntimeError(f"{name} is a qcc kernel, and has no gradient; detach its inputs")


@_refuse.register_fake
def _(gradient: torch.Tensor, shape: list[int], dtype: torch.dtype, name: str) -> torch.Tensor:
    return gradient.new_empty(shape, dtype=dtype)


def refuse_gradients(definition: Any, name: str) -> None:
    """`definition` is what `torch.library.custom_op` gave."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any, keyword_only_inputs: Any = None) -> None:
        ctx.kinds = [
            (value.shape, value.dtype) if isinstance(value, torch.Tensor) else None for value in inputs
        ]

    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        gradient = next(gradient for gradient in gradients if gradient is not None)
        return tuple(
            _refuse(gradient, *kind, name) if is_needed else None
            for kind, is_needed in zip(ctx.kinds, ctx.needs_input_grad, strict=False)
        )

    definition.register_autograd(backward, setup_context=remember)
