"""Casts of one tensor that go straight to results, where no later step can hide a wrong last bit."""

from __future__ import annotations

from qcc.fuzz.generator import palette, statements
from qcc.fuzz.generator.draft import Array, Draft, Value
from qcc.fuzz.generator.palette import named
from qcc.ir.tensor import Role

_SOURCES = {"f32": 12, "bf16": 1, "f16": 1, "i32": 2, "i64": 0.5}
_COMMON = ("f16", "bf16", "e4m3", "i8", "i32")


def casts(draft: Draft) -> Array:
    """Writes a result of each common type, and gives a cast to any type."""
    file = draft.file
    x = statements.source(draft, [draft.axis("m"), draft.axis("k")], named(file.weighted(_SOURCES)))
    for name in file.random.sample(_COMMON, len(_COMMON)):
        draft.define("y", x.axes, Value(f"{name}({x.element.text})", named(name)), Role.RESULT)
    type_ = palette.any_type(file, file.pick(("float", "float", "int")))
    return draft.define("q", x.axes, palette.cast(file, type_, x.element))
