"""A table of the objects that exist, which keeps none of them alive."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

_FIRST_SWEEP = 50_000


class InternTable(Generic[T]):
    """Dead entries go whenever the table has doubled. `WeakValueDictionary` runs Python for each death."""

    def __init__(self) -> None:
        self.references: dict[Hashable, weakref.ref[T]] = {}
        self._next_sweep = _FIRST_SWEEP

    def add(self, key: Hashable, value: T) -> None:
        self.references[key] = weakref.ref(value)
        if len(self.references) > self._next_sweep:
            self._sweep()

    def _sweep(self) -> None:
        # The newest go first, since a key may be all that keeps older objects alive.
        entries = list(self.references.items())
        while entries:
            key, reference = entries.pop()
            if reference() is None:
                del self.references[key]
        self._next_sweep = max(2 * len(self.references), _FIRST_SWEEP)
