"""`qcc check`."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from qcc.cli import FAILURE
from qcc.cli.options import add_list, at_least, load_kernels, op_names, target_named

if TYPE_CHECKING:
    from qcc.jit.folder.exports import Export, Skipped
    from qcc.jit.kernels import Kernels

SUMMARY = "run each op on generated inputs, on every target of this CPU, against the interpreter"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .q file")
    parser.add_argument("ops", metavar="OP", nargs="*", help="ops or exports (default: all of the file's)")
    parser.add_argument("--seed", type=at_least(0), default=0, metavar="N", help="of the inputs (default: 0)")
    parser.add_argument("--count", type=at_least(1), default=40, metavar="N", help="of inputs (default: 40)")
    add_list(parser, "--target", "TARGET", "only these, emulated if need be (default: all of this CPU's)")


def run(arguments: argparse.Namespace) -> int:
    from qcc.fuzz.builds import Build
    from qcc.fuzz.checking import check_op
    from qcc.ir.errors import CompileError
    from qcc.jit.folder.exports import Export, spell
    from qcc.jit.targets import offered_targets

    targets = [target.name for target in [*map(target_named, arguments.target)] or offered_targets()]
    kernels = load_kernels(arguments.file)
    instances = list(_instances(kernels, arguments.file, arguments.ops))
    checked = failed = 0
    for each in instances:
        if not isinstance(each, Export):
            print(f"skipped  {each.name}: {each.reason}", flush=True)
            continue
        verdict = check_op(kernels.op(each.instance), each.bound, targets, arguments.count, arguments.seed)
        checked, failed = checked + 1, failed + bool(verdict.problems)
        title = spell(kernels, each.instance, each.bound)
        print(
            f"FAILED   {title}" if verdict.problems else f"ok       {title}: {verdict.inputs} inputs",
            flush=True,
        )
        for problem in verdict.problems:
            print(textwrap.indent(problem, " " * 9), flush=True)
    if not checked:
        raise CompileError(f"{arguments.file}: error: there is nothing to check")
    labels = ", ".join(Build(name).target_label for name in targets)
    print(f"{checked - failed} of {checked} gave the interpreter's bits on {labels}")
    return FAILURE if failed else 0


def _instances(kernels: Kernels, file: str, names: list[str]) -> Iterator[Export | Skipped]:
    from qcc.jit.folder.exports import Export, usual_instances

    program = kernels.program
    for name in op_names(program, file, names):
        if export := program.exports.get(name):
            yield Export(
                name, kernels.instance(export.op_name, dict(export.statics)), frozenset(export.bound)
            )
        else:
            yield from usual_instances(kernels, program.ops[name], {})
