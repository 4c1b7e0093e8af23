"""A program's ops by name, and the functions that make such a module."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qcc.ir.errors import ArgumentError
from qcc.jit import native
from qcc.jit.kernels import Kernels
from qcc.jit.locks import compiler_lock
from qcc.jit.operator import Operator
from qcc.jit.signature import Signature, suggestion
from qcc.jit.targets import check_target, offered_targets, target_in_environment

if TYPE_CHECKING:
    from qcc.frontend import Program

MAX_THREADS = 4096


class Module:
    """A program's ops and exports, as attributes or as `module["name"]`."""

    # Every plain name is left to the ops.
    def __init__(self, kernels: Kernels, target: str | None = None, threads: int | None = None) -> None:
        """`target` and `threads` are those that the caller named. A pickle leaves the rest to its reader."""
        self.__kernels__ = kernels
        self.__choices__ = target, threads
        self.__operators__: dict[str, Operator] = {}

    def __getitem__(self, name: str) -> Operator:
        if name not in self.__operators__:
            with compiler_lock():
                operator = Operator(self, self.__kernels__, _signature(self.__kernels__.program, name))
            self.__operators__.setdefault(name, operator)
        return self.__operators__[name]

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        if name not in self:
            raise AttributeError(f"there is no op {name}{suggestion(name, self)}")
        setattr(self, name, self[name])
        return self[name]

    def __contains__(self, name: str) -> bool:
        with compiler_lock():
            return name in self.__kernels__.program.ops or name in self.__kernels__.program.exports

    def __iter__(self) -> Iterator[str]:
        with compiler_lock():
            return iter(dict.fromkeys([*self.__kernels__.program.ops, *self.__kernels__.program.exports]))

    def __dir__(self) -> list[str]:
        return list(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_sources, (dict(self.__kernels__.program.sources), *self.__choices__)

    def __repr__(self) -> str:
        return f"<qcc module {next(iter(self.__kernels__.program.sources))}: {', '.join(self)}>"


def _signature(program: Program, name: str) -> Signature:
    if export := program.exports.get(name):
        return Signature(name, program.ops[export.op_name], dict(export.statics))
    return Signature(name, program.ops[name], {})


def _from_sources(sources: Mapping[str, str], target: str | None, threads: int | None) -> Module:
    with compiler_lock():
        from qcc.frontend import parse

        path, text = next(iter(sources.items()))
        program = parse(text, path, sources)
    return make_module(program, target, threads)


def make_module(program: Program, target: str | None = None, threads: int | None = None) -> Module:
    """Checks a program, and makes its module with the environment's defaults."""
    kernels = Kernels(program, _target_name(target), _thread_count(threads))
    kernels.check_program()
    return Module(kernels, target, threads)


def _target_name(target: str | None) -> str | None:
    if target is None:
        target = target_in_environment()
    if target is not None:
        check_target(target)
    return target


def _thread_count(threads: object) -> int | None:
    name = "threads"
    if threads is None:
        name, text = "QCC_NUM_THREADS", os.environ.get("QCC_NUM_THREADS", "").strip()
        if not text:
            return None
        threads = int(text) if text.isdecimal() and len(text) < 20 else text
    if (
        isinstance(threads, bool)
        or not isinstance(threads, numbers.Integral)
        or not 0 < int(threads) <= MAX_THREADS
    ):
        raise ArgumentError(f"{name} must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)


def load(path: str | os.PathLike[str], *, target: str | None = None, threads: int | None = None) -> Module:
    """Loads the ops of a `.q` file, or of a folder from `qcc compile`.

    `target` is one of `qcc.targets()`; `threads` is the most that a call uses.
    """
    if os.path.isdir(os.fsdecode(path)):
        from qcc.jit.folder.opening import Folder, FolderKernels

        folder = Folder(Path(os.fsdecode(path)))
        return Module(FolderKernels(folder, _target_name(target), _thread_count(threads)), target, threads)
    native.build_in_background()
    with compiler_lock():
        from qcc.frontend import parse_file

        program = parse_file(os.fsdecode(path))
    return make_module(program, target, threads)


def compile(text: str, *, target: str | None = None, threads: int | None = None) -> Module:
    """Loads the ops of a program's text. `target` and `threads` are as for `load`."""
    if not isinstance(text, str):
        raise ArgumentError(f"compile takes a program's text, not {type(text).__name__}; load takes a path")
    native.build_in_background()
    with compiler_lock():
        from qcc.frontend import parse

        program = parse(text)
    return make_module(program, target, threads)


def targets() -> list[str]:
    """Names the targets that this CPU, its system and the C compiler support, best first."""
    return [target.name for target in offered_targets()]
