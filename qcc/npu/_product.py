"""One matrix product as a call of a library op: its operands' layouts, and its batches."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qcc.npu._dtypes import INT4, NIBBLES, DType
from qcc.npu._errors import invalid
from qcc.npu._library import run
from qcc.npu._operand import Operand
from qcc.npu._repeat import finish_with
from qcc.npu._views import Array, Shape, Tensor

_BY_ROW = ("x", "x_scale")


class Factors:
    """x[..., M, K] and w[..., K, N], either of which may hold 4-bit values."""

    def __init__(self, x: Operand, w: Operand) -> None:
        self.x, self.w = x, w
        self.m, self.k = x.shape[-2], x.shape[-1] * x.per_element
        self.arguments: dict[str, object] = {"x": x.in_bytes(), "X": x.type.q}
        rows, self.n = w.shape[-2:]
        if rows == self.k:
            self.n *= w.per_element
            self.arguments |= {"w": w.in_bytes(), "W": w.type.q}
        elif rows * w.per_element == self.k:
            unpack = "unpack_i4" if w.type is INT4 else "unpack_e2m1"
            self.arguments |= {"w": w, "PACK": w.per_element, "UNPACK": unpack}
        else:
            packed = f" or, packed along K, (..., {self.k / w.per_element:g}, N)" if w.type in NIBBLES else ""
            raise w.bad_shape(f"(..., {self.k}, N){packed} to match {x.name}, {x.shape}")
        self.batch = self._batch()

    @property
    def types(self) -> str:
        return f"{self.x.type} x {self.w.type}"

    def _batch(self) -> Shape:
        if self.w.rank == 2:
            return self.x.shape[:-2]
        try:
            return np.broadcast_shapes(self.x.shape[:-2], self.w.shape[:-2])
        except ValueError:
            subject = f"the batch axes of {self.x.name} and {self.w.name}"
            raise invalid(
                subject, "shapes that broadcast", f"{self.x.shape[:-2]} and {self.w.shape[:-2]}"
            ) from None


@dataclass
class Product:
    """An op and its arguments after x and w. Those in `ranks` may have batch axes before that many."""

    op: str
    output: DType
    arguments: dict[str, Any]
    ranks: dict[str, int] = field(default_factory=dict)
    rows_are_independent: bool = True

    def result(self, factors: Factors) -> Tensor:
        """What an operator's rules return."""
        if self._is_one_call(factors):
            return finish_with(self.op, factors.arguments | self.arguments)
        return factors.x.result(self.compute(factors))

    def compute(self, factors: Factors) -> Array:
        y = np.empty((*factors.batch, factors.m, factors.n), self.output.storage)
        self.compute_into(y, factors)
        return y

    def compute_into(self, y: Array, factors: Factors) -> None:
        arguments, batch = factors.arguments | self.arguments, factors.batch
        if self._is_one_call(factors):
            run(self.op, out=y, **arguments)
            return
        batched = self._batched(factors)
        spread = {name: np.broadcast_to(part.array, batch + core) for name, (part, core) in batched.items()}
        shared = {name: (part, core) for name, (part, core) in batched.items() if name not in _BY_ROW}
        if self.rows_are_independent and all(math.prod(p.shape) == math.prod(c) for p, c in shared.values()):
            # The rows of all batches make one product, which reads the weight once.
            single = {name: part.reshaped(*core) for name, (part, core) in shared.items()}
            run(self.op, out=y, **arguments | spread | single)
            return
        for index in np.ndindex(batch):
            run(self.op, out=y[index], **arguments | {name: array[index] for name, array in spread.items()})

    def _batched(self, factors: Factors) -> dict[str, tuple[Operand, Shape]]:
        """The arguments that may have batch axes, each with its shape in one batch."""
        arguments = factors.arguments | self.arguments
        return {
            name: (part, part.shape[part.rank - rank :])
            for name, rank in {"x": 2, "w": 2, **self.ranks}.items()
            if isinstance(part := arguments.get(name), Operand)
        }

    def _is_one_call(self, factors: Factors) -> bool:
        """Whether the op takes the arguments as they are."""
        leading = factors.batch if self.rows_are_independent else ()
        return all(
            part.shape == (leading + core if name in _BY_ROW else core)
            for name, (part, core) in self._batched(factors).items()
        )
