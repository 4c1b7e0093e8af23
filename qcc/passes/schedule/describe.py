"""Describe a Schedule in words, for `qcc explain`, and as names of features, for tests and the fuzzer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from qcc.ir.expr import ONE, Expr
from qcc.ir.nest import Let, Store, Strategy, strategy_of
from qcc.ir.tensor import Check, Role, Tensor
from qcc.ir.traverse import BINDERS, loads, walk
from qcc.ir.types import F32, IntType
from qcc.passes.access import is_dot
from qcc.passes.schedule.gemm.record import ColumnOperand, Contraction, Product, Variant
from qcc.passes.schedule.record import (
    Choice,
    Gemm,
    Group,
    KLoop,
    Microkernel,
    Nest,
    Pack,
    Phase,
    Prepack,
    Schedule,
    Sparsify,
    temporaries_of,
)

_LONGEST_QUOTE = 70
_HINT = (
    "hint: each product is rounded in f32, which forbids integer instructions; to allow them, quantize the "
    "other factor and take the scales out: dot[b](scale[b], dot[k in block(b, 32)](q[k], code[k]))"
)


def describe(schedule: Schedule, is_detailed: bool = True) -> list[str]:
    return _Report(schedule, is_detailed).lines


def features_of(schedule: Schedule) -> set[str]:
    return _Report(schedule, is_detailed=False).features - {""}


class _Report:
    """Walks a Schedule once, and collects its lines and the features that they show."""

    def __init__(self, schedule: Schedule, is_detailed: bool) -> None:
        self.lines, self.features = list[str](), set[str]()
        self._is_detailed, self._depth = is_detailed, 0
        for title, body in (("once, in bind:", schedule.prepare), ("in each call:", schedule.run)):
            if body.phases:
                with self._under(title):
                    self._records(body.phases)
        if schedule.kept:
            self._say(f"kept by bind: {_names(schedule.kept)}")
        stored = [t for t in temporaries_of(*schedule.run.phases) if t.role is Role.INTERMEDIATE]
        self._say(f"stored whole: {_names(stored) or 'no temporaries'}")
        for refusal in schedule.refusals:
            self._say(f"slow: {refusal}", f"slow: {refusal.partition('since ')[2]}")

    def _say(self, text: str, feature: str = "", is_detail: bool = False) -> None:
        self.features.add(feature)
        if self._is_detailed or not is_detail:
            self.lines.append("  " * self._depth + text)

    def _detail(self, text: str, feature: str = "", when: object = True) -> None:
        if when:
            self._say(text, feature, is_detail=True)

    @contextmanager
    def _under(self, title: str, feature: str = "", is_detail: bool = False) -> Iterator[None]:
        self._say(title, feature, is_detail)
        self._depth += 1
        yield
        self._depth -= 1

    def _sizes(self, sizes: Iterable[Let]) -> None:
        for size in sizes:
            self._detail(f"{size.symbol.name} = {size.value!r}")

    def _records(self, records: Iterable[Nest | Phase | None]) -> None:
        for record in records:
            match record:
                case Check():
                    with self._under(f"check: {record.message}", "bounds check"):
                        self._reductions(record.condition)
                case Choice():
                    self._choice(record)
                case Group():
                    self._group(record)
                case Nest():
                    self._nest(record)
                case Gemm():
                    self._gemm(record)
                case Prepack():
                    self._prepack(record)
                case Sparsify():
                    self._say(f"{record.residual.entries.name}: taken off the prepacked weights")

    def _choice(self, choice: Choice) -> None:
        with self._under(f"if {choice.reason}:"):
            self._detail(f"that is, {choice.condition!r}", choice.reason)
            self._records(choice.then.phases)
        if choice.otherwise:
            with self._under("otherwise:"):
                self._records(choice.otherwise.phases)

    def _group(self, group: Group) -> None:
        targets = [s.target for own in group.members if isinstance(own, Nest) for s in own.all_stores]
        summary = "; ".join(_summary(group, len(targets)))
        with self._under(f"{_names(targets) or 'tiled group'}: {summary}") if summary else nullcontext():
            self._sizes(group.sizes)
            for size in group.tile:
                self._detail(
                    f"{size.dim.name} = {size.value!r}", "tiled group" if group.tasks else "outer tiles"
                )
            if len(targets) > 1:
                self._detail("the stages finish one row before they start the next", "fused rows")
            if group.segment:
                rows = f"{group.segment.heights} rows with equal {list(group.segment.keys)}"
                self._detail(f"unroll-and-jam takes {rows}", "unroll-and-jam")
            if group.is_pipelined:
                self._detail("the last loop also does the first loop of the next row", "pipelined rows")
            self._records(group.members)

    def _nest(self, nest: Nest) -> None:
        vector, stores = nest.vector, nest.all_stores
        loops = f"loops over {_names(nest.axes)}" if nest.axes else "no loop of its own"
        title = f"{_names(store.target for store in stores)}: {loops}; {vector or 'scalar'}"
        with self._under(title, "fused loop" if len(stores) > 1 else "", is_detail=True):
            if vector:
                self._detail("the vectors' FMA chains alternate", "interleaved", vector.interleaves)
                self._detail(
                    f"computed ahead: {_quoted(vector.early)}", "software pipelining", vector.distance
                )
                self._detail("no vector crosses a block", "vectors within blocks", vector.block is not None)
            self._detail(f"the whole blocks of {_names(nest.peels)} are peeled", "peeled", nest.peels)
            self._detail(f"prefetches {_quoted(*nest.prefetches)}", "next rows prefetched", nest.prefetches)
            for store in stores:
                self._store(store)

    def _store(self, store: Store) -> None:
        if store.narrowing > 1:
            self._detail(
                f"{store.target.name} is stored {store.narrowing} vectors at a time", "narrowing store"
            )
        if store.reciprocals:
            self._detail(f"{store.reciprocals} of its divisions use a reciprocal", "reciprocal")
        if store.nontemporal is not None:
            self._detail(f"non-temporal if {store.nontemporal!r}", "non-temporal store")
        self._reductions(store.value)

    def _reductions(self, value: Expr) -> None:
        for node in (node for node in walk(value) if node.kind in BINDERS):
            name = node.attr if isinstance(node.attr, str) else node.attr.intrinsic or "dot"
            self._detail(f"{name}[{node.args[0].name}]: {strategy_of(node)}", _feature(strategy_of(node)))

    def _gemm(self, gemm: Gemm) -> None:
        tiled, roles, tile = gemm.contraction, gemm.contraction.roles, gemm.contraction.tile
        instructions = dict.fromkeys(name for own in tiled.products for name in _instructions(own))
        self.features.update(instructions)
        title = f"{tiled.stage.target.name}: GEMM with a {tile.mr} x {tile.nr} microkernel"
        with self._under(f"{title}, on {' and '.join(instructions)}", "gemm"):
            for operand in tiled.column_operands:
                ways = dict.fromkeys(own.packing[operand].value for own in tiled.variants)
                self._say(f"{_quoted(operand.value)}: {' in the GEMV, else '.join(ways)}{_storage(operand)}")
            if _multiplies_codes_as_floats(tiled):
                self._say(_HINT)
            self._detail(f"M is {_names(roles.rows) or 'absent'}, and N is {roles.column.name}")
            self._detail(f"the batch is {_names(roles.batch)}", "batch", roles.batch)
            self._detail(
                f"rows go in segments of equal {_quoted(*roles.keys.values())}", "segments", roles.keys
            )
            self._sizes(gemm.sizes)
            for variant, loops in gemm.variants.items():
                self._variant(variant, loops)
            self._nest(gemm.epilogue)

    def _variant(self, variant: Variant, loops: Iterable[KLoop]) -> None:
        title = "GEMM:" if variant.most_rows is None else f"GEMV, for up to {variant.most_rows!r} rows:"
        with self._under(title, is_detail=True):
            for operand, method in variant.packing.items():
                self._detail(
                    f"{operand.panels.name}: {method.value}", f"B {method.name.lower().replace('_', ' ')}"
                )
            for loop in loops:
                for pack in loop.packs:
                    self._pack(pack)
                for kernel in loop.microkernels:
                    with self._under(f"{loop.product.sums.name}: {_microkernel(kernel)}", is_detail=True):
                        self._reductions(kernel.value)

    def _prepack(self, prepack: Prepack) -> None:
        with self._under(f"{_names(prepack.planes)}: prepacked; threads divide {_names(prepack.axes)}"):
            self._sizes(prepack.sizes)
            for own in prepack.packs:
                self._pack(own.pack)

    def _pack(self, pack: Pack) -> None:
        with self._under(f"{pack.panels.name}: {pack.method.value}", is_detail=True):
            if pack.rows:
                self._detail(
                    f"holds the words of {pack.rows.tensor.name} as they lie",
                    "moved bits" if pack.rows.shape else "transposed words",
                )
            self._records((pack.padding, pack.copy))


def _names(items: Iterable[Tensor | Expr]) -> str:
    return ", ".join(dict.fromkeys(item.name for item in items))


def _quoted(*values: Expr | None) -> str:
    texts = map(repr, values)
    return ", ".join(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..." for text in texts)


def _summary(group: Group, stores: int) -> Iterator[str]:
    """Yield the parts of a group's title. A group with no `stores` of its own runs phases on tiles."""
    if group.axes and stores != 1:
        yield f"one loop over {_names(group.axes)}"
    if tasks := group.tasks:
        divided = _names(axis for axis in (*group.axes, tasks.cut) if axis is not None)
        yield f"threads divide {divided}" if divided and tasks.workers is not ONE else "one thread"
    if held := group.storage or ([] if stores or not group.axes else temporaries_of(*group.members)):
        yield f"only a {'row' if stores else 'tile'} is held of {_names(t for t in held if not t.is_output)}"


def _feature(strategy: Strategy) -> str:
    if strategy.is_vector:
        return "absmax of codes" if strategy.on_codes else "vector reduction"
    if strategy.matrix:
        return strategy.matrix.name
    return "strip-mined" if strategy.strip_mines else "serial reduction"


def _instructions(product: Product) -> list[str]:
    dots = [
        "fma" if node.type == F32 else "32-bit multiplies" for node in walk(product.kernel) if is_dot(node)
    ]
    return [*product.instructions, *dots] or ["plain vector arithmetic"]


def _microkernel(kernel: Microkernel) -> str:
    parts = [f"{kernel.mr} x {kernel.nr} microkernel"]
    parts += ["its outer accumulators are in memory"] * kernel.in_memory
    parts += [f"prefetches {t.name} {own.bytes} bytes ahead" for t, own in kernel.read_ahead.items()]
    parts += ["prefetches the next KC block"] * bool(kernel.prefetch_share)
    return "; ".join(parts)


def _storage(operand: ColumnOperand) -> str:
    components = operand.stored.components if operand.stored else ()
    widths = " + ".join(str(sum(plane.bits for plane in component.planes)) for component in components)
    return widths and f"; kept in {widths} bits"


def _multiplies_codes_as_floats(tiled: Contraction) -> bool:
    products = [own for own in tiled.products if not own.instructions and own.kernel.type == F32]
    sources = loads(*(operand.value for product in products for operand in product.column_operands))
    return any(isinstance(node.type, IntType) and node.type.bits <= 8 for node in sources)
