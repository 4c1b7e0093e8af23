"""Build an op's `prepare` and `run`: their arguments, their checks, and the table between them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from qcc.ir import loops, nest
from qcc.ir.analysis.conditions import conjunction
from qcc.ir.dimensions import as_multiple
from qcc.ir.expr import ONE, Expr, Kind, cdiv, const, equal, load
from qcc.ir.facts import Facts
from qcc.ir.loops import Buffer, Failure, Setting, setting
from qcc.ir.nest import Block, Program, Store, View, alias, element_of
from qcc.ir.tensor import Check, Tensor
from qcc.ir.traverse import walk
from qcc.ir.types import I64, U8
from qcc.passes.access import actual_shape, dense_strides
from qcc.passes.nest.builder import Builder
from qcc.passes.nest.phases import Phases
from qcc.passes.schedule.record import Schedule, targets_of

_SHAPES_SLOT = 0


def build_nest(schedule: Schedule) -> Program:
    failures: list[Failure] = []
    prepare = _Entry(schedule, failures).prepare() if schedule.specialization.bound else None
    run, slots = _Entry(schedule, failures).run(), 0 if prepare is None else len(schedule.kept) + 1
    return Program(schedule.op, run, prepare, slots, tuple(failures))


class _Entry:
    def __init__(self, schedule: Schedule, failures: list[Failure]) -> None:
        self.schedule, self.op, chosen = schedule, schedule.op, schedule.specialization
        self.slots = {tensor: slot for slot, tensor in enumerate(schedule.kept, _SHAPES_SLOT + 1)}
        self.builder = Builder(schedule.machine.lanes, self.slots)
        self.phases = Phases(self.builder, failures)
        given = [tensor for tensor in self.op.arguments if tensor.name not in chosen.omitted]
        self.bound = [tensor for tensor in given if tensor.name in chosen.bound]
        self.unbound = [tensor for tensor in given if tensor not in self.bound]
        self.sizes = [size for tensor in self.bound for size in actual_shape(tensor)]
        self.shapes = Tensor("bound_shapes", I64, (const(len(self.sizes)),))
        self.shapes_view = View(Buffer("bound_shapes", I64), I64, (ONE,))
        self._sources: dict[Expr, Expr] = {}  # for each dimension, the size that it was taken from

    def prepare(self) -> Block:
        builder, schedule = self.builder, self.schedule
        self._place_arguments(self.bound)
        self._check(schedule.prepare_requires, self.bound, schedule.prepare.facts)
        builder.emit(loops.Allocate(self.shapes_view.buffer, self.shapes.shape, _SHAPES_SLOT))
        builder.place(self.shapes, self.shapes_view)
        builder.emit(*(Store(self.shapes, (const(at),), size) for at, size in enumerate(self.sizes)))
        self.phases.emit(schedule.prepare.phases)
        return tuple(builder.block)

    def run(self) -> Block:
        builder, schedule = self.builder, self.schedule
        if self.bound:
            builder.emit(loops.Argument(self.shapes_view.buffer, _SHAPES_SLOT, kept=True))
            builder.place(self.shapes, self.shapes_view)
        for tensor in self.bound:
            self._read_shape(tensor, [load(self.shapes, self.sizes.index(n)) for n in actual_shape(tensor)])
        self._place_arguments(self.unbound)
        for copy, param in schedule.copies.items():
            buffer = self._place_foreign(param, dense_strides(copy.shape))
            builder.emit(loops.Argument(buffer, self.slots[copy], kept=True))
        requires = [check for check in self.op.requires if check not in schedule.prepare_requires]
        self._check(requires, (*self.bound, *self.unbound), schedule.run.facts)
        for tensor in (tensor for tensor in schedule.kept if tensor not in schedule.copies):
            builder.place(tensor, view := builder.dense(tensor)[0])
            builder.emit(loops.Argument(view.buffer, self.slots[tensor], kept=True))
        # From the first write to an output on, all memory is claimed ahead of that write.
        phases = schedule.run.phases
        head = list(takewhile(lambda phase: not any(t.is_output for t in targets_of(phase)), phases))
        self.phases.emit(head)
        with builder.setting(planned=builder.block, block=(tail := list[nest.Statement]())):
            self.phases.emit(phases[len(head) :])
        return (*builder.block, *tail)

    def _place_arguments(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            slot, axes = self.op.arguments.index(tensor), range(tensor.rank)
            unit = dict(self.schedule.specialization.unit_axes).get(tensor.name, tensor.rank - 1)
            strides = tuple(ONE if axis == unit else setting(Setting("stride", slot, axis)) for axis in axes)
            self.builder.emit(loops.Argument(self._place_foreign(tensor, strides), slot))
            self._read_shape(tensor, [setting(Setting("shape", slot, axis)) for axis in axes])

    def _place_foreign(self, tensor: Tensor, strides: tuple[Expr, ...]) -> Buffer:
        """Place `tensor` in a new buffer, whose elements are as they cross the API."""
        buffer = Buffer(tensor.name, U8 if tensor.type.is_packed else element_of(tensor.type))
        view = View(buffer, buffer.element, strides, is_foreign=True)
        if tensor.type.is_packed:
            lengths = [cdiv(size, 8 // tensor.type.bits) for size in tensor.shape[-1:]]
            view = replace(view, bytes=alias(tensor, U8, (*tensor.shape[:-1], *lengths)))
        self.builder.place(tensor, view)
        return buffer

    def _read_shape(self, tensor: Tensor, sizes: Sequence[Expr]) -> None:
        """Bind an argument's sizes. A dimension gets its value from its first multiple."""
        for declared, actual, size in zip(tensor.shape, actual_shape(tensor), sizes, strict=True):
            name, factor = as_multiple(declared) or (None, 1)
            if name is not None and self._sources.setdefault(name, actual) is actual:
                self.builder.emit(nest.Bind(name, size if factor == 1 else size // factor))
                size = name if factor == 1 else size
            self.builder.emit(nest.Bind(actual, size))

    def _check(self, requires: Sequence[Check], tensors: Sequence[Tensor], facts: Facts) -> None:
        """Check the `requires`, and those sizes of `tensors` that are known by now. `facts` then hold."""

        def is_known(node: Expr) -> bool:
            if node.kind is Kind.LOAD:
                return node.tensor in self.builder.views or bool(node.tensor.data)
            return node.kind is not Kind.DIM or node in self._sources

        for check in requires:
            self.phases.fail_unless(check.condition, Failure("argument", check.message))
        for tensor in tensors:
            pairs = zip(tensor.shape, actual_shape(tensor), strict=True)
            others = [(size, own) for size, own in pairs if self._sources.get(size) is not own]
            tests = [equal(own, size) for size, own in others if all(map(is_known, walk(size)))]
            message = f"{tensor.name} does not have the shape [{', '.join(map(repr, tensor.shape))}]"
            self.phases.fail_unless(conjunction(tests), Failure("argument", message))
        self.builder.facts = facts
        self.builder.emit(nest.Assume(facts))
