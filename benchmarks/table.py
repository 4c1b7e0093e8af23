"""The results as Markdown."""

import math
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.results import Comparison, Entry, Outcome, Results
from benchmarks.rows import Row

_COLUMNS = ("row", "threads", "qcc", "against", "theirs", "ratio", "target", "met", "notes")
_ALIGNMENTS = ("---", "--:", "--:", "---", "--:", "--:", "--:", "---", "---")
_SCALES = {
    "seconds": ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")),
    "bytes": ((2.0**20, "MiB"), (2.0**10, "KiB")),
}
_NOISY_SPREAD = 0.15
_NOISY_LOAD = 0.25


def render(results: Results, rows: Sequence[Row]) -> str:
    """The measured ones among `rows`, in that order."""
    shown = [(row, n) for row in rows for name, n in sorted(results.outcomes) if name == row.name]
    lines = [
        [f"`{row.name}`", str(threads), *cells]
        for row, threads in shown
        for cells in _lines(results.outcomes[row.name, threads])
    ]
    outcomes = [results.outcomes[row.name, threads] for row, threads in shown]
    verdicts = [line[_COLUMNS.index("met")] for line in lines if line[_COLUMNS.index("target")]]
    families = {row.name.partition("/")[0]: row.description for row, _ in shown}
    paragraphs = [
        f"{results.machine}. Measured {', '.join(sorted({o.date for o in outcomes if o.date}))}.",
        _versions(outcomes),
        _grid([_COLUMNS, _ALIGNMENTS, *lines]),
        f"{verdicts.count('yes')} of {len(verdicts)} targets are met. The ratio is theirs over qcc's, "
        "against the fastest peer whose result agrees with qcc's.",
        "\n".join(f"- `{family}`: {description}" for family, description in families.items()),
    ]
    return "\n\n".join(paragraphs) + "\n"


def details(outcome: Outcome) -> str:
    """Every contestant, a line each."""

    def line(entry: Entry) -> str:
        spread = f"+{entry.spread:.0%}" if entry.spread else ""
        remark = entry.error or ("" if entry is outcome.ours or outcome.unit == "bytes" else entry.agreement)
        remark += " (disturbed)" if entry.is_disturbed else ""
        return f"  {entry.name:<44}{quantity(entry.value, outcome.unit):>10} {spread:>6}  {remark}".rstrip()

    return "\n".join(map(line, outcome.entries))


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    scale, symbol = next((pair for pair in _SCALES[unit] if value >= pair[0]), _SCALES[unit][-1])
    value /= scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {symbol}"


def _lines(outcome: Outcome) -> Iterator[list[str]]:
    for comparison in outcome.comparisons or [Comparison(None, [])]:
        ours, best, ratio = outcome.ours, comparison.best, None
        if best and best.value and ours.value is not None and not ours.error:
            ratio = best.value / ours.value if ours.value else math.inf
        yield [
            quantity(ours.value, outcome.unit),
            best.name if best else "",
            quantity(best.value, outcome.unit) if best else "",
            _ratio(ratio),
            "" if comparison.factor is None else f"{comparison.factor:g}",
            _verdict(ours, comparison, ratio),
            "; ".join(_notes(outcome, comparison)),
        ]


def _ratio(ratio: float | None) -> str:
    """Rounded down, so that a miss never reads as the target."""
    if ratio is None:
        return ""
    return ">100" if ratio > 100 else f"{math.floor(round(ratio * 100, 6)) / 100:.2f}"


def _verdict(ours: Entry, comparison: Comparison, ratio: float | None) -> str:
    if comparison.factor is None:
        return ""
    if ratio is not None and ratio < comparison.factor:
        return "**no**?" if ours.is_disturbed else "**no**"
    # A peer that failed or was disturbed might have been the fastest.
    if ratio is None or any(peer.error for peer in comparison.peers):
        return "**unknown**"
    return "yes?" if any(peer.is_disturbed for peer in comparison.peers) else "yes"


def _notes(outcome: Outcome, comparison: Comparison) -> Iterator[str]:
    for entry in (outcome.ours, *comparison.peers):
        if entry.error:
            yield f"{entry.name} failed: {entry.error}"
    for peer in comparison.peers:
        if peer.value is not None and not comparison.counts(peer):
            reason = "unchecked" if peer.agreement == "unchecked" else "inexact"
            yield f"{peer.name} is {reason} ({quantity(peer.value, outcome.unit)})"
    if any(entry.is_disturbed for entry in (outcome.ours, *comparison.peers)):
        yield "threads waited for a core"
    if comparison.is_earlier:
        yield "peers from an earlier run"
    spread = max(outcome.ours.spread, comparison.best.spread if comparison.best else 0.0)
    if spread > _NOISY_SPREAD:
        yield f"rounds vary by {spread:.0%}"
    if outcome.other_load > _NOISY_LOAD:
        yield f"others used {outcome.other_load:.1f} cores"


def _versions(outcomes: Iterable[Outcome]) -> str:
    seen: dict[str, set[str]] = {}
    for outcome in outcomes:
        for name, version in outcome.versions.items():
            seen.setdefault(name, set()).add(version)
    return ", ".join(f"{name} {' and '.join(sorted(found))}" for name, found in seen.items()) + "."


def _grid(lines: Sequence[Sequence[str]]) -> str:
    """Padded, so that it reads in a terminal too. The last column is too uneven for that."""
    cells = [[cell.replace("|", "\\|") for cell in line] for line in lines]
    widths = [*(max(map(len, column)) for column in list(zip(*cells, strict=True))[:-1]), 0]
    pads = [str.rjust if alignment.endswith(":") else str.ljust for alignment in _ALIGNMENTS]
    return "\n".join(
        f"| {' | '.join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True))} |"
        for line in cells
    )
