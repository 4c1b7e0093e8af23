"""Hold what the decisions about one function start from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from qcc.ir.expr import Expr
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine, Tuning
from qcc.ir.tensor import Loop, Stage
from qcc.passes.access import UnitAxes
from qcc.passes.schedule.gemm.record import Contraction
from qcc.passes.schedule.record import Phase
from qcc.passes.tensor.specialize import Bound


@dataclass(frozen=True)
class Context:
    machine: Machine
    facts: Facts
    unit_axes: UnitAxes
    disabled: frozenset[str]
    is_bound: Bound
    contractions: Mapping[Stage, Contraction]  # the stages that are tiled
    optimizes_size: bool = False  # for code that runs once or seldom
    is_in_loop: bool = False  # so it runs once a round
    loops: Mapping[Loop, Phase] = field(default_factory=dict)  # as they are planned

    @property
    def tuning(self) -> Tuning:
        return self.machine.tuning

    def allows(self, *switches: str) -> bool:
        return self.disabled.isdisjoint(switches)

    def without(self, *switches: str) -> Context:
        return replace(self, disabled=self.disabled.union(switches))

    def for_size(self) -> Context:
        switches = ("interleave", "pipeline", "narrow", "prefetch", "fuse-loops", "nontemporal")
        return replace(self.without(*switches), optimizes_size=True)

    def is_long(self, axis: Expr) -> bool:
        """Return whether a loop over `axis` may repay a longer body, or some steps to fill a pipeline."""
        return bool(self.facts.range(axis.hi).hi >= self.tuning.long_loop * self.machine.lanes)
