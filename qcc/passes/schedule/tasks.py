"""Decide how many threads and tasks a phase gets."""

from collections.abc import Sequence
from math import prod

from qcc.ir.expr import ONE, ZERO, Expr, Kind, const, maximum, minimum, where
from qcc.ir.loops import Setting, setting
from qcc.ir.nest import Let, symbol
from qcc.ir.polynomial import Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Stage
from qcc.ir.traverse import BINDERS
from qcc.ir.types import I64
from qcc.passes.access import outer_nodes, reads_data
from qcc.passes.schedule.context import Context

_OPERATIONS = {Kind.LOAD: 2, Kind.DIV: 8, Kind.SQRT: 8, Kind.ELEMENTARY: 16, Kind.CAST: 2}
_FREE = (Kind.CONST, Kind.DIM, Kind.INDEX)
_LONGEST_KNOWN, _TYPICAL_LENGTH = 4096, 256


class Sizes(list[Let]):
    """The sizes that a record names."""

    def name(self, name: str, value: Expr, lowest: int = 0) -> Expr:
        if value.kind is Kind.CONST:
            return value
        self.append(Let(symbol(name, lowest), value))
        return self[-1].symbol

    def workers(self, context: Context, work: Expr, most: Expr) -> Expr:
        """Name the number of workers: as many as there are threads, grains of `work` and `most`."""
        if not context.allows("threads") or most is ONE:
            return ONE
        workers = minimum(setting(Setting("threads")), most)
        if context.allows("grain"):
            workers = minimum(workers, count_grains(context, work))
        return self.name("workers", maximum(workers, 1), lowest=1)


def count_grains(context: Context, work: Expr) -> Expr:
    return Polynomial.of(work).to_expr() // (context.tuning.grain * context.machine.lanes)


def wanted_tasks(context: Context, workers: Expr, grains: Expr = ZERO) -> Expr:
    """Return several for each worker, so that one that is held up does not hold up the rest."""
    fewest, most = context.tuning.tasks_per_worker
    count = minimum(maximum(grains // context.tuning.grains_per_task, workers * fewest), workers * most)
    return ONE if workers is ONE else where(workers > 1, count, 1)


def extent_of(context: Context, over: Expr, longest: Expr | None = None) -> Expr:
    """Estimate the trips of an index. `longest` stands for the lengths that vary."""
    extent = context.facts.simplify(maximum(over.hi - over.lo, 0))
    if not extent.free and not reads_data(extent):
        return extent
    if (most := context.facts.range(extent).hi) <= _LONGEST_KNOWN:
        return const(most)
    return const(_TYPICAL_LENGTH) if longest is None else longest


def stage_work(context: Context, stage: Stage, longest: Expr | None = None) -> Expr:
    """Estimate the operations on single elements."""

    def length(over: Expr) -> Expr:
        return extent_of(context, over, longest)

    @recursive
    def work(roots: Sequence[Expr]) -> Expr:
        nodes = list(outer_nodes(*roots))
        total = const(sum(_OPERATIONS.get(n.kind, 1) for n in nodes if n.kind not in _FREE and n.type != I64))
        return sum((length(n.args[0]) * (work(n.args[1:]) + 1) for n in nodes if n.kind in BINDERS), total)

    return prod(map(length, stage.axes), start=work((stage.value, stage.condition)) + 2)
