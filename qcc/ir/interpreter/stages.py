"""Running a stage: its points are taken a box at a time, in axis order.

Axis `n` of the stage is NumPy's axis `-1 - n`. A further index can then be put in front, and all that was
computed without it still broadcasts.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qcc.ir.expr import TRUE
from qcc.ir.interpreter.arithmetic import Value, settled
from qcc.ir.interpreter.memory import Memory, merged, only_where, row_lengths
from qcc.ir.interpreter.program import Program
from qcc.ir.storage import Array
from qcc.ir.tensor import Role, Stage

_ANY = range(np.iinfo(np.int64).max)


class _Box(NamedTuple):
    """The values of each axis. `live` marks the points within ragged bounds, and is None if all are."""

    indices: list[Value]
    live: Value | None


def _both(live: Value | None, condition: Value) -> Value:
    return condition if live is None else live & condition


class StageRunner:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._bounds = [Program([axis.hi], stage.axes[:n]) for n, axis in enumerate(stage.axes)]
        place = (*stage.subscripts, *row_lengths(stage.target, stage.subscripts))
        self._body = Program([stage.value, stage.condition, *place], stage.axes)
        self._settle = settled(stage.value)

    def run(self, memory: Memory) -> None:
        """Write the target, which `memory` holds already."""
        stage, target = self._stage, self._stage.target
        array = memory.arrays[target.name]
        writes = (self._run_box(memory, box, array) for box in self._boxes(memory))
        elements = array.reshape(-1)
        for offsets, codes in list(writes) if target in stage.reads else writes:
            if stage.accumulates:
                np.add.at(elements, offsets, codes)  # in order, and in the type of the elements
                codes = settled(stage.value + stage.value)(elements[offsets])
            elif target.role is Role.INOUT and target.type.bits < target.type.storage_bits:
                codes |= elements[offsets] >> target.type.bits << target.type.bits
            # NumPy assigns in order, so the last write to an element wins.
            elements[offsets] = codes

    def _boxes(self, memory: Memory) -> Iterator[_Box]:
        pending = [[_ANY] * len(self._bounds)]
        while pending:
            spans = pending.pop()
            box = self._fit(memory, spans)
            if box is not None:
                yield box
            elif all(spans):
                axis, span = next((axis, span) for axis, span in enumerate(spans) if len(span) > 1)
                for half in span[len(span) // 2 :], span[: len(span) // 2]:
                    pending.append([*spans[:axis], half, *spans[axis + 1 :]])

    def _fit(self, memory: Memory, spans: list[range]) -> _Box | None:
        """Trim `spans` to the axes' bounds, and give their box unless it is empty or too large."""
        indices: list[Value] = []
        live = None
        points = 1
        for axis, bound in enumerate(self._bounds):
            (hi,), (fault,) = bound.run(memory, indices)
            memory.raise_on(only_where(live, fault), self._stage.origin)
            longest = int((hi if live is None else hi * live).max() if hi.ndim else hi)
            span = spans[axis] = range(spans[axis].start, min(spans[axis].stop, longest))
            points *= len(span)
            if not 0 < points <= self._body.budget:
                return None
            indices.append(np.arange(span.start, span.stop, dtype=np.int64).reshape(-1, *(1,) * axis))
            if hi.ndim:
                live = _both(live, indices[-1] < hi)
        return _Box(indices, live)

    def _run_box(self, memory: Memory, box: _Box, array: Array) -> tuple[Array, Array]:
        """Return the flat offsets that the box writes, and their codes."""
        stage, target = self._stage, self._stage.target
        (value, condition, *place), (value_fault, condition_fault, *faults) = self._body.run(
            memory, box.indices
        )
        memory.raise_on(only_where(box.live, condition_fault), stage.origin)
        written = box.live if stage.condition is TRUE else _both(box.live, condition)
        fault = merged((*faults[: target.rank], value_fault, memory.misses(target, place)))
        memory.raise_on(only_where(written, fault), stage.origin)

        offset = sum(at * math.prod(array.shape[axis + 1 :]) for axis, at in enumerate(place[: target.rank]))
        shape = [len(index) for index in box.indices]
        offsets, codes = (
            _in_order(offset, shape, np.int64),
            _in_order(self._settle(value), shape, array.dtype),
        )
        if written is not None:
            chosen = _in_order(written, shape, np.bool_)
            offsets, codes = offsets[chosen], codes[chosen]
        return offsets, codes


def _in_order(value: Value, shape: Sequence[int], dtype: Value) -> Array:
    """Return a value for each point of a box, flat and in axis order."""
    result = np.empty(shape, dtype)
    result.T[...] = value
    return result.reshape(-1)
