"""Kernels as several C files, which can be compiled side by side and then linked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from qcc.codegen.names import words_in
from qcc.codegen.source import Definition, KernelPrinter, as_file, names_beside
from qcc.codegen.target import Target
from qcc.ir.loops import Kernel

# Starting a compiler costs as much as half of this.
LEAST_LINES = 300


class Units:
    """Holds printed functions until they are taken, as files."""

    def __init__(self, symbols: Iterable[str], target: Target) -> None:
        self._target = target
        self._names = names_beside(symbols)
        self._definitions: dict[str, Definition] = {}
        self._waiting: list[Definition] = []

    def printer(self, symbol: str) -> KernelPrinter:
        return KernelPrinter(symbol, self._target, self._names, linkage="QCC_LINKED")

    def add(self, definitions: Sequence[Definition]) -> None:
        self._definitions.update((definition.name, definition) for definition in definitions)
        self._waiting += [definition for definition in definitions if definition.prototype]

    @property
    def worth(self) -> int:
        """How many files the waiting functions would fill."""
        return sum(map(_lines, self._waiting)) // LEAST_LINES

    def take(self, most: int) -> list[str]:
        """Up to `most` files of about one length. Neighbours stay together, since they share helpers."""
        count, total, before = max(min(most, self.worth), 1), sum(map(_lines, self._waiting)), 0
        shares: dict[int, list[Definition]] = {}
        for function in self._waiting:
            middle = before + _lines(function) // 2
            shares.setdefault(middle * count // total, []).append(function)
            before += _lines(function)
        self._waiting = []
        return [self._file(functions) for functions in shares.values()]

    def _file(self, functions: Sequence[Definition]) -> str:
        texts: list[str] = []
        seen: set[str] = set()

        def include(name: str, text: str) -> None:
            seen.add(name)
            for word in words_in(text):
                if word in self._definitions and word not in seen:
                    needed = self._definitions[word]
                    include(word, needed.prototype or needed.text)
            texts.append(text)

        for function in functions:
            include(function.name, function.text)
        return as_file("\n\n".join(texts), self._target)


def print_units(kernels: Mapping[str, Kernel], target: Target, most: int) -> list[str]:
    units = Units(kernels, target)
    for symbol, kernel in kernels.items():
        printer = units.printer(symbol)
        units.add(printer.prepare(kernel) + printer.run(kernel))
    return units.take(most)


def _lines(definition: Definition) -> int:
    return definition.text.count("\n") + 1
