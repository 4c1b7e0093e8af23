"""From ops to one library, with no cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from qcc.codegen.targets import Target
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Op
from qcc.jit.entry import Entry, EntryFacts
from qcc.jit.library import Library
from qcc.jit.locks import compiler_lock
from qcc.jit.toolchain import find_compiler

if TYPE_CHECKING:
    from qcc.ir.loops import Kernel

_MOST_COMPILERS = 8
# Work that is due anyway. It is done while the C compiler runs, if that has to.
Meanwhile = Callable[[], object] | None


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


def lower(job: Job, target: Target) -> Kernel:
    with compiler_lock():
        from qcc.passes.pipeline import compile_op

        return compile_op(job.op, target.machine, job.specialization, job.disabled).kernel


def lower_prepare(job: Job, target: Target) -> Kernel:
    """A kernel whose `run` is empty."""
    with compiler_lock():
        from qcc.passes.pipeline import compile_op

        return compile_op(job.op, target.machine, job.specialization, job.disabled, with_run=False).kernel


def describe(symbol: str, kernel: Kernel) -> EntryFacts:
    with compiler_lock():
        from qcc.jit.digest import prepare_digest

        digest = None if kernel.prepare is None else prepare_digest(kernel)
    return EntryFacts(symbol, kernel.failures, kernel.kept_slots, digest)


def build(kernels: Sequence[Kernel], target: Target, meanwhile: Meanwhile = None) -> Built:
    """One library, compiled on as many cores as its size is worth."""
    by_symbol = {f"qcc_{kernel.op.name}_{number}": kernel for number, kernel in enumerate(kernels)}
    with compiler_lock():
        from qcc.codegen.units import print_units

        sources = print_units(by_symbol, target, _cores())
    with find_compiler().workshop(target.flags) as workshop:
        workshop.start(sources)
        facts = [describe(symbol, kernel) for symbol, kernel in by_symbol.items()]
        if meanwhile:
            meanwhile()
        return Built(workshop.library(), facts)


def _cores() -> int:
    """Not the runtime's count, since that may still be being built."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_COMPILERS)
