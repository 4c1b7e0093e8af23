"""The passes, in order: from an op to its Schedule, its scalar loop nest, and its vector loops."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from qcc.ir.loops import Kernel
from qcc.ir.machine import Machine, Specialization
from qcc.ir.nest import Program
from qcc.ir.tensor import Op, Statement
from qcc.passes.nest.entries import build_nest
from qcc.passes.nest.peel import peel
from qcc.passes.schedule.describe import describe, features_of
from qcc.passes.schedule.plan import Scheduler
from qcc.passes.schedule.record import Schedule
from qcc.passes.tensor.buffer_scatters import buffer_scatters
from qcc.passes.tensor.canonical_nans import canonical_nans
from qcc.passes.tensor.check_bounds import check_bounds
from qcc.passes.tensor.check_sums import find_overflow_checks
from qcc.passes.tensor.hoist import hoist_factors, hoist_reductions, hoist_scales
from qcc.passes.tensor.inline import inline_stages
from qcc.passes.tensor.order_checks import order_allocations
from qcc.passes.tensor.simplify import simplify
from qcc.passes.tensor.specialize import apply_defaults, prefer_bound_dims
from qcc.passes.tensor.split import split_axes
from qcc.passes.vector.statements import vectorize

# Passes and decisions that can be turned off to find a fault. Without "grain", even tiny phases get threads,
# and a few rows make an outer tile.
OPTIONAL = (
    *("inline", "simplify", "hoist", "split"),
    *("tile", "instructions", "layouts", "fuse", "outer-tiles", "chains"),
    *("threads", "grain", "vectorize", "peel", "strip-mine", "unroll-and-jam", "reciprocal", "prefetch"),
    *("pipeline", "narrow", "fuse-loops", "pipeline-rows", "interleave", "nontemporal"),
)
_PLAIN_CALL = Specialization()
_SLOW_ACCESSES = {
    "gather": "some vectors are gathered, since their elements are not neighbours in memory",
    "write by lanes": "some vectors are stored an element at a time",
}


@dataclass(frozen=True)
class Plan:
    rewrites: list[tuple[str, Op]]  # the op after each pass
    schedule: Schedule


@dataclass(frozen=True)
class Compilation(Plan):
    nests: list[tuple[str, Program]]  # the scalar loop nest after each pass
    kernel: Kernel
    # The kinds of memory access that instruction selection found, in `prepare` and in `run`.
    accesses: tuple[frozenset[str], frozenset[str]]

    def features(self) -> set[str]:
        """Return the names of the fast paths and the fallbacks that the kernel has."""
        return features_of(self.schedule).union(*self.accesses)

    def explain(self, is_detailed: bool = True) -> str:
        slow = [f"slow: {text}" for name, text in _SLOW_ACCESSES.items() if name in self.accesses[1]]
        return "\n".join([*describe(self.schedule, is_detailed), *slow])


def compile_op(
    op: Op,
    machine: Machine,
    specialization: Specialization = _PLAIN_CALL,
    disabled: frozenset[str] = frozenset(),
    with_run: bool = True,
) -> Compilation:
    """Compile `op`. Without `with_run` the kernel's `run` does nothing, which is enough for `bind`."""
    plan = plan_op(op, machine, specialization, disabled, with_run)
    nests = [("build", build_nest(plan.schedule))]
    nests.append(("peel", peel(nests[-1][1])))
    kernel, *accesses = vectorize(nests[-1][1], machine)
    return Compilation(plan.rewrites, plan.schedule, nests, kernel, (accesses[0], accesses[1]))


def plan_op(
    op: Op,
    machine: Machine,
    specialization: Specialization = _PLAIN_CALL,
    disabled: frozenset[str] = frozenset(),
    with_run: bool = True,
) -> Plan:
    """Run the tensor passes, and make the Schedule."""
    rewrites: list[tuple[str, Op]] = []

    def run(op: Op, *passes: tuple[str, Callable[[Op], Op]], log: list[tuple[str, Op]] = rewrites) -> Op:
        for name, rewrite in passes:
            if name not in disabled:
                log.append((name, op := rewrite(op)))
        return op

    def after_tiling(op: Op, pinned: Collection[Statement], log: list[tuple[str, Op]]) -> Op:
        return run(
            op,
            ("tile", lambda op: op),
            ("inline", partial(inline_stages, pinned=pinned, is_buffered=True)),
            ("simplify", partial(simplify, pinned=pinned)),
            ("hoist", partial(hoist_factors, pinned=pinned)),
            ("hoist", partial(hoist_scales, pinned=pinned)),
            ("split", partial(split_axes, pinned=pinned)),
            log=log,
        )

    op = run(
        replace(op, sums_wrap=True),
        ("check bounds", check_bounds),  # first, since a tensor that is left out still has its shape
        ("defaults", partial(apply_defaults, omitted=specialization.omitted)),
        ("canonical NaNs", canonical_nans),
        ("bound sizes", partial(prefer_bound_dims, bound=specialization.bound - specialization.omitted)),
    )
    before_tiling = (
        ("inline", inline_stages),
        ("simplify", simplify),
        ("buffer scatters", buffer_scatters),
        ("hoist", hoist_reductions),
    )
    checks = [check._replace(op=run(check.op, *before_tiling, log=[])) for check in find_overflow_checks(op)]
    op = run(op, *before_tiling, ("order allocations", order_allocations))
    finishes = partial(after_tiling, log=rewrites), lambda op, pinned: after_tiling(op, pinned, [])
    return Plan(
        rewrites, Scheduler(op, machine, specialization, disabled, *finishes).schedule(checks, with_run)
    )
