"""A kernel takes a while to build, so each test's first case is compiled and its others are interpreted.

With QCC_TEST_ALL_KERNELS=1 every case is compiled.
"""

import os

import numpy as np
import pytest

from qcc.npu import _library


@pytest.fixture(autouse=True)
def back_end(request, monkeypatch):
    case = getattr(request.node, "callspec", None)
    if case and any(case.indices.values()) and not os.environ.get("QCC_TEST_ALL_KERNELS"):
        find = _library.find
        monkeypatch.setattr(_library, "find", lambda name: find(name).interpret)


@pytest.fixture(autouse=True)
def quiet_infinities():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
