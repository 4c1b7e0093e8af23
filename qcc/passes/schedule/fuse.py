"""Fuse stages that share leading axes, so that a row is finished while it is in the cache."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations, takewhile

from qcc.ir.expr import Expr, Kind, const, is_ranked
from qcc.ir.tensor import Check, Loop, Role, Stage, Statement, Tensor
from qcc.ir.traverse import loads, tensors_read
from qcc.passes.access import UnitAxes, far_loads, find_shift, is_dot, is_float_dot, outer_reductions
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Contraction
from qcc.passes.schedule.nests import is_transposing
from qcc.passes.tensor.split import split_axis

# The C compiler's time grows faster than a function does.
_MOST_STAGES = 16


@dataclass(frozen=True, eq=False)
class Fusion:
    """Stages whose first `depth` axes are one set of loops, which threads divide."""

    stages: tuple[Stage, ...]
    depth: int
    # The tensors that live for one row, and which of their axes are the shared ones.
    private: Mapping[Tensor, tuple[int, ...]] = field(default_factory=dict)

    @property
    def cut_axis(self) -> Expr | None:
        """The next axis of a stage that is alone, which tasks can also divide if it has too few rows."""
        stage, *others = self.stages
        if others or self.depth == len(stage.axes):
            return None
        axis = stage.axes[self.depth]
        is_aligned = axis is stage.axes[-1] and stage.subscripts[-1:] == (axis,)
        return axis if _is_independent(stage, axis, is_aligned) else None


Unit = Check | Loop | Fusion | Contraction
Kept = Collection[Tensor]


def fuse(context: Context, body: Sequence[Statement], lasting: Kept) -> list[Unit]:
    """Divide `body` into phases. `lasting` tensors are used outside it."""
    unit_axes, contractions, phases = context.unit_axes, context.contractions, list[Unit]()
    for statement in body:
        if not isinstance(statement, Stage) or statement in contractions:
            phases.append(contractions[statement] if isinstance(statement, Stage) else statement)
            continue
        stage, last = _blocked(context, _in_loop_order(statement, unit_axes)), phases[-1] if phases else None
        alone = Fusion((stage,), _own_depth(stage, unit_axes))
        if not isinstance(last, Fusion) or not context.allows("fuse"):
            phases.append(alone)
        elif not last.depth:
            # Stages that each write one element can share a function.
            are_scalar = len(last.stages) < _MOST_STAGES and not stage.axes and not last.stages[0].axes
            phases[-1:] = [Fusion((*last.stages, stage), 0)] if are_scalar else [last, alone]
        elif depth := _shared_depth(last, alone):
            phases[-1] = Fusion((*last.stages, stage), depth)
        elif any(_conflicts(stage, other) for other in last.stages) or alone.depth:
            phases.append(alone)
        else:
            phases.insert(-1, alone)  # so that it does not come between two stages that could share
    stages = [statement for statement in body if isinstance(statement, Stage)]
    uses = Counter([*lasting, *tensors_read(*(size for stage in stages for size in stage.target.shape))])
    uses.update(t for s in body for t in ({*s.reads, s.target} if isinstance(s, Stage) else s.reads))
    return [_finished(phase, uses) if isinstance(phase, Fusion) else phase for phase in phases]


def _in_loop_order(stage: Stage, unit_axes: UnitAxes) -> Stage:
    """Move the axis along which most accesses are contiguous to the inside."""
    if stage.is_scatter:
        # The axes in which writes never meet go outside, where threads divide them.
        outer = sorted(stage.axes[:-1], key=lambda axis: not _is_independent(stage, axis))
        return replace(stage, axes=(*outer, *stage.axes[-1:]))
    if not unit_axes or stage.target.type.is_packed or any(axis.hi.free for axis in stage.axes):
        return stage
    written = stage.subscripts[unit_axes.get(stage.target, -1) or 0] if stage.subscripts else None

    def distance(axis: Expr) -> int:
        return far_loads(stage.value, axis, unit_axes) + 2 * (written is None or axis not in written.free)

    best = min(reversed(stage.axes), key=distance, default=None)
    return replace(stage, axes=tuple(sorted(stage.axes, key=lambda axis: axis is best)))


def _blocked(context: Context, stage: Stage) -> Stage:
    """Split the axis along which a transposed load runs, and put its inner part beside the vector axis."""
    for axis in stage.axes[:-1] if not any(own.hi.free for own in stage.axes) else ():
        if is_transposing(context, stage, axis):
            at, size = stage.axes.index(axis), const(context.tuning.transposed_block)
            stage = split_axis(stage, axis, size, context.facts)
            *outer, last = stage.axes
            return replace(stage, axes=(*outer[: at + 1], *outer[at + 2 :], outer[at + 1], last))
    return stage


def _is_independent(stage: Stage, axis: Expr, is_aligned: bool = False) -> bool:
    """Return whether different values of `axis` write different bytes, and it has one range throughout."""
    shares_bytes = stage.target.type.is_packed and any(axis in last.free for last in stage.subscripts[-1:])
    is_apart = not stage.is_scatter or find_shift(stage.subscripts, axis) is not None
    is_sorted = is_ranked(stage.value) and axis is stage.axes[-1]  # one call sorts a whole row
    return is_apart and not is_sorted and not axis.hi.free and (is_aligned or not shares_bytes)


def _reach(stage: Stage) -> int:
    return len(list(takewhile(lambda axis: _is_independent(stage, axis), stage.axes)))


def _own_depth(stage: Stage, unit_axes: UnitAxes) -> int:
    """Count all axes but the vector axis. A stage that reduces whole rows has its lanes in the reduction."""
    reduces_rows = any(
        stage.axes[-1] not in node.args[0].lo.free
        and not is_float_dot(node)
        and far_loads(node, node.args[0], unit_axes) < far_loads(node, stage.axes[-1], unit_axes)
        for node in outer_reductions(stage.value)
        if stage.axes
    )
    return min(_reach(stage), max(len(stage.axes) - (not reduces_rows), 0))


def _shared_depth(group: Fusion, alone: Fusion) -> int:
    (stage,), leader = alone.stages, group.stages[0]
    written = {other.target for other in group.stages}
    if len(group.stages) >= _MOST_STAGES or not written.isdisjoint(tensors_read(*stage.target.shape)):
        return 0
    # One value for each row costs little, even without vectors.
    is_per_row = len(stage.axes) <= group.depth and not outer_reductions(stage.value)
    most = min(group.depth, _reach(stage) if is_per_row else alone.depth)
    stages = (*group.stages, stage)
    depth = 0
    while depth < most and stage.axes[depth].hi is leader.axes[depth].hi and _stays_in_row(stages, depth):
        depth += 1
    # Threads need the rows that multiply a whole matrix more than fusion does.
    lost = [s.value for own in (group, alone) for s in own.stages if depth < own.depth < len(s.axes)]
    if any(is_dot(node) and node.args[0].hi.kind is not Kind.CONST for node in outer_reductions(*lost)):
        return 0
    is_needed = any(_conflicts(stage, other) for other in group.stages)
    return depth if is_needed or depth == group.depth == alone.depth else 0


def _conflicts(one: Stage, other: Stage) -> bool:
    return _touches(one, other.target) or one.target in other.reads


def _positions(stages: Sequence[Stage], tensor: Tensor, level: int) -> set[int]:
    """Return the axes of `tensor` at which every access has just the shared axis `level`."""
    positions = set(range(tensor.rank))
    for stage in stages:
        reads = loads(*stage.expressions) if tensor in stage.reads else []
        accesses = [node.args for node in reads if node.tensor is tensor]
        for own in [*accesses, stage.subscripts] if stage.target is tensor else accesses:
            positions &= {at for at, subscript in enumerate(own) if subscript is stage.axes[level]}
    return positions


def _stays_in_row(stages: Sequence[Stage], level: int) -> bool:
    passed = {one.target for one, other in permutations(stages, 2) if _touches(other, one.target)}
    return all(_positions(stages, tensor, level) for tensor in passed)


def _touches(stage: Stage, tensor: Tensor) -> bool:
    return stage.target is tensor or tensor in stage.reads


def _finished(group: Fusion, uses: Counter[Tensor]) -> Fusion:
    """Find the tensors that live for one row. `uses` counts the statements that touch each."""
    (first, *others), levels = group.stages, range(group.depth)
    if not others:
        # An axis that counts blocks is left to the stage, so that its whole blocks can be peeled.
        counts_blocks = (at for at in levels if first.axes[at] in first.axes[-1].hi.free)
        return replace(group, depth=next(counts_blocks, group.depth))
    private = {}
    for tensor in (stage.target for stage in group.stages if stage.target.role is Role.INTERMEDIATE):
        positions = [_positions(group.stages, tensor, level) for level in levels]
        if all(positions) and uses[tensor] == sum(_touches(stage, tensor) for stage in group.stages):
            private[tensor] = tuple(map(min, positions))
    return replace(group, private=private)
