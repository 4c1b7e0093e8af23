"""Ops that update scalars, write outputs, and only then take lengths from data."""

from __future__ import annotations

from qcc.fuzz.generator import palette, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value
from qcc.fuzz.generator.expressions import Scope, call, infix, number, reduction
from qcc.fuzz.generator.palette import named, sort_of
from qcc.ir.tensor import Role
from qcc.ir.types import F32, I32


def stateful(draft: Draft) -> Array:
    """Writes an op around an `inout` counter, which a `require` may read before the op updates it."""
    file = draft.file
    x = statements.source(draft, [draft.axis("m"), draft.axis("k")], named(file.pick(("f32", "bf16", "i8"))))
    counter = draft.add("count", named(file.pick(("i32", "i32", "i64", "u8"))), (), Role.INOUT)
    if file.chance(0.6):
        draft.require(file.pick(("count >= 0 and count < K", "count <= K", "count > 0", "count == K - 1")))
    cells = [counter.element, *_cells(draft)]
    if file.chance(0.6):
        draft.define("early", x.axes, infix(x.element, "+", file.pick(cells)), Role.RESULT)
    for _ in range(file.pick((1, 2, 3, 5, 9))):
        _update(draft, file.pick(cells), cells)
    if file.chance(0.7):
        draft.lines.append(f"count = {counter.type.name}(count {file.pick(('+ 1', '- 1', '+ K', '* 2'))})")
    if file.chance(0.25):
        # The update may have broken what the `require` said.
        place = file.pick(("count", "clamp(count, 0, K - 1)", "min(count, K - 1)"))
        return draft.define("r", x.axes[:1], infix(x.at("m", place), "+", file.pick(cells)))
    last = _over_length(draft, x, _length(draft, x, counter))
    if file.chance(0.3):
        _update(draft, counter.element, cells)
    return last


def _cells(draft: Draft) -> list[Value]:
    """Gives values to update: `inout` scalars, elements of an `inout`, and local scalars."""
    file, cells = draft.file, []
    for _ in range(file.pick((0, 1, 2, 3))):
        type_ = named(file.pick(("f32", "f32", "i32", "i64", "f16", "i8")))
        match file.pick(("scalar", "elements", "local")):
            case "scalar":
                cells.append(draft.add("state", type_, (), Role.INOUT).element)
            case "elements":
                array = draft.add("state", named("i4") if file.chance(0.2) else type_, ["4"], Role.INOUT)
                cells += [array.at(str(at)) for at in file.random.sample(range(4), 2)]
            case "local":
                cells.append(draft.define("local", (), draft.input("x", type_, ())).element)
    return cells


def _update(draft: Draft, cell: Value, cells: list[Value]) -> None:
    file, scope = draft.file, Scope(draft, leaves=tuple(cells), closed=True)
    value = infix(file.pick((cell, file.pick(cells))), file.pick("++-*"), file.pick([*cells, number(3)]))
    value = scope.expression(sort_of(value.type), file.pick((0, 0, 1)), value)
    condition = f" if {file.pick(cells).text} > {file.pick(('0', '5'))}" * file.chance(0.2)
    draft.lines.append(f"{cell.text} = {cell.type.name}({value.text}){condition}")


def _length(draft: Draft, x: Array, counter: Array) -> Value:
    """Gives a length that is known only after the statements so far. It may differ from row to row."""
    file, (row, column) = draft.file, x.axes
    match file.weighted({"counter": 4, "local": 2, "counted": 3, "updated": 3}):
        case "counter":
            return counter.element
        case "local":
            return draft.define("length", (), infix(counter.element, "+", number(2))).element
        case "counted":
            positives = reduction("sum", column.name, Value(f"i32({x.element.text} > 0)", I32))
            if file.chance(0.5):
                return draft.define("length", (), reduction("max", row.name, positives)).element
            return draft.define("length", [row], positives).element
    lengths = draft.add("lengths", I32, [row.extent], Role.INOUT).at(row.name)
    draft.lines.append(f"{lengths.text} = {lengths.text} + {file.pick(('1', 'i32(count)'))}")
    return lengths


def _over_length(draft: Draft, x: Array, length: Value) -> Array:
    """Writes a temporary or a loop of `length` steps. Most need no bounds check, which would go first."""
    file, rows = draft.file, x.axes[:1]
    if file.chance(0.6):
        end = file.pick((f"min({length.text}, K)", f"clamp({length.text}, 0, K)"))
        along, term = Axis("j", "K", f"0..{end}"), x.at("m", "j")
    else:
        along = Axis("j", "70", f"0..min({length.text}, 70)")
        term = infix(draft.input("x", F32, rows), "*", Value("j", I32))
    if file.chance(0.25):
        return draft.define("r", rows, reduction(file.pick(("sum", "max")), along.ranged, term))
    term = palette.cast(file, named("f16"), term) if file.chance(0.3) else infix(term, "/", number(3))
    terms = draft.define("t", (*rows, along), call("sqrt", call("abs", term))).element
    peak = draft.define("peak", rows, reduction("max", along.ranged, terms)).element
    return draft.define("r", rows, reduction("sum", along.ranged, infix(terms, "-", peak)))
