"""A result that no cache can hold goes straight to memory, which spares reading its old lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from qcc.ir import loops
from qcc.ir.expr import Expr
from qcc.ir.loops import Setting, setting
from qcc.ir.tensor import Role, Stage, Tensor
from qcc.passes.lower.emitter import Emitter

_LARGE = 16  # times the second cache
# Each row may end in part of a line, which is slow to write so. Rows must be long beside the first cache.
_LONG_ROW_SHARE = 64


@contextmanager
def large_results(emitter: Emitter, stages: Sequence[Stage]) -> Iterator[None]:
    """Holds for the body of a task."""
    read = {tensor for stage in stages for tensor in stage.reads}
    ordinary = {
        stage.target: emitter.placement(stage.target)
        for stage in stages
        if emitter.machine.writes_nontemporal and _fills_result(stage) and stage.target not in read
    }
    hints = {tensor: _is_large(tensor) for tensor in ordinary}
    emitter.placements.update({t: replace(place, nontemporal=hints[t]) for t, place in ordinary.items()})
    yield
    emitter.placements.update(ordinary)
    for is_large in dict.fromkeys(hints.values()):
        emitter.features.add("written past the caches")
        with emitter.when(is_large):
            emitter.emit(loops.StoreFence())


def _fills_result(stage: Stage) -> bool:
    target = stage.target
    return target.role is Role.RESULT and target.rank > 0 and not (stage.is_scatter or target.type.is_packed)


def _is_large(tensor: Tensor) -> Expr:
    *outer, length = tensor.shape
    size = length * -(-tensor.type.bits // 8)
    for count in outer:
        size = size * count
    is_long = length * _LONG_ROW_SHARE >= setting(Setting("l1_bytes"))
    return is_long & (size >= setting(Setting("l2_bytes")) * _LARGE)
