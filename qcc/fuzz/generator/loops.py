"""Ops that carry tensors and scalars through `for` loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from qcc.fuzz.generator import loads, palette, statements
from qcc.fuzz.generator.contractions import contraction
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value, grouped
from qcc.fuzz.generator.expressions import Scope, infix, reduction
from qcc.fuzz.generator.palette import named, sort_of
from qcc.ir.tensor import Role
from qcc.ir.types import F32, I64

Step = Callable[[Draft, Array], Array]
_STATES = {"f32": 10, "i32": 4, "i64": 1, "f16": 1, "i8": 1, "u4": 1}


def looping(draft: Draft, step: Step) -> Array:
    """Writes loops whose indices run along an axis of the state. `step` adds any other statement."""
    file = draft.file
    axes = [draft.axis(name) for name in file.weighted({"k": 1, "mk": 8, "km": 3, "bmk": 1.5})]
    type_ = named(file.weighted(_STATES))
    if file.chance(0.4):
        state = draft.add("state", type_, [axis.extent for axis in axes], Role.INOUT)
        state.axes = tuple(axes)
    else:
        state = draft.define("t", axes, statements.source(draft, axes, type_).element)
    writer = _Writer(draft, state, step)
    if file.chance(0.25):
        start = draft.input("x", named(file.pick(("f32", "i32"))), ())
        writer.scalars.append(draft.define("carried", (), start))
    for _ in range(file.weighted({1: 6, 2: 1})):
        writer.loop()
    return state


@dataclass
class _Writer:
    draft: Draft
    state: Array
    step: Step
    scalars: list[Array] = field(default_factory=list)
    indices: list[str] = field(default_factory=list)

    @property
    def _rows(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.state.axes if axis.name != "k")

    def _at(self, column: str) -> Value:
        return self.state.at(*(column if axis.name == "k" else axis.name for axis in self.state.axes))

    def loop(self) -> None:
        file = self.draft.file
        kinds = {self._column: 5, self._rest: 4, self._whole: 2, self._product: 2, self._prefix: 1.5}
        kinds |= {self._scalar: 2 * bool(self.scalars), self._other: 3, self._search: 0.7}
        kinds |= {self._layer: 2, self._butterfly: 1.5, self.loop: 1.5 * (len(self.indices) < 2)}
        with self._opened(self._span()):
            for _ in range(file.weighted({1: 4, 2: 3, 3: 1})):
                file.weighted(kinds)()

    @contextmanager
    def _opened(self, span: str) -> Iterator[None]:
        draft = self.draft
        self.indices.append(draft.file.name("round"))
        draft.lines.append(f"for {self.indices[-1]} in {span} {{")
        first, known = len(draft.lines), len(draft.arrays)
        yield
        draft.lines[first:] = [*(f"    {line}" for line in draft.lines[first:]), "}"]
        draft.arrays[known:] = [own for own in draft.arrays[known:] if own.role is not Role.INTERMEDIATE]
        self.indices.pop()

    def _span(self) -> str:
        """Gives a range that is short, and is usually within the state's columns."""
        file, most = self.draft.file, self.draft.file.pick((3, 9, 40))
        if self.indices:
            at = self.indices[-1]
            return file.pick((f"max({at} - 2, 0)..{at}", f"{at}..min({at} + 3, K)", "0..min(K, 2)"))
        if file.chance(0.15):
            loaded = loads.loaded_index(self.draft, ()).text if file.chance(0.5) else self._any_scalar()
            return file.pick((f"0..min({loaded}, min(K, 9))", f"clamp({loaded}, 0, K)..min(K, 9)"))
        spans = {f"0..min(K, {most})": 5, f"1..min(K, {most})": 3, f"max(K - {most}, 0)..K": 2}
        return file.weighted({**spans, "0..3": 1, f"-1..min(K, {most})": 0.2})

    def _any_scalar(self) -> str:
        return f"i8({self.scalars[0].name})" if self.scalars else "5"

    def _update(self, column: str, axes: tuple[Axis, ...], core: Value, place: str = "") -> None:
        """Writes a value that is grown around `core` to the state's `column`, which `place` may declare."""
        file, type_ = self.draft.file, self.state.type
        leaves = (*(Value(name, I64) for name in self.indices), *(own.element for own in self.scalars))
        scope = Scope(self.draft, axes, leaves)
        value = scope.expression(sort_of(type_), file.pick((0, 0, 1)), core)
        sign = "+=" if type_.bits >= 32 and file.chance(0.3) else "="
        condition = f" if {grouped(scope.expression('bool', 0, core).text)}" if file.chance(0.1) else ""
        target = self._at(place or column).text
        self.draft.lines.append(f"{target} {sign} {type_.name}({value.text}){condition}")

    def _column(self) -> None:
        file, at = self.draft.file, self.indices[-1]
        other = file.weighted({f"max({at} - 1, 0)": 4, f"K - 1 - {at}": 2, f"{at} // 2": 1, f"{at} - 1": 1})
        self._update(at, self._rows, infix(self._at(other), file.pick("+-*"), self._at(at)))

    def _rest(self) -> None:
        draft, file, at = self.draft, self.draft.file, self.indices[-1]
        pivot = self._at(at)
        if file.chance(0.5):
            pivot = Scope(draft, self._rows).expression("float", 1, pivot)
            pivot = draft.define("pivot", self._rows, pivot).element
        factor = draft.add("x", named("f32"), ["K", "K"]).at(at, "k")
        span = file.pick((f"{at} + 1..K", f"{at}..K", f"0..{at}", f"block({at}, 4)"))
        value = infix(self._at("k"), "-", infix(pivot, "*", factor))
        self._update("k", (*self._rows, Axis("k", "K", span)), value, f"k in {span}")

    def _whole(self) -> None:
        other = self.draft.file.pick(("K - 1 - k", self.indices[-1], f"(k + {self.indices[-1]}) % K", "k"))
        self._update("k", self.state.axes, infix(self._at("k"), "+", self._at(other)))

    def _product(self) -> None:
        draft, file, at = self.draft, self.draft.file, self.indices[-1]
        inner, outer = file.pick((("0..K", "0..K"), (f"0..{at}", f"{at}..K"), (f"{at}..K", f"0..{at}")))
        weights = draft.add("x", named("f32" if sort_of(self.state.type) == "float" else "i8"), ["K", "K"])
        value = reduction("dot", f"j in {inner}", self._at("j"), weights.at(*file.pick(("jk", "kj"))))
        self._update("k", self._rows, value, f"k in {outer}")

    def _layer(self) -> None:
        """Rounds the state to bytes, and multiplies it by a matrix of bytes or by any other."""
        draft, file, axes = self.draft, self.draft.file, (*self._rows, Axis("k", "K"))
        codes = draft.define("q", axes, palette.cast(file, named(file.pick(("i8", "u8"))), self._at("k")))
        if file.chance(0.6):
            weight = draft.add("w", named("i8"), ["K", "K"]).at("k", "j")
            self._update(
                "k", axes, reduction("dot", "j", codes.at(*(a.name for a in self._rows), "j"), weight)
            )
        else:
            self._update(
                self.indices[-1], self._rows, reduction("max", "n", contraction(draft, codes).element)
            )

    def _prefix(self) -> None:
        """Defines a tensor whose size differs from round to round."""
        file, at = self.draft.file, self.indices[-1]
        end = file.pick((f"{at} + 1", f"K - {at}", f"min({self._any_scalar()}, K)"))
        along, term = Axis("j", "K", f"0..{end}"), Value(f"tanh({self._at('j').text})", F32)
        terms = self.draft.define("part", (*self._rows, along), term).element
        self._update(at, self._rows, infix(reduction("sum", "j", terms), "-", reduction("max", "j", terms)))

    def _scalar(self) -> None:
        (own,), file = self.scalars, self.draft.file
        value = self._at(self.indices[-1])
        if self._rows:
            value = reduction(file.pick(("sum", "max")), ", ".join(axis.name for axis in self._rows), value)
        self.draft.lines.append(f"{own.name} {file.pick(('=', '+='))} {own.type.name}({value.text})")

    def _search(self) -> None:
        best = self.draft.define("best", self._rows, reduction("argmax", "k", self._at("k"))).element
        self._update(best.text, self._rows, self._at(self.indices[-1]))

    def _butterfly(self) -> None:
        with self._opened(self.draft.file.pick(("0..2", "1..5", "0..min(K, 3)"))):
            partner = f"k ^ 1 << {self.indices[-1]}"
            self._update("k", self.state.axes, infix(self._at("k"), "-", self._at(f"min({partner}, K - 1)")))

    def _other(self) -> None:
        """Adds a statement of another family, on the state or on one of its columns."""
        last = self.state
        if self._rows and self.draft.file.chance(0.5):
            last = self.draft.define("column", self._rows, self._at(self.indices[-1]))
        last = self.step(self.draft, last)
        if last.axes in (self._rows, self.state.axes):
            value = palette.cast(self.draft.file, self.state.type, last.element)
            self._update(self.indices[-1] if last.axes == self._rows else "k", last.axes, value)
