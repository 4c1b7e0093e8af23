"""What a campaign reached. Whatever it never reaches is a gap in the generator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from qcc.codegen.targets import TARGETS
from qcc.fuzz.batch import Subject
from qcc.ir.expr import Kind
from qcc.ir.tensor import Loop, Op
from qcc.ir.traverse import walk
from qcc.ir.types import BUILTIN_TYPES, FloatType, Type
from qcc.passes.schedule.gemm.record import Packing

_FIRST_BACK_END_KIND = Kind.CODE.value
# The fast paths and fallbacks that the passes name. A test holds this to their source.
PATHS = (
    "A read as a window",
    "B packed in each call",
    "absmax of codes",
    "accumulation",
    "an integer sum has enough large terms to overflow",
    "batch",
    "bounds check",
    "byte tables",
    "bytes decoded together",
    "each product of the batch is tiny",
    "even tiles",
    "few pairs of weights could clip",
    "fused loop",
    "fused rows",
    "gather",
    "gemm",
    "guarded read",
    "interleaved",
    "moved bits",
    "narrowing store",
    "next rows prefetched",
    "nibble tables",
    "non-temporal store",
    "outer tiles",
    "packed field write",
    "packed vector write",
    "panels cleared once",
    "partial sums in memory",
    "peeled",
    "pipelined rows",
    "reciprocal",
    "reduction for each lane",
    "resized rounds",
    "rounds",
    "rows computed in place",
    "runs read",
    "segments",
    "serial reduction",
    "shuffled if dense",
    "shuffled read",
    "software pipelining",
    "sort",
    "spread bytes",
    "strip-mined",
    "table in registers",
    "there are rows enough for tiles, and B is small",
    "there is one row",
    "tiled group",
    "transposed block",
    "transposed read",
    "transposed words",
    "unroll-and-jam",
    "vector reduction",
    "vectors within blocks",
    "write by lanes",
    "zipped bytes",
)


def reached_by(subject: Subject) -> Counter[str]:
    """Counts what it reached, as `group: name`. A count of zero says that the thing was on offer."""
    reached = subject.reached.copy()
    if subject.job is None or subject.compilation is None:
        return reached
    reached.update(set(language_of(subject.job.op)))
    reached.update(f"schedule: {feature}" for feature in subject.compilation.features())
    before = subject.job.op
    for name, op in subject.compilation.rewrites:
        changed = op is not before and _outline(op) != _outline(before)
        reached[f"pass: {name}"] = max(reached[f"pass: {name}"], int(changed))
        before = op
    chosen = subject.job.specialization
    facts = {
        "bound arguments": chosen.bound,
        "omitted arguments": chosen.omitted,
        "other unit axes": chosen.unit_axes,
        "a BoundsError": any(sample.outputs is None for sample in subject.samples),
        "nothing but BoundsErrors": all(sample.outputs is None for sample in subject.samples),
    }
    reached.update(f"run: {name}" for name, holds in facts.items() if holds)
    return reached


def _outline(op: Op) -> list[object]:
    return [statement.expressions for statement in op.body]


def _type_name(type_: Type) -> str:
    if type_.name in BUILTIN_TYPES:
        return type_.name
    return "own float" if isinstance(type_, FloatType) else "code book"


def language_of(op: Op) -> Iterator[str]:
    yield from (f"argument: {_type_name(tensor.type)}" for tensor in op.arguments)
    yield from ("node: loop" for statement in op.body if isinstance(statement, Loop))
    for stage in op.stages:
        yield from ["node: accumulation"] * stage.accumulates
        yield from ["node: scatter"] * stage.is_scatter + ["node: ragged"] * bool(stage.target.rows)
    for node in walk(*(part for stage in op.stages for part in stage.expressions)):
        yield f"node: {node.attr if node.kind in (Kind.REDUCE, Kind.ELEMENTARY) else node.kind.name.lower()}"
        if node.kind is Kind.CAST:
            yield f"cast: {_type_name(node.type)}"


def on_offer(target_names: Iterable[str]) -> Iterator[str]:
    """Yields what a long campaign on these targets should reach, beside the passes."""
    for name in (*BUILTIN_TYPES, "own float", "code book"):
        yield f"argument: {name}"
        if name != "bool":  # `bool(v)` is a comparison
            yield f"cast: {name}"
    for kind in Kind:
        if kind.value < _FIRST_BACK_END_KIND and kind not in (Kind.REDUCE, Kind.ELEMENTARY):
            yield f"node: {kind.name.lower()}"
    for name in target_names:
        yield from (f"instruction: {helper}" for helper in TARGETS[name].templates)
        machine = TARGETS[name].machine
        yield from (f"schedule: {dot.name}" for dot in machine.dots)
        yield from (f"schedule: {matrix.name}" for matrix in machine.matrices)
        yield from (f"schedule: {tile.name}" for tile in machine.tiles)
    packings = (packing.feature for packing in Packing)
    yield from (f"schedule: {path}" for path in (*PATHS, "fma", *packings))


def report(reached: Counter[str]) -> Iterator[tuple[str, str]]:
    """Yields a heading and a list for each group, and then for what was never reached."""
    groups: dict[str, list[str]] = {}
    for entry, count in sorted(
        reached.items(), key=lambda item: (item[0].partition(": ")[0], -item[1], item[0])
    ):
        group, _, name = entry.partition(": ")
        if count:
            groups.setdefault(group, []).append(f"{name} {count}")
    yield from ((group, ", ".join(entries)) for group, entries in groups.items())
    never = sorted(entry.replace(": ", " ", 1) for entry, count in reached.items() if not count)
    yield "never reached", ", ".join(never) or "nothing"
