"""Memory would idle while a row's later stages work in the cache, so all its loops fetch a coming row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Role, Stage
from qcc.ir.traverse import loads
from qcc.passes.access import Stride, stride_along
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import rebind

_ROWS_AHEAD = 2

Prefetches = Mapping[Stage, tuple[Expr, ...]]


def next_rows(
    emitter: Emitter, teams: Sequence[Sequence[Stage]], depth: int, is_staggered: bool = False
) -> Prefetches:
    """For the first stage of some teams, loads in a coming row. Each takes an equal part of the row.

    If `is_staggered`, the first team has no loop of its own, and is a row ahead already.
    """
    if "prefetch" in emitter.disabled:
        return {}
    hosts = [team[0] for team in teams[is_staggered:] if len(team[0].axes) > depth > 0]
    asked: dict[Stage, list[Expr]] = {host: [] for host in hosts}
    seen: set[tuple[Expr, ...]] = set()
    for team in teams:
        for node in loads(*(stage.value for stage in team)):
            offers = {h: found for h in hosts if (found := _as_read_by(emitter, node, h, depth)) is not None}
            if offers.keys() <= {team[0]} or tuple(offers.values()) in seen:
                continue
            seen.add(tuple(offers.values()))
            for part, (host, found) in enumerate(offers.items()):
                row, column = host.axes[depth - 1], host.axes[-1]
                in_part = (column.hi * part + column) // len(offers)
                asked[host].append(rebind(found, {row: row + _ROWS_AHEAD + is_staggered, column: in_part}))
    return {host: tuple(nodes) for host, nodes in asked.items()}


def _as_read_by(emitter: Emitter, node: Expr, host: Stage, depth: int) -> Expr | None:
    """The load `node` in the indices of `host`, if it then goes along an input's row."""
    shared, column = host.axes[:depth], host.axes[-1]
    own = node.free.difference(shared)
    if len(own) == 1 and all(over.hi is column.hi for over in own):
        options = [rebind(node, dict.fromkeys(own, column))]
    else:
        options = [other for other in loads(host.value) if other.tensor is node.tensor]
    for found in options:
        if (
            shared[-1] in found.free
            and found.free.issubset(host.axes)
            and _is_streamed(emitter, found, column)
        ):
            return found
    return None


def _is_streamed(emitter: Emitter, node: Expr, column: Expr) -> bool:
    if node.kind is not Kind.LOAD or node.tensor.role is not Role.INPUT:
        return False
    is_plain = not node.tensor.type.is_packed and not loads(*node.args)
    return is_plain and stride_along(node.tensor, node.args, column, emitter.unit_axes) is Stride.UNIT
