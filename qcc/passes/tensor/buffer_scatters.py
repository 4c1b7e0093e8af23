"""Compute ahead what a scatter needs, when writing as it goes would be wrong or slow."""

from dataclasses import replace

from qcc.ir.expr import Expr, load, unequal
from qcc.ir.facts import Facts
from qcc.ir.tensor import Op, Stage
from qcc.ir.traverse import loads, substitute, tensors_read, walk
from qcc.ir.traverse import replace as replace_nodes
from qcc.passes.access import (
    fresh_axes,
    is_dot,
    is_one_to_one,
    materialize,
    mutable_tensors,
    outer_reductions,
)


def buffer_scatters(op: Op) -> Op:
    """Give a scatter's reads of its target an earlier stage, except of the element that it writes."""
    facts = Facts(op) if mutable_tensors(op) else Facts()
    return op.map_stages(lambda stage: buffered(stage, facts) if stage.is_scatter else [stage])


def buffered(stage: Stage, facts: Facts) -> list[Stage]:
    ahead: list[Stage] = []
    own_element = load(stage.target, *stage.subscripts) if is_one_to_one(stage) else None

    def sees_new_values(value: Expr) -> bool:
        reads = (node for node in loads(value) if node.tensor is stage.target and node is not own_element)
        return not all(_is_never_written(node, stage, facts) for node in reads)

    def stored(value: Expr, name: str, axes: tuple[Expr, ...]) -> Expr:
        producer, read = materialize(f"{stage.target.name}_{name}", value, axes, stage)
        ahead.append(producer)
        return read

    for position in range(len(stage.axes)):
        bound = stage.axes[position].hi
        if stage.target in tensors_read(bound):
            length = {bound: stored(bound, f"length{position}", stage.axes[:position])}
            stage = stage.map(lambda value, length=length: replace_nodes(value, length))  # type: ignore[misc]

    # Only a stage that writes each element once is tiled.
    wants_tiles = own_element is None and any(map(is_dot, walk(*outer_reductions(stage.value))))
    value = stage.value
    if sees_new_values(value) or (wants_tiles and not any(axis.hi.free for axis in stage.axes)):
        value = stored(value, "new", stage.axes)
    parts = {"wanted": stage.condition} | {f"at{axis}": at for axis, at in enumerate(stage.subscripts)}
    condition, *at = (stored(e, name, stage.axes) if sees_new_values(e) else e for name, e in parts.items())
    return [*ahead, replace(stage, subscripts=tuple(at), value=value, condition=condition)]


def _is_never_written(read: Expr, stage: Stage, facts: Facts) -> bool:
    fresh = fresh_axes(stage.axes)
    pairs = zip(read.args, stage.subscripts, strict=True)
    return any(facts.proves(unequal(at, substitute(written, fresh))) for at, written in pairs)
