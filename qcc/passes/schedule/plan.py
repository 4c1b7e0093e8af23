"""Make an op's Schedule: tile its contractions, cut off what `bind` can do, and fuse and plan the rest."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from qcc.ir.analysis.conditions import conjunction, disjunction
from qcc.ir.expr import FALSE, TRUE, Expr, cdiv, index, load
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine, Specialization
from qcc.ir.nest import alias, element_of
from qcc.ir.tensor import Check, Loop, Op, Stage, Statement, Tensor
from qcc.ir.traverse import loads, tensors_read
from qcc.ir.types import BOOL, I8, U8
from qcc.passes.access import actual_shape, bounds_read, can_fail
from qcc.passes.guards import guard_unproven
from qcc.passes.schedule.chains import Chain, find_chains, tiled_chain, whole_chain
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.fuse import Fusion, Kept, fuse
from qcc.passes.schedule.gemm.layout import MOST_GROWTH
from qcc.passes.schedule.gemm.loops import plan_gemm
from qcc.passes.schedule.gemm.packs import plan_prepacks
from qcc.passes.schedule.gemm.plain import find_plain_case
from qcc.passes.schedule.gemm.record import Contraction
from qcc.passes.schedule.gemm.sparse_residual import IS_SPARSE, plan_sparsify
from qcc.passes.schedule.gemm.tiling import tile_contractions
from qcc.passes.schedule.groups import plan_group
from qcc.passes.schedule.loops import plan_loop
from qcc.passes.schedule.outer_tiles import find_outer_dim, outer_tiles, with_products
from qcc.passes.schedule.record import Body, Choice, Group, Phase, Schedule
from qcc.passes.schedule.reductions import plan_reductions
from qcc.passes.tensor.check_sums import OverflowCheck
from qcc.passes.tensor.order_checks import count_sizing
from qcc.passes.tensor.specialize import Bound, hoist_bound_checks

Rewrites = list[tuple[str, Op]]  # the op after each pass
Finish = Callable[[Op, Collection[Statement]], Rewrites]
_Wanted = dict[Tensor, Expr]
MAY_OVERFLOW = "an integer sum has enough large terms to overflow"
IS_TILED = "there are rows enough for tiles, and B is small"
_CHECKS_ITSELF = "it computes a subscript that must be checked, or a size; clamp the one and fix the other"
_UNKNOWN_SIZE = "no bound argument gives a size that it needs; for `K` and `K // 4`, write `4 * J` and `J`"
_CODE_BOOK = "their table is an argument; for speed in place of memory, decode them first and bind the result"
_WIDE = "they are stored scaled; take the scale out: dot[b](scale[b], dot[k in block(b, 32)](q[k], code[k]))"


class Scheduler:
    """Schedules one op. `finish` runs the passes that follow tiling, on all but the given statements."""

    def __init__(
        self, op: Op, machine: Machine, specialization: Specialization, off: frozenset[str], finish: Finish
    ) -> None:
        self.specialization, self._finish = specialization, finish
        self._in_rounds: list[Statement] = []
        self.bound, named = specialization.bound - specialization.omitted, dict(specialization.unit_axes)
        self.unit_axes = {tensor: named[tensor.name] for tensor in op.arguments if tensor.name in named}
        # `run` reads a dense copy of a bound argument.
        in_run = {tensor: axis for tensor, axis in self.unit_axes.items() if tensor.name not in self.bound}
        context = Context(machine, Facts(op), in_run, off, Bound(op, self.bound), {})
        if (searched := with_products(context, op)) is not op:
            context = replace(context, facts=Facts(op := searched), is_bound=Bound(searched, self.bound))
        op, self.chains = find_chains(context, op) if context.allows("tile", "chains") else (op, [])
        chained = [stage for chain in self.chains for stage in chain.stages]
        self.refusals: list[str] = []
        op, self.contractions = tile_contractions(context, op, chained, self.refusals)
        products = (product for tiled in self.contractions.values() for product in tiled.products)
        operands = [operand.stored for product in products for operand in product.row_operands]
        unbound = {*operands, *(stage.target for stage in (*chained, *self.contractions))}
        self.rewrites = finish(op, {*chained, *self.contractions})
        self.op = self.rewrites[-1][1]
        if self.bound and context.allows("hoist"):
            self.op = hoist_bound_checks(self.op, Bound(self.op, self.bound, unbound))
        self.context = replace(context, facts=Facts(self.op), contractions=self.contractions)
        self.is_bound = Bound(self.op, self.bound, unbound)
        self.requires = tuple(check for check in op.requires if self.is_bound(check.condition))

    def schedule(self, checks: list[OverflowCheck], with_run: bool) -> Schedule:
        op, tiles = self.op, self.contractions.values()
        run = [statement for statement in op.body if not self.is_bound.holds(statement)]
        context = self._with_loops(replace(self.context, is_bound=self.is_bound), op)
        read = [param for param in op.params if not param.rank]
        for statement in (*run, *self._in_rounds):
            own = bounds_read(statement) if isinstance(statement, Loop) else statement.reads
            read += self.contractions[statement].reads if statement in self.contractions else own
        kept = [t for t in _with_lengths(read) if t in self.is_bound.tensors or self._is_bound_argument(t)]
        flags, wanted, prechecks = self._overflow_checks(checks)
        wanted |= {tensor: TRUE for tensor in kept if tensor in op.params}
        copies = {param: _copy_of(param) for param in wanted}
        prepare = self._prepare(flags, kept, [(wanted[param], stage) for param, stage in copies.items()])
        kept = [t for t in kept if t not in copies] + [stage.target for stage in (*flags, *copies.values())]
        return Schedule(
            op,
            self.context.machine,
            self.specialization,
            self.requires,
            prepare,
            Body((*prechecks, *self._run(context, run)) if with_run else (), self.context.facts),
            (*kept, *(tensor for tiled in tiles for tensor in tiled.kept)),
            {stage.target: param for param, stage in copies.items()},
            (*self.refusals, *dict.fromkeys(text for tiled in tiles for text in self._warnings(tiled))),
        )

    def _is_bound_argument(self, tensor: Tensor) -> bool:
        return tensor in self.op.params and tensor.name in self.bound

    def _warnings(self, tiled: Contraction) -> Iterator[str]:
        """Yield what is slow or large about the way in which `bind` stores a contraction's B."""
        name = tiled.stage.target.name
        for own in tiled.column_operands if self.context.allows("layouts") else ():
            sources = [node.tensor.name in self.bound for node in loads(own.value) if not node.tensor.data]
            # A window's signed bytes are kept in 16 bits for speed, and no other wording would help.
            is_widened = own.layout.bits == 16 and self.context.facts.range(own.value).fits(I8)
            if own.is_code_book:
                yield f"{name} looks its weights up in each call, since {_CODE_BOOK}"
            elif sources and all(sources) and (tiled.packs_in_call or not own.stored):
                yield f"{name} packs bound values in each call, since {_UNKNOWN_SIZE}"
            elif own.stored and own.stored.growth > MOST_GROWTH and own.layout.group > 1 and not is_widened:
                yield f"bind holds {own.stored.growth:.1f} times the bits of {name}'s weights, since {_WIDE}"

    def _prepare(self, flags: list[Stage], kept: list[Tensor], copies: list[tuple[Expr, Stage]]) -> Body:
        facts = Facts(replace(self.op, requires=self.requires))
        context = replace(self.context, facts=facts, unit_axes=self.unit_axes)
        # What only `run` checks cannot keep these loads in range.
        body = [s.map(lambda e: guard_unproven(e, facts)) for s in self.op.body if self.is_bound.holds(s)]
        packed = [tensor for tiled in self.contractions.values() for tensor in tiled.stage.reads]
        phases = _phases(context, body, kept={*kept, *packed})
        phases += [phase for flag in flags for phase in _phases(context.for_size(), [flag])]
        for condition, stage in copies:
            own = _phases(context if condition is TRUE else context.for_size(), [stage])
            phases += own if condition is TRUE else [Choice(condition, MAY_OVERFLOW, Body(own, facts))]
        for tiled in self.contractions.values():
            phases += [] if tiled.packs_in_call else plan_prepacks(context, tiled)
            phases += plan_sparsify(context, tiled, tiled.sparse) if tiled.sparse else []
        return Body(phases, facts)

    def _overflow_checks(self, checks: list[OverflowCheck]) -> tuple[list[Stage], _Wanted, list[Phase]]:
        """Return the flags that `bind` sets, when it must keep each argument, and the phases of `run`."""
        flags, wanted, phases = list[Stage](), _Wanted(), list[Phase]()
        for conditions, op in checks:
            context, needed = replace(self.context.for_size(), facts=Facts(op)), TRUE
            if conditions and not loads(conditions[0]):
                context = context.without("vectorize")  # only sizes that no real layer has get this far
            if known := [condition for condition in conditions if self.is_bound(condition)]:
                flags.append(Stage(Tensor("may_overflow", BOOL, ()), (), (), conjunction(known)))
                needed = load(flags[-1].target)
            tests = [needed, *(plan_reductions(context, own) for own in conditions if own not in known)]
            for tensor in (*tensors_read(*tests), *(tensor for s in op.body for tensor in s.reads)):
                if self._is_bound_argument(tensor):
                    wanted[tensor] = disjunction([wanted.get(tensor, FALSE), needed])
            own = _phases(self._with_loops(context.without("tile"), op), op.body)
            for test in reversed([test for test in tests if test is not TRUE] or [TRUE]):
                own = [Choice(test, MAY_OVERFLOW, Body(own, context.facts))]
            phases += own
            if not conditions:
                self.refusals.append("a sum is computed again in 64 bits, since nothing bounds its terms")
        return flags, wanted, phases

    def _run(self, context: Context, run: Sequence[Statement]) -> list[Phase]:
        """Plan `run` in parts that share no phase: each chain, and the stages that size later allocations."""
        sizing, phases = run[: count_sizing(run)], list[Phase]()
        chains: dict[Statement, Chain] = {stage: chain for chain in self.chains for stage in chain.stages}
        for (chain, _), members in groupby(run, lambda s: (chains.get(s), s in sizing)):
            own = list(members)
            others = [statement for statement in run if statement not in own]
            lasting = {tensor for statement in others for tensor in statement.reads}
            lasting.update(target for statement in others for target in statement.targets)
            phases += [self._chain(chain)] if chain else _phases(context, own, lasting)
        rows = [axis for tiled in self.contractions.values() for axis in tiled.roles.rows]
        may_tile = context.allows("outer-tiles") and not chains
        size = find_outer_dim(self.op, run, rows, self.bound) if may_tile else None
        given = [tensor for tensor in self.op.arguments if tensor.name not in self.specialization.omitted]
        return phases if size is None else [outer_tiles(context, given, size, phases)]

    def _chain(self, chain: Chain) -> Choice:
        context, name = self.context.without("nontemporal", "one-row"), chain.stages[-1].target.name
        tiled = self._with_members(context.without("threads"), *tiled_chain(context, self.op, chain, name))
        whole = self._with_members(context, *whole_chain(self.op, chain))
        return Choice(chain.is_worthwhile, IS_TILED, tiled, whole)

    def _with_members(self, context: Context, op: Op, group: Group) -> Body:
        """Schedule `op`, whose results are the windows of `group`, as the members of that group."""
        unit_axes = dict(context.unit_axes)
        for tensor, (parent, _, axes) in group.windows.items():
            unit = unit_axes.get(parent, parent.rank - 1)
            unit_axes[tensor] = axes.index(unit) if unit in axes else None
            if unit_axes[tensor] == tensor.rank - 1:
                del unit_axes[tensor]
        context = replace(context, unit_axes=unit_axes, is_bound=Bound(op, frozenset()))
        context, op = self._tiled(context, op, self.refusals if group.axes else [])
        return Body([replace(group, members=_phases(context, op.body))], context.facts)

    def _tiled(self, context: Context, op: Op, refusals: list[str]) -> tuple[Context, Op]:
        """Tile and finish an op that runs inside a phase."""
        op, contractions = tile_contractions(replace(context, facts=Facts(op)), op, (), refusals)
        op = self._finish(op, contractions)[-1][1]
        return replace(context, facts=Facts(op), contractions=contractions), op

    def _with_loops(self, context: Context, op: Op) -> Context:
        """Plan the loops of `op`."""
        loops = [statement for statement in op.body if isinstance(statement, Loop)]
        for loop in filter(can_fail, loops) if context.allows("tile") else ():
            self.refusals.append(f"the loop over {loop.index.name} is not tiled, since {_CHECKS_ITSELF}")
        return replace(context, loops={loop: plan_loop(context, op, loop, self._round) for loop in loops})

    def _round(self, context: Context, op: Op, carried: Kept) -> Body:
        """Schedule one round of a loop as an op of its own."""
        context, op = self._tiled(context, op, self.refusals)
        self.contractions.update(context.contractions)
        self._in_rounds += op.body
        return Body(_phases(self._with_loops(context, op), op.body, carried), context.facts)


def _phases(context: Context, body: Sequence[Statement], kept: Kept = ()) -> list[Phase]:
    phases: list[Phase] = []
    for unit in fuse(context, body, kept):
        if isinstance(unit, Check):
            phases.append(unit.map(lambda condition: plan_reductions(context.for_size(), condition)))
        elif isinstance(unit, Loop):
            phases.append(context.loops[unit])
        elif isinstance(unit, Fusion):
            phases.append(plan_group(context, unit))
        elif sparse := unit.sparse:
            rows = _phases(context, sparse.row_stages, [stage.target for stage in sparse.row_stages])
            sides = [*rows, plan_gemm(context, sparse.dense)], [plan_gemm(context, unit)]
            phases.append(Choice(sparse.is_sparse, IS_SPARSE, *(Body(own, context.facts) for own in sides)))
        elif case := find_plain_case(context, unit):
            plain = _phases(case.context, [unit.stage], kept)
            bodies = Body(plain, context.facts), Body([plan_gemm(context, unit)], context.facts)
            phases.append(Choice(case.condition, case.reason, *bodies))
        else:
            phases.append(plan_gemm(context, unit))
    return phases


def _copy_of(param: Tensor) -> Stage:
    """Return the stage that copies a bound argument's elements, in the shape that it came with."""
    shape = actual_shape(param)
    if param.type.is_packed:
        shape[-1:] = [cdiv(size, 8 // param.type.bits) for size in shape[-1:]]
    source = alias(param, U8 if param.type.is_packed else element_of(param.type), tuple(shape))
    axes = tuple(index(f"{param.name}{axis}", 0, size) for axis, size in enumerate(shape))
    return Stage(Tensor(param.name, source.type, source.shape), axes, axes, load(source, *axes))


def _with_lengths(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Return the tensors, each after those that its shape reads."""
    found: dict[Tensor, None] = {}
    for tensor in tensors:
        if tensor not in found:
            found.update(dict.fromkeys([*_with_lengths(tensors_read(*tensor.shape)), tensor]))
    return list(found)
