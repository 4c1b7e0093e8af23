"""Times this tree's qcc in turns with that of another checkout, and compares their results' bits."""

import argparse
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.__main__ import count
from benchmarks.pairs import Match, play_all
from benchmarks.processes import TREE, checkout_at
from benchmarks.rows import Row, Setting, select
from benchmarks.workloads import ROWS

SLOWER, SUSPICIOUS = 0.95, 0.96
_ONLY_IF_NAMED = (
    *("llama", "models", "calibrated_gguf"),  # need models that llama.cpp makes
    *("memory", "loading", "*/scratch"),  # count pages, which vary from run to run
)
_RETRIES, _RETRY_FACTOR = 3, 3


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command. The status is 1 if a row is slower here, has other bits, or was not measured."""
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    try:
        rows = select(ROWS, options.rows, [*options.skip, *(() if options.rows else _ONLY_IF_NAMED)])
    except ValueError as error:
        parser.error(str(error))
    rows = [row for row in rows if row.only_threads in (None, options.threads)]
    if not rows:
        parser.error(f"none of these rows runs with -t {options.threads}")
    setting = Setting(options.threads, with_peers=False, seconds=options.milliseconds / 1000)
    matches = compare(rows, (options.tree, options.other), setting)
    lines, is_sound = summary(matches)
    print("", *lines, sep="\n")
    return 0 if is_sound else 1


def compare(rows: Sequence[Row], checkouts: Sequence[Path], setting: Setting) -> dict[Row, Match]:
    """Times each row, and slow ones again in new processes, since memory layout can cost several percent."""
    print(f"{'row':48}{'here':>11}{'other':>11}  speed-up", flush=True)
    tries: dict[Row, list[Match]] = {row: [] for row in rows}
    for attempt in range(1 + _RETRIES):
        if attempt:
            rows = [row for row in rows if _is_suspicious(_middle(tries[row]))]
            print(f"\ntiming {len(rows)} again, for longer\n" if rows else "", end="", flush=True)
        own = replace(setting, seconds=setting.seconds * _RETRY_FACTOR) if attempt else setting
        for row, match in play_all(rows, checkouts, own):
            tries[row].append(match)
            print(_line(row, match), flush=True)
    return {row: _middle(matches) for row, matches in tries.items()}


def _is_suspicious(match: Match) -> bool:
    return match.has_same_bits and match.ratio < SUSPICIOUS


def _middle(tries: Sequence[Match]) -> Match:
    """Picks a try with a fault, or else the median retry: the first try was picked for being low."""
    faults = [match for match in tries if match.error or not match.has_same_bits]
    ranked = sorted(tries[1:] or tries, key=lambda match: match.ratio)
    return faults[0] if faults else ranked[len(ranked) // 2]


def summary(matches: Mapping[Row, Match]) -> tuple[list[str], bool]:
    ratios = {row: match.ratio for row, match in matches.items() if not match.error}
    groups = {
        family: [ratio for row, ratio in ratios.items() if row.family == family]
        for family in dict.fromkeys(row.family for row in ratios)
    }
    lines = [
        f"{name:32}{len(group):4} rows, geometric mean {statistics.geometric_mean(group):.3f}, "
        f"from {min(group):.3f} to {max(group):.3f}"
        for name, group in {**groups, "all": list(ratios.values())}.items()
        if group
    ]
    faults = {
        f"under {SLOWER}": [row for row, ratio in ratios.items() if ratio < SLOWER],
        "with other bits": [row for row, match in matches.items() if not match.has_same_bits],
        "not measured": [row for row, match in matches.items() if match.error and not match.is_skipped],
    }
    skipped = [row for row, match in matches.items() if match.is_skipped]
    for heading, rows in {**({"skipped": skipped} if skipped else {}), **faults}.items():
        lines += [f"rows {heading}: {len(rows)}", *(_line(row, matches[row]) for row in rows)]
    return lines, not any(faults.values())


def _line(row: Row, match: Match) -> str:
    if match.is_skipped:
        return f"{row.name:48} skipped, since the other checkout cannot compile it: {match.error}"
    if match.error:
        return f"{row.name:48} failed: {match.error}"
    line = f"{row.name:48}{match.ours:11.3e}{match.theirs:11.3e}{match.ratio:10.3f}"
    return line if match.has_same_bits else f"{line}  other bits"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against", description=__doc__)
    add = parser.add_argument
    add("other", type=checkout_at, metavar="CHECKOUT")
    add(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"rows or patterns (default: all but {', '.join(_ONLY_IF_NAMED)})",
    )
    add("-x", "--skip", action="append", default=[], metavar="ROW", help="rows to leave out; may be repeated")
    add("-t", "--threads", type=count, default=1, help="default: 1")
    add(
        "-m",
        "--milliseconds",
        type=count,
        default=150,
        help="of rounds for each row, at least (default: 150)",
    )
    add("--tree", type=checkout_at, default=TREE, metavar="CHECKOUT", help="stands in for this tree")
    return parser


if __name__ == "__main__":
    sys.exit(main())
