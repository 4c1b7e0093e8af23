"""Unroll a short loop whose index sets a stride, as a butterfly's does, so that each stride is a constant."""

from collections.abc import Sequence
from dataclasses import replace

from qcc.ir.expr import TRUE, Kind, const
from qcc.ir.facts import Facts
from qcc.ir.tensor import Loop, Op, Role, Stage, Statement, Tensor
from qcc.ir.traverse import walk
from qcc.passes.access import redirected, with_new_intermediates

_MOST_STAGES = 32


def unroll_loops(op: Op) -> Op:
    body: list[Statement] = []
    for statement in op.map_rounds(unroll_loops).body:
        if isinstance(statement, Loop) and (rounds := _short_range(statement, Facts(op))):
            for value in rounds:
                sizes, suffix = {statement.index: const(value)}, f".{statement.index.name}{value}"
                for own in with_new_intermediates(op.with_body(statement.body), sizes, suffix).body:
                    body = _followed_by(body, own)
        else:
            body.append(statement)
    return op.with_body(body)


def _short_range(loop: Loop, facts: Facts) -> range:
    """Return the values of the index, or none if the loop is better left rolled."""
    lo, hi = facts.range(loop.lo), facts.range(loop.hi)
    shifts = [node.args[1] for node in walk(*loop.expressions) if node.kind in (Kind.SHL, Kind.SHR)]
    is_innermost = not any(isinstance(statement, Loop) for statement in loop.body)
    if not (lo.is_point and hi.is_point and is_innermost and loop.index in walk(*shifts)):
        return range(0)
    stages = max(sum(bool(stage.axes) for stage in loop.stages), 1)
    return range(int(lo.lo), int(hi.lo) if (hi.lo - lo.lo) * stages <= _MOST_STAGES else 0)


def _followed_by(body: Sequence[Statement], last: Statement) -> list[Statement]:
    """Append `last`. If it overwrites all of a tensor that `body` defines, `body` gets another tensor."""
    if not isinstance(last, Stage) or last.condition is not TRUE or last.accumulates:
        return [*body, last]
    target = last.target
    is_whole = last.subscripts == last.axes and tuple(axis.hi for axis in last.axes) == target.shape
    is_own = any(isinstance(s, Stage) and s.target is target and not s.is_scatter for s in body)
    if not is_whole or not is_own or target.rows:
        return [*body, last]
    old = Tensor(f"{target.name}.{len(body)}", target.type, target.shape, Role.INTERMEDIATE)
    *earlier, last = redirected([*body, last], {target: old})
    assert isinstance(last, Stage)
    return [*earlier, replace(last, target=target, is_scatter=False)]
