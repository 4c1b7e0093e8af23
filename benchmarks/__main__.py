"""Times qcc beside its peers, and writes the table of all that the results file holds."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import qcc
from benchmarks import machine, results, runner, table
from benchmarks.rows import Row, Setting, select
from benchmarks.workloads import ROWS


def main(arguments: Sequence[str] | None = None) -> int:
    """The status is 1 if a row could not be measured or checked. A missed target is not an error."""
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    try:
        rows = select(ROWS, options.rows)
        if options.list:
            print("\n".join(row.name for row in rows))
            return 0
        if options.results.suffix != ".json":
            raise ValueError(f"--results must end in .json, not {options.results.name!r}")
        is_sound = options.reprint or _measure(rows, options)
        stored = results.load(options.results)
        options.results.with_suffix(".md").write_text(table.render(stored, ROWS), "utf-8")
    except (ValueError, OSError, qcc.Error) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted; --reprint shows the rows that were finished\n")
    if options.threads:
        stored.outcomes = {key: value for key, value in stored.outcomes.items() if key[1] in options.threads}
    print(table.render(stored, rows), end="")
    return 0 if is_sound else 1


def _measure(rows: Sequence[Row], options: argparse.Namespace) -> bool:
    this_machine = machine.describe()
    results.load_to_extend(options.results, this_machine).save(options.results)
    is_sound = True
    for threads in options.threads or (1, 2):
        setting = Setting(threads, not options.alone, options.seconds or (0.5 if options.alone else 1.5))
        for row, outcome in runner.measure_all([r for r in rows if r.is_threaded or threads == 1], setting):
            stored = results.load_to_extend(options.results, this_machine)
            heading = f"{row.name}, threads={threads}"
            if (earlier := stored.outcomes.get((row.name, threads))) and earlier.ours.value is not None:
                heading += f" (qcc was {table.quantity(earlier.ours.value, earlier.unit)})"
            stored.merge(row.name, threads, outcome)
            stored.save(options.results)
            print(heading, table.details(outcome), sep="\n", file=sys.stderr)
            is_sound &= not stored.outcomes[row.name, threads].ours.error
            is_sound &= not any(entry.error for entry in outcome.entries)
            is_sound &= all(comparison.best for comparison in outcome.comparisons)
    return is_sound


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row, a family or a pattern: w8a8/M=16, w8a8, '*/M=1'")
    add("-t", "--threads", type=_count, action="append", help="may be repeated (default: 1 and 2)")
    add("-a", "--alone", action="store_true", help="time only qcc, and show it beside the stored peers")
    add("-s", "--seconds", type=_seconds, help="of rounds for each row (default: 1.5, or 0.5 alone)")
    add(
        "--results",
        type=Path,
        default=runner.OUTPUT_FOLDER / "results.json",
        metavar="FILE",
        help="the JSON file to merge into; the table goes beside it (default: build/bench/results.json)",
    )
    add("--reprint", action="store_true", help="measure nothing, and print the stored results")
    add("--list", action="store_true", help="print the rows' names")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number above 0, not {text!r}")


if __name__ == "__main__":
    sys.exit(main())
