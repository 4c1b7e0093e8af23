"""The passes, in order: from an op to its Schedule, its scalar loop nest, and its vector loops."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from qcc.ir.loops import Kernel
from qcc.ir.machine import Machine, Specialization
from qcc.ir.nest import Program
from qcc.ir.tensor import Op, Statement
from qcc.passes.nest.entries import build_nest
from qcc.passes.nest.peel import peel
from qcc.passes.schedule.describe import Report
from qcc.passes.schedule.plan import Rewrites, Scheduler
from qcc.passes.schedule.record import Schedule
from qcc.passes.tensor.buffer_scatters import buffer_scatters
from qcc.passes.tensor.canonical_nans import canonical_nans
from qcc.passes.tensor.check_bounds import check_bounds
from qcc.passes.tensor.check_sums import find_overflow_checks
from qcc.passes.tensor.hoist import hoist_factors, hoist_gathers, hoist_reductions, hoist_scales
from qcc.passes.tensor.inline import inline_stages, simplify
from qcc.passes.tensor.materialize import transpose_for_scatters, transpose_lookups
from qcc.passes.tensor.order_checks import order_allocations
from qcc.passes.tensor.ranks import lower_ranks
from qcc.passes.tensor.specialize import apply_defaults, prefer_bound_dims
from qcc.passes.tensor.split import split_axes
from qcc.passes.tensor.unroll import unroll_reductions
from qcc.passes.tensor.unroll_loops import unroll_loops
from qcc.passes.vector.statements import vectorize

# Passes and decisions that can be turned off to find a fault. Without "grain", even tiny phases get threads,
# and a few rows make an outer tile.
OPTIONAL = (
    *("inline", "simplify", "hoist", "split", "unroll", "materialize"),
    *("tile", "instructions", "layouts", "fuse", "outer-tiles", "chains", "loop-tiles", "sort-rows"),
    *("threads", "grain", "vectorize", "peel", "strip-mine", "unroll-and-jam", "reciprocal", "prefetch"),
    *("pipeline", "narrow", "fuse-loops", "pipeline-rows", "interleave", "nontemporal", "transpose"),
    *("one-row", "tile-registers"),
)
_PLAIN_CALL = Specialization()
_SLOW_ACCESSES = {
    "gather": "some vectors are gathered; give the last axis on the left to the last axis of what is read",
    "write by lanes": "some vectors are stored an element at a time; end the left side with a plain index",
}
_Pass = tuple[str, Callable[..., Op]]
_BEFORE_TILING: tuple[_Pass, ...] = (
    ("inline", inline_stages),
    ("simplify", simplify),
    ("buffer scatters", buffer_scatters),
    ("ranks", lower_ranks),
    ("hoist", hoist_reductions),
)
# These leave the stages that were tiled as they are.
_AFTER_TILING: tuple[_Pass, ...] = (
    ("inline", partial(inline_stages, is_buffered=True)),
    ("unroll", unroll_reductions),
    ("simplify", simplify),
    ("materialize", transpose_lookups),
    ("materialize", transpose_for_scatters),
    ("hoist", hoist_factors),
    ("hoist", hoist_gathers),
    ("hoist", hoist_scales),
    ("split", split_axes),
)


@dataclass(frozen=True)
class Plan:
    """An op, taken as far as its scalar loop nest."""

    rewrites: Rewrites
    schedule: Schedule
    nests: list[tuple[str, Program]]  # after each pass

    @property
    def program(self) -> Program:
        return self.nests[-1][1]


@dataclass(frozen=True)
class Compilation(Plan):
    kernel: Kernel
    accesses: tuple[set[str], set[str]]  # the kinds that instruction selection found, in `prepare` and `run`

    def features(self) -> set[str]:
        """Return the names of the fast paths and the fallbacks that the kernel has."""
        return Report(self.schedule).features.union(*self.accesses)

    def explain(self, is_detailed: bool = True) -> str:
        slow = [f"slow: {text}" for name, text in _SLOW_ACCESSES.items() if name in self.accesses[1]]
        return "\n".join([*Report(self.schedule, is_detailed).lines, *slow])


def compile_op(
    op: Op,
    machine: Machine,
    specialization: Specialization = _PLAIN_CALL,
    disabled: frozenset[str] = frozenset(),
) -> Compilation:
    plan = plan_op(op, machine, specialization, disabled)
    return Compilation(plan.rewrites, plan.schedule, plan.nests, *vectorize(plan.program, machine))


def plan_op(
    op: Op, machine: Machine, specialization: Specialization, disabled: frozenset[str], with_run: bool = True
) -> Plan:
    """Take `op` as far as its scalar nest. Without `with_run` it has only `prepare`, which serves `bind`."""

    def rewritten(op: Op, *passes: _Pass, **options: object) -> Rewrites:
        return [(name, op := rewrite(op, **options)) for name, rewrite in passes if name not in disabled]

    def before_tiling(op: Op) -> Op:
        return in_loops(rewritten(op, *_BEFORE_TILING)[-1][1])

    def in_loops(op: Op) -> Op:
        return op.map_rounds(before_tiling)

    def after_tiling(op: Op, pinned: Collection[Statement]) -> Rewrites:
        return [("tile", op), *rewritten(op, *_AFTER_TILING, pinned=pinned)]

    first = rewritten(
        replace(op, sums_wrap=True),
        ("unroll", unroll_loops),
        ("check bounds", check_bounds),  # early, since a tensor that is left out still has its shape
        ("defaults", partial(apply_defaults, omitted=specialization.omitted)),
        ("canonical NaNs", canonical_nans),
        ("bound sizes", partial(prefer_bound_dims, bound=specialization.bound - specialization.omitted)),
    )
    checks = find_overflow_checks(first[-1][1], before_tiling)
    first += rewritten(first[-1][1], *_BEFORE_TILING, ("the same in loops", in_loops))
    first += rewritten(first[-1][1], ("order allocations", order_allocations))
    scheduler = Scheduler(first[-1][1], machine, specialization, disabled, after_tiling)
    schedule = scheduler.schedule(checks, with_run)
    built = build_nest(schedule)
    return Plan([*first, *scheduler.rewrites], schedule, [("build", built), ("peel", peel(built))])
