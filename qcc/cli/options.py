"""What several commands have in common: kinds of option, and the files, ops and targets that they name."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from qcc.cli import UsageError

if TYPE_CHECKING:
    from qcc.codegen.targets import Target
    from qcc.frontend import Program
    from qcc.jit.kernels import Kernels


def at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isascii() and text.isdecimal() and len(text) <= 15 and int(text) >= lowest):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to 10^15")
        return int(text)

    return whole_number


def add_list(parser: argparse.ArgumentParser, flag: str, item: str, about: str) -> None:
    parser.add_argument(flag, type=_items, action="extend", default=[], metavar=f"{item},...", help=about)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def plot_path(text: str) -> Path:
    """Checks that a chart can be written there, before the work that it shows."""
    path = Path(text)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot takes a file that ends in .png, .svg or .pdf, not {text!r}")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}, since there is no folder {path.parent}")
    return path


def load_kernels(path: str) -> Kernels:
    """Reads and checks a file's program, whatever this CPU can run."""
    from qcc.frontend import parse_file
    from qcc.jit.kernels import Kernels
    from qcc.jit.locks import compiler_lock

    with compiler_lock():
        kernels = Kernels(parse_file(path), None, None)
    kernels.check_program()
    return kernels


def op_names(program: Program, file: str, named: Sequence[str]) -> list[str]:
    """Gives the ops and exports that are `named`, or else all of the file's own."""
    from qcc.jit.signature import suggestion

    own = list(dict.fromkeys([*program.own_ops, *program.exports]))
    for name in named:
        if name not in program.ops and name not in program.exports:
            hint = suggestion(name, [*own, *program.ops]) or f"; it has {', '.join(own) or 'none'}"
            raise UsageError(f"{file} has no op {name}{hint}")
    return list(dict.fromkeys(named)) or own


def default_target() -> Target:
    from qcc.jit.targets import choose_target, target_in_environment

    name = target_in_environment()
    return target_named(name) if name else choose_target(None)


def target_named(name: str) -> Target:
    from qcc.codegen.targets import TARGETS

    if name not in TARGETS:
        raise UsageError(f"there is no target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
