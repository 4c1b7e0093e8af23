"""A row of scratch may take the place of the one that it is made from, so that both fit the first cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from qcc.ir.tensor import Stage, Tensor
from qcc.ir.traverse import loads


def overwritten_by(
    tensor: Tensor, stages: Sequence[Stage], private: Mapping[Tensor, tuple[int, ...]]
) -> Tensor | None:
    """A tensor laid out as this one is, of which each element is last read to make the one in its place."""
    stage, *rewrites = (stage for stage in stages if stage.target is tensor)
    if rewrites or stage.is_scatter or tensor.rows or tensor.type.is_packed:
        return None
    later = stages[stages.index(stage) + 1 :]
    needed = {other for each in later for other in (each.target, *each.reads)}
    needed |= {node.tensor for node in loads(stage.value) if node.args != stage.subscripts}

    def is_alike(other: Tensor) -> bool:
        layouts = [(t.type, t.shape, t.rows, private.get(t)) for t in (tensor, other)]
        return layouts[0] == layouts[1]

    return next((t for t in private if t in stage.reads and t not in needed and is_alike(t)), None)
