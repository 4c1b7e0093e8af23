"""What `quantize_` takes of a model, and what it leaves."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from qcc.torch._formats import Format


@dataclass(frozen=True)
class Choice:
    """The format of one float tensor."""

    names: tuple[str, ...]  # those of the parameter; the first one's layer holds the encoded tensors
    format: Format
    wanted: Format  # which differs if it does not fit
    shape: tuple[int, int, int]  # the number of matrices, and their rows and columns
    nbytes: int  # once encoded
    float_nbytes: int
    is_table: bool  # whether an embedding reads its rows

    @property
    def statistic(self) -> str | None:
        """What calibration gathers for it. A tied head's inputs say nothing about the embedding's rows."""
        return None if self.is_table else self.format.statistic


@dataclass(frozen=True, repr=False)
class Report:
    taken: list[Choice]
    left: dict[str, str]  # for each parameter of two or more axes that stays as it is, why
    left_nbytes: int  # of all parameters that stay, with biases and norms

    @property
    def nbytes(self) -> int:
        """The size of the quantized model."""
        return self.left_nbytes + sum(choice.nbytes for choice in self.taken)

    @property
    def float_nbytes(self) -> int:
        """The size of the model as it was."""
        return self.left_nbytes + sum(choice.float_nbytes for choice in self.taken)

    def __repr__(self) -> str:
        rows: Counter[tuple[str, str, str]] = Counter()
        for choice in self.taken:
            note = f"{choice.wanted.name} does not fit" if choice.wanted is not choice.format else ""
            rows[choice.format.name, " = ".join(dict.fromkeys(map(_pattern, choice.names))), note] += 1
        rows.update(("floats", _pattern(name), reason) for name, reason in self.left.items())
        width = max((len(format) for format, _, _ in rows), default=0)
        lines = [
            f"{format:{width}} {count:4} x {name}{f' ({note})' * bool(note)}"
            for (format, name, note), count in rows.items()
        ]
        sizes = (f"{nbytes / 1e6:,.1f} MB" for nbytes in (self.float_nbytes, self.nbytes, self.left_nbytes))
        return "\n".join([*lines, "{} became {}, of which {} are left as floats".format(*sizes)])


def _pattern(name: str) -> str:
    return re.sub(r"(?<=\.)\d+(?=\.)", "*", name).removesuffix(".weight")
