"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce as fold

from qcc.ir.analysis.conditions import conjunction, disjunction
from qcc.ir.expr import FALSE, TRUE, load
from qcc.ir.facts import Facts
from qcc.ir.loops import Kernel
from qcc.ir.machine import Machine, Specialization
from qcc.ir.tensor import Op, Stage, Tensor
from qcc.ir.traverse import tensors_read
from qcc.ir.types import BOOL
from qcc.passes.access import UnitAxes
from qcc.passes.contraction.tiling import Options, Tiling, tile_contractions
from qcc.passes.fuse import fuse
from qcc.passes.guards import guard_unproven
from qcc.passes.lower import lower
from qcc.passes.schedule import Precheck, Schedule
from qcc.passes.slabs import find_slab_dim
from qcc.passes.tensor.bind import Bound, cut
from qcc.passes.tensor.buffer_scatters import buffer_scatters
from qcc.passes.tensor.canonical_nans import canonical_nans
from qcc.passes.tensor.check_bounds import check_bounds
from qcc.passes.tensor.check_sums import OverflowCheck, find_overflow_checks
from qcc.passes.tensor.hoist import hoist_factors, hoist_reductions, hoist_scales
from qcc.passes.tensor.inline import inline_stages
from qcc.passes.tensor.order_checks import count_sizing, order_allocations
from qcc.passes.tensor.simplify import simplify
from qcc.passes.tensor.specialize import apply_defaults, prefer_bound_dims
from qcc.passes.tensor.split import split_axes

# Passes and decisions that can be turned off to find a fault. Without "grain", even tiny phases get threads,
# and a few rows make a slab.
OPTIONAL = (
    *("inline", "simplify", "hoist", "split"),
    *("tile", "instructions", "layouts", "fuse", "slabs"),
    *("threads", "grain", "vectorise", "peel", "stretches", "bundles"),
    *("reciprocal", "prefetch", "overlap", "joins", "sweeps", "stagger", "abreast"),
)
_PLAIN_CALL = Specialization()


@dataclass(frozen=True)
class Plan:
    rewrites: list[tuple[str, Op]]  # the op after each pass
    schedule: Schedule


@dataclass(frozen=True)
class Compilation(Plan):
    kernel: Kernel


def compile_op(
    op: Op,
    machine: Machine,
    specialization: Specialization = _PLAIN_CALL,
    disabled: frozenset[str] = frozenset(),
) -> Compilation:
    plan = plan_op(op, machine, specialization, disabled)
    kernel, in_prepare, in_run = lower(plan.schedule)
    schedule = replace(plan.schedule, prepare_paths=in_prepare, run_paths=in_run)
    return Compilation(plan.rewrites, schedule, kernel)


def plan_op(
    op: Op,
    machine: Machine,
    specialization: Specialization = _PLAIN_CALL,
    disabled: frozenset[str] = frozenset(),
) -> Plan:
    """Everything but the lowering."""
    rewrites: list[tuple[str, Op]] = []
    bound = specialization.bound - specialization.omitted

    def apply(name: str, rewrite: Callable[[Op], Op]) -> None:
        nonlocal op
        if name not in disabled:
            op = rewrite(op)
            rewrites.append((name, op))

    op = replace(op, sums_wrap=True)
    apply("check bounds", check_bounds)  # first, since a tensor that is left out still has its shape
    apply("defaults", lambda op: apply_defaults(op, specialization.omitted))
    apply("canonical NaNs", canonical_nans)
    apply("bound sizes", lambda op: prefer_bound_dims(op, bound))
    overflow_checks = find_overflow_checks(op)
    apply("inline", inline_stages)
    apply("simplify", simplify)
    apply("buffer scatters", buffer_scatters)
    apply("hoist", hoist_reductions)
    apply("order allocations", order_allocations)

    unit_axes = _unit_axes(op, specialization)
    tiling = Tiling(op, {}, {})
    if "tile" not in disabled:
        wanted = ("instructions" not in disabled, "layouts" not in disabled)
        tiling = tile_contractions(op, Options(machine, _in_run(unit_axes, bound), Bound(op, bound), *wanted))
    apply("tile", lambda _: tiling.op)
    apply("inline", lambda op: inline_stages(op, tiling.contractions, is_buffered=True))
    apply("simplify", lambda op: simplify(op, tiling.contractions))
    apply("hoist", lambda op: hoist_factors(op, tiling.contractions))
    apply("hoist", lambda op: hoist_scales(op, tiling.contractions))
    apply("split", lambda op: split_axes(op, tiling.contractions))

    schedule = _schedule(replace(tiling, op=op), machine, specialization, unit_axes, disabled)
    return Plan(rewrites, fold(_with_overflow_check, overflow_checks, schedule))


def _unit_axes(op: Op, specialization: Specialization) -> UnitAxes:
    axes = dict(specialization.unit_axes)
    return {tensor: axes[tensor.name] for tensor in op.arguments if tensor.name in axes}


def _in_run(unit_axes: UnitAxes, bound: frozenset[str]) -> UnitAxes:
    """`run` reads a dense copy of a bound argument."""
    return {tensor: axis for tensor, axis in unit_axes.items() if tensor.name not in bound}


def _schedule(
    tiling: Tiling,
    machine: Machine,
    specialization: Specialization,
    unit_axes: UnitAxes,
    disabled: frozenset[str],
) -> Schedule:
    op, bound, fuses = tiling.op, specialization.bound - specialization.omitted, "fuse" not in disabled
    prepare, run, kept = cut(op, bound, tiling.contractions)
    is_bound = Bound(op, bound)
    requires = tuple(check for check in op.requires if is_bound(check.condition))
    if prepare:
        # What only `run` checks cannot keep these loads in range.
        facts = Facts(replace(op, requires=requires))
        prepare = [statement.map(lambda value: guard_unproven(value, facts)) for statement in prepare]
    packed = [tensor for tiled in tiling.contractions.values() for tensor in tiled.stage.reads]
    rows = [axis for tiled in tiling.contractions.values() for axis in tiled.roles.rows]
    return Schedule(
        op,
        machine,
        specialization,
        disabled,
        unit_axes,
        requires,
        tuple(fuse(prepare, {}, {*kept, *packed}, unit_axes, fuses)),
        tuple(fuse(run, tiling.contractions, (), _in_run(unit_axes, bound), fuses, count_sizing(run))),
        kept,
        tiling.refusals,
        None if "slabs" in disabled else find_slab_dim(op, run, rows, bound),
    )


def _with_overflow_check(schedule: Schedule, check: OverflowCheck) -> Schedule:
    """Add `check`. If `bind` can tell that it never runs, `bind` keeps nothing for it."""
    op = hoist_reductions(buffer_scatters(simplify(inline_stages(check.op))))
    bound = schedule.specialization.bound - schedule.specialization.omitted
    is_bound, prepare, kept = Bound(op, bound), schedule.prepare, schedule.kept
    conditions = [condition for condition in check.conditions if not is_bound(condition)]
    needed = TRUE
    if known := [condition for condition in check.conditions if is_bound(condition)]:
        flag = Tensor("may_overflow", BOOL, ())
        prepare += tuple(fuse([Stage(flag, (), (), conjunction(known))], {}, [flag], {}))
        kept, needed = (*kept, flag), load(flag)
        conditions.insert(0, needed)
    read = [*tensors_read(*conditions), *(tensor for statement in op.body for tensor in statement.reads)]
    copies = dict(schedule.kept_if)
    for tensor in op.params:
        if tensor in read and tensor.name in bound and tensor not in kept:
            copies[tensor] = disjunction([copies.get(tensor, FALSE), needed])
    phases = fuse(op.body, {}, (), _in_run(schedule.unit_axes, bound))
    prechecks = (*schedule.prechecks, Precheck(tuple(conditions), op, tuple(phases)))
    return replace(schedule, prepare=prepare, kept=kept, kept_if=copies, prechecks=prechecks)
