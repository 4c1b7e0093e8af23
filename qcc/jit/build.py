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
    from qcc.passes.schedule import Schedule

_MOST_COMPILERS = 8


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


def lower_for_bind(job: Job, target: Target) -> Kernel:
    """With an empty `run`."""
    with compiler_lock():
        from qcc.passes.lower import lower_prepare

        return lower_prepare(_schedule(job, target)).kernel


def describe(symbol: str, kernel: Kernel) -> EntryFacts:
    with compiler_lock():
        from qcc.jit.digest import prepare_digest

        digest = None if kernel.prepare is None else prepare_digest(kernel)
    return EntryFacts(symbol, kernel.failures, kernel.kept_slots, digest)


def build(
    jobs: Sequence[Job], target: Target, meanwhile: Callable[[], object] | None = None, has_run: bool = True
) -> Built:
    """C is handed to spare cores as soon as it is printed. `meanwhile` is called while they compile."""
    cores = _cores()
    with find_compiler().workshop(target.flags) as workshop:
        with compiler_lock():
            from qcc.codegen.units import Units
            from qcc.passes.lower import lower_prepare, lower_run

            symbols = [f"qcc_{job.op.name}_{number}" for number, job in enumerate(jobs)]
            units, kernels = Units(symbols, target), []
            for symbol, job in zip(symbols, jobs, strict=True):
                schedule, printer = _schedule(job, target), units.printer(symbol)
                kernel = lower_prepare(schedule).kernel
                units.add(printer.prepare(kernel))
                if has_run:
                    if units.worth and workshop.busy < cores - 1:
                        workshop.start(*units.take(1))
                    kernel = lower_run(schedule, kernel).kernel
                units.add(printer.run(kernel))
                kernels.append(kernel)
            workshop.start_last(units.take(cores))
            facts = list(map(describe, symbols, kernels))
            if meanwhile:
                meanwhile()
        return Built(workshop.library(), facts)


def _schedule(job: Job, target: Target) -> Schedule:
    from qcc.passes.pipeline import plan_op

    return plan_op(job.op, target.machine, job.specialization, job.disabled).schedule


def _cores() -> int:
    """Not the runtime's count, since that may still be being built."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_COMPILERS)
