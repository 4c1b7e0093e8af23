"""What the commands that compile a file have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qcc.cli import UsageError

if TYPE_CHECKING:
    from qcc.codegen.targets import Target
    from qcc.jit.kernels import Kernels


def load_kernels(path: str) -> Kernels:
    """A file's program, whatever this CPU can run."""
    from qcc.frontend import parse_file
    from qcc.jit.kernels import Kernels
    from qcc.jit.locks import compiler_lock

    with compiler_lock():
        kernels = Kernels(parse_file(path), None, None)
    kernels.check_program()
    return kernels


def target_named(name: str) -> Target:
    from qcc.codegen.targets import TARGETS

    if name not in TARGETS:
        raise UsageError(f"there is no target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
