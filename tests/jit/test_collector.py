"""The compiler spares itself the garbage collector, and leaves it as the host has set it."""

import gc
import weakref

import pytest

from qcc.jit import collector


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def collections():
    seen = []
    gc.callbacks.append(lambda phase, _: seen.append(phase))
    yield seen
    gc.callbacks.pop()


@pytest.mark.parametrize(
    ("allowance", "frozen", "is_walked"), [(10**6, 0, False), (0, 0, True), (10**6, 1, True)]
)
def test_only_a_process_s_first_objects_are_never_walked(
    allowance, frozen, is_walked, collections, monkeypatch
):
    monkeypatch.setattr(collector, "_left_to_age", allowance)
    monkeypatch.setattr(gc, "get_freeze_count", lambda: frozen)
    thresholds = gc.get_threshold()
    with collector.rare_collections(), collector.rare_collections():
        collections.clear()
        kept, garbage = [[] for _ in range(20_000)], weakref.ref(Cycle())
        assert not collections
    kept += [Cycle() for _ in range(10)]
    assert bool(collections) == is_walked
    assert gc.get_threshold() == thresholds
    gc.collect()
    assert garbage() is None
