"""From ops to one library, with no cache."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from qcc.codegen.targets import Target
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Op
from qcc.jit.entry import Entry, EntryFacts
from qcc.jit.library import Library
from qcc.jit.locks import compiler_lock
from qcc.jit.toolchain import Compiler, find_compiler

if TYPE_CHECKING:
    from qcc.ir.loops import Kernel


class Job(NamedTuple):
    op: Op
    specialization: Specialization = Specialization()
    disabled: frozenset[str] = frozenset()


class Built(NamedTuple):
    image: bytes
    facts: list[EntryFacts]

    def load(self) -> list[Entry]:
        """The library stays loaded while one of these lives."""
        library = Library(self.image, is_transient=True)
        return [Entry(library, facts) for facts in self.facts]


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """The passes make many objects, and each full collection would walk all of the host's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def lower(job: Job, target: Target) -> Kernel:
    with compiler_lock(), _no_collection():
        from qcc.passes.pipeline import compile_op

        return compile_op(job.op, target.machine, job.specialization, job.disabled).kernel


def describe(symbol: str, kernel: Kernel) -> EntryFacts:
    with compiler_lock():
        from qcc.jit.digest import prepare_digest

        digest = None if kernel.prepare is None else prepare_digest(kernel)
    return EntryFacts(symbol, kernel.failures, kernel.kept_slots, digest)


def by_symbol(kernels: Sequence[Kernel]) -> dict[str, Kernel]:
    return {f"qcc_{kernel.op.name}_{number}": kernel for number, kernel in enumerate(kernels)}


def build_kernels(
    kernels: Mapping[str, Kernel], target: Target, flags: Sequence[str] = (), compiler: Compiler | None = None
) -> Built:
    """One library of `kernels`, by their symbols. `flags` come after the target's."""
    with compiler_lock(), _no_collection():
        from qcc.codegen.source import print_source

        source = print_source(kernels, target)
    image = (compiler or find_compiler()).build_library(source, (*target.flags, *flags))
    return Built(image, [describe(symbol, kernel) for symbol, kernel in kernels.items()])


def build(
    jobs: Sequence[Job], target: Target, flags: Sequence[str] = (), compiler: Compiler | None = None
) -> Built:
    compiler = compiler or find_compiler()
    return build_kernels(by_symbol([lower(job, target) for job in jobs]), target, flags, compiler)
