"""Do all that can fail before the first write to an output: checks, and the sizes of allocations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.analysis.conditions import negation
from qcc.ir.analysis.existence import for_some, guarded
from qcc.ir.expr import TRUE, Expr, Kind, index, load
from qcc.ir.facts import Facts
from qcc.ir.tensor import Check, Loop, Op, Origin, Role, Stage, Statement, Tensor
from qcc.ir.traverse import rewrite
from qcc.passes.access import bounds_read, can_fail, redirect, redirected

_Sizing = Mapping[Statement, Sequence[Tensor]]


def order_checks(op: Op) -> Op:
    """Move checks first, with the stages that they need. Those write a temporary in place of an output."""
    return _reordered(op, {})


def order_allocations(op: Op) -> Op:
    """Compute the sizes that come from data before any output is written, so that memory is claimed first."""
    head, sizing = _late_sizes(op.body)
    needed = {tensor for tensors in sizing.values() for tensor in tensors}
    is_late = any(can_fail(own) or needed.intersection(own.targets) for own in op.body[head:])
    return _reordered(op, sizing) if is_late else op


def checks_first(loop: Loop, facts: Facts) -> list[Statement]:
    """Take the checks that read nothing that `loop` writes out of it, and make each for all its rounds."""
    written, over = loop.locals.union(loop.targets), index(loop.index.name, loop.lo, loop.hi)
    checks = [s for s in loop.body if isinstance(s, Check) and written.isdisjoint(s.reads)]

    def in_all_rounds(condition: Expr) -> Expr:
        fails = traverse.replace(rewrite(negation(condition), guarded), {loop.index: over})
        return facts.simplify(negation(for_some(over, fails, facts)))

    hoisted = [check.map(in_all_rounds) for check in checks]
    rest = replace(loop, body=tuple(statement for statement in loop.body if statement not in checks))
    return [*(check for check in hoisted if check.condition is not TRUE), rest]


def count_sizing(body: Sequence[Statement]) -> int:
    """Return how many leading statements compute the sizes that are needed once outputs are being written."""
    head, sizing = _late_sizes(body)
    needed = {tensor for tensors in sizing.values() for tensor in tensors}
    return max([0, *(n for n, s in enumerate(body[:head], 1) if needed.intersection(s.targets))])


def _late_sizes(body: Sequence[Statement]) -> tuple[int, _Sizing]:
    """Return where an output is first written, and the tensors that give each later statement its bounds."""
    head = next((at for at, s in enumerate(body) if any(t.is_output for t in s.targets)), len(body))
    return head, {statement: tensors for statement in body[head + 1 :] if (tensors := bounds_read(statement))}


def _reordered(op: Op, sizing: _Sizing) -> Op:
    early, late = _partition(op.body, sizing)
    writers = {target: s for s in early for target in s.targets if target.is_output}
    names = {tensor.name for tensor in op.arguments} | {stage.target.name for stage in op.stages}
    names |= {tensor.name for statement in op.body for tensor in statement.reads}
    temporaries = {output: _temporary_for(output, names) for output in writers}
    before = [_copy(o, temporaries[o], s.origin) for o, s in writers.items() if o.role is Role.INOUT]
    after = [_copy(temporaries[o], o, s.origin) for o, s in writers.items()]
    early = redirected(early, temporaries) if temporaries else early

    def redirect_bounds(node: Expr) -> Expr:
        return redirect(node, temporaries) if node.kind is Kind.INDEX else node

    late = [s.map(lambda e: rewrite(e, redirect_bounds)) if s in sizing else s for s in late]
    return op.with_body([*_hoist_checks([*before, *early]), *after, *late])


def _partition(body: Sequence[Statement], sizing: _Sizing) -> tuple[list[Statement], list[Statement]]:
    """Split off the checks and the writers of what `sizing` lists, with all that must come before them."""
    early, late, read, written = list[Statement](), list[Statement](), set[Tensor](), set[Tensor]()
    for statement in reversed(body):
        is_needed = can_fail(statement) or not (read | written).isdisjoint(statement.targets)
        if not is_needed and written.isdisjoint(statement.reads):
            late.append(statement)
            read.update(sizing.get(statement, ()))
            continue
        written.update(statement.targets)
        read.update(statement.reads)
        early.append(statement)
    return early[::-1], late[::-1]


def _hoist_checks(body: Sequence[Statement]) -> list[Statement]:
    """Move each check to just after the last write to what it reads, and drop duplicates."""
    placed: dict[tuple[int, Expr | None], Statement] = {}
    last_write: dict[Tensor, int] = {}
    for position, statement in enumerate(body):
        if isinstance(statement, Check):
            after = max((last_write.get(tensor, -1) for tensor in statement.reads), default=-1)
            placed.setdefault((after, statement.condition), statement)
        else:
            last_write |= dict.fromkeys(statement.targets, position)
            placed[position, None] = statement
    return [placed[key] for key in sorted(placed, key=lambda key: key[0])]


def _temporary_for(output: Tensor, names: set[str]) -> Tensor:
    name = f"{output.name}_draft"
    while name in names:
        name += "_"
    names.add(name)
    return Tensor(name, output.type, output.shape)


def _copy(source: Tensor, target: Tensor, origin: Origin) -> Stage:
    axes = tuple(index(f"i{axis}", 0, size) for axis, size in enumerate(target.shape))
    return Stage(target, axes, axes, load(source, *axes), origin, is_scatter=target.role is Role.INOUT)
