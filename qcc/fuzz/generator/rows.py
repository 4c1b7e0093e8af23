"""Norms, gates and quantizers: several stages along each row, some of which are results too."""

from __future__ import annotations

from qcc.fuzz.generator import palette, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value
from qcc.fuzz.generator.expressions import call, infix, reduction
from qcc.fuzz.generator.palette import named
from qcc.ir.tensor import Role
from qcc.ir.types import F32, I64

_INPUTS = {"bf16": 3, "f16": 2, "f32": 1}
_NARROW = ("bf16", "bf16", "f16", "i8", "i8", "u8", "i16", "e4m3", "e4m3", "e5m2", "e2m1")


def row_operator(draft: Draft) -> Array:
    file, axes = draft.file, [draft.axis("m"), draft.axis("k")]
    last = statements.source(draft, axes, named(file.weighted(_INPUTS)))
    for _ in range(file.pick((1, 2, 2, 3))):
        last = draft.define("t", axes, file.pick(_STEPS)(draft, last))
        if file.chance(0.3):
            draft.define("copy", axes, _narrowed(draft, last.element), Role.RESULT)
    return draft.define("q", axes, _narrowed(draft, last.element))


def _gated(draft: Draft, last: Array) -> Value:
    x = last.element
    return Value(f"{x.text} / (1 + exp({draft.file.pick(('-', ''))}{x.text}))", F32)


def _added(draft: Draft, last: Array) -> Value:
    other = draft.input("other", named(draft.file.weighted(_INPUTS)), last.axes[draft.file.pick((0, 1)) :])
    return infix(last.element, draft.file.pick("+*"), other)


def _scaled(draft: Draft, last: Array) -> Value:
    x, name = last.element, draft.file.pick(("max", "max", "sum", "min"))
    size = reduction(name, "k", infix(x, "*", x) if name == "sum" else call("abs", x))
    return infix(x, "/", draft.define("size", last.axes[:1], size).element)


def _out_of_step(draft: Draft, last: Array) -> Value:
    """Reads the row at another place, where a loop that it shared would find other values."""
    place = draft.file.pick(("max(k - 1, 0)", "min(k + 1, K - 1)", "K - 1 - k"))
    return infix(last.at("m", place), "-", _scaled(draft, last))


def _in_blocks(draft: Draft, last: Array) -> Value:
    x, size = last.element, draft.file.pick((16, 32, 32, 128))
    absmax = reduction("max", f"k in block(b, {size})", call("abs", x))
    if draft.file.chance(0.5):
        absmax = palette.cast(draft.file, named("e8m0"), absmax)
    scales = draft.define("scale", [last.axes[0], Axis("b", f"cdiv(K, {size})")], absmax)
    return infix(x, "/", scales.at("m", f"k // {size}"))


def _sorted(draft: Draft, last: Array) -> Value:
    """Sorts the row, or repeats its top few, at times within a block or up to the row's number."""
    file = draft.file
    over = file.weighted({"j": 6, "j in 0..min(m + 1, K)": 1, "j in block(k // 8, 8)": 1})
    rank = file.weighted({"k": 3, "k % 4": 2, "k // 8": 1})
    place = f"{file.pick(('argmax', 'argmin'))}[{over}]({last.at('m', 'j').text}, rank = {rank})"
    order = draft.define("order", last.axes, Value(place, I64))
    return infix(last.at("m", f"max({order.element.text}, 0)"), "-", last.element)


def _narrowed(draft: Draft, value: Value) -> Value:
    if draft.file.chance(0.3):
        value = Value(f"where(isnan({value.text}), 0.0, {value.text})", F32)
    return palette.cast(draft.file, named(draft.file.pick(_NARROW)), value)


_STEPS = (_gated, _added, _scaled, _scaled, _in_blocks, _out_of_step, _sorted)
