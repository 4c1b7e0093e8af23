"""Calls of products, which bind the weights that stay the same from call to call.

Only a write that torch knows of can be noticed, so arrays, and tensors whose memory others can write, are
read at every call.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from qcc.jit import dlpack
from qcc.npu import _library
from qcc.npu._dtypes import DType, stored_type
from qcc.npu._library import Call
from qcc.npu._operand import Operand
from qcc.npu._views import Array, Shape, Tensor

_LEAST_BYTES = 64 << 10  # a smaller weight gains less than its watch costs
_ACTIVATIONS = ("x", "x_scale", "x_outer", "ends")

# Lists the references that torch's dispatcher holds to the tensors of the running call.
lent_to_torch: ContextVar[Callable[[], list[Tensor]]] = ContextVar("lent_to_torch", default=list)


class _Version(NamedTuple):
    """Of two tensors of one shape and type, the versions are equal only if the values are."""

    mark: Any
    address: int
    strides: Shape


@dataclass
class _Binding:
    op: Callable[..., Any]
    fixed: dict[str, _Version]
    passed: list[str]  # the names of the other operands

    def serves(self, arguments: dict[str, Any]) -> bool:
        """Tells whether the operands, which have the shapes and types that were bound, are unchanged."""
        address_of = _marks().address_to_read
        for name, (mark, address, strides) in self.fixed.items():
            tensor = arguments[name]
            if not mark.holds_for(tensor) or address_of(tensor) != address or tensor.stride() != strides:
                return False
        return True

    def run(self, arguments: dict[str, Any], more: dict[str, Any]) -> Any:
        for name in self.passed:
            more[name] = arguments[name] if name in _ACTIVATIONS else _unwritten(arguments[name])
        return self.op(**more)


@dataclass
class _History:
    """What has become of one weight. It refers to no tensor, so it dies with the weight's storage."""

    seen: dict[str, _Version] = field(default_factory=dict)
    repeats: int = 0
    patience: int = 1  # the repeats that earn a binding; it doubles with each that is refused or thrown away
    bound: _Binding | None = None

    def start_over(self) -> None:
        self.bound, self.repeats, self.patience = None, 0, 2 * self.patience

    def steady(self, versions: dict[str, _Version]) -> dict[str, _Version]:
        """Notes a call, and gives the operands that have stayed, once the weight has stayed long enough."""
        same = {name: version for name, version in versions.items() if self.seen.get(name) == version}
        self.seen, self.repeats = versions, self.repeats + 1 if "w" in same else 0
        return same if self.repeats >= self.patience else {}


_histories: weakref.WeakKeyDictionary[object, dict[object, _History]] = weakref.WeakKeyDictionary()


class ProductCall(Call):
    """A call of an op with a weight `w`. Its scales and biases are bound with it, if they stay too."""

    def __init__(self, op: str, /, **arguments: Operand | float | str | None) -> None:
        super().__init__(op, **arguments)
        self._weights = [name for name in self.operands if name not in _ACTIVATIONS]
        self._by_address: weakref.WeakValueDictionary[int, _Binding] = weakref.WeakValueDictionary()

    @functools.cached_property
    def _kind(self) -> str:
        """Calls of one kind share a binding, however many rows they have."""
        return repr((self.op, self.constants, {name: each.type for name, each in self.operands.items()}))

    def run_on(self, arguments: dict[str, Any], **more: object) -> Any:
        w = arguments["w"]
        if isinstance(w, np.ndarray) or w.nbytes < _LEAST_BYTES:
            return super().run_on(arguments, **more)
        address = _marks().address_to_read(w)
        bound = self._by_address.get(address)
        if not (bound and bound.serves(arguments)):
            if not (bound := self._binding(arguments, more)):
                unwritten = {name: _unwritten(arguments[name]) for name in self._weights}
                return super().run_on(arguments | unwritten, **more)
            self._by_address[address] = bound
        return bound.run(arguments, more)

    def _binding(self, arguments: dict[str, Any], more: dict[str, object]) -> _Binding | None:
        """Finds the weight's binding, or makes one if the weight has earned it."""
        w = arguments["w"]
        if not _is_watchable(w):
            _histories.pop(w.untyped_storage(), None)
            return None
        kinds = [(arguments[name].dtype, arguments[name].shape) for name in self._weights]
        histories = _histories.setdefault(w.untyped_storage(), {})
        history = histories.setdefault((self._kind, w.storage_offset(), w.stride(), *kinds), _History())
        if bound := history.bound:
            if bound.serves(arguments):
                return bound
            history.start_over()
        versions = {name: _version(each) for name in self._weights if _is_watchable(each := arguments[name])}
        if not (steady := history.steady(versions)):
            return None
        lent = lent_to_torch.get()()
        fixed = {name: steady[name] for name in steady if _marks().is_unexported(arguments[name], lent)}
        if "w" in fixed:
            op = self._bind({name: _unwritten(arguments[name]) for name in fixed}, arguments | more)
            history.bound = _Binding(op, fixed, [name for name in self.operands if name not in fixed])
        else:
            history.start_over()
        return history.bound

    def _bind(self, fixed: dict[str, Array], passed: dict[str, Any]) -> Any:
        op = _library.ops()[self.op]
        # Naming what is left out spares `bind` a copy for other instances.
        left_out = {
            name: None
            for name, parameter in inspect.signature(op).parameters.items()
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name not in passed
        }
        return op.bind(**self.constants, **left_out, **fixed)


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


def _version(tensor: Tensor) -> _Version:
    return _Version(_marks().mark(tensor), _marks().address_to_read(tensor), tensor.stride())


def _unwritten(tensor: Tensor) -> Tensor:
    """Views the memory without asking to write it, as a call on the tensor would, which clears its mark."""
    if not _is_watchable(tensor):
        return tensor
    address, dtype = _marks().address_to_read(tensor), cast(DType, stored_type(tensor.dtype)).storage
    return dlpack.view_of(tensor, address, tensor.itemsize, tensor.shape, tensor.stride(), True).view(dtype)
