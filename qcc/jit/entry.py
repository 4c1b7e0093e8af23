"""Calling a loaded kernel with descriptors. Nothing is checked here but what the kernel checks itself."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qcc.ir.errors import ArgumentError, BoundsError
from qcc.ir.storage import Array
from qcc.jit import native
from qcc.jit.library import Library, foreign

MAX_RANK = 8
_DESCRIPTOR_WORDS = 1 + 2 * MAX_RANK
_OUT_OF_MEMORY = -1
_ENTRY_TYPE = "int(*)(void *, void *, void *)"


@dataclass(frozen=True)
class EntryFacts:
    """What it takes to call a kernel, beside its code. JSON holds its `asdict`."""

    symbol: str
    failures: Sequence[Sequence[str]]  # the kind and the message of each positive status
    kept_slots: int
    prepare_digest: str | None  # None if nothing is bound


class Descriptor(NamedTuple):
    """An array with `*T` as one axis. If it is packed, `shape` counts elements and the array bytes."""

    array: Array
    shape: Sequence[int]
    unit_axis: int | None = None  # its stride is given as 1, which an axis of one element may not have

    @classmethod
    def of(cls, array: Array) -> Descriptor:
        return cls(array, array.shape)


class Kept:
    """The table that a `prepare` filled. Its memory is released with it."""

    def __init__(self, slots: int) -> None:
        ffi = foreign()
        self.pointer: Any = ffi.new("void *[]", max(slots, 1))
        self.address = int(ffi.cast("uintptr_t", self.pointer))
        release = native.runtime().function("qcc_release", "void(*)(void *, void *)")
        # At exit a daemon thread may still be reading it.
        weakref.finalize(self, _release_all, release, ffi.NULL, self.pointer).atexit = False

    @property
    def nbytes(self) -> int:
        size_of = native.runtime().function("qcc_allocated_bytes", "size_t(*)(void *)")
        return sum(map(size_of, self.pointer))


def _release_all(release: Any, user: Any, table: Any) -> None:
    for memory in table:
        release(user, memory)


class Entry:
    """A kernel's entries. Descriptors are the op's arguments in order, with `None` for those not read."""

    def __init__(self, library: Library, facts: EntryFacts) -> None:
        self.library = library
        self.facts = facts
        self.address = library.address(f"{facts.symbol}_run")
        self._run = library.function(f"{facts.symbol}_run", _ENTRY_TYPE)

    def prepare(self, context: native.Context, descriptors: Sequence[Descriptor | None]) -> Kept:
        kept = Kept(self.facts.kept_slots)
        prepare = self.library.function(f"{self.facts.symbol}_prepare", _ENTRY_TYPE)
        self._raise_for(prepare(context.pointer, _table(descriptors), kept.pointer))
        return kept

    def run(
        self, context: native.Context, descriptors: Sequence[Descriptor | None], kept: Kept | None = None
    ) -> None:
        table = kept.pointer if kept else foreign().NULL
        self._raise_for(self._run(context.pointer, _table(descriptors), table))

    def _raise_for(self, status: int) -> None:
        if status == _OUT_OF_MEMORY:
            raise MemoryError("there is not enough memory for the kernel's workspace")
        if status:
            kind, message = self.facts.failures[status - 1]
            raise (BoundsError if kind == "bounds" else ArgumentError)(message)


def _table(descriptors: Sequence[Descriptor | None]) -> Any:
    words = [0] * (_DESCRIPTOR_WORDS * len(descriptors))
    for slot, descriptor in enumerate(descriptors):
        if descriptor is not None:
            array, shape, unit_axis = descriptor
            strides = [stride // array.itemsize for stride in array.strides]
            if unit_axis is not None:
                strides[unit_axis] = 1
            padding = [0] * (MAX_RANK - len(shape))
            start = slot * _DESCRIPTOR_WORDS
            words[start : start + _DESCRIPTOR_WORDS] = array.ctypes.data, *shape, *padding, *strides, *padding
    return foreign().new("int64_t[]", words)
