"""Kernels take a while to build, so only the first case of a test that uses `compiled` runs them.

With QCC_TEST_ALL_KERNELS=1 every case is compiled.
"""

import os

import numpy as np
import pytest

from qcc.npu import _definition, _library
from qcc.npu._plan import Plan, Result


@pytest.fixture
def compiled():
    """Marks a test whose first case runs the kernels."""


@pytest.fixture(autouse=True)
def back_end(request, monkeypatch):
    case = getattr(request.node, "callspec", None)
    is_compiled = "compiled" in request.fixturenames and not (case and any(case.indices.values()))
    if not (is_compiled or os.environ.get("QCC_TEST_ALL_KERNELS")):
        monkeypatch.setattr(_library, "find", lambda name: _library.ops()[name].interpret)


@pytest.fixture(autouse=True)
def results_are_as_planned(monkeypatch):
    """torch.compile trusts a plan's results, so every call in every test is held to them."""

    def checked(rules):
        def checking_rules(**arguments):
            planned, run = rules(**arguments)

            def checking_run(given):
                results = run(given)
                pairs = (
                    [(planned, results)]
                    if isinstance(planned, Result)
                    else zip(planned, results, strict=True)
                )
                for wanted, result in pairs:
                    if wanted is None:
                        assert result is None
                        continue
                    shape, dtype = wanted
                    assert str(result.dtype).removeprefix("torch.") == dtype.storage.name
                    assert all(want in (None, size) for want, size in zip(shape, result.shape, strict=True))
                return results

            return Plan(planned, checking_run)

        return checking_rules

    for definition in _definition.DEFINITIONS.values():
        if definition.returns != "()":
            monkeypatch.setattr(definition, "rules", checked(definition.rules))


@pytest.fixture(autouse=True)
def quiet_infinities():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
