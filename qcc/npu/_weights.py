"""Calls of products, which bind the weights that stay the same from call to call.

Only a write that torch knows of can be noticed, so arrays, and tensors whose memory others can write, are
read at every call.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from qcc.jit import dlpack
from qcc.npu import _library
from qcc.npu._dtypes import DType, stored_type
from qcc.npu._library import Call
from qcc.npu._operand import Operand
from qcc.npu._views import Array, Tensor

_LEAST_BYTES = 64 << 10  # a smaller weight gains less than its watch costs
_ACTIVATIONS = ("x", "x_scale", "x_outer", "ends")

Versions = dict[str, tuple[Any, ...]]


@dataclass
class _History:
    """What has become of one weight. It refers to no tensor, so it dies with the weight's storage."""

    seen: Versions = field(default_factory=dict)
    repeats: int = 0
    patience: int = 1  # the repeats that earn a binding; it doubles with each that is thrown away
    bound: tuple[Versions, Callable[..., Any]] | None = None


_histories: weakref.WeakKeyDictionary[object, dict[object, _History]] = weakref.WeakKeyDictionary()


class ProductCall(Call):
    """A call of an op with a weight `w`. Its scales and biases are bound with it, if they stay too."""

    def __init__(self, op: str, /, **arguments: Operand | float | str | None) -> None:
        super().__init__(op, **arguments)
        self._weights = [name for name in self.operands if name not in _ACTIVATIONS]

    @functools.cached_property
    def _kind(self) -> str:
        """Calls of one kind share a binding, however many rows they have."""
        return repr((self.op, self.constants, {name: each.type for name, each in self.operands.items()}))

    def run_on(self, arguments: dict[str, Any], **more: object) -> Any:
        w = arguments["w"]
        if isinstance(w, np.ndarray) or w.nbytes < _LEAST_BYTES:
            return super().run_on(arguments, **more)
        if not _is_watchable(w):
            _histories.pop(w.untyped_storage(), None)
            return super().run_on(arguments, **more)
        versions = {name: _version(each) for name in self._weights if _is_watchable(each := arguments[name])}
        histories = _histories.setdefault(w.untyped_storage(), {})
        key = self._kind, w.storage_offset(), *versions["w"][2:]
        history = histories.get(key) or histories.setdefault(key, _History())
        bound = history.bound
        if bound and not bound[0].items() <= versions.items():
            bound = history.bound = None
            history.repeats, history.patience = 0, 2 * history.patience
        fixed = bound[0] if bound else {}
        for name in versions.keys() - fixed.keys():
            arguments[name] = _unwritten(arguments[name])
        bound = bound or self._bind_if_steady(history, versions, arguments, more)
        if not bound:
            return super().run_on(arguments, **more)
        return bound[1](**{name: arguments[name] for name in self.operands if name not in bound[0]}, **more)

    def _bind_if_steady(
        self, history: _History, versions: Versions, arguments: dict[str, Any], more: dict[str, object]
    ) -> tuple[Versions, Callable[..., Any]] | None:
        steady = {name: version for name, version in versions.items() if history.seen.get(name) == version}
        history.seen, history.repeats = versions, history.repeats + 1 if "w" in steady else 0
        if history.repeats >= history.patience:
            op = _library.ops()[self.op]
            # Naming what is left out spares `bind` a copy for other instances.
            left_out = {
                name: None
                for name, parameter in inspect.signature(op).parameters.items()
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name not in arguments | more
            }
            fixed = {name: arguments[name] for name in steady}
            history.bound = steady, op.bind(**self.constants, **left_out, **fixed)
        return history.bound


@functools.cache
def _marks() -> Any:
    from qcc.jit import torch_marks

    return torch_marks


def _is_watchable(tensor: Tensor) -> bool:
    return (
        not isinstance(tensor, np.ndarray)
        and tensor.is_cpu
        and _marks().is_private(tensor)
        and tensor.numel() > 0
    )


def _version(tensor: Tensor) -> tuple[Any, ...]:
    """Two versions are equal only if the values are."""
    return (
        _marks().mark(tensor),
        _marks().address_to_read(tensor),
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
    )


def _unwritten(tensor: Tensor) -> Array:
    """Views the memory without asking to write it, as a call on the tensor would, which clears its mark."""
    address, dtype = _marks().address_to_read(tensor), cast(DType, stored_type(tensor.dtype)).storage
    return dlpack.view_of(tensor, address, tensor.itemsize, tensor.shape, tensor.stride(), True).view(dtype)
