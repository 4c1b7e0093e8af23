"""Memory that tells on a kernel: each array touches a guard page, and what lies between is poisoned."""

from __future__ import annotations

import mmap
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from qcc.ir.storage import Array
from qcc.jit.system import SYSTEM

_GUARD_BYTES = 1 << 20
_MARGIN_BYTES = 256  # poisoned, on the side that has no guard page
_POISONS = (0xA5, 0x5B, 0xFF, 0x7F, 0xC3)


class Slot(NamedTuple):
    """Pages between two guards."""

    bytes: Array
    address: int  # as the kernel sees it


def _own_slot(size: int) -> Slot:
    everything = np.frombuffer(mmap.mmap(-1, size + 2 * _GUARD_BYTES, access=mmap.ACCESS_COPY), np.uint8)
    address = everything.ctypes.data + _GUARD_BYTES
    for start in (address - _GUARD_BYTES, address + size):
        SYSTEM.forbid_access(start, _GUARD_BYTES)
    return Slot(everything[_GUARD_BYTES:-_GUARD_BYTES], address)


@dataclass
class Region:
    """`size` bytes at one end of a slot, and with them in `window` a margin."""

    slot: Slot
    window: Array
    start: int  # in the window
    size: int
    address: int
    poison: int

    def is_margin_intact(self) -> bool:
        margin = self.window[: self.start] if self.start else self.window[self.size :]
        return margin.tobytes() == bytes([self.poison]) * len(margin)


class Arena:
    """Slots are reused, so that placing an array costs no system call."""

    def __init__(self, new_slot: Callable[[int], Slot] = _own_slot) -> None:
        self._new_slot = new_slot
        self._free: dict[int, list[Slot]] = defaultdict(list)

    def take(self, size: int, random: Random) -> Region:
        room = max(1 << (size + _MARGIN_BYTES).bit_length(), mmap.PAGESIZE)
        slot = self._free[room].pop() if self._free[room] else self._new_slot(room)
        length, poison = size + _MARGIN_BYTES, random.choice(_POISONS)
        if random.random() < 0.75:
            region = Region(
                slot, slot.bytes[-length:], _MARGIN_BYTES, size, slot.address + room - size, poison
            )
        else:
            region = Region(slot, slot.bytes[:length], 0, size, slot.address, poison)
        region.window.fill(poison)
        return region

    def give_back(self, region: Region) -> None:
        self._free[len(region.slot.bytes)].append(region.slot)


class Placed:
    """An array in the arena, with odd strides. It holds the elements of `like` if `is_filled`, or poison."""

    def __init__(
        self, arena: Arena, like: Array, unit_axis: int | None, random: Random, is_filled: bool
    ) -> None:
        self.steps = steps = _steps(like, unit_axis, random, may_repeat=is_filled)
        reaches = [step * (size - 1) for step, size in zip(steps, like.shape, strict=True)]
        span = (1 + sum(map(abs, reaches))) * like.itemsize if like.size else 0
        first = -sum(reach for reach in reaches if reach < 0) * like.itemsize if like.size else 0
        self.region = region = arena.take(span, random)
        self.address = region.address + first
        # Unsigned words, since NumPy may quiet a NaN or normalise a bool as it copies.
        self._word = np.dtype(f"u{like.itemsize}")
        strides = [step * like.itemsize for step in steps]
        self.array: Array = np.ndarray(like.shape, self._word, region.window, region.start + first, strides)
        self._before = self.array.copy() if not is_filled else like.view(self._word)
        if is_filled:
            self.array[...] = self._before
        self._image = region.window.tobytes()

    def is_unchanged(self) -> bool:
        return self.region.window.tobytes() == self._image

    def take_contents(self) -> Array:
        """Gives a copy of the elements, and puts back the earlier ones, so that any other change shows."""
        contents = self.array.copy()
        self.array[...] = self._before
        return contents


def _steps(like: Array, unit_axis: int | None, random: Random, may_repeat: bool) -> list[int]:
    """Draws strides in elements: padded, permuted or negative, and zero where `like` is a broadcast."""
    others = [axis for axis in reversed(range(like.ndim)) if axis != unit_axis]
    is_dense = random.random() < 0.4
    if not is_dense and random.random() < 0.3:
        random.shuffle(others)
    steps = [1] * like.ndim
    covered = random.choice((1, 2, 3)) if unit_axis is None else max(like.shape[unit_axis], 1)
    for axis in others:
        if may_repeat and like.size and not like.strides[axis] and not like.flags.writeable:
            steps[axis] = 0
            continue
        step = covered if is_dense else covered + random.choice((0, 1, 1, 3, 16))
        steps[axis] = -step if not is_dense and random.random() < 0.2 else step
        covered = step * max(like.shape[axis], 1)
    return steps
