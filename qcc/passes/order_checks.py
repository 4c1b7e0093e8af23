"""Run every check before the first write to an output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from qcc.ir.expr import Expr, index, load
from qcc.ir.tensor import Check, Op, Origin, Role, Stage, Statement, Tensor
from qcc.passes.access import redirect


def order_checks(op: Op) -> Op:
    """Checks, and the stages that they need, go first. If those write an output, they write a draft of it."""
    early, late = _partition(op.body)
    writers = {s.target: s for s in early if isinstance(s, Stage) and s.target.is_output}
    names = {tensor.name for tensor in op.arguments} | {stage.target.name for stage in op.stages}
    names |= {tensor.name for statement in op.body for tensor in statement.reads}
    drafts = {output: _draft_of(output, names) for output in writers}
    before = [_copy(o, draft, writers[o].origin) for o, draft in drafts.items() if o.role is Role.INOUT]
    after = [_copy(draft, output, writers[output].origin) for output, draft in drafts.items()]
    early = [_redirected(statement, drafts) for statement in early] if drafts else early
    return op.with_body([*_hoist_checks([*before, *early]), *after, *late])


def _partition(body: Sequence[Statement]) -> tuple[list[Statement], list[Statement]]:
    """The checks with all that must come before them, and the rest."""
    early: list[Statement] = []
    late: list[Statement] = []
    read: set[Tensor] = set()
    written: set[Tensor] = set()
    for statement in reversed(body):
        if isinstance(statement, Stage):
            if statement.target not in read | written and written.isdisjoint(statement.reads):
                late.append(statement)
                continue
            written.add(statement.target)
        read.update(statement.reads)
        early.append(statement)
    return early[::-1], late[::-1]


def _hoist_checks(body: Sequence[Statement]) -> list[Statement]:
    """Each check goes just after the last write to what it reads, unless the same one is there already."""
    stages: list[Stage] = []
    checks: list[dict[Expr, Check]] = [{}]
    ready: dict[Tensor, int] = {}
    for statement in body:
        if isinstance(statement, Check):
            position = max((ready.get(tensor, 0) for tensor in statement.reads), default=0)
            checks[position].setdefault(statement.condition, statement)
        else:
            stages.append(statement)
            checks.append({})
            ready[statement.target] = len(stages)
    result: list[Statement] = [*checks[0].values()]
    for stage, following in zip(stages, checks[1:], strict=True):
        result += [stage, *following.values()]
    return result


def _draft_of(output: Tensor, names: set[str]) -> Tensor:
    name = f"{output.name}_draft"
    while name in names:
        name += "_"
    names.add(name)
    return Tensor(name, output.type, output.shape)


def _copy(source: Tensor, target: Tensor, origin: Origin) -> Stage:
    axes = tuple(index(f"i{axis}", 0, size) for axis, size in enumerate(target.shape))
    return Stage(target, axes, axes, load(source, *axes), origin, is_scatter=target.role is Role.INOUT)


def _redirected(statement: Statement, drafts: dict[Tensor, Tensor]) -> Statement:
    statement = statement.map(lambda e: redirect(e, drafts))
    if isinstance(statement, Stage) and statement.target in drafts:
        return replace(statement, target=drafts[statement.target])
    return statement
