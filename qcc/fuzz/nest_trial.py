"""Verifying a kernel's loop nests, and interpreting the last. Neither involves the vector walk or C."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from random import Random

import numpy as np

from qcc.fuzz.arena import Arena, Region, Slot
from qcc.fuzz.findings import Finding
from qcc.fuzz.host import Host
from qcc.fuzz.inputs import Sample
from qcc.fuzz.trial import Callee, trial
from qcc.ir.interpreter.buffers import NestError, Pointer
from qcc.ir.interpreter.nests import Context, Descriptor, NestInterpreter, OutOfSteps
from qcc.ir.machine import Machine
from qcc.ir.nest import Program
from qcc.ir.verify_nest import InvalidNestError, verify_nest
from qcc.jit.build import Job
from qcc.jit.entry import MAX_RANK

STEPS = 1500  # statements for each program, which bounds the time in a way that a seed can repeat
_SMALLEST = 2
_MOST_ELEMENTS = 1 << 14
_TALLEST_TILE = 8


def nest_trial(
    job: Job,
    nests: Sequence[tuple[str, Program]],
    machine: Machine,
    samples: Sequence[Sample],
    seed: int,
    steps: float = STEPS,
) -> Finding | None:
    """Gives what is wrong with the nests, as far as `steps` statements on a few small samples show."""
    is_peeled = False
    for name, program in nests:
        is_peeled |= name == "peel"
        try:
            verify_nest(program, is_peeled)
        except InvalidNestError as error:
            return Finding("exception", f"the nest is invalid after `{name}`: {error}")
    program = nests[-1][1]
    callee = Callee(job.op, job.specialization, "nest", program.failures, program.kept_slots)
    try:
        finding = trial(callee, NestHost(program, machine, steps), _affordable(samples), seed)
    except OutOfSteps:
        return None
    return finding and Finding(finding.kind, f"in the interpreted nest, {finding.detail}")


def _affordable(samples: Sequence[Sample]) -> list[Sample]:
    """Gives the smallest samples that are not empty, and the smallest whose sizes cross a register tile."""
    ordered = sorted(
        (s for s in samples if all(s.dims.values()) and s.size <= _MOST_ELEMENTS),
        key=lambda sample: sample.size,
    )
    crossing = (s for s in ordered[_SMALLEST:] if sum(size > _TALLEST_TILE for size in s.dims.values()) > 1)
    return [*ordered[:_SMALLEST], *itertools.islice(crossing, 1)]


class _PlainArena(Arena):
    """Has no guard pages, since the interpreter checks each access. It finds a region by an address."""

    def __init__(self) -> None:
        starts = itertools.count(1 << 40, 1 << 40)
        super().__init__(lambda size: Slot(np.empty(size, np.uint8), next(starts)))
        self._regions: dict[int, Region] = {}

    def take(self, size: int, random: Random) -> Region:
        region = super().take(size, random)
        self._regions[region.address >> 40] = region
        return region

    def pointer(self, address: int) -> Pointer:
        region = self._regions[address >> 40]
        return Pointer(region.window[region.start : region.start + region.size], address - region.address)


class NestHost(Host):
    """Interprets the entries of a nest, so that it meets the same trial as its C."""

    has_threads = False
    arena: _PlainArena

    def __init__(self, program: Program, machine: Machine, steps: float) -> None:
        super().__init__(_PlainArena())
        self._program, self._interpreter = program, NestInterpreter(machine, steps)
        self._kept: dict[int, Pointer] = {}

    def enter(self, symbol: str, descriptors: Sequence[int], kept: list[int]) -> int:
        given, length, body = {}, 1 + 2 * MAX_RANK, self._program.run
        for slot, tensor in enumerate(self._program.op.arguments):
            address, *words = descriptors[slot * length : (slot + 1) * length]
            if address:
                shape, strides = words[: tensor.rank], words[MAX_RANK : MAX_RANK + tensor.rank]
                given[slot] = Descriptor(self.arena.pointer(address), shape, strides)
        if symbol.endswith("prepare"):
            body, self._kept = self._program.prepare or (), {}
        context = Context(*self.settings[:3], seed=self._random.getrandbits(32))
        try:
            return self._interpreter.call(body, context, given, self._kept)
        except NestError as error:
            self.complaints.append(str(error))
            return 0
