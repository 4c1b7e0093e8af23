"""From ops to one library, with no cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from qcc.codegen.targets import Target
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Op
from qcc.jit.entry import Entry, EntryFacts
from qcc.jit.library import Library
from qcc.jit.locks import compiler_lock
from qcc.jit.system import SYSTEM
from qcc.jit.toolchain import find_compiler

if TYPE_CHECKING:
    from qcc.ir.loops import Kernel
    from qcc.ir.nest import Program

_MOST_COMPILERS = 8
# Work that is due anyway. It is done while the C compiler runs, if that has to.
Meanwhile = Callable[[], object] | None


class Job(NamedTuple):
    op: Op
    specialization: Specialization = Specialization()
    disabled: frozenset[str] = frozenset()
    with_run: bool = True  # without it the kernel has only its `prepare`


class Built(NamedTuple):
    image: bytes
    facts: list[EntryFacts]

    def load(self) -> list[Entry]:
        """Loads the library, which stays loaded while one of the entries lives."""
        library = Library(self.image, is_transient=True)
        return [Entry(library, facts) for facts in self.facts]


def plan(job: Job, target: Target) -> Program:
    """Runs the passes as far as the scalar loop nest."""
    with compiler_lock():
        from qcc.passes.pipeline import plan_op

        return plan_op(job.op, target.machine, job.specialization, job.disabled, job.with_run).program


def lower(
    program: Program, target: Target, on_function: Callable[[Kernel], object] = lambda _: None
) -> Kernel:
    with compiler_lock():
        from qcc.passes.vector.statements import vectorize

        return vectorize(program, target.machine, on_function)[0]


def describe(symbol: str, program: Program) -> EntryFacts:
    with compiler_lock():
        from qcc.jit.digest import prepare_digest

        digest = None if program.prepare is None else prepare_digest(program)
    return EntryFacts(symbol, program.failures, program.kept_slots, digest)


def build(jobs: Sequence[Job], target: Target, meanwhile: Meanwhile = None) -> Built:
    """Builds one library, on as many cores as its size is worth. Some compilers start during the passes."""
    compiler = find_compiler()  # if there is none, the passes are in vain
    by_symbol = {f"qcc_{job.op.name}_{number}": plan(job, target) for number, job in enumerate(jobs)}
    with compiler.workshop(target.flags) as workshop:
        with compiler_lock():
            from qcc.codegen.units import Units

            def start_early(part: Kernel) -> None:
                for source in units.add_functions(part):
                    workshop.start_object(source)

            units = Units(by_symbol, target, _cores())
            kernels = {symbol: lower(own, target, start_early) for symbol, own in by_symbol.items()}
            sources = units.finish(kernels)
        workshop.start(sources)
        facts = [describe(symbol, program) for symbol, program in by_symbol.items()]
        if meanwhile:
            meanwhile()
        return Built(workshop.library(), facts)


def _cores() -> int:
    """Counts the CPUs without the runtime's help, since that may not be built yet."""
    return min(SYSTEM.usable_cpus(), _MOST_COMPILERS)
