"""The memory of a loop nest: flat bytes, which tensors reach through their views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qcc.ir.expr import ZERO, Expr, load
from qcc.ir.interpreter.arithmetic import Value
from qcc.ir.interpreter.memory import Fault, Memory, Outcome
from qcc.ir.loops import Buffer
from qcc.ir.nest import Store, View
from qcc.ir.storage import Array, code_dtype
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import BOOL, U8, Type


class NestError(AssertionError):
    """A nest did what its C must not do, such as leaving a buffer."""


class Pointer(NamedTuple):
    """A place in `bytes`, all of which may be reached from it."""

    bytes: Array
    start: int = 0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Flat(Tensor):
    """A buffer as a tensor. Its subscripts are an offset and, for a packed type, a bit in that byte."""

    buffer: Buffer
    element: Type


def flat_load(tensor: Tensor, view: View, subscripts: Sequence[Expr]) -> Expr:
    """Return the load from a `Flat` that reads `tensor[subscripts]`."""
    bit = []
    if view.bytes is not None and subscripts:
        per_byte = 8 // tensor.type.bits
        bit, subscripts = (
            [subscripts[-1] % per_byte * tensor.type.bits],
            [*subscripts[:-1], subscripts[-1] // per_byte],
        )
    offset = sum((at * stride for at, stride in zip(subscripts, view.strides, strict=True)), view.base)
    flat = Flat(tensor.name, tensor.type, (ZERO,) * (1 + len(bit)), buffer=view.buffer, element=view.element)
    return load(flat, offset, *bit)


@dataclass
class Buffers(Memory):
    pointers: dict[Buffer, Pointer] = field(default_factory=dict)

    def load(self, tensor: Tensor, place: Sequence[Value]) -> Outcome:
        assert isinstance(tensor, Flat)
        elements, at = self._elements(tensor.buffer, tensor.element), self.address(tensor.buffer, place[0])
        outside = at.view(np.uint64) >= np.uint64(len(elements))
        fault = self.fault(outside, f"a read of {tensor.name} is outside its buffer")
        if fault is None:
            raw = elements[at]
        else:
            raw = np.zeros(at.shape, elements.dtype)
            raw[~outside] = elements[np.asarray(at)[~outside]]
        codes = raw >> place[1] if tensor.rank > 1 else raw
        return codes.astype(code_dtype(tensor.type)), fault

    def store(
        self, store: Store, view: View, codes: Array, offsets: Array, bits: Array | None = None
    ) -> None:
        """Write codes in order. An `inout` keeps its spare bits, and a definition clears each packed byte."""
        type_, at = store.target.type, self.address(view.buffer, offsets)
        elements = self.checked(view.buffer, view.element, at, "write")
        if view.bytes is not None:
            mask = (1 << type_.bits) - 1
            shifts = [0] * len(at) if bits is None else bits.tolist()
            for byte, shift, own in zip(at.tolist(), shifts, codes.tolist(), strict=True):
                others = int(elements[byte]) & ~(mask << shift) if store.is_scatter or shift else 0
                elements[byte] = others | (own & mask) << shift
            return
        codes = codes.astype(elements.dtype)
        if store.target.role is Role.INOUT and type_ != BOOL and type_.bits < view.element.bits:
            codes |= elements[at] >> type_.bits << type_.bits
        elements[at] = codes

    def address(self, buffer: Buffer, offset: Value) -> Value:
        """Return where in the buffer's bytes the element at `offset` starts."""
        return offset * np.int64(buffer.element.bits // 8) + np.int64(self.pointers[buffer].start)

    def checked(self, buffer: Buffer, element: Type, addresses: Array, verb: str) -> Array:
        """Return the `element` that starts at each byte of `buffer`. All `addresses` must have one."""
        elements = self._elements(buffer, element)
        if np.count_nonzero(addresses.view(np.uint64) >= np.uint64(len(elements))):
            raise NestError(f"a {verb} of {buffer.name} is outside its buffer")
        return elements

    def rows(self, buffer: Buffer, offsets: Array, length: int, verb: str) -> tuple[Array, Array]:
        """Return the buffer's bytes, and the addresses of `length` of them from each of `offsets` on."""
        addresses = self.address(buffer, offsets)[:, None] + np.arange(length, dtype=np.int64)
        return self.checked(buffer, U8, addresses, verb), addresses

    def refuse(self, fault: Fault) -> None:
        if fault is not None and np.count_nonzero(fault):
            raise NestError(list(self._messages)[int(fault.max()) - 1])

    def _elements(self, buffer: Buffer, element: Type) -> Array:
        data, dtype = self.pointers[buffer].bytes, code_dtype(element)
        return np.ndarray(max(len(data) - dtype.itemsize + 1, 0), dtype, data, strides=(1,))
