from pathlib import Path

import pytest

import qcc


@pytest.fixture(scope="session")
def ops():
    return qcc.load(Path(__file__).with_name("ops.q"))
