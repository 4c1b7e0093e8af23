"""The record of what was decided about an op."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from qcc.ir.expr import Expr
from qcc.ir.machine import Machine, Specialization
from qcc.ir.tensor import Check, Op, Role, Tensor
from qcc.ir.traverse import loads
from qcc.passes.access import UnitAxes
from qcc.passes.contraction.plan import Contraction
from qcc.passes.describe import describe_phase, features_of
from qcc.passes.fuse import Phase, RowGroup
from qcc.passes.slabs import SLAB_ROWS


@dataclass(frozen=True, eq=False)
class Precheck:
    """Phases that look for an overflow before `run` starts, if each of `conditions` holds in turn."""

    conditions: tuple[Expr, ...]
    op: Op
    phases: tuple[Phase, ...]


@dataclass(frozen=True, eq=False)
class Schedule:
    """Threads finish one phase before any starts the next."""

    op: Op
    machine: Machine
    specialization: Specialization
    disabled: frozenset[str]
    unit_axes: UnitAxes
    prepare_requires: tuple[Check, ...]
    prepare: tuple[Phase, ...]
    run: tuple[Phase, ...]
    kept: tuple[Tensor, ...]
    refusals: Mapping[str, str]  # why a contraction is not tiled, by the name of its target
    slab_dim: Expr | None  # `run` is repeated for each slab along it
    prechecks: tuple[Precheck, ...] = ()
    kept_if: Mapping[Tensor, Expr] = field(default_factory=dict)  # bound arguments that only prechecks read
    # The paths that the lowering took.
    prepare_paths: frozenset[str] = frozenset()
    run_paths: frozenset[str] = frozenset()

    @property
    def contractions(self) -> list[Contraction]:
        return [phase for phase in self.run if isinstance(phase, Contraction)]

    @property
    def temporaries(self) -> list[Tensor]:
        """The intermediates that each call stores whole."""
        stored: list[Tensor] = []
        for phase in self.run:
            if isinstance(phase, RowGroup):
                stored += [stage.target for stage in phase.stages if stage.target not in phase.private]
            elif isinstance(phase, Contraction):
                stored.append(phase.stage.target)
        return [tensor for tensor in dict.fromkeys(stored) if tensor.role is Role.INTERMEDIATE]

    def features(self) -> set[str]:
        """The names of the fast paths and the fallbacks that the kernel has."""
        found = {feature for phase in (*self.prepare, *self.run) for feature in features_of(phase)}
        found |= {f"not tiled: {reason}" for reason in self.refusals.values()}
        found |= {"overflow check"} if self.prechecks else set()
        found |= {"slabs"} if self.slab_dim is not None else set()
        return found | self.prepare_paths | self.run_paths | ({"prepared stage"} if self.prepare else set())

    def summary(self) -> str:
        return "\n".join(self._lines(detailed=False))

    def __str__(self) -> str:
        return "\n".join(self._lines(detailed=True))

    def _lines(self, detailed: bool) -> Iterator[str]:
        for title, phases in (("once, in bind", self.prepare), ("in each call", self.run)):
            if phases:
                yield f"{title}:"
            for phase in phases:
                yield from (f"  {line}" for line in describe_phase(phase, detailed))
        if self.prechecks and detailed:
            yield "integer sums are checked first, if their lengths and terms are large enough to overflow"
        if self.kept:
            yield f"kept by bind: {', '.join(tensor.name for tensor in self.kept)}"
        part = (
            "whole" if self.slab_dim is None else f"for up to {SLAB_ROWS} of {self.slab_dim.name} at a time"
        )
        yield f"stored {part}: {', '.join(tensor.name for tensor in self.temporaries) or 'no temporaries'}"
        for name, reason in self.refusals.items():
            yield f"slow: {name} is not tiled, since {reason}"
        bound = self.specialization.bound
        for tiled in self.contractions if "layouts" not in self.disabled else ():
            sources = [loads(operand.value) for operand in tiled.column_operands if not operand.stored]
            if any(nodes and all(node.tensor.name in bound for node in nodes) for nodes in sources):
                yield (
                    f"slow: {tiled.stage.target.name} packs bound values in each call, since a size that it "
                    "needs is not an axis of a bound argument"
                )
        if any(not check.conditions for check in self.prechecks):
            yield "slow: a sum is computed again in 64 bits, since nothing bounds its terms"
        if "gather" in self.run_paths:
            yield "slow: some vectors are gathered, since their elements are not neighbours in memory"
        if "write by lanes" in self.run_paths:
            yield "slow: some vectors are stored an element at a time"
