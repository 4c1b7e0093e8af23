"""`qcc explain`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from qcc.cli import UsageError
from qcc.cli.choices import Choice, add_choice_arguments, choose
from qcc.cli.options import add_list, default_target, load_kernels, target_named

if TYPE_CHECKING:
    from qcc.codegen.targets import Target
    from qcc.ir.tensor import Op
    from qcc.passes.pipeline import Compilation

SUMMARY = "show what the compiler made of an op, and why"
PARTS = ("summary", "schedule", "ir", "loops", "vector", "c", "assembly")
_USUAL_PARTS = PARTS[:4]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choice_arguments(parser)
    parser.add_argument("--target", help="any target (default: QCC_TARGET, or this CPU's best)")
    add_list(parser, "--show", "PART", f"any of {', '.join(PARTS)} (default: {','.join(_USUAL_PARTS)})")


def run(arguments: argparse.Namespace) -> int:
    from qcc.jit.locks import compiler_lock
    from qcc.passes.pipeline import compile_op

    for part in set(arguments.show) - set(PARTS):
        raise UsageError(f"there is no part {part!r} to show; the parts are {', '.join(PARTS)}")
    target = target_named(arguments.target) if arguments.target else default_target()
    kernels = load_kernels(arguments.file)
    for position, each in enumerate(choose(kernels, arguments)):
        print(end="\n" * bool(position))
        if not isinstance(each, Choice):
            print(f"# {each.name} is skipped: {each.reason}")
            continue
        op, title = kernels.op(each.request.instance), f"{each.title} on {target.name}"
        with compiler_lock():
            compilation = compile_op(op, target.machine, each.request.specialization)
            print("\n\n".join(_report(title, op, compilation, target, arguments.show or _USUAL_PARTS)))
    return 0


def _report(
    title: str, op: Op, compilation: Compilation, target: Target, parts: Sequence[str]
) -> Iterator[str]:
    """Yields the parts. C or assembly that is asked for alone has no headings, to go to a file."""
    has_headings = not (len(set(parts)) == 1 and parts[0] in ("c", "assembly"))
    if has_headings:
        yield f"# {title}"
    for part in filter(parts.__contains__, PARTS):
        for heading, text in _sections(part, op, compilation, target):
            yield (f"## {heading}\n\n" if has_headings and heading else "") + text.rstrip("\n")


def _sections(part: str, op: Op, compilation: Compilation, target: Target) -> Iterator[tuple[str, str]]:
    from qcc.codegen.source import print_source
    from qcc.ir.nest_printer import format_loops
    from qcc.jit.toolchain import find_compiler

    if part == "summary":
        yield "", compilation.explain(is_detailed=False)
    elif part == "schedule":
        yield "Schedule", compilation.explain()
    elif part == "ir":
        yield from _rewrites(op, compilation)
    elif part == "loops":
        before = None
        for name, program in compilation.nests:
            after = format_loops(program)
            yield f"Loop nest after {name}", "This pass changed nothing." if after == before else after
            before = after
    elif part == "vector":
        yield "Vector loops", format_loops(compilation.kernel)
    else:
        source = print_source({f"qcc_{op.name}": compilation.kernel}, target)
        if part == "c":
            yield "C", source
        else:
            yield (
                "Assembly",
                find_compiler().build_library(source, (*target.flags, "-S")).decode(errors="replace"),
            )


def _rewrites(op: Op, compilation: Compilation) -> Iterator[tuple[str, str]]:
    from qcc.ir.printer import format_op

    before, changed = format_op(op), set()
    yield "IR as written", before
    for name, rewritten in compilation.rewrites:
        after = format_op(rewritten)
        if after != before:
            changed.add(name)
            yield f"IR after {name}", after
        before = after
    if idle := dict.fromkeys(name for name, _ in compilation.rewrites if name not in changed):
        yield "Passes that changed nothing", ", ".join(idle)
