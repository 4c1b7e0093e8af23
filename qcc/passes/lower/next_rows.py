"""Memory would idle while a row's later stages work in the cache, so they fetch the next rows."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Role, Stage
from qcc.ir.traverse import loads
from qcc.passes.access import Stride, stride_along
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import rebind

_ROWS_AHEAD = 2


def next_rows(emitter: Emitter, stages: Sequence[Stage], depth: int) -> dict[Stage, tuple[Expr, ...]]:
    """For some stages, loads of what an earlier one will read in a coming row. They share these out."""
    hosts = [at for at, stage in enumerate(stages) if at and len(stage.axes) > depth > 0]
    asked: dict[Stage, list[Expr]] = {stages[at]: [] for at in reversed(hosts)}
    seen: set[Expr] = set()
    for at, stage in enumerate(stages):
        for node in loads(stage.value):
            offers = [
                (host, found)
                for host in asked
                if stages.index(host) > at and (found := _next_row(emitter, node, host, depth)) is not None
            ]
            if offers and offers[0][1] not in seen:
                seen.add(offers[0][1])
                host, found = min(offers, key=lambda offer: len(asked[offer[0]]))
                asked[host].append(found)
    return {host: tuple(nodes) for host, nodes in asked.items()}


def _next_row(emitter: Emitter, node: Expr, host: Stage, depth: int) -> Expr | None:
    """The load `node` in a coming row, and in the indices of `host`."""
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
            return rebind(found, {shared[-1]: shared[-1] + _ROWS_AHEAD})
    return None


def _is_streamed(emitter: Emitter, node: Expr, column: Expr) -> bool:
    if node.kind is not Kind.LOAD or node.tensor.role is not Role.INPUT:
        return False
    is_plain = not node.tensor.type.is_packed and not loads(*node.args)
    return is_plain and stride_along(node.tensor, node.args, column, emitter.unit_axes) is Stride.UNIT
