"""Copies between a tensor and its form with the leading axes seen as one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from qcc.frontend.arithmetic import combine
from qcc.frontend.builder import axes_over
from qcc.frontend.conversions import exactly
from qcc.ir.expr import ONE, ZERO, Expr, Kind, load
from qcc.ir.tensor import Origin, Stage, Tensor


def merged(shape: Sequence[Expr], leading: int) -> tuple[Expr, ...]:
    """Return `shape` with its first `leading` axes as one."""
    return (reduce(partial(combine, Kind.MUL), shape[:leading]) if leading else ONE, *shape[leading:])


def copy_in(source: Tensor, view: Tensor, origin: Origin) -> Stage:
    """Return the stage that fills `view`, whose first axis stands for the leading axes of `source`."""
    axes = axes_over(view.shape)
    leading = source.shape[: source.rank - view.rank + 1]
    row, inner = axes[0], list[Expr]()
    for size in reversed(leading[1:]):
        row, inner = row // size, [row % size, *inner]
    subscripts = [row, *inner] if leading else []
    return Stage(view, axes, axes, load(source, *subscripts, *axes[1:]), origin)


def copy_out(view: Tensor, target: Tensor, origin: Origin, is_scatter: bool) -> Stage:
    """Return the reverse of `copy_in`. `target` may have a wider type."""
    subscripts = axes = axes_over(target.shape)
    if view.rank != target.rank:
        leading = axes[: target.rank - view.rank + 1]
        row = reduce(lambda row, axis: row * axis.hi + axis, leading) if leading else ZERO
        subscripts = (row, *axes[len(leading) :])
    return Stage(target, axes, axes, exactly(target.type, load(view, *subscripts)), origin, is_scatter)
