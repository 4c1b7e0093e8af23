"""Running a kernel on samples, and comparing it with the interpreter bit for bit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from qcc.fuzz.arena import Arena, Placed
from qcc.fuzz.findings import Finding
from qcc.fuzz.host import Host
from qcc.fuzz.inputs import Sample
from qcc.ir.errors import ArgumentError, BoundsError
from qcc.ir.machine import Specialization
from qcc.ir.storage import Array, decode, numpy_dtype, unpack
from qcc.ir.tensor import Op, Role, Tensor
from qcc.ir.types import IntType
from qcc.jit.entry import MAX_RANK

Outputs = Mapping[str, Array] | None


def difference(op: Op, sample: Sample, outputs: Outputs) -> Finding | None:
    """Tells how `outputs` differ from the sample's own. Above 8 bits, all NaNs count as one."""
    if outputs is None or sample.outputs is None:
        if outputs is sample.outputs:
            return None
        if outputs is None:
            return Finding("bounds", "it raised BoundsError, but every subscript and sum is in range")
        return Finding("bounds", "a subscript or a sum is out of range, but it raised no BoundsError")
    for tensor in op.arguments:
        if tensor.is_output:
            got, wanted = outputs[tensor.name], sample.outputs[tensor.name]
            if got.tobytes() != wanted.tobytes() and (found := _first_difference(tensor, got, wanted)):
                return Finding("mismatch", found)
    return None


def _first_difference(tensor: Tensor, got: Array, wanted: Array) -> str | None:
    type_ = tensor.type
    codes = [unpack(type_, np.ascontiguousarray(array).view(numpy_dtype(type_))) for array in (got, wanted)]
    bits = [array.view(f"u{array.itemsize}") for array in codes]
    values = [decode(type_, array) for array in codes]
    differs = bits[0] != bits[1]
    if not isinstance(type_, IntType) and type_.bits > 8:
        differs &= ~(np.isnan(values[0]) & np.isnan(values[1]))
    if not differs.any():
        return None
    at = tuple(map(int, np.argwhere(differs)[0]))
    mine, theirs = (f"{value[at]} ({word[at]:#x})" for value, word in zip(values, bits, strict=True))
    element = f"{tensor.name}{list(at) if tensor.rank else ''}"
    return f"{element} is {mine}, not {theirs}; {differs.sum()} of {differs.size} elements differ"


class Callee(NamedTuple):
    """What it takes to call a kernel."""

    op: Op
    specialization: Specialization
    symbol: str
    failures: Sequence[Sequence[str]]
    kept_slots: int


def trial(callee: Callee, host: Host, samples: Sequence[Sample], seed: int) -> Finding | None:
    """Runs each sample with one thread and with several, the smallest first.

    A kernel that strays crashes the process, so call this in `isolated`.
    """
    for number, sample in sorted(enumerate(samples), key=lambda pair: pair[1].size):
        for is_threaded in (False, True):
            random = Random((seed << 20) + 2 * number + is_threaded)
            if finding := _Call(callee, sample, host, random, is_threaded).judge():
                return finding._replace(detail=f"{finding.detail}\nwith {sample}; {host.settings}")
    return None


def place_arguments(
    op: Op, specialization: Specialization, sample: Sample, arena: Arena, random: Random
) -> dict[Tensor, Placed]:
    """Lays out the sample's arguments, and poisoned results, with the unit axes of `specialization`."""
    unit_axes, placed = dict(specialization.unit_axes), {}
    for tensor in op.arguments:
        if tensor.name not in specialization.omitted:
            unit_axis = unit_axes.get(tensor.name, tensor.rank - 1 if tensor.rank else None)
            is_result = tensor.role is Role.RESULT
            like = _empty(tensor, sample) if is_result else sample.arguments[tensor.name]
            placed[tensor] = Placed(arena, like, unit_axis, random, is_filled=not is_result)
    return placed


def stray_write(placed: Mapping[Tensor, Placed], outputs: Outputs) -> Finding | None:
    """Reports an argument whose memory is still changed after `outputs` were taken from it."""
    for tensor, each in placed.items():
        if not each.is_unchanged():
            if outputs is None and tensor.is_output:
                return Finding("bounds", f"{tensor.name} changed, although the call failed")
            return Finding("memory", f"it wrote {'between or beside' if tensor.is_output else 'to'} {tensor}")
    return None


class _Call:
    def __init__(self, callee: Callee, sample: Sample, host: Host, random: Random, is_threaded: bool) -> None:
        op, specialization, arena = callee.op, callee.specialization, host.arena
        self._op, self._sample, self._arena, self._host, self._random = op, sample, arena, host, random
        self._callee, self._bound, self._is_threaded = callee, specialization.bound, is_threaded
        self._placed = place_arguments(op, specialization, sample, arena, random)

    def judge(self) -> Finding | None:
        host = self._host
        host.complaints.clear()
        try:
            outputs = self._run()
            stray = stray_write(self._placed, outputs)
        except ArgumentError as error:
            return Finding("refusal", f"it refused good arguments: {error}")
        finally:
            host.check_released()
            for placed in self._placed.values():
                self._arena.give_back(placed.region)
        if host.complaints and not stray:
            return Finding("memory", host.complaints[0])
        return stray or difference(self._op, self._sample, outputs)

    def _run(self) -> Outputs:
        kept = [0] * max(self._callee.kept_slots, 1)
        try:
            if self._bound:
                self._enter("prepare", kept)
                self._forget_bound()
            self._enter("run", kept)
        except BoundsError:
            return None
        finally:
            for address in kept:
                self._host.release(address)
        return {
            tensor.name: placed.take_contents() for tensor, placed in self._placed.items() if tensor.is_output
        }

    def _enter(self, name: str, kept: list[int]) -> None:
        """Calls an entry, with null for each descriptor that it may not read."""
        words: list[int] = []
        for tensor in self._op.arguments:
            is_given = tensor in self._placed and (tensor.name in self._bound) == (name == "prepare")
            shape = self._sample.shapes[tensor.name] if is_given else ()
            address, steps = (
                (self._placed[tensor].address, self._placed[tensor].steps) if is_given else (0, [])
            )
            padding = [0] * (MAX_RANK - len(shape))
            words += [address, *shape, *padding, *steps, *padding]
        self._host.configure(self._random, self._is_threaded)
        if status := self._host.enter(f"{self._callee.symbol}_{name}", words, kept):
            kind, message = self._callee.failures[status - 1] if status > 0 else ("memory", "out of memory")
            raise (BoundsError if kind == "bounds" else ArgumentError)(message)

    def _forget_bound(self) -> None:
        """Poisons the bound arguments, since `run` may not look at what `prepare` was given."""
        for tensor, placed in list(self._placed.items()):
            if tensor.name in self._bound and placed.is_unchanged():
                placed.region.window.fill(placed.region.poison)
                self._arena.give_back(self._placed.pop(tensor).region)


def _empty(tensor: Tensor, sample: Sample) -> Array:
    shape = sample.shapes[tensor.name]
    if tensor.type.is_packed and shape:
        shape = (*shape[:-1], -(-shape[-1] * tensor.type.bits // 8))
    return np.empty(shape, numpy_dtype(tensor.type))
