"""Tells how two versions of a kernel differ, whatever the names in them."""

from __future__ import annotations

import re
import runpy
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_inner_loops = runpy.run_path(str(Path(__file__).parents[1] / "tests/codegen/assembly.py"))["inner_loops"]

_GROWTH = 1.03
_LEAST_LIKENESS = 0.4
_TOKEN = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\])*"|\w+\(?|\S', re.DOTALL)
_DEFINED = re.compile(r"^\w[^{=\n]*", re.MULTILINE)
_FIXED = re.compile(
    r"[\W\d_].*|\w+_t|[A-Z][A-Z\d_]{2,}|char|short|int|long|float|double|void|signed|unsigned|const|volatile"
    r"|restrict|static|inline|struct|union|if|else|for|while|do|return|break|continue|goto|\w*inline",
    re.DOTALL,
)


class Loop(NamedTuple):
    function: str
    length: int
    spills: int
    prefetches: int
    opcodes: Counter[str]  # of its vector instructions

    def __str__(self) -> str:
        common = ", ".join(f"{count} {opcode}" for opcode, count in self.opcodes.most_common(3))
        return f"{self.function} ({common})"


def without_names(source: str) -> list[str | int]:
    """Gives the tokens of C, without comments, and with a number for each name that the file defines."""
    functions = {name for head in _DEFINED.findall(source) for name in re.findall(r"\w+\(", head)}
    numbers: dict[str, int] = {}
    return [
        token
        if _FIXED.fullmatch(token) or (token.endswith("(") and token not in functions)
        else numbers.setdefault(token.removesuffix("("), len(numbers))
        for token in _TOKEN.findall(source)
        if not token.startswith("/*")
    ]


def vector_loops(assembly: str) -> list[Loop]:
    return [
        Loop(
            loop.function,
            len(loop.instructions),
            len(loop.spills),
            loop.count("(prefetch|prfm)"),
            Counter(line.removeprefix("{vex} ").split()[0] for line in loop.vector_instructions),
        )
        for loop in _inner_loops(assembly)
        if loop.vector_instructions
    ]


def _likeness(a: Loop, b: Loop) -> float:
    return (a.opcodes & b.opcodes).total() / (a.opcodes | b.opcodes).total()


def matched(old: Sequence[Loop], new: Sequence[Loop]) -> Iterator[tuple[Loop | None, Loop | None]]:
    """Pairs the loops by their vector opcodes, the most alike first."""
    left, right = dict(enumerate(old)), dict(enumerate(new))
    pairs = sorted(
        (-_likeness(a, b), abs(a.length - b.length) + abs(a.prefetches - b.prefetches), i, j)
        for i, a in left.items()
        for j, b in right.items()
    )
    for unlikeness, _, i, j in pairs:
        if -unlikeness >= _LEAST_LIKENESS and i in left and j in right:
            yield left.pop(i), right.pop(j)
    yield from ((loop, None) for loop in left.values())
    yield from ((None, loop) for loop in right.values())


def setbacks(old: Sequence[Loop], new: Sequence[Loop]) -> Iterator[str]:
    """Describes the loops that grew, gained spills, lost prefetches, or have no counterpart."""
    for a, b in matched(old, new):
        if a and b:
            if b.length > a.length * _GROWTH or b.spills > a.spills or b.prefetches < a.prefetches:
                yield (
                    f"{a.length} -> {b.length} instructions, {a.spills} -> {b.spills} spills, "
                    f"{a.prefetches} -> {b.prefetches} prefetches: {b}, was {a.function}"
                )
        elif only := a or b:
            yield f"{'gone' if a else 'new'}, {only.length} instructions, {only.spills} spills: {only}"
