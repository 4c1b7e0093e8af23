"""Choosing instances of a file's ops on the command line."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import qcc
from qcc.cli import UsageError
from qcc.cli.options import add_list, op_names

if TYPE_CHECKING:
    from qcc.ir.tensor import Op
    from qcc.jit.folder.exports import Export, Skipped
    from qcc.jit.kernels import Kernels, Request


class Choice(NamedTuple):
    title: str
    request: Request


def add_choice_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .q file")
    parser.add_argument("op", metavar="OP", nargs="?", help="an op or an export (default: all of the file's)")
    about = "compile-time parameters; an open type is otherwise f32, f16 or bf16"
    add_list(parser, "--set", "NAME=VALUE", about)
    add_list(parser, "--bind", "NAME", "parameters that are bound")
    add_list(parser, "--omit", "NAME", "tensors that are left to their defaults")


def choose(kernels: Kernels, arguments: argparse.Namespace) -> Iterator[Choice | Skipped]:
    from qcc.ir.machine import Specialization
    from qcc.jit.folder.exports import Export, Skipped, spell
    from qcc.jit.kernels import Request

    statics, omitted = dict(map(_assignment, arguments.set)), frozenset(arguments.omit)
    for name in _names(kernels, arguments):
        try:
            export = _choose(kernels, name, statics, is_named=arguments.op is not None)
        except qcc.ArgumentError as error:
            raise UsageError(f"--set: {error}") from None
        if not isinstance(export, Export):
            yield Skipped(name, export)
            continue
        _check_names(kernels.op(export.instance), frozenset(arguments.bind), omitted)
        bound = export.bound | set(arguments.bind)
        request = Request(export.instance, Specialization((), omitted, bound - omitted))
        yield Choice(spell(kernels, export.instance, bound), request)


def _assignment(text: str) -> tuple[str, int | str]:
    found = re.fullmatch(r"(\w+)\s*=\s*(?:(-?[0-9]{1,20})|(-?0[xX][0-9a-fA-F]{1,16})|([A-Za-z_]\w*))", text)
    if not found:
        raise UsageError(f"--set takes NAME=VALUE, where the value is an integer or a name, not {text!r}")
    return found[1], found[4] or (int(found[2]) if found[2] else int(found[3], 16))


def _names(kernels: Kernels, arguments: argparse.Namespace) -> list[str]:
    own = op_names(kernels.program, arguments.file, [] if arguments.op is None else [arguments.op])
    if not own:
        raise qcc.CompileError(f"{arguments.file}: error: there is no op to {arguments.command}")
    if len(own) > 1 and (arguments.set or arguments.bind or arguments.omit):
        raise UsageError(f"--set, --bind and --omit are for one op; name one of {', '.join(own)}")
    return own


def _choose(kernels: Kernels, name: str, statics: Mapping[str, int | str], is_named: bool) -> Export | str:
    """Gives the instance to explain, or why there is none."""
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
