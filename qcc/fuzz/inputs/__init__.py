"""Arguments for any op, with the interpreter's answers. They meet its `require`s and its index ranges."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from qcc.fuzz.inputs.indices import draw_indices, index_uses
from qcc.fuzz.inputs.large import LargeSizer
from qcc.fuzz.inputs.sizes import Sizer, Sizing
from qcc.fuzz.inputs.values import Shape, any_style, draw_codes
from qcc.ir.errors import BoundsError
from qcc.ir.interpreter import evaluate, interpret
from qcc.ir.storage import Array, code_dtype, pack, unpack
from qcc.ir.tensor import Op, Role, Tensor
from qcc.ir.types import IntType

__all__ = ["Sample", "draw_samples", "outputs_of"]

_CAUTIONS = 4
_SIZINGS_PER_SAMPLE = 4
_ONE_BAD_IN = 6


@dataclass(frozen=True)
class Sample:
    """One call. Arrays are as the Python API takes them, with `*T` as one axis; a scalar has no axes."""

    dims: Mapping[str, int]
    shapes: Mapping[str, Shape]  # of every argument, in elements
    arguments: Mapping[str, Array]
    outputs: Mapping[str, Array] | None = None  # the results and `inout`s; None for a `BoundsError`

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arguments.values())

    def __str__(self) -> str:
        return ", ".join(f"{name} = {size}" for name, size in self.dims.items()) or "no sizes"


def outputs_of(op: Op, sample: Sample) -> dict[str, Array] | None:
    """Interprets `op` on `sample`'s arguments. It gives `None` if a subscript or a sum is out of range."""
    codes = {}
    for tensor in op.params:
        if tensor.name in sample.arguments:
            length = sample.shapes[tensor.name][-1] if tensor.rank else None
            codes[tensor.name] = unpack(tensor.type, sample.arguments[tensor.name], length)
    try:
        outputs = interpret(op, codes, sample.dims)
    except BoundsError:
        return None
    return {
        tensor.name: pack(tensor.type, outputs[tensor.name], sample.arguments.get(tensor.name))
        for tensor in op.arguments
        if tensor.is_output
    }


def draw_samples(
    op: Op, count: int, seed: int = 0, omitted: frozenset[str] = frozenset(), is_large: bool = False
) -> list[Sample]:
    """Draws `count` calls, the same for a `seed`. About one in six is out of range, if the op can be.

    There are none if no sizes were found that meet the `require`s. `omitted` tensors are left to defaults.
    """
    drawer = _Drawer(op, np.random.default_rng(seed), omitted, LargeSizer(op) if is_large else Sizer(op))
    good: list[Sample] = []
    bad: list[Sample] = []
    for sizing in itertools.islice(drawer.sizings(), count * _SIZINGS_PER_SAMPLE):
        for sample in drawer.attempts(sizing):
            (bad if sample.outputs is None else good).append(sample)
        if len(good) + min(len(bad), count // _ONE_BAD_IN) >= count:
            break
    kept_bad = bad[: max(count // _ONE_BAD_IN, count - len(good))]
    return good[: count - len(kept_bad)] + kept_bad


class _Drawer:
    def __init__(self, op: Op, random: Generator, omitted: frozenset[str], sizer: Sizer) -> None:
        self._op = op
        self._random = random
        self._params = [tensor for tensor in op.params if tensor.name not in omitted]
        self._uses = index_uses(op)
        self._sizer = sizer

    def sizings(self) -> Iterator[Sizing]:
        failures = 0
        while failures < 3:
            sizings = self._sizer.draw(self._random)
            first = next(sizings, None)
            if first is None:
                failures += 1
            else:
                yield first
                yield from sizings

    def attempts(self, sizing: Sizing) -> Iterator[Sample]:
        """Yields calls with ever smaller indices and wide integers, up to the first that is in range."""
        random, shared_style = self._random, any_style(self._random)
        free = [tensor for tensor in self._params if tensor.name not in sizing.scalars]
        steering = [tensor for tensor in free if tensor.name in self._uses]
        codes = dict(sizing.scalars)
        for tensor in free:
            if tensor not in steering:
                style = shared_style if random.random() < 0.6 else any_style(random)
                codes[tensor.name] = self._data(tensor, sizing, style)
        wide = [t for t in free if t not in steering and isinstance(t.type, IntType) and t.type.bits > 8]
        for caution in range(_CAUTIONS if steering or wide else 1):
            for tensor in wide if caution else ():
                codes[tensor.name] = self._data(tensor, sizing, "plain" if caution == 1 else "whole")
            for tensor in steering:
                codes[tensor.name] = draw_indices(random, tensor, self._uses[tensor.name], sizing, caution)
            arguments = {tensor.name: self._packed(tensor, codes[tensor.name]) for tensor in self._params}
            sample = Sample(sizing.dims, sizing.shapes, arguments)
            outputs = outputs_of(self._op, sample)
            yield replace(sample, outputs=outputs)
            if outputs is not None:
                return

    def _data(self, tensor: Tensor, sizing: Sizing, style: str) -> Array:
        shape, chance = sizing.shapes[tensor.name], self._random.random()
        if not shape and tensor.default is not None and chance < 0.3:
            return np.asarray(evaluate(tensor.default, {}), code_dtype(tensor.type))
        if len(shape) > 1 and all(shape) and tensor.role is Role.INPUT and chance < 0.06:
            axis = self._random.integers(len(shape))
            row = draw_codes(self._random, tensor.type, (*shape[:axis], 1, *shape[axis + 1 :]), style)
            return np.broadcast_to(row, shape)
        return draw_codes(self._random, tensor.type, shape, style)

    def _packed(self, tensor: Tensor, codes: Array) -> Array:
        if not tensor.type.is_packed or not codes.size:
            return pack(tensor.type, codes)
        spare = self._random.integers(256, size=(*codes.shape[:-1], 1), dtype=np.uint8)
        return pack(tensor.type, codes, spare if tensor.rank else spare.reshape(()))
