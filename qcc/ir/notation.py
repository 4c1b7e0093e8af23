"""Expressions as text for people: close to `.q`, with large shared subexpressions named."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcc.ir.node import CastMode, Kind, Node, saturates_by_default
from qcc.ir.traverse import BINDERS, walk
from qcc.ir.types import BOOL, F32

AnyNode = Node[Any]
# Text, and how tightly it binds.
Phrase = tuple[str, int]

LOGIC, COMPARISON, SIGN, ATOM = 1, 4, 11, 12
INFIX = {
    **{Kind.LT: ("<", 4), Kind.LE: ("<=", 4), Kind.EQ: ("==", 4), Kind.NE: ("!=", 4)},
    **{Kind.OR: ("|", 5), Kind.XOR: ("^", 6), Kind.AND: ("&", 7), Kind.SHL: ("<<", 8), Kind.SHR: (">>", 8)},
    **{Kind.ADD: ("+", 9), Kind.SUB: ("-", 9)},
    **{Kind.MUL: ("*", 10), Kind.DIV: ("/", 10), Kind.FLOORDIV: ("//", 10), Kind.MOD: ("%", 10)},
}
_LONGEST_SHARED = 60
_LONGEST_LINE = 2000


def format_float(value: float) -> str:
    """Return the shortest literal that gives this `f32` back."""
    short = str(np.float32(value))
    return short if not math.isfinite(value) or float(np.float32(float(short))) == value else repr(value)


def bracket(phrase: Phrase, tightness: int) -> str:
    return phrase[0] if phrase[1] >= tightness else f"({phrase[0]})"


def call(name: str, *operands: Phrase) -> Phrase:
    return f"{name}({', '.join(text for text, _ in operands)})", ATOM


def infix(kind: Kind, left: Phrase, right: Phrase) -> Phrase:
    symbol, tightness = INFIX[kind]
    first = bracket(left, tightness + (tightness == COMPARISON))
    return f"{first} {symbol} {bracket(right, tightness + 1)}", tightness


def cast_options(node: AnyNode) -> list[Phrase]:
    """Return the named arguments in which a cast differs from the default."""
    mode, usual = node.attr, CastMode("even", saturates_by_default(node.type))
    options = [f"round = {mode.rounding}"] * (mode.rounding != usual.rounding)
    options += [f"saturate = {str(mode.saturate).lower()}"] * (mode.saturate != usual.saturate)
    return [(option, ATOM) for option in options]


class Printer:
    """Spells some expressions together. `definitions` explains the `%n` that stand for long shared parts."""

    def __init__(self, roots: Sequence[AnyNode]) -> None:
        nodes = list(walk(*roots))
        uses = Counter(arg for node in nodes for arg in node.args)
        self.definitions: list[str] = []
        self.phrases: dict[AnyNode, Phrase] = {}
        self._namesakes: dict[str, list[int]] = {}
        for name, serial in sorted({node.attr[:2] for node in nodes if node.kind is Kind.INDEX}):
            self._namesakes.setdefault(name, []).append(serial)
        for node in nodes:
            phrase = self._spell(node, [self.phrases[arg] for arg in node.args])
            if len(phrase[0]) > (_LONGEST_SHARED if uses[node] > 1 else _LONGEST_LINE):
                name = f"%{len(self.definitions) + 1}"
                self.definitions.append(f"{name} = {phrase[0]}")
                phrase = name, ATOM
            self.phrases[node] = phrase

    def text(self, e: AnyNode) -> str:
        return self.phrases[e][0]

    def ranged(self, over: AnyNode) -> str:
        if over.kind is not Kind.INDEX:
            return self.text(over)
        strategy = "".join(f"; {each}" for each in over.attr[2:])
        return f"{self.text(over)} in {self.text(over.lo)}..{self.text(over.hi)}{strategy}"

    def _spell(self, node: AnyNode, operands: list[Phrase]) -> Phrase:
        kind = node.kind
        if kind in INFIX:
            return infix(kind, *operands)
        if kind in BINDERS:
            name = node.attr if kind is Kind.REDUCE else f"fold.{node.attr.intrinsic or 'dot'}"
            if name in ("argmax", "argmin"):
                operands[2:] = [(f"rank = {text}", ATOM) for text, _ in operands[2:]]
            return call(f"{name}[{self.ranged(node.args[0])}]", *operands[1:])
        match kind:
            case Kind.CONST:
                return _constant(node)
            case Kind.DIM:
                return node.name, ATOM
            case Kind.INDEX:
                age = self._namesakes[node.name].index(node.attr[1])
                return node.name + (f"'{age}" if age else ""), ATOM
            case Kind.LOAD:
                subscripts = f"[{', '.join(text for text, _ in operands)}]" if operands else ""
                return node.tensor.name + "?" * node.attr.guarded + subscripts, ATOM
            case Kind.NEG:
                return f"-{bracket(operands[0], ATOM)}", SIGN
            case Kind.NOT:
                return f"not {bracket(operands[0], COMPARISON)}", LOGIC
            case Kind.CAST:
                return call(node.type.name, *operands, *cast_options(node))
            case Kind.BITCAST | Kind.FROM_CODE:
                return call(kind.name.lower(), (node.type.name, ATOM), *operands)
            case Kind.ELEMENTARY | Kind.INTRINSIC:
                return call(node.attr, *operands)
            case Kind.VARIABLE:
                return node.attr.name, ATOM
            case Kind.READ | Kind.GATHER:
                return call(
                    f"{kind.name.lower()}<{node.attr.element}>", (node.attr.buffer.name, ATOM), *operands
                )
            case Kind.VECTOR:
                return f"<{', '.join(map(str, node.attr))}>", ATOM
            case Kind.ACROSS:
                return call(f"across.{node.attr}", *operands)
            case Kind.SETTING:
                field, slot, axis = node.attr
                return (f"{field}({slot}, {axis})" if field in ("shape", "stride") else field), ATOM
        return call(kind.name.lower(), *operands)


def _constant(node: AnyNode) -> Phrase:
    if node.type == BOOL:
        return "true" if node.value else "false", ATOM
    text = format_float(node.value) if node.type == F32 else str(node.value)
    return text, SIGN if text.startswith("-") else ATOM


def format_expr(e: AnyNode) -> str:
    printer = Printer([e])
    return printer.text(e) + (f" with {'; '.join(printer.definitions)}" if printer.definitions else "")
