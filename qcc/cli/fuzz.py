"""`qcc fuzz`."""

from __future__ import annotations

import argparse
import itertools
import os
import shlex
import sys
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING

from qcc.cli import FAILURE, UsageError
from qcc.cli.options import add_list, at_least, target_named

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from qcc.fuzz.campaign import Campaign, Failure, Tally

SUMMARY = "compare the kernels of generated programs with the interpreter, bit for bit"
_DEFAULT_COUNT = 200
_MOST_INVESTIGATED = 5
_PROGRESS_SECONDS = 10
_WIDTH = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, length = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--seed", type=at_least(0), default=0, metavar="N", help="of the first program; the next has N + 1")
    length("--count", type=at_least(1), metavar="N", help=f"programs to run (default: {_DEFAULT_COUNT})")
    length("--seconds", type=at_least(1), metavar="N", help="start no batch of programs after this long")
    length("--replay", type=Path, metavar="FILE", help="run a saved case again")
    add("--jobs", type=at_least(1), metavar="N", help="processes (default: one for each core)")
    add_list(parser, "--target", "TARGET", "only these (default: all)")
    add(
        "--cc",
        action="append",
        default=[],
        help="a C compiler; may be repeated (default: CC, or gcc and clang)",
    )
    families = "statements, casts, state, loops, rows, products, formats, attention, prefill, windows, large"
    add_list(parser, "--family", "FAMILY", f"only these programs: {families}")
    add("--sanitize", action="store_true", help="build with the address and undefined-behaviour sanitizers")
    add("--fail-fast", action="store_true", help="stop after the first batch that has a failure")
    add(
        "--shrink",
        type=at_least(0),
        default=60,
        metavar="N",
        help="CPU seconds to shrink each failure; with 0, they are only saved (default: 60)",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("fuzz-failures"),
        metavar="DIR",
        help="where failures are saved",
    )


def run(arguments: argparse.Namespace) -> int:
    from qcc.fuzz.builds import Build, default_compilers
    from qcc.fuzz.campaign import BATCH, Campaign, workers
    from qcc.fuzz.generator import FAMILIES
    from qcc.jit.native import usable_cpus

    if arguments.replay:
        return _replay(arguments.replay)
    if arguments.output.exists() and not arguments.output.is_dir():
        raise UsageError(f"{arguments.output} is not a folder")
    count = arguments.count or (1 << 50 if arguments.seconds else _DEFAULT_COUNT)
    compilers = arguments.cc or default_compilers()
    targets = [target_named(name).name for name in arguments.target]
    for family in set(arguments.family) - FAMILIES.keys():
        raise UsageError(f"there is no family {family!r}; the families are {', '.join(FAMILIES)}")
    seeds = range(arguments.seed, arguments.seed + count)
    campaign = Campaign(seeds, compilers, targets, arguments.sanitize, arguments.family)
    builds = [Build("generic", name) for name in compilers]
    for build in builds:
        build.compiler.build_library("int qcc_probe;\n")
    jobs = min(arguments.jobs or usable_cpus(), count // BATCH + 2)
    with workers(jobs, builds[0] if arguments.sanitize else None) as pool:
        tally = _fuzz(campaign, pool, jobs, arguments)
        if arguments.shrink:
            _investigate(tally.failures, pool, arguments)
    return FAILURE if tally.failures else 0


def _fuzz(campaign: Campaign, pool: Executor, jobs: int, arguments: argparse.Namespace) -> Tally:
    from qcc.codegen.targets import TARGETS
    from qcc.fuzz.campaign import Tally
    from qcc.fuzz.coverage import on_offer, report

    total = Tally()
    total.reached.update(dict.fromkeys(on_offer(campaign.targets or TARGETS), 0))
    started = shown = time.monotonic()

    def progress() -> str:
        seconds = time.monotonic() - started
        counts = f"{total.programs} programs, {total.inputs} inputs, {len(total.failures)} failed"
        return f"{counts}; {seconds:.0f} s, {total.programs / seconds:.1f} programs a second"

    def should_stop() -> bool:
        is_late = arguments.seconds is not None and time.monotonic() - started >= arguments.seconds
        return is_late or (arguments.fail_fast and bool(total.failures))

    for tally in campaign.run(pool, jobs, should_stop):
        total.add(tally)
        for failure in tally.failures:
            path = _save(failure, arguments.output)
            sort = " ".join(filter(None, failure.finding.signature))
            print(f"seed {failure.case.seed}: {sort}; saved as {path}", flush=True)
        if time.monotonic() - shown >= _PROGRESS_SECONDS:
            shown = time.monotonic()
            print(progress(), file=sys.stderr, flush=True)
    for heading, text in report(total.reached):
        print(textwrap.fill(text, _WIDTH, initial_indent=f"{heading:14}", subsequent_indent=" " * 14))
    print(
        f"seeds {campaign.seeds.start} to {campaign.seeds.start + total.programs - 1}: {progress()}",
        flush=True,
    )
    return total


def _investigate(failures: list[Failure], pool: Executor, arguments: argparse.Namespace) -> None:
    """Shrinks and blames a few, the shortest of each sort first."""
    from qcc.fuzz.campaign import investigate

    by_length = sorted(failures, key=lambda failure: (len(failure.case.text), failure.case.seed))
    firsts = {failure.finding.signature: failure for failure in reversed(by_length)}
    others = [failure for failure in by_length if not failure.finding.site and failure not in firsts.values()]
    chosen = [*firsts.values(), *others][: 1 if arguments.fail_fast else _MOST_INVESTIGATED]
    for future in [pool.submit(investigate, each.case, each.finding, arguments.shrink) for each in chosen]:
        if failure := future.result():
            _show(failure, _save(failure, arguments.output))


def _replay(path: Path) -> int:
    from qcc.fuzz.campaign import investigate, workers
    from qcc.fuzz.cases import read_case

    case = read_case(path)
    with workers(1, case.build if case.build.sanitize else None) as pool:
        failure = pool.submit(investigate, case, None, 0).result()
    if failure is None:
        print(f"{path} passes")
        return 0
    _show(failure, path)
    return FAILURE


def _remarks(failure: Failure, path: Path) -> str:
    blamed = f"blamed on {failure.blamed}\n" * bool(failure.blamed)
    return f"{failure.finding}\n{blamed}replay with: qcc fuzz --replay {shlex.quote(str(path))}"


def _save(failure: Failure, folder: Path) -> Path:
    """Saves the case under a new name: with other options, its seed may have given another one before."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{failure.case.seed}{'-shrunk' * bool(failure.blamed)}"
    paths = (folder / (f"{stem}-{number}.q" if number > 1 else f"{stem}.q") for number in itertools.count(1))
    path = next(path for path in paths if not os.path.lexists(path))
    failure.case.save(path, _remarks(failure, path))
    return path


def _show(failure: Failure, path: Path) -> None:
    case = failure.case
    print(f"\nseed {case.seed}, {case.conditions}:\n{case.text}{_remarks(failure, path)}", flush=True)
