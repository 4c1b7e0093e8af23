"""One matrix product as a call of a library op: its operands' layouts, and its batches."""

import math
from dataclasses import dataclass, field

import numpy as np

from qcc.npu._dtypes import INT4, NIBBLES, DType
from qcc.npu._errors import invalid
from qcc.npu._library import run
from qcc.npu._operand import Array, Operand, Shape, packed_bytes


class Factors:
    """x[..., M, K] and w[..., K, N], either of which may hold 4-bit values."""

    def __init__(self, x: Operand, w: Operand) -> None:
        self.x, self.w = x, w
        self.m, self.k = x.shape[-2], x.shape[-1] * x.per_element
        self.statics: dict[str, object] = {"X": x.type.q}
        self.left = packed_bytes(x.array) if x.type in NIBBLES else x.array
        self.right = w.array
        rows, self.n = w.shape[-2:]
        if rows == self.k:
            self.n *= w.per_element
            self.right = packed_bytes(self.right) if w.type in NIBBLES else self.right
            self.statics["W"] = w.type.q
        elif rows * w.per_element == self.k:
            self.statics |= {
                "PACK": w.per_element,
                "UNPACK": "unpack_i4" if w.type is INT4 else "unpack_e2m1",
            }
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
    arguments: dict[str, object]
    ranks: dict[str, int] = field(default_factory=dict)
    rows_are_independent: bool = True

    def compute(self, factors: Factors) -> Array:
        y = np.empty((*factors.batch, factors.m, factors.n), self.output.storage)
        self.compute_into(y, factors)
        return y

    def compute_into(self, y: Array, factors: Factors) -> None:
        arguments = {"x": factors.left, "w": factors.right, **factors.statics, **self.arguments}
        batch = factors.batch
        if not batch:
            run(self.op, out=y, **arguments)
            return
        ranks = {"x": 2, "w": 2, **self.ranks}
        arrays = {name: array for name in ranks if isinstance(array := arguments.get(name), np.ndarray)}
        cores = {name: array.shape[array.ndim - ranks[name] :] for name, array in arrays.items()}
        spread = {name: np.broadcast_to(array, batch + cores[name]) for name, array in arrays.items()}
        shared = [name for name in arrays if name not in ("x", "x_scale")]
        has_one_weight = all(arrays[name].size == math.prod(cores[name]) for name in shared)
        if has_one_weight and self.rows_are_independent:
            # The rows of all batches make one product, which reads the weight once.
            run(
                self.op,
                out=y,
                **arguments | spread | {name: arrays[name].reshape(cores[name]) for name in shared},
            )
            return
        for index in np.ndindex(batch):
            run(self.op, out=y[index], **arguments | {name: array[index] for name, array in spread.items()})
