from pathlib import Path

import pytest

import qcc
from qcc.jit.operator import _Callable

OPS = Path(__file__).with_name("ops.q")


@pytest.fixture(scope="session")
def ops():
    return qcc.load(OPS, target="generic", threads=2)


@pytest.fixture(params=["interpreter", "kernel"])
def call(request, ops):
    """Calls an op by name, in each of the two ways."""

    def call(name, /, *args, **kwargs):
        return (ops[name].interpret if request.param == "interpreter" else ops[name])(*args, **kwargs)

    return call


@pytest.fixture
def general_calls(monkeypatch):
    """The arguments of each call that no plan could serve."""
    calls, original = [], _Callable._call_generally

    def counted(self, args, kwargs):
        calls.append(args)
        return original(self, args, kwargs)

    monkeypatch.setattr(_Callable, "_call_generally", counted)
    return calls
