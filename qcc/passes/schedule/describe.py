"""Describe a Schedule in words, for `qcc explain`, and as names of features, for tests and the fuzzer."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

from qcc.ir.expr import FALSE, ONE, Expr, is_ranked
from qcc.ir.nest import Let, strategy_of
from qcc.ir.tensor import Check, Role, Tensor
from qcc.ir.traverse import BINDERS, loads, walk
from qcc.ir.types import F32, IntType
from qcc.passes.access import is_dot
from qcc.passes.schedule import record
from qcc.passes.schedule.gemm.record import ColumnOperand, Product
from qcc.passes.schedule.record import Group, Nest, temporaries_of

_LONGEST_QUOTE = 70
_HINT = (
    "hint: each product is rounded in f32, which forbids integer instructions; to allow them, quantize the "
    "other factor and take the scales out: dot[b](scale[b], dot[k in block(b, 32)](q[k], code[k]))"
)


class Report:
    """Walks a Schedule once, and collects its `lines` and its `features`: its fast paths and fallbacks."""

    def __init__(self, schedule: record.Schedule, is_detailed: bool = False) -> None:
        self.lines, self.features = list[str](), set[str]()
        self._is_detailed, self._depth = is_detailed, 0
        for title, body in (("once, in bind:", schedule.prepare), ("in each call:", schedule.run)):
            with self._under(title) if body.phases else nullcontext():
                self._records(*body.phases)
        if schedule.kept:
            self._say(f"kept by bind: {_names(schedule.kept)}")
        stored = [t for t in temporaries_of(*schedule.run.phases) if t.role is Role.INTERMEDIATE]
        self._say(f"stored whole: {_names(stored) or 'no temporaries'}")
        for refusal in schedule.refusals:
            self._say(f"slow: {refusal}", f"slow: {refusal.partition('since ')[2]}")

    def _say(self, text: str, *features: str, is_detail: bool = False) -> None:
        self.features.update(features)
        if self._is_detailed or not is_detail:
            self.lines.append("  " * self._depth + text)

    @contextmanager
    def _under(self, title: str, *features: str, is_detail: bool = False) -> Iterator[None]:
        self._say(title, *features, is_detail=is_detail)
        self._depth += 1
        yield
        self._depth -= 1

    def _decisions(self, values: Mapping[str, object]) -> None:
        """Name each feature that has a value, and show that value."""
        for feature, value in values.items():
            if isinstance(value, Expr) or value:
                shown = "" if value is True or not self._is_detailed else f": {_quoted(value)}"
                self._say(feature + shown, feature, is_detail=True)

    def _sizes(self, sizes: Iterable[Let]) -> None:
        for size in sizes if self._is_detailed else ():
            self._say(f"{size.symbol.name} = {size.value!r}")

    def _records(self, *records: record.Record | None) -> None:
        for own in records:
            match own:
                case Check():
                    with self._under(f"check: {own.message}", "bounds check"):
                        self._reductions(own.condition)
                case record.Choice():
                    with self._under(f"if {own.reason}:"):
                        self._decisions({own.reason: own.condition})
                        self._records(*own.then.phases)
                    with self._under("otherwise:") if own.otherwise else nullcontext():
                        self._records(*(own.otherwise.phases if own.otherwise else ()))
                case record.Rounds(loop, body):
                    with self._under(f"for {loop.index.name} in {loop.lo!r}..{loop.hi!r}:", "rounds"):
                        self._decisions({"resized rounds": own.resizes})
                        self._records(*body.phases)
                case Group():
                    self._group(own)
                case Nest():
                    self._nest(own)
                case record.Gemm():
                    self._gemm(own)
                case record.Pack():
                    with self._under(f"{own.panels.name}: {own.method.value}", is_detail=True):
                        name = "moved bits" if own.rows and own.rows.shape else "transposed words"
                        self._decisions(
                            {name: own.rows and own.rows.tensor, "next rows prefetched": own.prefetches}
                        )
                        self._records(own.flip, own.padding, own.copy)
                case record.Prepack():
                    with self._under(f"{_names(own.planes)}: prepacked; threads divide {_names(own.axes)}"):
                        self._sizes(own.sizes)
                        self._records(*(part.pack for part in own.packs))
                case record.Sparsify():
                    self._say(f"{own.residual.entries.name}: taken off the prepacked weights")

    def _group(self, group: Group) -> None:
        targets = [s.target for own in group.members if isinstance(own, Nest) for s in own.all_stores]
        summary = "; ".join(_summary(group, len(targets)))
        with self._under(f"{_names(targets) or 'tiled group'}: {summary}") if summary else nullcontext():
            self._sizes([*group.sizes, *(Let(size.dim, size.value) for size in group.tile)])
            self._decisions({"tiled group" if group.tasks else "outer tiles": bool(group.tile)})
            self._decisions({"fused rows": len(targets) > 1, "pipelined rows": group.is_pipelined})
            in_place = [tensor for tensor, own in group.storage.items() if own.overwrites]
            self._decisions({"unroll-and-jam": group.segment, "rows computed in place": _names(in_place)})
            self._records(*group.members)

    def _nest(self, nest: Nest) -> None:
        vector, stores = nest.vector, nest.all_stores
        if is_ranked(stores[0].value):
            self._say(f"{stores[0].target.name}: the first {nest.axes[-1].hi!r} of each row sorted", "sort")
            return
        loops = f"loops over {_names(nest.axes)}" if nest.axes else "no loop of its own"
        title = f"{_names(store.target for store in stores)}: {loops}; {vector or 'scalar'}"
        with self._under(title, is_detail=True):
            if vector:
                self._decisions({"interleaved": vector.interleaves, "software pipelining": vector.early})
                self._decisions({"vectors within blocks": vector.block})
            self._decisions({"fused loop": len(stores) > 1, "peeled": dict(nest.peels)})
            self._decisions({"next rows prefetched": nest.prefetches, "transposed block": nest.transposed})
            for store in stores:
                self._decisions({"narrowing store": store.narrowing > 1, "reciprocal": store.reciprocals})
                self._decisions({"non-temporal store": store.nontemporal, "accumulation": store.accumulates})
                self._reductions(store.value)

    def _reductions(self, value: Expr) -> None:
        for node in (node for node in walk(value) if node.kind in BINDERS):
            name, how = getattr(node.attr, "intrinsic", node.attr) or "dot", strategy_of(node)
            serial = "strip-mined" if how.strip_mines else "serial reduction"
            feature = "absmax of codes" if how.on_codes else "vector reduction" if how.is_vector else serial
            feature = how.matrix.name if how.matrix else feature
            self._say(f"{name}[{node.args[0].name}]: {how}", feature, is_detail=True)

    def _gemm(self, gemm: record.Gemm) -> None:
        tiled, roles, tile = gemm.contraction, gemm.contraction.roles, gemm.contraction.tile
        instructions = dict.fromkeys(name for own in tiled.products for name in _instructions(own))
        title = f"{tiled.stage.target.name}: GEMM with a {tile.mr} x {tile.nr} microkernel"
        with self._under(f"{title}, on {' and '.join(instructions)}", "gemm", *instructions):
            for operand in tiled.column_operands:
                ways = dict.fromkeys(own.packing[operand] for own in tiled.variants)
                text = " in the GEMV, else ".join(way.value for way in ways) + _storage(operand)
                self._say(f"{_quoted(operand.value)}: {text}", *(way.feature for way in ways))
            if any(map(_multiplies_codes_as_floats, tiled.products)):
                self._say(_HINT)
            self._say(f"M is {_names(roles.rows) or 'absent'}, and N is {roles.column.name}", is_detail=True)
            self._decisions({"batch": roles.batch, "segments": tuple(roles.keys.values())})
            windows = (a.stored for own in tiled.products for a in own.row_operands if a.is_window)
            self._decisions({"A read as a window": tuple(windows)})
            self._decisions({"B packed in each call": bool(gemm.prepacks)})
            self._decisions({"panels cleared once": gemm.clears_once})
            self._sizes(gemm.sizes)
            self._records(*(part.pack for own in gemm.prepacks for part in own.packs))
            for variant, loops in gemm.variants.items():
                most = variant.most_rows
                with self._under("GEMM:" if most is None else f"GEMV, for M <= {most!r}:", is_detail=True):
                    for loop in loops:
                        self._k_loop(loop)
            self._nest(gemm.epilogue)

    def _k_loop(self, loop: record.KLoop) -> None:
        self._records(*loop.packs)
        self._decisions({"even tiles": loop.evens_tiles})
        for kernel in loop.microkernels:
            parts = [f"{loop.product.sums.name}: {kernel.mr} x {kernel.nr} microkernel"]
            parts += [] if kernel.tiles_repay is None else [f"on tile registers if {kernel.tiles_repay!r}"]
            parts += ["its outer accumulators are in memory"] * kernel.in_memory
            parts += [f"prefetches {t.name} {own.bytes} bytes ahead" for t, own in kernel.read_ahead.items()]
            parts += ["prefetches the next block of B"] * bool(kernel.prefetch_share)
            parts += ["prefetches results that exceed L2"] * (kernel.prefetches_results is not FALSE)
            with self._under("; ".join(parts), is_detail=True):
                self._reductions(kernel.value)


def _names(items: Iterable[Tensor | Expr]) -> str:
    return ", ".join(dict.fromkeys(item.name for item in items))


def _quoted(value: object) -> str:
    text = ", ".join(map(repr, value)) if type(value) is tuple else repr(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _summary(group: Group, stores: int) -> Iterator[str]:
    """Yield the parts of a group's title. A group with no `stores` of its own runs phases on tiles."""
    if group.axes and stores != 1:
        yield f"one loop over {_names(group.axes)}"
    if tasks := group.tasks:
        divided = _names(axis for axis in (*group.axes, tasks.cut) if axis is not None)
        yield f"threads divide {divided}" if divided and tasks.workers is not ONE else "one thread"
    if held := group.storage or ([] if stores or not group.axes else temporaries_of(*group.members)):
        yield f"only a {'row' if stores else 'tile'} is held of {_names(t for t in held if not t.is_output)}"


def _instructions(product: Product) -> list[str]:
    dots = ["fma" if dot.type == F32 else "32-bit multiplies" for dot in filter(is_dot, walk(product.kernel))]
    return [*product.instructions, *dots] or ["plain vector arithmetic"]


def _storage(operand: ColumnOperand) -> str:
    components = operand.stored.components if operand.stored else ()
    widths = " + ".join(str(component.bits) for component in components)
    return widths and f"; kept in {widths} bits"


def _multiplies_codes_as_floats(product: Product) -> bool:
    types = [node.type for operand in product.column_operands for node in loads(operand.value)]
    has_codes = any(isinstance(type_, IntType) and type_.bits <= 8 for type_ in types)
    return has_codes and not product.instructions and product.kernel.type == F32
