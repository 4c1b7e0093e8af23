"""The results as a report: the means, then a table for each family."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from benchmarks import markdown
from benchmarks.markdown import quantity
from benchmarks.results import Comparison, Entry, Outcome, Results
from benchmarks.rows import Mean, Row, matches

_NOISY_SPREAD = 0.15
_NOISY_LOAD = 0.25

_Cell = tuple[Row, int, Outcome]  # with its thread count


def render(results: Results, rows: Sequence[Row], means: Sequence[Mean] = (), grids: bool = False) -> str:
    return f"{render_summary(results, rows, means)}\n\n{render_rows(results, rows, grids)}\n"


def render_rows(results: Results, rows: Sequence[Row], grids: bool) -> str:
    """Prints the measured ones among `rows`, in that order. With `grids`, sweeps give only their ratios."""
    families = groupby(_measured(results, rows), lambda cell: cell[0].family)
    return "\n\n".join(part for family, cells in families for part in _section(family, list(cells), grids))


def render_summary(results: Results, rows: Sequence[Row], means: Sequence[Mean]) -> str:
    cells = _measured(results, rows)
    outcomes = [outcome for _, _, outcome in cells]
    verdicts = [_verdict(o, each) for o in outcomes for each in o.comparisons if each.factor is not None]
    missing = len(rows) - len({row.name for row, _, _ in cells})
    paragraphs = [
        f"{results.machine}. Measured {', '.join(sorted({o.date for o in outcomes if o.date}))}.",
        _versions(outcomes),
        f"{verdicts.count('yes')} of {len(verdicts)} targets are met. The ratio is theirs over qcc's, "
        "against the fastest peer whose result agrees with qcc's."
        + (f" {missing} of {len(rows)} rows are not measured." if missing else ""),
        markdown.table([line for mean in means for line in _mean_lines(results, rows, mean)]),
    ]
    return "\n\n".join(filter(None, paragraphs))


def first_ratios(results: Results, rows: Sequence[Row], threads: int) -> list[float]:
    """Gives each row's ratio against its first peers, where it has one."""
    outcomes = [outcome for _, count, outcome in _measured(results, rows) if count == threads]
    return [ratio for o in outcomes if o.comparisons and (ratio := o.ratio(o.comparisons[0]))]


def details(outcome: Outcome) -> str:
    """Prints a line for each contestant."""

    def line(entry: Entry) -> str:
        spread = f"+{entry.spread:.0%}" if entry.spread else ""
        remark = entry.error or (
            "" if entry is outcome.ours or outcome.unit != "seconds" else entry.agreement
        )
        remark += " (disturbed)" if entry.is_disturbed else ""
        return f"  {entry.name:<44}{quantity(entry.value, outcome.unit):>10} {spread:>6}  {remark}".rstrip()

    return "\n".join(map(line, outcome.entries))


def _measured(results: Results, rows: Sequence[Row]) -> list[_Cell]:
    counts = sorted({threads for _, threads in results.outcomes})
    return [(row, n, found) for row in rows for n in counts if (found := results.outcomes.get((row.name, n)))]


def _mean_lines(results: Results, rows: Sequence[Row], mean: Mean) -> Iterator[dict[str, str]]:
    members = [row for row in rows if matches(row, mean.family)]
    for threads in sorted({threads for _, threads in results.outcomes}):
        if ratios := first_ratios(results, members, threads):
            value = statistics.geometric_mean(ratios)
            verdict = "yes" if value >= mean.factor else "**no**"
            yield {
                "family": f"`{mean.family}`",
                "threads": str(threads),
                "rows": f"{len(ratios)} of {mean.rows}",
                "least": markdown.ratio(min(ratios)),
                "geometric mean": markdown.ratio(value),
                "target": f"{mean.factor:g}",
                "met": verdict if len(ratios) == mean.rows else "**unknown**",
            }


def _section(family: str, cells: Sequence[_Cell], grids: bool) -> list[str]:
    text = cells[0][0].description
    if any(outcome.is_brief for _, _, outcome in cells):
        text += " Measured with `--brief`."
    if grids and cells[0][0].is_in_grid:
        return [f"### `{family}`", f"{text} A ratio in bold misses its target.", markdown.table(_grid(cells))]
    return [f"### `{family}`", text, markdown.table([line for cell in cells for line in _lines(*cell)])]


def _grid(cells: Sequence[_Cell]) -> list[dict[str, str]]:
    lines: dict[tuple[int, str], dict[str, str]] = {}
    for row, threads, outcome in sorted(cells, key=lambda cell: cell[1]):
        stem, _, column = row.name.removeprefix(f"{row.family}/").rpartition("/")
        line = lines.setdefault((threads, stem), {"row": stem, "threads": str(threads)})
        for index, comparison in enumerate(outcome.comparisons):
            ratio, verdict = markdown.ratio(outcome.ratio(comparison)), _verdict(outcome, comparison)
            marked = verdict.replace("**unknown**", "yes (unknown)").replace("**no**", "**yes**") or "yes"
            line[f"{column}, of the limit" if index else column] = marked.replace("yes", ratio).strip()
    return list(lines.values())


def _lines(row: Row, threads: int, outcome: Outcome) -> Iterator[dict[str, str]]:
    for comparison in outcome.comparisons or [Comparison(None, [])]:
        best = comparison.best
        yield {
            "row": f"`{row.name}`",
            "threads": str(threads),
            "qcc": quantity(outcome.ours.value, outcome.unit),
            "against": best.name if best else "",
            "theirs": quantity(best.value, outcome.unit) if best else "",
            "ratio": markdown.ratio(outcome.ratio(comparison)),
            "target": "" if comparison.factor is None else f"{comparison.factor:.3g}",
            "met": _verdict(outcome, comparison),
            "notes": "; ".join(_notes(outcome, comparison)),
        }


def _verdict(outcome: Outcome, comparison: Comparison) -> str:
    ratio = outcome.ratio(comparison)
    if comparison.factor is None:
        return ""
    if ratio is not None and ratio < comparison.factor:
        return "**no**?" if outcome.ours.is_disturbed else "**no**"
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
