"""Build the nest of each kind of phase, and the tasks and tiles of a group."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from qcc.ir import loops, nest
from qcc.ir.analysis.conditions import conjunction, negation
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, cdiv, maximum, minimum
from qcc.ir.loops import Failure
from qcc.ir.nest import Span
from qcc.ir.tensor import Check
from qcc.passes.access import count_points
from qcc.passes.nest.builder import Builder
from qcc.passes.nest.gemm import GemmNest
from qcc.passes.nest.loops import Spans, emit_nest
from qcc.passes.nest.packs import emit_prepack
from qcc.passes.nest.residual import emit_sparsify
from qcc.passes.nest.rows import claim_rows, emit_rows, place_rows
from qcc.passes.schedule.record import (
    Body,
    Choice,
    Gemm,
    Group,
    Nest,
    Phase,
    Prepack,
    Rounds,
    Tasks,
    targets_of,
)


class Phases:
    def __init__(self, builder: Builder, failures: list[Failure]) -> None:
        self.builder, self._failures = builder, failures

    def fail_unless(self, condition: Expr, failure: Failure) -> None:
        if condition is not TRUE:
            self._failures += [failure] * (failure not in self._failures)
            self.builder.emit(nest.If(negation(condition), (loops.Fail(self._failures.index(failure) + 1),)))

    def emit(self, phases: Sequence[Nest | Phase], spans: Mapping[Expr, Span] = {}) -> None:
        builder = self.builder
        for phase in phases:
            if isinstance(phase, Check):
                builder.quote(phase.origin)
                self.fail_unless(phase.condition, Failure("bounds", phase.message))
            elif isinstance(phase, Nest):
                emit_nest(builder, phase, spans)
            elif isinstance(phase, Group):
                self._group(phase)
            elif isinstance(phase, Gemm):
                GemmNest(builder, phase).emit()
            elif isinstance(phase, Choice):
                self._choice(phase)
            elif isinstance(phase, Rounds):
                builder.quote(phase.loop.origin)
                with builder.rounds(phase.loop, phase.body.facts, phase.resizes):
                    self.emit(phase.body.phases)
            elif isinstance(phase, Prepack):
                emit_prepack(builder, phase)
            else:
                emit_sparsify(builder, phase)

    def _choice(self, choice: Choice) -> None:
        if choice.otherwise:
            both = targets_of(*choice.otherwise.phases)
            for tensor in (t for t in targets_of(*choice.then.phases) if t in both):
                self.builder.allocate(tensor)
            self._side(negation(choice.condition), choice.otherwise)
        self._side(choice.condition, choice.then)

    def _side(self, condition: Expr, body: Body) -> None:
        builder = self.builder
        wanted = TRUE if builder.planned is None else conjunction([builder.wanted, condition])
        state = {"facts": body.facts, "wanted": wanted, "views": dict(builder.views)}
        with builder.inside(nest.If(condition)), builder.setting(**state):
            builder.emit(nest.Assume(body.facts))
            self.emit(body.phases)

    def _group(self, group: Group) -> None:
        builder, tasks = self.builder, group.tasks
        nests = [member for member in group.members if isinstance(member, Nest)]
        for tensor in (*targets_of(*nests), *(window.parent for window in group.windows.values())):
            if tensor not in group.storage:
                builder.allocate(tensor)
        with builder.planning():
            builder.emit(*group.sizes)
            scratch = claim_rows(builder, group, tasks.workers if tasks else ONE)
        count = builder.let("rows", count_points(group.axes, builder.facts))
        planned = builder.block if builder.planned is None else builder.planned
        with builder.setting(planned=planned), ExitStack() as opened:
            points, spans = Span(ZERO, count), dict[Expr, Span]()
            if tasks or nests:
                opened.enter_context(builder.inside(nest.If(builder.facts.simplify(count > 0))))
            if tasks:
                name = targets_of(group)[-1].name
                task = opened.enter_context(builder.tasks(name, tasks.shares * tasks.pieces, tasks.workers))
                points, spans = self._share(tasks, task, count)
            place_rows(builder, group, scratch)
            self._points(group, points, spans)
            for condition in dict.fromkeys(store.nontemporal for own in nests for store in own.stores):
                builder.emit(*([] if condition is None else [nest.If(condition, (loops.StoreFence(),))]))

    def _share(self, tasks: Tasks, task: Expr, count: Expr) -> tuple[Span, dict[Expr, Span]]:
        """Return the points of `task`, and its piece of the axis that is cut."""
        builder, spans, share = self.builder, {}, task // tasks.pieces
        if tasks.cut is not None:
            end, length = maximum(tasks.cut.hi, 0), tasks.piece_length
            spans[tasks.cut] = builder.part("piece", minimum(task % tasks.pieces * length, end), length, end)

        def start(name: str, share: Expr) -> Expr:
            point = maximum(builder.facts.simplify(cdiv(count, tasks.grain) * share), 0) // tasks.shares
            return builder.let(name, point if tasks.grain is ONE else minimum(point * tasks.grain, count))

        return Span(start("first_row", share), start("end_row", share + 1)), spans

    def _points(self, group: Group, points: Span, spans: Spans) -> None:
        """Emit the loops over `points`. Only the axes outside the last are found by dividing."""
        builder, axes = self.builder, group.axes
        with ExitStack() as opened:
            if len(axes) > 1:
                length = builder.let(f"{axes[-1].name}_length", axes[-1].hi, lowest=1)
                lines = builder.counting("outer", points.lo // length, cdiv(points.hi, length))
                builder.bind_flat(axes[:-1], outer := opened.enter_context(lines))
                first, end = (point - outer * length for point in points)
                points = Span(maximum(first, 0), minimum(end, length))
            if axes and not group.tile:
                emit_rows(builder, group, points, spans)
                return
            if axes:
                opened.enter_context(builder.inside(nest.For(axes[-1], points)))
            builder.emit(*(nest.Bind(size.dim, size.value) for size in group.tile))
            for tensor, (parent, start, kept) in group.windows.items():
                view = builder.view(parent)
                base = builder.signed(f"{tensor.name}_start", view.offset(start).to_expr())
                builder.place(tensor, replace(view, strides=tuple(view.strides[n] for n in kept), base=base))
            capacities = {size.dim: size.capacity for size in group.tile if size.capacity is not None}
            with builder.setting(capacities={**builder.capacities, **capacities}):
                self.emit(group.members, spans)
