"""One matrix product as calls of a library op: its operands' layouts, and its batches."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qcc.npu._dtypes import INT4, NIBBLES, DType
from qcc.npu._errors import invalid
from qcc.npu._library import Call
from qcc.npu._operand import Given, Operand
from qcc.npu._plan import Plan, Result
from qcc.npu._views import Shape, Tensor, clear
from qcc.npu._weights import ProductCall

_BY_ROW = ("x", "x_scale")


class Factors:
    """x[..., M, K] and w[..., K, N], either of which may hold 4-bit values."""

    def __init__(self, x: Operand, w: Operand) -> None:
        self.x, self.w = x, w
        self.m, self.k = x.shape[-2], x.shape[-1] * x.per_element
        self.arguments: dict[str, Any] = {"x": x.in_bytes(), "X": x.type.q}
        rows, self.n = w.shape[-2:]
        if rows == self.k:
            self.n *= w.per_element
            self.arguments |= {"w": w.in_bytes(), "W": w.type.q}
        elif rows * w.per_element == self.k:
            unpack = "unpack_i4" if w.type is INT4 else "unpack_e2m1"
            self.arguments |= {"w": w, "PACK": w.per_element, "UNPACK": unpack}
        else:
            words = int(self.k) / w.per_element
            packed = f" or, packed along K, (..., {words:g}, N)" if w.type in NIBBLES else ""
            raise w.bad_shape(f"(..., {self.k}, N){packed} to match {x.name}, {x.shape}")
        self.batch = self._batch()

    @property
    def types(self) -> str:
        return f"{self.x.type} x {self.w.type}"

    def _batch(self) -> Shape:
        # NumPy's broadcast_shapes would fix the lengths that torch.compile leaves open.
        left, right = self.x.shape[:-2], self.w.shape[:-2]
        pairs = list(itertools.zip_longest(reversed(left), reversed(right), fillvalue=1))
        if any(a != 1 and b != 1 and a != b for a, b in pairs):
            subject = f"the batch axes of {self.x.name} and {self.w.name}"
            raise invalid(subject, "shapes that broadcast", f"{left} and {right}")
        return tuple(b if a == 1 else a for a, b in reversed(pairs))


@dataclass
class Product:
    """An op and its arguments after x and w. Those in `ranks` may have batch axes before that many."""

    op: str
    output: DType
    arguments: dict[str, Any]
    ranks: dict[str, int] = field(default_factory=dict)
    rows_are_independent: bool = True

    def plan(self, factors: Factors) -> Plan:
        result = Result((*factors.batch, factors.m, factors.n), self.output)
        return Plan(result, self.runner(factors))

    def runner(self, factors: Factors) -> Callable[..., Tensor]:
        """Gives a function of a call's arguments, and of `out` if that is given."""
        arguments, batch = factors.arguments | self.arguments, factors.batch
        cores = {
            name: part.shape[part.rank - rank :]
            for name, rank in {"x": 2, "w": 2, **self.ranks}.items()
            if isinstance(part := arguments.get(name), Operand)
        }
        shared = [name for name in cores if name not in _BY_ROW]
        is_one_weight = all(math.prod(arguments[name].shape) == math.prod(cores[name]) for name in shared)
        if batch and not (self.rows_are_independent and is_one_weight):
            spread = {name: arguments[name].spread(*batch, *core) for name, core in cores.items()}
            result = Result((*batch, factors.m, factors.n), self.output)
            return _batch_by_batch(ProductCall(self.op, **arguments | spread), list(cores), result)
        # The rows of all batches make one product, which reads the weight once.
        for name, core in cores.items():
            part, shape = arguments[name], batch + core
            if name in shared:
                arguments[name] = part.reshaped(*core)
            elif part.shape != shape:
                arguments[name] = part.spread(*shape).dense()
        return ProductCall(self.op, **arguments).run


def _batch_by_batch(call: ProductCall, batched: list[str], result: Result) -> Callable[..., Tensor]:
    def run(given: Given, out: Tensor | None = None) -> Tensor:
        arguments = call.arguments(given)
        y = result.empty(arguments["x"]) if out is None else out
        for index in np.ndindex(result.shape[:-2]):
            call.run_on(arguments | {name: arguments[name][index] for name in batched}, out=y[index])
        return y

    return run


def on_grouped_rows(call: Call, *results: Result) -> Callable[[Given], Any]:
    """Runs an op on the rows that its `ends` put in a group, and gives zeros in the others."""

    def run(given: Given) -> Any:
        arguments = call.arguments(given)
        end = int(arguments["ends"][-1])
        if end == results[0].shape[0]:
            return call.run_on(arguments)
        for name in arguments.keys() & _BY_ROW:
            arguments[name] = arguments[name][:end]
        outputs = [result.empty(arguments["x"]) for result in results]
        call.run_on(arguments, out=tuple(output[:end] for output in outputs))
        for output in outputs:
            clear(output[end:])
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    return run
