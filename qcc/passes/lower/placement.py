"""Where a tensor's elements are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from qcc.ir.expr import ZERO, Expr, cdiv
from qcc.ir.loops import Buffer
from qcc.ir.polynomial import Polynomial
from qcc.ir.storage import code_dtype, encode
from qcc.ir.tensor import Role, Tensor
from qcc.ir.types import F32, I32, U8, IntType, Type, integer


@dataclass(frozen=True)
class Placement:
    """Strides and offsets count the buffer's elements, of which one `element` may span several."""

    buffer: Buffer
    element: Type
    strides: tuple[Expr, ...]
    base: Expr = ZERO
    is_foreign: bool = False  # the caller wrote it, so spare bits may be anything
    is_padded: bool = False  # a whole vector may be read wherever a part of one may
    bytes: Tensor | None = None  # for a packed type: the tensor of its bytes, which has the placement
    nontemporal: Expr | None = None  # whether whole vectors are written straight to memory
    ahead: Expr | None = None  # how far beyond each vector that is read to prefetch
    ahead_level: Literal[1, 2] = 2  # and into which cache

    @property
    def step(self) -> int:
        """The offset between neighbouring elements."""
        return self.element.bits // self.buffer.element.bits

    def offset(self, subscripts: Sequence[Expr]) -> Polynomial:
        total = Polynomial.of(self.base)
        for subscript, stride in zip(subscripts, self.strides, strict=True):
            total += Polynomial.of(subscript) * Polynomial.of(stride)
        return total


def element_of(type_: Type) -> Type:
    """The element that holds one code of `type_`. Only arguments are packed."""
    bits = code_dtype(type_).itemsize * 8
    if type_ == F32:
        return F32
    return integer(bits, bits >= 32 or (isinstance(type_, IntType) and type_.signed))


def bytes_of(tensor: Tensor) -> Tensor:
    """The memory of a packed tensor."""
    rows = [cdiv(size, 8 // tensor.type.bits) for size in tensor.shape[-1:]]
    return Tensor(tensor.name, U8, (*tensor.shape[:-1], *rows), Role.INPUT)


def table_of(tensor: Tensor) -> tuple[int, ...]:
    """The codes of a constant tensor; an `f32` is given by its bits."""
    raw = [int(element.attr) for element in tensor.data]
    if isinstance(tensor.type, IntType):
        return tuple(
            value - (1 << 32) if value > I32.max and tensor.type.bits == 32 else value for value in raw
        )
    if tensor.type == F32:
        return tuple(raw)
    codes = encode(tensor.type, np.array(raw, np.uint32).view(np.float32), "even", False)
    return tuple(codes.astype(np.int32).tolist())
