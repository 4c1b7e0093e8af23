"""Programs that are valid by construction, and lean toward what the passes rewrite."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Collection
from itertools import accumulate

from qcc.fuzz.generator import palette, statements
from qcc.fuzz.generator.attention import attention
from qcc.fuzz.generator.casts import casts
from qcc.fuzz.generator.contractions import contraction
from qcc.fuzz.generator.draft import Array, Axis, Draft, File, renamed
from qcc.fuzz.generator.formats import quantized_layer
from qcc.fuzz.generator.loops import Step, looping
from qcc.fuzz.generator.prefill import prefill
from qcc.fuzz.generator.rows import row_operator
from qcc.fuzz.generator.state import stateful
from qcc.fuzz.generator.windows import windowed
from qcc.ir.tensor import Role

OP_NAME = "fuzzed"
LARGE = "large"  # the family that runs at real sizes, through the Python API
_GOLDEN_STEP = 0x9E3779B9  # 2 ** 32 over the golden ratio


def family_of(seed: int, families: Collection[str] = ()) -> str:
    """Gives the family of a seed's program: one of `families`, or by default any.

    Steps of the golden ratio spread each family evenly, so that even a short run has it on every target.
    """
    names = [name for name in FAMILIES if name in (families or FAMILIES)]
    ends = list(accumulate(FAMILIES[name][1] for name in names))
    return names[bisect(ends, seed * _GOLDEN_STEP % 2**32 / 2**32 * ends[-1])]


def generate_program(seed: int, families: Collection[str] = ()) -> str:
    """Writes a program whose last op is `OP_NAME`. It is of one of `families`, or by default of any."""
    file = File(seed)
    draft = Draft(file, OP_NAME)
    start, _ = FAMILIES[family_of(seed, families)]
    last = start(draft)
    if start not in (_statements, _large):
        last = _continue(draft, last, file.weighted({0: 3, 1: 1}))
    if not draft.with_role(Role.INOUT) or (last.role is Role.INTERMEDIATE and file.chance(0.3)):
        statements.finish(draft, last)
    draft.give_dims(by_scalars=True)
    return "\n".join([*file.declarations, draft.text(), ""])


def _statements(draft: Draft) -> Array:
    return _continue(draft, statements.source(draft), draft.file.weighted({1: 12, 2: 5, 3: 1.2, 5: 0.15}))


def _product(draft: Draft) -> Array:
    file = draft.file
    if not file.chance(0.2):
        return contraction(draft, None)
    rows = statements.source(draft, [draft.axis("m"), draft.axis("k")], palette.any_type(file, "float"))
    if file.chance(0.7):
        return contraction(
            draft, statements.quantize(draft, rows, palette.named(file.pick(("i8", "i8", "u8"))))
        )
    return contraction(draft, statements.pointwise(draft, rows))


def _loops(draft: Draft) -> Array:
    # A result cannot be defined in a loop, and a quantizer may make its scale one.
    steps = {step: share for step, share in _STEPS.items() if step is not statements.quantize}
    return looping(draft, lambda draft, last: draft.file.weighted({**steps, _call: 5})(draft, last))


def _large(draft: Draft) -> Array:
    # The API would take a compile-time type from an array's dtype, which several types share.
    draft.file.static_share = 0
    families = {_product: 5, quantized_layer: 2, row_operator: 2, prefill: 1.5, windowed: 2, casts: 0.5}
    return draft.file.weighted(families)(draft)


def _continue(draft: Draft, last: Array, count: int) -> Array:
    for _ in range(count):
        last = draft.file.weighted(_STEPS)(draft, last)
    return last


def _call(draft: Draft, last: Array) -> Array:
    """Passes `last` to a new op. Its other arguments become parameters of the caller."""
    file = draft.file
    if draft.name != OP_NAME or not last.shape:
        return statements.pointwise(draft, last)
    callee = Draft(file, file.name("callee"))
    axes = [Axis(axis.name, callee.dim(file.name("D"))) for axis in last.axes]
    first = statements.source(callee, axes, last.type)
    result = file.weighted({statements.pointwise: 3, statements.reduce: 2, statements.scatter: 1})(
        callee, first
    )
    statements.finish(callee, result)
    callee.give_dims(by_scalars=False)
    file.declarations.append(callee.text())

    sizes = {axis.extent: outer.extent for axis, outer in zip(axes, last.axes, strict=True)}
    sizes |= {name: draft.dim(name) for name in callee.dims if name not in sizes}
    sizes |= {name: default for name, default in callee.statics.items() if default.isdecimal()}
    passed = {first: last}
    for array in callee.with_role(Role.INPUT, Role.INOUT, Role.RESULT):
        if array is not first:
            role = Role.INTERMEDIATE if array.role is Role.RESULT else array.role
            passed[array] = draft.add("v", array.type, [renamed(size, sizes) for size in array.shape], role)
            passed[array].axes = tuple(Axis(axis.name, renamed(axis.extent, sizes)) for axis in array.axes)
    for condition in callee.requires:
        draft.require(renamed(condition, sizes))
    arguments = ", ".join(passed[array].name for array in callee.with_role(Role.INPUT, Role.INOUT))
    results = [passed[array] for array in callee.with_role(Role.RESULT)]
    statics = ", ".join(f"{name} = {value}" for name, value in callee.statics.items() if file.chance(0.5))
    called = f"{callee.name}{f'<{statics}>' * bool(statics)}({arguments})"
    draft.lines.append(f"{', '.join(array.name for array in results)} = {called}")
    return results[-1]


_STEPS: dict[Step, float] = {
    statements.pointwise: 10,
    statements.reduce: 6,
    statements.normalize: 2,
    statements.quantize: 2.5,
    statements.rearrange: 1.5,
    statements.ragged: 1.3,
    statements.scatter: 3,
    statements.overwrite: 2,
    _call: 1,
}
# Each with its share of the programs. Those from "products" on take most of the time.
FAMILIES: dict[str, tuple[Callable[[Draft], Array], float]] = {
    "statements": (_statements, 54),
    "casts": (casts, 10),  # enough for one in every batch
    "state": (stateful, 4),
    "loops": (_loops, 5),
    "rows": (row_operator, 4),
    "products": (_product, 10),
    "formats": (quantized_layer, 4),
    "attention": (attention, 1.2),
    "prefill": (prefill, 2),
    "windows": (windowed, 5),
    LARGE: (_large, 0.8),
}
