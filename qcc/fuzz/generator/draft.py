"""An op while it is being written: its tensors, sizes and statements, and the text that they make."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, TypeVar

from qcc.ir.tensor import Role
from qcc.ir.types import I32, I64, Type

T = TypeVar("T")


class Value(NamedTuple):
    text: str
    type: Type


class Axis(NamedTuple):
    """An index. It may stand alone on any axis of the size `extent`."""

    name: str
    extent: str
    span: str = ""  # the part of the extent that it runs over, if not all

    @property
    def ranged(self) -> str:
        return f"{self.name} in {self.span or f'0..{self.extent}'}"


@dataclass(eq=False)
class Array:
    name: str
    type: Type
    shape: tuple[str, ...]
    role: Role
    axes: tuple[Axis, ...] = ()  # of the statement that defined it
    default: str = ""

    def at(self, *subscripts: str) -> Value:
        return Value(f"{self.name}[{', '.join(subscripts)}]" if subscripts else self.name, self.type)

    @property
    def element(self) -> Value:
        return self.at(*(axis.name for axis in self.axes))


class File:
    """What the ops of one program share: the dice, the names and the declarations."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.static_share = 0.08  # of the numbers, types and functions that could be compile-time parameters
        self.declarations: list[str] = []
        self._used: Counter[str] = Counter()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return self.random.choice(options)

    def weighted(self, weights: Mapping[T, float]) -> T:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def name(self, stem: str) -> str:
        self._used[stem] += 1
        return f"{stem}_{self._used[stem]}" if self._used[stem] > 1 else stem


@dataclass
class Draft:
    file: File
    name: str
    arrays: list[Array] = field(default_factory=list)
    statics: dict[str, str] = field(default_factory=dict)  # each compile-time parameter's default
    requires: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    dims: list[str] = field(default_factory=list)

    def dim(self, name: str) -> str:
        if name not in self.dims:
            self.dims.append(name)
        return name

    def axis(self, name: str) -> Axis:
        """Gives the index `name`, over the dimension that is its capital."""
        return Axis(name, self.dim(name.upper()))

    def short_axis(self, name: str, sizes: Sequence[int]) -> Axis:
        """Gives an axis that mostly has one of `sizes`, so that an input's work goes to the other axes."""
        return Axis(name, str(self.file.pick(sizes))) if self.file.chance(0.6) else self.axis(name)

    def static(self, stem: str, default: str) -> str:
        """Gives `default`, or now and then a compile-time parameter that stands for it."""
        if not self.file.chance(self.file.static_share):
            return default
        name = self.file.name(stem)
        self.statics[name] = default
        return name

    def require(self, condition: str) -> None:
        if condition not in self.requires:
            self.requires.append(condition)

    def add(self, stem: str, type_: Type, shape: Sequence[str], role: Role = Role.INPUT) -> Array:
        array = Array(self.file.name(stem), type_, tuple(shape), role)
        self.arrays.append(array)
        return array

    def input(self, stem: str, type_: Type, axes: Sequence[Axis]) -> Value:
        """Gives an element of a new parameter that has these axes."""
        return self.add(stem, type_, [axis.extent for axis in axes]).at(*(axis.name for axis in axes))

    def define(self, stem: str, axes: Sequence[Axis], value: Value, role: Role = Role.INTERMEDIATE) -> Array:
        array = self.add(stem, value.type, [axis.extent for axis in axes], role)
        array.axes = tuple(axes)
        indices = [
            axis.name
            if not axis.span and (role is Role.RESULT or _stands_alone(axis, value))
            else axis.ranged
            for axis in axes
        ]
        self.lines.append(f"{array.at(*indices).text} = {value.text}")
        return array

    def with_role(self, *roles: Role) -> list[Array]:
        return [array for array in self.arrays if array.role in roles]

    def give_dims(self, by_scalars: bool) -> None:
        """Adds a parameter for each dimension that stands alone in no input's shape."""
        given = {size for array in self.with_role(Role.INPUT, Role.INOUT) for size in array.shape}
        for name in self.dims:
            if name not in given and by_scalars and self.file.chance(0.5):
                self.arrays.append(Array(name, self.file.pick((I32, I64)), (), Role.INPUT))
            elif name not in given:
                self.add("sized", I32, [self.file.pick((name, name, f"2 * {name}", f"{name} * 3"))])

    def text(self) -> str:
        starred = self._starred()

        def declared(array: Array) -> str:
            star = "*" * (array.shape[:1] == (starred,))
            shape = f"[{star}{', '.join(array.shape)}]" if array.shape else ""
            type_name = array.type.name if array.default else self.static("X", array.type.name)
            default = f" = {array.default}" if array.default else ""
            return f"{'inout ' * (array.role is Role.INOUT)}{array.name}: {type_name}{shape}{default}"

        params = ", ".join(map(declared, self.with_role(Role.INPUT, Role.INOUT)))
        results = ", ".join(map(declared, self.with_role(Role.RESULT)))
        statics = ", ".join(f"{name} = {default}" for name, default in self.statics.items())
        head = f"op {self.name}{f'<{statics}>' * bool(statics)}({params}){f' -> ({results})' * bool(results)}"
        body = [*(f"require {condition}" for condition in self.requires), *self.lines]
        return "\n    ".join([f"{head} {{", *body]) + "\n}"

    def _starred(self) -> str | None:
        """Now and then names a dimension that only ever leads a shape, to stand for any number of axes."""
        arguments = self.with_role(Role.INPUT, Role.INOUT, Role.RESULT)
        users = [array for array in arguments if "M" in array.shape]
        leads = all("M" not in array.shape[1:] and not array.type.is_packed for array in users)
        is_scalar = any(array.name == "M" for array in arguments)
        return "M" if leads and not is_scalar and self.file.chance(0.3) else None


def _stands_alone(axis: Axis, value: Value) -> bool:
    return re.search(rf"(\[|, ){axis.name}(, [\w ,]*)?\]", value.text) is not None


def grouped(text: str) -> str:
    """Puts `text` in brackets, unless it is safe as an operand."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if not depth and (character == " " or (character in "-~" and not position)):
            return f"({text})"
    return text


def renamed(text: str, names: Mapping[str, str]) -> str:
    if text in names:
        return names[text]
    return re.sub(r"\w+", lambda word: grouped(names.get(word[0], word[0])), text)
