"""Linear layers over block-quantized weights, which are decoded from the bytes or words of their files."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from qcc.fuzz.generator import palette, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value
from qcc.fuzz.generator.expressions import infix, reduction
from qcc.fuzz.generator.layouts import Blocks, Layout, Words
from qcc.fuzz.generator.palette import named
from qcc.ir.types import F32, I32


class _Weights(NamedTuple):
    """A weight is `scale * subscale * code + minimum * subminimum`. `c` counts groups, and `b` blocks."""

    code: Value
    scale: Value
    minimum: Value | None
    subscale: Value | None
    subminimum: Value | None


def quantized_layer(draft: Draft) -> Array:
    file = draft.file
    group, groups = file.pick((8, 16, 16, 32, 32, 32, 32, 64, 128)), 1
    if group <= 32 and file.chance(0.35):
        groups = file.pick((2, 4, 8, 8))
    layout = Blocks(draft, group * groups) if file.chance(0.7) else Words(draft, group * groups)
    layer = _Layer(draft, layout, group, groups)
    value = layer.in_floats() if file.chance(0.25) else layer.in_integers()
    layout.finish()
    if file.chance(0.3):
        value = infix(value, "+", draft.input("bias", F32, [layer.column]))
    return draft.define("p", [*layer.rows, layer.column], value)


class _Layer:
    def __init__(self, draft: Draft, layout: Layout, group: int, groups: int) -> None:
        self._draft, self._file, self._layout = draft, draft.file, layout
        self._group, self._groups, self._size = group, groups, group * groups
        self.rows, self.column = [draft.axis("m")] * draft.file.chance(0.9), draft.axis("n")
        self._k = Axis("k", layout.length)
        self._b = Axis("b", layout.blocks)
        self._c = Axis("c", f"cdiv({layout.length}, {group})")

    def in_floats(self) -> Value:
        """Multiplies float activations. The scales are in each weight, or outside each block's sum."""
        x = self._activations("float").element
        if self._file.chance(0.25):
            return self._nested(x, None)
        weights = self._weights(f"(k // {self._size})", f"(k // {self._group})")
        value = infix(_times(weights.scale, weights.subscale), "*", weights.code)
        if weights.minimum:
            value = infix(value, self._file.pick("+-"), _times(weights.minimum, weights.subminimum))
        if self._file.chance(0.15):
            value = palette.cast(self._file, named(self._file.pick(("f16", "bf16"))), value)
        if self._file.chance(0.5):
            value = self._draft.define("decoded", (self.column, self._k), value).element
        return reduction("dot", "k", x, value)

    def in_integers(self) -> Value:
        draft, rows, size = self._draft, self.rows, self._size
        if self._file.chance(0.5):
            return self._nested(self._activations("int").element, draft.input("step", F32, [*rows, self._b]))
        x = self._activations("float").element
        scale = Value(f"max[k in block(b, {size})](abs({x.text})) / 127", F32)
        steps = draft.define("step", [*rows, self._b], scale)
        step = steps.at(*(row.name for row in rows), f"k // {size}")
        codes = draft.define("q", [*rows, self._k], Value(f"i8({x.text} / {step.text})", named("i8")))
        return self._nested(codes.element, steps.element)

    def _activations(self, sort: str) -> Array:
        names = {"f32": 4, "f16": 1, "bf16": 1} if sort == "float" else {"i8": 5, "u8": 1}
        return statements.source(self._draft, [*self.rows, self._k], named(self._file.weighted(names)))

    def _nested(self, x: Value, step: Value | None) -> Value:
        weights, file = self._weights("b", "c"), self._file
        part, over = self._c if weights.subscale else self._b, f"c in block(b, {self._groups})"
        within = f"k in block({part.name}, {self._group})"
        inner = reduction("dot", within, x, weights.code)
        if weights.subscale:
            inner = reduction("dot", over, weights.subscale, inner)
        total = reduction("dot", self._b.ranged, _times(weights.scale, step), inner)
        if weights.minimum is None:
            return total
        sums = reduction("sum", within, x)
        if file.chance(0.8):
            sums = self._draft.define("total", [*self.rows, part], sums).element
        if weights.subminimum:
            sums = reduction("dot", over, sums, weights.subminimum)
        factors = (_times(weights.minimum, step), sums)
        if not weights.subminimum and file.chance(0.5):
            factors = (_times(sums, step), weights.minimum)
        return infix(total, file.pick("+-"), reduction("dot", self._b.ranged, *factors))

    def _weights(self, block: str, group: str) -> _Weights:
        layout, has_minimum = self._layout, self._file.chance(0.3)

        def scale() -> Value:
            return self._staged("d", self._b, block, layout.scale)

        def subscale() -> Value | None:
            if self._groups == 1:
                return None
            return self._staged("sub", self._c, group, lambda at: layout.subscale(at, self._groups))

        read = self._file.weighted({layout.code: 15, self._from_book: 4, self._in_base_three: 1})
        code = self._staged("code", self._k, "k", read)
        if has_minimum:
            return _Weights(code, scale(), scale(), subscale(), subscale())
        return _Weights(code, scale(), None, subscale(), None)

    def _from_book(self, k: str) -> Value:
        """Reads a vector that a code chooses from a constant book, perhaps with a sign or a shift."""
        file, length = self._file, self._file.pick((4, 8, 8, 16))
        count = file.pick((40, 64, 128, 256, 256, 300, 512, 2048))
        bits, name = file.pick((1, 2, 2, 3) if length < 16 else (1,)), f"book{len(file.declarations)}"
        entries = (file.pick(range(1 << bits * length)) for _ in range(count))
        file.declarations.append(f"const {name}: i32[{count}] = [{', '.join(map(str, entries))}]")
        code = f"{self._each('codes', 'u16', k, length)} % {count}"
        digit = f"({name}[{code}] >> {k} % {length} * {bits} & {(1 << bits) - 1})"
        level = f"({digit} * {file.pick((1, 2, 7))} + {file.pick((-1, 0, 1, 8))})"
        if file.chance(0.2):
            return Value(level, I32)
        run = file.pick((1, 1, 1, 2, 4, 8, 32))
        sign = f"({self._each('signs', 'u8', k, 8 * run)} >> {k} // {run} % 8 & 1)"
        forms = (f"{level} * (1 - 2 * {sign})", f"where({sign}, -{level}, {level})", f"{level} - {sign}")
        return Value(f"i8({file.pick(forms)})", named("i8"))

    def _in_base_three(self, k: str) -> Value:
        """Reads one of the five digits of a byte."""
        size, name = self._size, f"powers{len(self._file.declarations)}"
        self._file.declarations.append(f"const {name}: i32[5] = [1, 3, 9, 27, 81]")
        stored = self._draft.add("digits", named("u8"), ("N", str(self._layout.blocks), str(-(-size // 5))))
        byte = stored.at("n", f"{k} // {size}", f"{k} % {size} // 5").text
        return Value(f"({byte} // {name}[{k} % {size} % 5] % 3 - 1)", I32)

    def _each(self, stem: str, type_name: str, k: str, length: int) -> str:
        """Gives an element of a new input, which has one for each `length` weights."""
        stored = self._draft.add(stem, named(type_name), ("N", f"cdiv({self._layout.length}, {length})"))
        return stored.at("n", f"{k} // {length}").text

    def _staged(self, stem: str, axis: Axis, at: str, read: Callable[[str], Value]) -> Value:
        """Reads a field at `at`, on the spot or from a tensor of its own."""
        # A group has to stand alone as a subscript somewhere, to be taken in blocks.
        if at != "c" and self._file.chance(0.25):
            return read(at)
        return self._draft.define(stem, (self.column, axis), read(axis.name)).at("n", at)


def _times(value: Value, factor: Value | None) -> Value:
    return infix(factor, "*", value) if factor else value
