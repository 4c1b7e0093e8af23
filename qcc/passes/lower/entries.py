"""The `prepare` and `run` functions of an op, and the table that one leaves to the other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile

from qcc.ir import loops
from qcc.ir.expr import TRUE, ZERO, Expr, Kind, cdiv, const, index, load, maximum, minimum, unary
from qcc.ir.facts import Facts
from qcc.ir.loops import Block, Buffer, Failure, Kernel, MemoryAccess
from qcc.ir.tensor import Check, Role, Stage, Tensor
from qcc.ir.types import I64
from qcc.passes.contraction.plan import Contraction
from qcc.passes.fuse import Phase, RowGroup, fuse
from qcc.passes.lower import arguments
from qcc.passes.lower.contraction.tasks import lower_contraction
from qcc.passes.lower.emitter import Emitter, quote
from qcc.passes.lower.placement import Placement, bytes_of, element_of
from qcc.passes.lower.rows.tasks import lower_row_group
from qcc.passes.lower.threads import planning
from qcc.passes.lower.tidy import tidy
from qcc.passes.lower.weights.leaves import store_leaves
from qcc.passes.lower.weights.splitter import WeightSplitter
from qcc.passes.schedule import Schedule
from qcc.passes.slabs import SLAB_ROWS
from qcc.passes.tensor.bind import Bound

_SHAPES_SLOT = 0
_SLAB_ROWS_WITHOUT_GRAIN = 40


def lower(schedule: Schedule) -> tuple[Kernel, frozenset[str], frozenset[str]]:
    """The kernel, and the names of the paths that were taken to its `prepare` and to its `run`."""
    tables: dict[Tensor, Buffer] = {}
    failures: list[Failure] = []
    first, second = (_Entry(schedule, tables, failures) for _ in range(2))
    prepare = first.prepare() if schedule.specialization.bound else None
    kernel = second.kernel(prepare, second.run())
    return kernel, frozenset(first.emitter.features), frozenset(second.emitter.features)


def lower_prepare(schedule: Schedule) -> Kernel:
    """A kernel whose `run` is empty, which is all that `bind` needs."""
    entry = _Entry(schedule, {}, [])
    return entry.kernel(entry.prepare(), run=())


def _memory_of(param: Tensor) -> Tensor:
    """A bound argument as plain elements, in the shape that it came with."""
    actual = replace(param, shape=arguments.actual_shape(param))
    return bytes_of(actual) if param.type.is_packed else replace(actual, type=element_of(param.type))


def _stages_of(phase: Phase) -> Sequence[Stage]:
    return phase.stages if isinstance(phase, RowGroup) else () if isinstance(phase, Check) else [phase.stage]


class _Entry:
    def __init__(self, schedule: Schedule, tables: dict[Tensor, Buffer], failures: list[Failure]) -> None:
        self.schedule, self.op, self.failures = schedule, schedule.op, failures
        self.emitter = Emitter(schedule.machine, schedule.disabled, tables)
        given = [t for t in self.op.arguments if t.name not in schedule.specialization.omitted]
        self.bound = [tensor for tensor in given if tensor.name in schedule.specialization.bound]
        self.unbound = [tensor for tensor in given if tensor not in self.bound]
        kept = [
            *schedule.kept,
            *schedule.kept_if,
            *(tensor for tiled in schedule.contractions for tensor in tiled.kept),
        ]
        self.slots = {tensor: slot for slot, tensor in enumerate(kept, _SHAPES_SLOT + 1)}
        self._shapes = MemoryAccess(Buffer("bound_shapes", I64), I64, is_vector=False)

    def kernel(self, prepare: Block | None, run: Block) -> Kernel:
        slots = 0 if prepare is None else 1 + max(self.slots.values(), default=_SHAPES_SLOT)
        return Kernel(self.op, run, prepare, slots, tuple(self.failures), self.emitter.tables())

    def prepare(self) -> Block:
        emitter, schedule = self.emitter, self.schedule
        emitter.unit_axes = schedule.unit_axes
        self._place_arguments(self.bound)
        is_known = Bound(self.op, frozenset(tensor.name for tensor in self.bound))
        self._check_requires(schedule.prepare_requires)
        for tensor in self.bound:
            axes = [axis for axis, size in enumerate(tensor.shape) if is_known(size)]
            arguments.check_shape(emitter, tensor, self.failures, axes)
        emitter.facts = Facts(replace(self.op, requires=schedule.prepare_requires))

        sizes = [size for tensor in self.bound for size in arguments.actual_shape(tensor)]
        emitter.emit(loops.Allocate(self._shapes.buffer, (const(len(sizes)),), _SHAPES_SLOT))
        for position, size in enumerate(sizes):
            emitter.emit(loops.Write(self._shapes, const(position), emitter.expr(size)))
        copies = [self._copy(tensor) for tensor in schedule.kept if tensor in self.bound]
        with emitter.in_order():
            self._phases([*schedule.prepare, *fuse(copies, {}, (), {}, is_enabled=False)])
            for tensor, is_needed in schedule.kept_if.items():
                with emitter.in_order(), self._rarely(is_needed):
                    self._phases(fuse([self._copy(tensor)], {}, (), {}))
            for tiled in schedule.contractions:
                for plane in (plane for leaf in tiled.leaves for plane in leaf.planes):
                    self._allocate(plane.tensor)
                store_leaves(emitter, tiled)
                if tiled.split:
                    WeightSplitter(emitter, tiled, tiled.split).lower(self._allocate)
        return self._finish()

    def run(self) -> Block:
        emitter = self.emitter
        if self.bound:
            emitter.emit(loops.Argument(self._shapes.buffer, _SHAPES_SLOT, kept=True))
        positions = (const(position) for position in range(sum(tensor.rank for tensor in self.bound)))
        for tensor in self.bound:
            arguments.read_shape(
                emitter, tensor, [loops.read(self._shapes, next(positions)) for _ in tensor.shape]
            )
        emitter.unit_axes = {t: axis for t, axis in self.schedule.unit_axes.items() if t not in self.bound}
        self._place_arguments(self.unbound)
        for tensor in self.bound:
            if tensor in self.slots:
                buffer = arguments.place_foreign(
                    emitter, tensor, emitter.dense_strides(_memory_of(tensor).shape)
                )
                emitter.emit(loops.Argument(buffer, self.slots[tensor], kept=True))
        self._check_requires(
            [check for check in self.op.requires if check not in self.schedule.prepare_requires]
        )
        for tensor in (*self.bound, *self.unbound):
            arguments.check_shape(emitter, tensor, self.failures, range(tensor.rank))
        emitter.facts = Facts(self.op)

        for tensor, slot in self.slots.items():
            if tensor not in self.bound:
                emitter.emit(loops.Argument(self._place_dense(tensor)[0], slot, kept=True))
        for check in self.schedule.prechecks:
            facts, emitter.facts = emitter.facts, Facts(check.op)
            with emitter.in_order(), self._rarely(*check.conditions):
                self._phases(check.phases)
            emitter.facts = facts
        size, phases = self.schedule.slab_dim, self.schedule.run
        head = list(takewhile(lambda phase: not any(s.target.is_output for s in _stages_of(phase)), phases))
        with emitter.in_order() if size is None else self._each_slab(size):
            self._phases(head)
            emitter.before_outputs = emitter.scope
            with emitter.in_order():
                self._phases(phases[len(head) :])
        return self._finish()

    @contextmanager
    def _rarely(self, *conditions: Expr) -> Iterator[None]:
        """Emit short code that runs, and claims its memory, only if all `conditions` hold."""
        emitter = self.emitter
        with emitter.tersely(), ExitStack() as opened:
            for condition in conditions:
                opened.enter_context(emitter.when(condition))
            emitter.entry = emitter.scope
            yield
            emitter.entry = emitter.root

    @contextmanager
    def _each_slab(self, size: Expr) -> Iterator[None]:
        """In here the dimension is a slab's length, and the arguments start where the slab does."""
        emitter, total = self.emitter, self.emitter.symbol("all_rows", size)
        longest = _SLAB_ROWS_WITHOUT_GRAIN if "grain" in emitter.disabled else SLAB_ROWS
        count = emitter.symbol("slabs", maximum(cdiv(total, longest), 1), lowest=1)
        length = emitter.symbol("slab_rows", cdiv(total, count))
        emitter.dims[size.attr] = emitter.value(length)
        emitter.forget(lambda node: node is size)
        with emitter.steps("slab", 0, count) as slab:
            start = emitter.symbol("first_row", minimum(slab * length, total - length))
            for tensor in (tensor for tensor in self.unbound if size in tensor.shape):
                place = emitter.placements[tensor]
                base = place.offset([start if each is size else ZERO for each in tensor.shape]).to_expr()
                emitter.placements[tensor] = replace(place, base=emitter.signed_symbol("slab_start", base))
            yield

    def _finish(self) -> Block:
        return tidy(tuple(self.emitter.root.instructions), self.emitter.temporaries)

    def _place_arguments(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            arguments.place_argument(self.emitter, tensor, self.op.arguments.index(tensor))

    def _check_requires(self, requires: Sequence[Check]) -> None:
        for check in requires:
            arguments.fail_unless(
                self.emitter, check.condition, Failure("argument", check.message), self.failures
            )

    def _copy(self, param: Tensor) -> Stage:
        source, place = _memory_of(param), self.emitter.placements[param]
        self.emitter.placements[source] = Placement(place.buffer, place.element, place.strides)
        copy = replace(source, role=Role.INTERMEDIATE)
        self.slots[copy] = self.slots[param]
        axes = tuple(index(f"{param.name}{axis}", 0, size) for axis, size in enumerate(source.shape))
        return Stage(copy, axes, axes, load(source, *axes))

    def _phases(self, phases: Sequence[Phase]) -> None:
        emitter = self.emitter
        for phase in phases:
            updated = [stage.target for stage in _stages_of(phase) if stage.is_scatter]
            self._forget_reads(updated)
            if isinstance(phase, Check):
                with emitter.in_order(), emitter.tersely():
                    quote(emitter, phase.origin)
                    arguments.fail_unless(
                        emitter, phase.condition, Failure("bounds", phase.message), self.failures
                    )
            elif isinstance(phase, Contraction):
                self._contraction(phase)
            else:
                self._row_group(phase)
            self._forget_reads(updated)

    def _forget_reads(self, updated: Sequence[Tensor]) -> None:
        """Read the `updated` tensors again, even what a `require` or a size has read."""
        places = self.emitter.placements
        buffers = {places[tensor].buffer for tensor in updated if tensor in places}

        def is_stale(node: Expr) -> bool:
            if node.kind is Kind.LOAD:
                return node.tensor in places and places[node.tensor].buffer in buffers
            return node.kind in (Kind.READ, Kind.GATHER) and node.attr.buffer in buffers

        if buffers:
            self.emitter.forget(is_stale)

    def _contraction(self, tiled: Contraction) -> None:
        emitter, split = self.emitter, tiled.split
        self._allocate(tiled.stage.target)
        if split:
            rows = [stage.target for stage in split.row_stages]
            with emitter.when(split.is_sparse):
                self._phases([*fuse(split.row_stages, {}, rows, {}), split.dense])
        with emitter.when(unary(Kind.NOT, split.is_sparse) if split else TRUE):
            lower_contraction(emitter, tiled)

    def _row_group(self, group: RowGroup) -> None:
        for stage in group.stages:
            if stage.target not in group.private:
                self._allocate(stage.target)
        lower_row_group(self.emitter, group)

    def _allocate(self, tensor: Tensor) -> None:
        if tensor not in self.emitter.placements:
            with planning(self.emitter, tensor.shape):
                buffer, sizes = self._place_dense(tensor)
                lowered = tuple(map(self.emitter.expr, sizes))
                self.emitter.emit(loops.Allocate(buffer, lowered or (const(1),), self.slots.get(tensor)))

    def _place_dense(self, tensor: Tensor) -> tuple[Buffer, list[Expr]]:
        emitter, buffer = self.emitter, Buffer(tensor.name, element_of(tensor.type))
        capacities = (emitter.facts.simplify(tensor.capacity(axis)) for axis in range(tensor.rank))
        sizes = [emitter.symbol(f"{tensor.name}_length", capacity) for capacity in capacities]
        emitter.placements[tensor] = Placement(buffer, buffer.element, emitter.dense_strides(sizes))
        return buffer, sizes
