"""Times qcc beside its peers, and writes the table of all that the results file holds."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import qcc
from benchmarks import machine, markdown, page, results, runner, table
from benchmarks.results import Outcome
from benchmarks.rows import Row, Setting, select
from benchmarks.workloads import MEANS, ROWS


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command. The status is 1 if a row could not be measured or checked, but not for a miss."""
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    try:
        rows = select(ROWS, options.rows, options.skip)
        if options.list:
            print("\n".join(row.name for row in rows))
            return 0
        if options.results.suffix != ".json":
            raise ValueError(f"--results must end in .json, not {options.results.name!r}")
        is_sound = options.reprint or _measure(rows, options)
        stored = results.load(options.results)
        options.results.with_suffix(".md").write_text(table.render(stored, ROWS, MEANS), "utf-8")
        if options.publish:
            page.publish(stored, page.PAGE)
    except (ValueError, OSError, qcc.Error) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted; --reprint shows the rows that were finished\n")
    if options.threads:
        stored.outcomes = {key: value for key, value in stored.outcomes.items() if key[1] in options.threads}
    print(table.render(stored, rows, MEANS, grids=True), end="")
    return 0 if is_sound else 1


def _measure(rows: Sequence[Row], options: argparse.Namespace) -> bool:
    this_machine = machine.describe()
    stored = results.load_to_extend(options.results, this_machine)
    stored.save(options.results)
    is_sound = True
    seconds = options.seconds or (0.1 if options.brief else 0.5 if options.alone else 1.5)
    for threads, wanted in _by_thread_count(rows, options.threads).items():
        setting = Setting(threads, not options.alone, seconds, options.brief)
        if options.resume:
            wanted = [row for row in wanted if not _is_sound(stored.outcomes.get((row.name, threads)))]
        for row, outcome in runner.measure_all(wanted, setting):
            stored = results.load_to_extend(options.results, this_machine)
            heading = f"{row.name}, threads={threads}"
            if (earlier := stored.outcomes.get((row.name, threads))) and earlier.ours.value is not None:
                heading += f" (qcc was {markdown.quantity(earlier.ours.value, earlier.unit)})"
            stored.merge(row.name, threads, outcome)
            stored.save(options.results)
            print(heading, table.details(outcome), sep="\n", file=sys.stderr)
            is_sound &= _is_sound(stored.outcomes[row.name, threads])
    return is_sound


def _by_thread_count(rows: Sequence[Row], asked: Sequence[int] | None) -> dict[int, list[Row]]:
    usual = asked or (1, 2)
    counts = asked or sorted({*usual, *(row.only_threads for row in rows if row.only_threads)})
    return {
        n: [row for row in rows if row.only_threads == n or (not row.only_threads and n in usual)]
        for n in counts
    }


def _is_sound(outcome: Outcome | None) -> bool:
    if outcome is None or any(entry.error for entry in outcome.entries):
        return False
    return all(comparison.best for comparison in outcome.comparisons)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row, a family or a pattern: w8a8/M=16, w8a8, '*/M=1'")
    add("-x", "--skip", action="append", default=[], metavar="ROW", help="rows to leave out; may be repeated")
    add("-t", "--threads", type=count, action="append", help="may be repeated (default: 1 and 2)")
    add("-a", "--alone", action="store_true", help="time only qcc, and show it beside the stored peers")
    add("-s", "--seconds", type=_seconds, help="of rounds for each row (default: 1.5; 0.5 alone, 0.1 brief)")
    add(
        "--results",
        type=Path,
        default=runner.OUTPUT_FOLDER / "results.json",
        metavar="FILE",
        help="the JSON file to merge into; the table goes beside it (default: build/bench/results.json)",
    )
    add("-b", "--brief", action="store_true", help="fewer and shorter rounds, for many rows")
    add("--reprint", action="store_true", help="measure nothing, and print the stored results")
    add("--resume", action="store_true", help="leave out the rows that are stored without a fault")
    add("--publish", action="store_true", help="write the stored results into docs/")
    add("--list", action="store_true", help="print the rows' names")
    return parser


def count(text: str) -> int:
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
