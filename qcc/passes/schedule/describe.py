"""The Schedule in words, for `qcc explain`, and as names of features, for tests and the fuzzer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from qcc.ir.expr import ONE, Expr
from qcc.ir.nest import Let, strategy_of
from qcc.ir.tensor import Check, Role
from qcc.ir.traverse import BINDERS, loads, walk
from qcc.ir.types import F32, IntType
from qcc.passes.access import is_dot
from qcc.passes.schedule.gemm.record import ColumnOperand, Contraction, Product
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
    records_in,
    temporaries_of,
)

_LONGEST_QUOTE = 70
_HINT = (
    "hint: each product is rounded in f32, which forbids integer instructions; to allow them, quantize the other "
    "factor and take the scales out: dot[b](scale[b], dot[k in block(b, 32)](q[k], code[k]))"
)
# A line of text, its depth, and the feature that it shows. The summary has the lines with no feature.
_Line = tuple[int, str, str | None]


def describe(schedule: Schedule, is_detailed: bool = True) -> Iterator[str]:
    for title, body in (("once, in bind", schedule.prepare), ("in each call", schedule.run)):
        lines = [line for phase in body.phases for line in _record(phase, 1)]
        yield from [f"{title}:"] * bool(lines)
        yield from ("  " * depth + text for depth, text, detail in lines if is_detailed or detail is None)
    if schedule.kept:
        yield f"kept by bind: {_names(schedule.kept)}"
    stored = [tensor for tensor in temporaries_of(*schedule.run.phases) if tensor.role is Role.INTERMEDIATE]
    yield f"stored whole: {_names(stored) or 'no temporaries'}"
    yield from (f"slow: {refusal}" for refusal in schedule.refusals)


def features_of(schedule: Schedule) -> set[str]:
    phases = (*schedule.prepare.phases, *schedule.run.phases)
    found = {feature for phase in phases for _, _, feature in _record(phase, 0) if feature}
    for record in records_in(*phases):
        if isinstance(record, Gemm):
            found.update(["gemm"], *map(_instructions, record.contraction.products))
        found.update(["bounds check"] * isinstance(record, Check))
    return found | {f"slow: {refusal.partition('since ')[2]}" for refusal in schedule.refusals}


def _names(items: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(getattr(item, "name", "") for item in items))


def _quoted(value: Expr) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _details(depth: int, *parts: tuple[object, str, str]) -> Iterator[_Line]:
    return ((depth, text, feature) for holds, feature, text in parts if holds)


def _sizes(sizes: Iterable[Let], depth: int) -> Iterator[_Line]:
    return ((depth, f"{size.symbol.name} = {size.value!r}", "") for size in sizes)


def _record(record: Nest | Phase, depth: int) -> Iterator[_Line]:
    if isinstance(record, Check):
        yield depth, f"check: {record.message}", None
        yield from _reductions(record.condition, depth + 1)
    elif isinstance(record, Choice):
        for title, body in ((f"if {record.reason}:", record.then), ("otherwise:", record.otherwise)):
            if body:
                yield depth, title, None
                yield from _details(
                    depth + 1, (body is record.then, record.reason, f"that is, {record.condition!r}")
                )
                yield from (line for phase in body.phases for line in _record(phase, depth + 1))
    elif isinstance(record, Group):
        yield from _group(record, depth)
    elif isinstance(record, Nest):
        yield from _nest(record, depth)
    elif isinstance(record, Gemm):
        yield from _gemm(record, depth)
    elif isinstance(record, Prepack):
        yield depth, f"{_names(record.planes)}: prepacked; threads divide {_names(record.axes)}", None
        yield from _sizes(record.sizes, depth + 1)
        for own in record.packs:
            yield from _pack(own.pack, depth + 1)
    else:
        yield depth, f"{record.residual.entries.name}: taken off the prepacked weights", None


def _group(group: Group, depth: int) -> Iterator[_Line]:
    nests, tasks = [member for member in group.members if isinstance(member, Nest)], group.tasks
    divided = _names([*group.axes, *([] if tasks is None or tasks.cut is None else [tasks.cut])])
    targets = [store.target for nest in nests for store in nest.all_stores]
    parts = [f"one loop over {_names(group.axes)}"] * bool(group.axes and (len(targets) > 1 or not nests))
    parts += (
        [f"threads divide {divided}" if divided and tasks.workers is not ONE else "one thread"]
        if tasks
        else []
    )
    if held := group.storage or ([] if nests or not group.axes else temporaries_of(*group.members)):
        parts.append(
            f"only a {'row' if nests else 'tile'} is held of {_names(t for t in held if not t.is_output)}"
        )
    if parts:
        yield depth, f"{_names(targets) or 'tiled group'}: {'; '.join(parts)}", None
    depth += bool(parts)
    yield from _sizes(group.sizes, depth)
    yield from (
        (depth, f"{size.dim.name} = {size.value!r}", "tiled group" if tasks else "outer tiles")
        for size in group.tile
    )
    segment = group.segment and f"{group.segment.heights} rows with equal {list(group.segment.keys)}"
    yield from _details(
        depth,
        (len(targets) > 1, "fused rows", "the stages finish one row before they start the next"),
        (segment, "unroll-and-jam", f"unroll-and-jam takes {segment}"),
        (group.is_pipelined, "pipelined rows", "the last loop also does the first loop of the next row"),
    )
    yield from (line for member in group.members for line in _record(member, depth))


def _nest(nest: Nest, depth: int) -> Iterator[_Line]:
    vector, stores = nest.vector, nest.all_stores
    loops = f"loops over {_names(nest.axes)}" if nest.axes else "no loop of its own"
    yield (
        depth,
        f"{_names(s.target for s in stores)}: {loops}; {vector or 'scalar'}",
        "fused loop" * (len(stores) > 1),
    )
    yield from _details(
        depth + 1,
        (vector and vector.interleaves, "interleaved", "the vectors' FMA chains alternate"),
        (
            vector and vector.distance,
            "software pipelining",
            f"computed ahead: {_quoted(vector.early) if vector and vector.early is not None else ''}",
        ),
        (vector and vector.block is not None, "vectors within blocks", "no vector crosses a block"),
        (nest.peels, "peeled", f"the whole blocks of {_names(nest.peels)} are peeled"),
        (nest.prefetches, "next rows prefetched", f"prefetches {', '.join(map(_quoted, nest.prefetches))}"),
    )
    for store in stores:
        yield from _details(
            depth + 1,
            (
                store.narrowing > 1,
                "narrowing store",
                f"{store.target.name} is stored {store.narrowing} vectors at a time",
            ),
            (store.reciprocals, "reciprocal", f"{store.reciprocals} of its divisions use a reciprocal"),
            (store.nontemporal is not None, "non-temporal store", f"non-temporal if {store.nontemporal!r}"),
        )
        yield from _reductions(store.value, depth + 1)


def _reductions(value: Expr, depth: int) -> Iterator[_Line]:
    for node in (node for node in walk(value) if node.kind in BINDERS):
        own, name = (
            strategy_of(node),
            node.attr if isinstance(node.attr, str) else node.attr.intrinsic or "dot",
        )
        feature = (
            "absmax of codes" if own.on_codes else "vector reduction" if own.is_vector else "serial reduction"
        )
        feature = own.matrix.name if own.matrix else "strip-mined" if own.strip_mines else feature
        yield depth, f"{name}[{node.args[0].name}]: {own}", feature


def _instructions(product: Product) -> list[str]:
    dots = [
        "fma" if node.type == F32 else "32-bit multiplies" for node in walk(product.kernel) if is_dot(node)
    ]
    return list(dict.fromkeys([*product.instructions, *dots])) or ["plain vector arithmetic"]


def _gemm(gemm: Gemm, depth: int) -> Iterator[_Line]:
    tiled, roles, tile = gemm.contraction, gemm.contraction.roles, gemm.contraction.tile
    instructions = " and ".join(dict.fromkeys(name for own in tiled.products for name in _instructions(own)))
    yield (
        depth,
        f"{tiled.stage.target.name}: GEMM with a {tile.mr} x {tile.nr} microkernel, on {instructions}",
        None,
    )
    for operand in tiled.column_operands:
        ways = " in the GEMV, else ".join(dict.fromkeys(own.packing[operand].value for own in tiled.variants))
        yield depth + 1, f"{_quoted(operand.value)}: {ways}{_storage(operand)}", None
    if _multiplies_codes_as_floats(tiled):
        yield depth + 1, _HINT, None
    yield from _details(
        depth + 1,
        (True, "", f"M is {_names(roles.rows) or 'absent'}, and N is {roles.column.name}"),
        (roles.batch, "batch", f"the batch is {_names(roles.batch)}"),
        (
            roles.keys,
            "segments",
            f"rows go in segments of equal {', '.join(map(_quoted, roles.keys.values()))}",
        ),
    )
    yield from _sizes(gemm.sizes, depth + 1)
    for variant, loops in gemm.variants.items():
        yield (
            depth + 1,
            "GEMM:" if variant.most_rows is None else f"GEMV, for up to {variant.most_rows!r} rows:",
            "",
        )
        for operand, method in variant.packing.items():
            yield (
                depth + 2,
                f"{operand.panels.name}: {method.value}",
                f"B {method.name.lower().replace('_', ' ')}",
            )
        yield from (line for loop in loops for line in _k_loop(loop, depth + 2))
    yield from _nest(gemm.epilogue, depth + 1)


def _k_loop(loop: KLoop, depth: int) -> Iterator[_Line]:
    for pack in loop.packs:
        yield from _pack(pack, depth)
    for kernel in loop.microkernels:
        yield depth, f"{loop.product.sums.name}: {kernel.mr} x {kernel.nr} microkernel{_habits(kernel)}", ""
        yield from _reductions(kernel.value, depth + 1)


def _habits(kernel: Microkernel) -> str:
    parts = ["its outer accumulators are in memory"] * kernel.in_memory
    parts += [
        f"prefetches {tensor.name} {own.bytes} bytes ahead" for tensor, own in kernel.read_ahead.items()
    ]
    parts += ["prefetches the next KC block"] * bool(kernel.prefetch_share)
    return "".join(f"; {part}" for part in parts + ["prefetches its results"] * kernel.prefetches_results)


def _pack(pack: Pack, depth: int) -> Iterator[_Line]:
    yield depth, f"{pack.panels.name}: {pack.method.value}", "packed in bulk" * bool(pack.bulk)
    if pack.rows:
        yield depth + 1, f"holds the words of {pack.rows.tensor.name} as they lie", "moved bits"
    yield from (
        line for nest in (pack.padding, pack.bulk, pack.copy) if nest for line in _nest(nest, depth + 1)
    )


def _storage(operand: ColumnOperand) -> str:
    components = operand.stored.components if operand.stored else ()
    widths = " + ".join(str(sum(plane.bits for plane in component.planes)) for component in components)
    return widths and f"; kept in {widths} bits"


def _multiplies_codes_as_floats(tiled: Contraction) -> bool:
    products = [own for own in tiled.products if not own.instructions and own.kernel.type == F32]
    sources = loads(*(operand.value for product in products for operand in product.column_operands))
    return any(isinstance(node.type, IntType) and node.type.bits <= 8 for node in sources)
