from types import SimpleNamespace

import pytest

from benchmarks import machine
from benchmarks.peers import avx2


@pytest.fixture
def system_without_traps(monkeypatch):
    monkeypatch.setattr(avx2, "subprocess", SimpleNamespace(run=lambda *_, **__: None))
    refusing = SimpleNamespace(begin_hiding=lambda: 1)
    monkeypatch.setattr(avx2, "ctypes", SimpleNamespace(CDLL=lambda _: refusing))


def test_a_cpu_with_only_avx2_needs_no_trap(system_without_traps, monkeypatch):
    monkeypatch.setattr(machine, "features", lambda: {"avx2", "fma"})
    with avx2.nothing_wider_in_cpuid():
        assert not avx2.cpu_has_more()


@pytest.mark.parametrize("wider", ["avx512f", "avx_vnni"])
def test_a_peer_that_cannot_be_held_fails(system_without_traps, monkeypatch, wider):
    monkeypatch.setattr(machine, "features", lambda: {"avx2", wider})
    with pytest.raises(OSError, match="does not trap cpuid"), avx2.nothing_wider_in_cpuid():
        pass
