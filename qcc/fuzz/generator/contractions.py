"""Products of rows and columns, with the decoding formulas and the scales of quantized weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from qcc.fuzz.generator import loads, palette, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, File, Value
from qcc.fuzz.generator.expressions import Scope, call, infix, number, reduction
from qcc.fuzz.generator.loads import Place
from qcc.fuzz.generator.palette import Sort, named
from qcc.ir.types import I64, Type

_INTEGER_ROWS = {"i8": 10, "u8": 6, "i4": 1, "u4": 1, "i16": 1.5, "u16": 0.3, "i32": 0.5, "bool": 0.3}
_INTEGER_COLUMNS = {**_INTEGER_ROWS, "u8": 3, "i4": 4, "u4": 4, "i2": 1.5, "u2": 1.5, "i64": 0.2}
_SMALL_FLOATS = {"e4m3": 6, "e5m2": 1, "e3m2": 1, "e2m3": 1}
_SCALES = {"f32": 5, "f16": 4, "bf16": 1, "e8m0": 2, "e4m3": 1}


def contraction(draft: Draft, last: Array | None) -> Array:
    """Writes a product whose rows are those of `last`, or else of a new parameter."""
    file = draft.file
    if last is None:
        names = file.weighted({"mk": 14, "k": 1.5, "bmk": 3})
        is_integer = file.chance(0.6)
        type_ = named(file.weighted(_INTEGER_ROWS)) if is_integer else _float_type(file)
        axes = [draft.axis(name) for name in names]
        source = statements.source(draft, axes[::-1] if file.chance(0.08) else axes, type_)
        rows, along, element = axes[:-1], axes[-1], source.element
    else:
        rows, along, element = list(last.axes[:-1]), last.axes[-1], last.element
    if file.chance(0.15):
        operand = draft.input("zero", element.type, rows) if rows else number(3)
        element = infix(element, "-", operand if file.chance(0.6) else number(file.pick((8, 128))))
    column = Axis("n", str(file.pick((1, 5, 16, 40, 64)))) if file.chance(0.05) else draft.axis("n")
    product = _Product(draft, tuple(rows), column, along, _choosers(draft, rows))
    value = product.write(element)
    if file.chance(0.08):
        value = infix(value, file.pick("*+"), product.write(element))
    axes = [column, *rows] if file.chance(0.07) else [*rows, column]
    for _ in range(file.pick((0, 0, 1, 2))):
        other = draft.input(
            "s", palette.any_type(file, "float"), loads.some_axes(draft, axes, 0.5) or [column]
        )
        value = infix(value, file.pick("**+"), other)
    return draft.define("p", axes, statements.grown(draft, axes, value, 1) if file.chance(0.15) else value)


def _float_type(file: File) -> Type:
    """Draws a float type, often a small one, since products of those have paths of their own."""
    return named(file.weighted(_SMALL_FLOATS)) if file.chance(0.35) else palette.any_type(file, "float")


def _choosers(draft: Draft, rows: Sequence[Axis]) -> tuple[Place, ...]:
    """Gives the subscripts through which a row picks its columns: a batch, an expert, or a shared head."""
    file = draft.file
    if not rows or not file.chance(0.7 if len(rows) > 1 else 0.15):
        return ()
    outer = rows[0]
    match file.weighted({"batch": 4 * (len(rows) > 1), "expert": 3, "groups": 1, "shared": 2}):
        case "batch":
            return (Place(outer.name, outer.extent),)
        case "expert":
            return (Place(loads.loaded_index(draft, [outer]).text, draft.dim("E")),)
        case "groups":
            ends = draft.input("ends", I64, [draft.axis("e")])
            count = reduction("sum", "e", infix(ends, "<=", Value(outer.name, I64)))
            return (Place(draft.define("group", [outer], count).element.text, "E + 1"),)
    size = file.pick(("2", "3", "4", "G"))
    if size == "G":
        draft.require(f"{draft.dim('G')} > 0")
    return (Place(f"{outer.name} // {size}", f"cdiv({outer.extent}, {size})"),)


@dataclass
class _Product:
    draft: Draft
    rows: tuple[Axis, ...]
    column: Axis
    along: Axis
    choosers: tuple[Place, ...]

    def write(self, row: Value) -> Value:
        draft, file, along = self.draft, self.draft.file, self.along
        sort: Sort = "float" if palette.sort_of(row.type) == "float" else "int"
        if row.type.name in _SMALL_FLOATS and file.chance(0.7):
            weight = self._stored("w", named(file.weighted(_SMALL_FLOATS)), Place(along.name, along.extent))
        else:
            weight = self._weight(sort if file.chance(0.9) else file.pick(("int", "float")))
        match file.weighted({"flat": 10, "part": 1.2, "blocks": 6, "superblocks": 1.2}):
            case "flat":
                return self._joined(along.ranged, row, weight)
            case "part":
                span = loads.span_within(draft, along.extent, self.rows if file.chance(0.6) else ())
                return self._joined(f"{along.name} in {span}", row, weight)
            case "blocks":
                size = loads.block_size(draft)
                block = Axis("c", f"cdiv({along.extent}, {size})")
                inner = self._joined(self._in_block("c", size), row, weight)
                return self._scaled(block, block.ranged, inner, "float" if file.chance(0.8) else "int")
        size, count = file.pick(("4", "8", "16", "32")), file.pick((2, 4, 8))
        block = Axis("c", f"cdiv({along.extent}, {size})")
        top = Axis("d", f"cdiv({block.extent}, {count})")
        inner = self._joined(self._in_block("c", size), row, weight)
        middle = self._scaled(block, f"c in block(d, {count})", inner, "int")
        return self._scaled(top, top.ranged, middle, "float")

    def _in_block(self, block: str, size: str) -> str:
        name, extent = self.along.name, self.along.extent
        if extent.isalpha() and self.draft.file.chance(0.4):
            self.draft.require(f"{extent} % {size} == 0")
        if self.draft.file.chance(0.9):
            return f"{name} in block({block}, {size})"
        return f"{name} in {block} * {size}..min({block} * {size} + {size}, {extent})"

    def _joined(self, over: str, left: Value, right: Value) -> Value:
        file = self.draft.file
        left, right = (right, left) if file.chance(0.2) else (left, right)
        match file.weighted({"dot": 16, "sum": 3, "other": 0.7}):
            case "dot":
                return reduction("dot", over, left, right)
            case "sum":
                return reduction("sum", over, infix(left, "*", right))
        return reduction(file.pick(("max", "min", "sum", "mean")), over, infix(left, file.pick("+-*"), right))

    def _scaled(self, block: Axis, over: str, inner: Value, sort: Sort) -> Value:
        file = self.draft.file
        scale = self._stored("s", self._scale_type(sort), Place(block.name, block.extent))
        if sort == "float" and file.chance(0.6):
            scale = infix(self.draft.input("step", self._scale_type(sort), (*self.rows, block)), "*", scale)
        total = self._joined(over, scale, inner)
        if not file.chance(0.1):
            return total
        lowest = self._stored("s", self._scale_type(sort), Place(block.name, block.extent))
        sums = self.draft.input("total", named("i16"), (*self.rows, block))
        return infix(total, "-", self._joined(over, lowest, sums))

    def _scale_type(self, sort: Sort) -> Type:
        file = self.draft.file
        return named(file.weighted(_SCALES) if sort == "float" else file.pick(("u4", "i8", "u8")))

    def _stored(self, stem: str, type_: Type, *inner: Place) -> Value:
        """Gives an element of a new parameter of the columns."""
        places = [Place(self.column.name, self.column.extent), *inner]
        if self.draft.file.chance(0.35):
            places = [*inner, places[0]]
        return loads.input_at(self.draft, stem, type_, [*self.choosers, *places])

    def _each(self, size: int | str) -> Place:
        return Place(f"{self.along.name} // {size}", f"cdiv({self.along.extent}, {size})")

    def _weight(self, sort: Sort) -> Value:
        draft, file = self.draft, self.draft.file
        weight = self._code(sort)
        if file.chance(0.25):
            group = () if file.chance(0.5) else (self._each(loads.block_size(draft)),)
            zero = self._stored("zero", named(file.pick(("u4", "u8", "i8"))), *group)
            weight = infix(weight, "-", zero if file.chance(0.7) else number(file.pick((1, 8, 32))))
        if file.chance(0.3 if sort == "float" else 0.08):
            group = () if file.chance(0.3) else (self._each(loads.block_size(draft)),)
            weight = infix(weight, "*", self._stored("s", self._scale_type(sort), *group))
            if sort == "float" and file.chance(0.3):
                weight = palette.cast(file, named(file.pick(("f16", "bf16"))), weight)
        if file.chance(0.06):
            weight = Scope(draft, (self.column, self.along)).expression(sort, 1, weight)
        if not self.choosers and file.chance(0.2):
            return draft.define("decoded", (self.column, self.along), weight).element
        return weight

    def _code(self, sort: Sort) -> Value:
        file, along = self.draft.file, self.along
        whole = Place(along.name, along.extent)
        form = file.weighted({"plain": 12, "field": 3, "planes": 1, "rows": 1, "table": 1.5, "paged": 0.7})
        match form:
            case "field":
                return self._field(file.pick((1, 2, 4, 4, 4)))
            case "planes":
                return infix(
                    self._field(file.pick((2, 4))),
                    "|",
                    infix(self._field(file.pick((1, 2))), "<<", number(4)),
                )
            case "rows":
                # Blocks of 32 in 16 bytes, the low nibbles first.
                k = along.name
                byte = self._stored("w", named("u8"), self._each(32), Place(f"2 + {k} % 16", "18"))
                return Value(f"i4(({byte.text} >> {k} % 32 // 16 * 4 & 15) - 8)", named("i4"))
            case "table":
                code = named(file.pick(("u2", "u4", "u4")))
                name, type_ = palette.table(file, sort, 1 << code.bits)
                return Value(f"{name}[{self._stored('w', code, whole).text}]", type_)
            case "paged":
                size = file.pick((4, 16))
                pages = self.draft.add("at", named("i32"), [self._each(size).extent])
                page = Place(pages.at(self._each(size).subscript).text, self.draft.dim("V"))
                return self._stored("w", self._type(sort), page, Place(f"{along.name} % {size}", str(size)))
        w = self._stored("w", self._type(sort), whole)
        # Without -128, a byte can take the other factor's signs.
        return call("max", w, number(-127)) if w.type.name == "i8" and file.chance(0.2) else w

    def _type(self, sort: Sort) -> Type:
        file = self.draft.file
        if sort == "int" or file.chance(0.25):
            return named(file.weighted(_INTEGER_COLUMNS))
        return palette.own_code_book(file) if file.chance(0.1) else _float_type(file)

    def _field(self, bits: int) -> Value:
        word = named(self.draft.file.pick(("u8", "u8", "i32")))
        count = word.bits // bits
        stored = self._stored("w", word, self._each(count))
        shift = Value(f"{self.along.name} % {count} * {bits}", I64)
        return infix(infix(stored, ">>", shift), "&", number((1 << bits) - 1))
