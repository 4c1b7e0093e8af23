"""`qcc explain`."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from qcc.cli import UsageError
from qcc.cli.options import load_kernels, target_named

if TYPE_CHECKING:
    from qcc.codegen.targets import Target
    from qcc.ir.tensor import Op
    from qcc.jit.folder.exports import Export
    from qcc.jit.kernels import Kernels
    from qcc.passes.pipeline import Compilation

SUMMARY = "show what the compiler made of an op, and why"
PARTS = ("summary", "schedule", "ir", "c", "assembly")
_USUAL_PARTS = PARTS[:3]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(flag: str, item: str, about: str) -> None:
        parser.add_argument(flag, type=_items, action="extend", default=[], metavar=f"{item},...", help=about)

    parser.add_argument("file", metavar="FILE", help="a .q file")
    parser.add_argument("op", metavar="OP", nargs="?", help="an op or an export (default: all of the file's)")
    parser.add_argument("--target", help="any target (default: QCC_TARGET, or this CPU's best)")
    add_list("--set", "NAME=VALUE", "compile-time parameters; an open type is otherwise f32, f16 or bf16")
    add_list("--bind", "NAME", "parameters that are bound")
    add_list("--omit", "NAME", "tensors that are left to their defaults")
    add_list("--show", "PART", f"any of {', '.join(PARTS)} (default: {','.join(_USUAL_PARTS)})")


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def run(arguments: argparse.Namespace) -> int:
    from qcc.ir.machine import Specialization
    from qcc.jit.folder.exports import Export, spell
    from qcc.jit.locks import compiler_lock
    from qcc.jit.targets import choose_target
    from qcc.passes.pipeline import compile_op

    for part in set(arguments.show) - set(PARTS):
        raise UsageError(f"there is no part {part!r} to show; the parts are {', '.join(PARTS)}")
    statics = dict(map(_assignment, arguments.set))
    target_name = arguments.target or os.environ.get("QCC_TARGET", "").strip()
    target = target_named(target_name) if target_name else choose_target(None)
    kernels = load_kernels(arguments.file)
    for position, name in enumerate(_names(kernels, arguments)):
        print(end="\n" * bool(position))
        export = _choose(kernels, name, statics, is_named=arguments.op is not None)
        if not isinstance(export, Export):
            print(f"# {name} is skipped: {export}")
            continue
        op, bound = kernels.op(export.instance), export.bound | set(arguments.bind)
        omitted = frozenset(arguments.omit)
        _check_names(op, frozenset(arguments.bind), omitted)
        with compiler_lock():
            compilation = compile_op(op, target.machine, Specialization((), omitted, bound - omitted))
            title = f"{spell(kernels, export.instance, bound)} on {target.name}"
            print("\n\n".join(_report(title, op, compilation, target, arguments.show or _USUAL_PARTS)))
    return 0


def _assignment(text: str) -> tuple[str, int | str]:
    found = re.fullmatch(r"(\w+)\s*=\s*(?:(-?[0-9]{1,20})|(-?0[xX][0-9a-fA-F]{1,16})|([A-Za-z_]\w*))", text)
    if not found:
        raise UsageError(f"--set takes NAME=VALUE, where the value is an integer or a name, not {text!r}")
    return found[1], found[4] or (int(found[2]) if found[2] else int(found[3], 16))


def _names(kernels: Kernels, arguments: argparse.Namespace) -> list[str]:
    from qcc.ir.errors import CompileError
    from qcc.jit.signature import suggestion

    program = kernels.program
    own = list(dict.fromkeys([*program.own_ops, *program.exports]))
    if arguments.op is not None:
        if arguments.op not in program.ops and arguments.op not in program.exports:
            hint = suggestion(arguments.op, [*own, *program.ops]) or f"; it has {', '.join(own) or 'none'}"
            raise UsageError(f"{arguments.file} has no op {arguments.op}{hint}")
        return [arguments.op]
    if not own:
        raise CompileError(f"{arguments.file}: error: there is no op to explain")
    if len(own) > 1 and (arguments.set or arguments.bind or arguments.omit):
        raise UsageError(f"--set, --bind and --omit are for one op; name one of {', '.join(own)}")
    return own


def _choose(kernels: Kernels, name: str, statics: Mapping[str, int | str], is_named: bool) -> Export | str:
    """The instance to explain, or why there is none."""
    from qcc.jit.folder.exports import Export, usual_instances

    export = kernels.program.exports.get(name)
    declaration = kernels.program.ops[export.op_name if export else name]
    declared = [static.name for static in declaration.statics]
    for unknown in statics.keys() - set(declared):
        raise UsageError(
            f"{name} has no compile-time parameter {unknown}; it has {', '.join(declared) or 'none'}"
        )
    given = {**(dict(export.statics) if export else {}), **statics}
    reasons = []
    for found in usual_instances(kernels, declaration, given):
        if isinstance(found, Export):
            return found._replace(bound=frozenset(export.bound if export else ()))
        reasons.append(found.reason)
    open_names = [s.name for s in declaration.statics if s.default is None and s.name not in given]
    advice = f"choose {' and '.join(open_names)} with --set"
    if is_named:
        raise UsageError(f"{advice}; the usual choices for {name} fail:\n{reasons[0]}")
    return advice


def _check_names(op: Op, bound: frozenset[str], omitted: frozenset[str]) -> None:
    inputs = [tensor.name for tensor in op.params if not tensor.is_output]
    optional = [tensor.name for tensor in op.params if tensor.rank and tensor.default is not None]
    for verb, names, allowed in (("bind", bound, inputs), ("omit", omitted, optional)):
        for name in sorted(names - set(allowed)):
            raise UsageError(f"cannot {verb} {name}; {op.name} can {verb} {', '.join(allowed) or 'nothing'}")


def _report(
    title: str, op: Op, compilation: Compilation, target: Target, parts: Sequence[str]
) -> Iterator[str]:
    """C or assembly that is asked for alone has no headings, so that it can go to a file."""
    has_headings = not (len(set(parts)) == 1 and parts[0] in ("c", "assembly"))
    if has_headings:
        yield f"# {title}"
    for part in filter(parts.__contains__, PARTS):
        for heading, text in _sections(part, op, compilation, target):
            yield (f"## {heading}\n\n" if has_headings and heading else "") + text.rstrip("\n")


def _sections(part: str, op: Op, compilation: Compilation, target: Target) -> Iterator[tuple[str, str]]:
    from qcc.codegen.source import print_source
    from qcc.jit.toolchain import find_compiler

    if part == "summary":
        yield "", compilation.schedule.summary()
    elif part == "schedule":
        yield "Schedule", str(compilation.schedule)
    elif part == "ir":
        yield from _rewrites(op, compilation)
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
