"""The tensors of one run, and the subscripts that miss them.

Both sides of a `where` are evaluated everywhere, so a bad subscript cannot raise at once. It gives zero and a
*fault*: an array beside the value that says, for each point, which axis was missed or which sum overflowed.
Faults flow along with values, are dropped where a value is not wanted, and raise when they reach a statement.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qcc.ir.errors import BoundsError
from qcc.ir.expr import Expr
from qcc.ir.interpreter.arithmetic import Value
from qcc.ir.storage import Array
from qcc.ir.tensor import Origin, Tensor

Fault = Array | None  # 0 where all is well; None if that is everywhere
Outcome = tuple[Value, Fault]


def merged(faults: Iterable[Fault]) -> Fault:
    result = None
    for fault in faults:
        if fault is not None:
            result = fault if result is None else np.where(result, result, fault)
    return result


def only_where(wanted: Value | None, fault: Fault) -> Fault:
    if fault is None or wanted is None:
        return fault
    fault = fault * wanted
    return fault if np.count_nonzero(fault) else None


def row_lengths(tensor: Tensor, subscripts: Sequence[Expr]) -> tuple[Expr, ...]:
    """Return the extent of each ragged axis of `tensor`, in the row that `subscripts` names."""
    return tuple(tensor.extent(axis, subscripts) for axis, size in enumerate(tensor.shape) if size.free)


@dataclass
class Memory:
    dims: Mapping[str, int]
    arrays: dict[str, Array] = field(default_factory=dict)
    sums_wrap: bool = False
    _messages: dict[str, int] = field(default_factory=dict)

    def fault(self, where: Value, message: str) -> Fault:
        """Return a fault that raises `message`, at the points `where` it holds."""
        if not np.count_nonzero(where):
            return None
        return np.asarray(where * np.int32(self._messages.setdefault(message, len(self._messages) + 1)))

    def misses(self, tensor: Tensor, place: Sequence[Value]) -> Fault:
        """Find the subscripts out of range. `place` holds them, and then the values of `row_lengths`."""
        fault = None
        lengths = iter(place[tensor.rank :])
        for axis, size in enumerate(self.arrays[tensor.name].shape):
            outside = place[axis].view(np.uint64) >= np.uint64(size)
            if tensor.shape[axis].free:
                outside = outside | (place[axis] >= next(lengths))
            if np.count_nonzero(outside):
                message = f"a subscript of {tensor.name} is out of range on axis {axis}"
                fault = merged((fault, self.fault(outside, message)))
        return fault

    def load(self, tensor: Tensor, place: Sequence[Value]) -> Outcome:
        array = self.arrays[tensor.name]
        subscripts = place[: tensor.rank]
        fault = self.misses(tensor, place)
        if fault is None:
            return array[tuple(subscripts)], None
        *subscripts, inside = np.broadcast_arrays(*subscripts, fault == 0)
        codes = np.zeros(inside.shape, array.dtype)
        codes[inside] = array[tuple(subscript[inside] for subscript in subscripts)]
        return codes, fault

    def raise_on(self, fault: Fault, origin: Origin) -> None:
        if fault is None or not np.count_nonzero(fault):
            return
        message = list(self._messages)[int(fault.max()) - 1]
        if origin.line:
            message = f"{origin.file}:{origin.line}: {message}\n    {origin.text.strip()}"
        raise BoundsError(message)
