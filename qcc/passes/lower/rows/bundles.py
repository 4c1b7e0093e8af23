"""Neighbouring rows whose dots read the same elements go together, so that each is loaded and decoded once.

Attention's heads are such rows: those with equal `h // share` read the same keys and values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from qcc.ir.expr import Expr, Kind, cdiv, const, equal, index, maximum, minimum, where
from qcc.ir.tensor import Stage
from qcc.ir.traverse import loads, replace, walk
from qcc.ir.types import I64
from qcc.passes.access import is_dot, outer_reductions
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import Span, rebind
from qcc.passes.lower.runs import each_run
from qcc.passes.lower.writes import Store

_MOST_ROWS = 4


class Bundle(NamedTuple):
    row: Expr
    keys: Mapping[Stage, Sequence[Expr]]  # for each stage that gains, what its rows must agree in

    @property
    def all_keys(self) -> list[Expr]:
        return list(dict.fromkeys(key for own in self.keys.values() for key in own))

    @property
    def run_length(self) -> Expr | None:
        """How many neighbours agree, if the sizes tell."""
        for key in self.all_keys:
            if key.kind is Kind.FLOORDIV and key.args[0] is self.row:
                size = key.args[1]
                if not size.free and not loads(size):
                    return size
        return None if self.all_keys else self.row.hi

    @property
    def heights(self) -> tuple[int, ...]:
        """The numbers of rows with a routine, the most first. Fewer are filled up with the last one."""
        length = self.run_length
        if length is None or length.kind is not Kind.CONST or length.value < 1:
            return _MOST_ROWS, 1
        return (-(-length.value // -(-length.value // _MOST_ROWS)),)

    @property
    def grain(self) -> Expr:
        """Cutting the rows at multiples of this is likely to keep bundles whole."""
        length, most = self.run_length, self.heights[0]
        return const(most) if length is None else where(equal(length % most, 0), most, maximum(length, 1))


def find_bundle(stages: Sequence[Stage], shared: Sequence[Expr]) -> Bundle | None:
    """`stages` have the axes `shared` in front."""
    written, found = {stage.target for stage in stages}, {}
    for stage in stages:
        inner = stage.axes[len(shared) :]
        if not shared or not inner or stage.is_scatter or any(shared[-1] in axis.free for axis in inner):
            continue
        for node in _streamed_loads(stage, shared[-1]):
            keys = _keys(node, shared)
            if keys is not None and written.isdisjoint(part.tensor for part in loads(*keys)):
                found[stage] = keys
    return Bundle(shared[-1], found) if found else None


def _streamed_loads(stage: Stage, row: Expr) -> Iterator[Expr]:
    """Those that change with both the lane and the step of a serial dot."""
    for dot in filter(is_dot, outer_reductions(stage.value)):
        if row in dot.free and row not in dot.args[0].free:
            yield from (node for node in loads(dot) if {stage.axes[-1], dot.args[0]} <= node.free)


def _keys(node: Expr, shared: Sequence[Expr]) -> list[Expr] | None:
    """The parts through which `node` depends on the row, if they may well be equal for neighbours."""
    row = shared[-1]

    def is_mixed(part: Expr) -> bool:
        return row in part.free and not part.free.issubset(shared)

    keys = [part for part in walk(node, enter=is_mixed) if row in part.free and not is_mixed(part)]
    for key in keys:
        steps = (part for part in walk(key) if part.kind in (Kind.FLOORDIV, Kind.SHR, Kind.LOAD))
        if key.type != I64 or not any(row in part.free for part in steps):
            return None
    return keys


@contextmanager
def each_bundle(emitter: Emitter, bundle: Bundle, rows: Span) -> Iterator[Span]:
    emitter.features.add("rows share loads")
    keys, most = {index("key", I64.min, I64.max): key for key in bundle.all_keys}, bundle.heights[0]
    with (
        each_run(emitter, [bundle.row], keys, rows) as run,
        emitter.steps("bundle", 0, cdiv(maximum(run.hi - run.lo, 0), most)) as number,
    ):
        first = emitter.symbol("first", run.lo + number * most)
        yield Span(first, emitter.symbol("end", minimum(first + most, run.hi)))


def each_size(emitter: Emitter, bundle: Bundle, stage: Stage, rows: Span) -> Iterator[Store]:
    """The stage's store for each number of rows. A routine for that number is open while it is given."""
    row, heights, given = bundle.row, bundle.heights, rows.hi - rows.lo
    for count, fewer in zip(heights, (*heights[1:], 0), strict=True):
        with (
            emitter.when((fewer < given) & (given <= count)),
            emitter.routine(f"{stage.target.name}_{count}"),
        ):
            copies = [index(row.name, row.lo, row.hi) for _ in range(count)]
            for number, copy in enumerate(copies):
                emitter.bind(copy, minimum(rows.lo + number, rows.hi - 1) if number else rows.lo)
            agreed = {key: rebind(key, {row: copies[0]}) for key in bundle.keys[stage]}
            store = Store.of(stage)._replace(value=replace(stage.value, agreed))
            yield store._replace(rows=tuple({row: copy} for copy in copies))
