"""Numbers and tables as Markdown."""

import math
from collections.abc import Mapping, Sequence

_SCALES = {
    "seconds": ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")),
    "bytes": ((2.0**20, "MiB"), (2.0**10, "KiB")),
    "error": ((1e-2, "%"), (1e-6, "ppm")),
}
_WORDY_COLUMNS = ("row", "family", "against", "met", "notes")


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    scale, symbol = next((pair for pair in _SCALES[unit] if value >= pair[0]), _SCALES[unit][-1])
    value /= scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {symbol}"


def ratio(value: float | None) -> str:
    """Rounds down, so that a miss never reads as the target."""
    if value is None:
        return ""
    return ">100" if value > 100 else f"{math.floor(round(value * 100, 6)) / 100:.2f}"


def table(lines: Sequence[Mapping[str, str]]) -> str:
    """Prints lines that map headings to cells, padded so that they read in a terminal too."""
    if not lines:
        return ""
    columns = []
    for heading in dict.fromkeys(heading for line in lines for heading in line):
        rule, pad = ("---", str.ljust) if heading in _WORDY_COLUMNS else ("--:", str.rjust)
        cells = [heading, rule, *(line.get(heading, "").replace("|", "\\|") for line in lines)]
        width = 0 if heading == "notes" else max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
