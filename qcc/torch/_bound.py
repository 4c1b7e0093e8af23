"""Bound layers inside torch's graphs. One custom op serves them all, and a handle tells it which to call.

The handle is a tensor, so that layers of one shape share a compiled graph.
"""

from __future__ import annotations

import secrets
import weakref
from typing import TYPE_CHECKING, Any, Self

import torch

from qcc.ir.errors import ArgumentError
from qcc.torch._gradients import refuse_gradients

if TYPE_CHECKING:
    from qcc.jit.operator import BoundOperator

_by_handle: weakref.WeakValueDictionary[int, BoundLayer] = weakref.WeakValueDictionary()


class BoundLayer:
    """It never changes, so copies of a model share it. A pickle holds `None` in its place."""

    def __init__(self, op: BoundOperator) -> None:
        self.op = op
        # Random, so that a graph from another process cannot reach the wrong weights.
        number = secrets.randbits(63)
        self.handle = torch.tensor(number, device="cpu")
        _by_handle[number] = self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _nothing, ()


def _nothing() -> None:
    return None


@torch.library.custom_op("qcc::bound_linear", mutates_args=())
def bound_linear(x: torch.Tensor, handle: torch.Tensor, out_features: int) -> torch.Tensor:
    layer = _by_handle.get(int(handle))
    if layer is None:
        raise ArgumentError(
            "this graph calls a quantized layer that this process does not have; trace it again"
        )
    y: torch.Tensor = layer.op(x)
    return y.to(x.dtype)


@bound_linear.register_fake
def _(x: torch.Tensor, handle: torch.Tensor, out_features: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], out_features))


refuse_gradients(bound_linear, "a quantized linear layer")
