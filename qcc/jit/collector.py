"""Keeping Python's garbage collector out of the compiler's way.

A kernel makes some 200,000 objects, of which few are garbage in cycles. Walking them takes a tenth of the
compiler's time, and a full collection walks all of the host's too.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 1_000_000
_FEW = 10_000
# Objects that skip their youth do not count toward a full collection, so only a process's first may.
_left_to_age = _MANY


@contextmanager
def rare_collections() -> Iterator[None]:
    usual = gc.get_threshold()
    if not 0 < usual[0] < _MANY:
        yield
        return
    try:
        gc.set_threshold(_MANY, 1, 1)
        yield
        _age_the_young()
    finally:
        gc.set_threshold(*usual)


def _age_the_young() -> None:
    """Moves them to the oldest generation with no walk, unless that would thaw what the host has frozen."""
    global _left_to_age
    young = gc.get_count()[0]
    if _FEW < young < _left_to_age and not gc.get_freeze_count():
        _left_to_age -= young
        gc.freeze()
        gc.unfreeze()
