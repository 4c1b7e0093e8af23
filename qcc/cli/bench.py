"""`qcc bench`."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import json
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qcc
from qcc.cli import FAILURE, UsageError
from qcc.cli.choices import Choice, add_choice_arguments, choose
from qcc.cli.options import add_list, load_kernels, plot_path, target_named

if TYPE_CHECKING:
    from qcc.bench.limits import Limits
    from qcc.bench.measure import Measurement
    from qcc.ir.tensor import Op

SUMMARY = "time ops, beside the memory and compute limits of this machine"
JSON_FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choice_arguments(parser)
    about = "dimensions and integer parameters; a name may be repeated, and each combination is timed"
    add_list(parser, "--size", "NAME=N", about)
    parser.add_argument("--target", help="a target of this CPU (default: QCC_TARGET, or the best)")
    parser.add_argument("--threads", type=int, metavar="N", help="default: QCC_NUM_THREADS, or one a core")
    parser.add_argument("--seconds", type=float, default=0.5, metavar="S", help="of each (default: 0.5)")
    parser.add_argument("--plot", nargs="?", const="roofline.png", metavar="FILE", help="draw the roofline")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(arguments: argparse.Namespace) -> int:
    from qcc.bench.limits import Limits, cpu_name
    from qcc.bench.measure import measure
    from qcc.jit.module import make_module

    wanted = _sizes(arguments.size)
    _check_options(arguments)
    program = load_kernels(arguments.file).program
    kernels = make_module(program, arguments.target, arguments.threads).__kernels__
    choices = list(choose(kernels, arguments))
    ops = {each: kernels.op(each.request.instance) for each in choices if isinstance(each, Choice)}
    _check_names(wanted, list(ops.values()))

    limits = Limits(kernels.target_name, kernels.threads)
    heading = f"{cpu_name()}, {limits.target.name}, {limits.threads} thread{'s' * (limits.threads > 1)}"

    def show(text: str) -> None:
        if not arguments.json:
            print(text, flush=True)

    show(f"{heading}\n{_limits_line(limits)}")
    measurements, status = [], 0
    for each in choices:
        if not isinstance(each, Choice):
            print(f"{each.name} is skipped: {each.reason}", file=sys.stderr)
            continue
        show(f"\n{each.title}")
        for given in _combinations(wanted, _settable(ops[each])):
            try:
                measurements.append(
                    measure(each.title, kernels, each.request, given, limits, arguments.seconds)
                )
                show(_row(measurements[-1]))
            except qcc.ArgumentError as error:
                print(f"qcc bench: error: {each.title}: {error}", file=sys.stderr)
                status = FAILURE
    if arguments.json:
        print(json.dumps(_document(measurements, limits), indent=2))
    if arguments.plot and measurements:
        from qcc.bench.roofline import draw_roofline

        path = Path(arguments.plot)
        path.write_bytes(draw_roofline(measurements, limits, heading, path.suffix[1:].lower()))
        show(f"\nwrote {path}")
    return status


def _sizes(items: Sequence[str]) -> dict[str, list[int]]:
    wanted: dict[str, list[int]] = {}
    for item in items:
        if not (found := re.fullmatch(r"(\w+)\s*=\s*([0-9]{1,18})", item)):
            raise UsageError(f"--size takes NAME=N, where N is a whole number, not {item!r}")
        wanted.setdefault(found[1], []).append(int(found[2]))
    return wanted


def _check_options(arguments: argparse.Namespace) -> None:
    from qcc.jit.module import MAX_THREADS

    if arguments.target is not None:
        target_named(arguments.target)
    if arguments.threads is not None and not 0 < arguments.threads <= MAX_THREADS:
        raise UsageError(f"--threads takes a number from 1 to {MAX_THREADS}")
    if not 0 <= arguments.seconds < math.inf:
        raise UsageError("--seconds takes a time of 0 or more")
    if arguments.plot is not None:
        plot_path(arguments.plot)
        if not importlib.util.find_spec("matplotlib"):
            raise qcc.Error(
                "--plot needs matplotlib; run `pip install matplotlib`, or install the extra `plot`"
            )


def _settable(op: Op) -> list[str]:
    from qcc.bench.sizes import size_names
    from qcc.ir.types import IntType

    return list(dict.fromkeys(size_names(op) + [t.name for t in op.params if isinstance(t.type, IntType)]))


def _check_names(wanted: Mapping[str, object], ops: Sequence[Op]) -> None:
    known = list(dict.fromkeys(name for op in ops for name in _settable(op)))
    for name in wanted:
        if name not in known:
            raise UsageError(f"there is no size {name}; --size can set {', '.join(known) or 'nothing'}")


def _combinations(wanted: Mapping[str, list[int]], names: Sequence[str]) -> Iterator[dict[str, int]]:
    own = {name: dict.fromkeys(wanted[name]) for name in names if name in wanted}
    return (dict(zip(own, values, strict=True)) for values in itertools.product(*own.values()))


def _limits_line(limits: Limits) -> str:
    rates = ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in limits.peak_rates().items())
    return f"limits: memory {limits.read_rate() / 1e9:.0f} GB/s; {rates} GOP/s"


def _row(measured: Measurement) -> str:
    work, seconds = measured.work, measured.seconds
    sizes = ",".join(f"{name}={value}" for name, value in measured.sizes.items())
    if measured.limit == "compute":
        limit = f"the {measured.instruction or 'f32'} peak"
    else:
        rate = work.bytes / measured.memory_seconds if work.bytes else 0
        limit = f"{rate / 1e9:.0f} GB/s, the most for {work.bytes / 1e6:.3g} MB"
    rates = f"{work.bytes / seconds / 1e9:7.1f} GB/s {work.operations / seconds / 1e9:7.1f} GOP/s"
    return f"  {sizes:<24} {seconds * 1e6:10,.1f} us {rates} {measured.share:5.0%} of {limit}"


def _document(measurements: Sequence[Measurement], limits: Limits) -> dict[str, Any]:
    from qcc.bench.limits import cpu_name

    machine = {"cpu": cpu_name(), "target": limits.target.name, "threads": limits.threads}
    results = [
        {
            "op": each.title,
            "sizes": each.sizes,
            "seconds": each.seconds,
            "bytes": each.work.bytes,
            "operations": each.work.operations,
            "instruction": each.instruction,
            "limit": each.limit,
            "share": each.share,
        }
        for each in measurements
    ]
    rates = {"bytes_per_second": limits.read_rate(), "operations_per_second": limits.peak_rates()}
    return {"format": JSON_FORMAT, "qcc": qcc.__version__, **machine, "limits": rates, "results": results}
