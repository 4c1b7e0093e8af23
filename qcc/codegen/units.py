"""Kernels as several C files, which can be compiled side by side and then linked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from qcc.codegen.names import words_in
from qcc.codegen.source import Definition, as_file, names_beside, print_definitions
from qcc.codegen.target import Target
from qcc.ir.loops import Kernel

# Starting a compiler costs as much as half of this.
LEAST_LINES = 300
_LINES_A_LOOP = 3


def print_units(kernels: Mapping[str, Kernel], target: Target, most: int) -> list[str]:
    """Up to `most` files, which together export what `print_source` does."""
    definitions = print_definitions(kernels, target, names_beside(kernels), linkage="QCC_LINKED")
    by_name = {definition.name: definition for definition in definitions}
    functions = [definition for definition in definitions if definition.prototype]
    return [as_file(_declared(share, by_name), target) for share in _shares(functions, most)]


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
