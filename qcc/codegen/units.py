"""Kernels as several C files, which can be compiled side by side and then linked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from qcc.codegen.names import FileNames, words_in
from qcc.codegen.source import Definition, KernelPrinter, as_file, entry_names
from qcc.codegen.target import Target
from qcc.ir.loops import Kernel

# Starting a compiler costs as much as half of this.
LEAST_LINES = 300
_EARLY_LINES = 2 * LEAST_LINES
_LINES_A_LOOP = 3


class Units:
    """Prints kernels while they are being compiled, so that the C compiler can start early."""

    def __init__(self, symbols: Iterable[str], target: Target, most: int) -> None:
        self._printer = KernelPrinter(target, FileNames(entry_names(symbols)), linkage="QCC_LINKED")
        self._target, self._most = target, most
        self._early_files = 0 if most == 1 else most
        self._taken = 0

    def add_functions(self, part: Kernel) -> list[str]:
        """Print outlined functions, and return a file if enough of them are waiting."""
        self._printer.print_functions(part)
        if not self._early_files or sum(map(_cost, self._waiting())) < _EARLY_LINES:
            return []
        self._early_files -= 1
        return self._take(1)

    def finish(self, kernels: Mapping[str, Kernel]) -> list[str]:
        """Return up to `most` more files. With the earlier ones they export what `print_source` does."""
        for symbol, kernel in kernels.items():
            self._printer.print_entries(symbol, kernel)
        return self._take(self._most)

    def _waiting(self) -> list[Definition]:
        return [definition for definition in self._printer.definitions[self._taken :] if definition.prototype]

    def _take(self, most: int) -> list[str]:
        shares, self._taken = _shares(self._waiting(), most), len(self._printer.definitions)
        by_name = {definition.name: definition for definition in self._printer.definitions}
        return [as_file(_declared(share, by_name), self._target) for share in shares]


def _shares(functions: Sequence[Definition], most: int) -> list[list[Definition]]:
    """Divide definitions into runs of about equal cost, since neighbours use the same helpers."""
    total = sum(map(_cost, functions))
    count = max(min(most, total // LEAST_LINES), 1)
    shares: list[list[Definition]] = [[] for _ in range(count)]
    room = [total / count] * count
    for function in functions:
        cost = _cost(function)
        chosen = next((at for at in range(count) if room[at] >= cost), room.index(max(room)))
        shares[chosen].append(function)
        room[chosen] -= cost
    return [share for share in shares if share]


def _cost(function: Definition) -> int:
    return 1 + function.text.count("\n") + _LINES_A_LOOP * function.text.count(" for (")


def _declared(functions: Sequence[Definition], by_name: Mapping[str, Definition]) -> str:
    """Return the definitions' code, with declarations of what they name in the other files."""
    texts: list[str] = []
    seen: set[str] = set()

    def include(name: str, text: str) -> None:
        seen.add(name)
        for word in words_in(text):
            if word in by_name and word not in seen:
                include(word, by_name[word].prototype or by_name[word].text)
        texts.append(text)

    for function in functions:
        include(function.name, function.text)
    return "\n\n".join(texts)
