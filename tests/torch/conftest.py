import gc
from pathlib import Path

import pytest

import qcc


@pytest.fixture(scope="session")
def ops():
    return qcc.load(Path(__file__).with_name("ops.q"))


@pytest.fixture(autouse=True, scope="module")
def frozen_imports():
    """Once transformers is imported, each `quantize_` would walk all of its objects in search of models."""
    gc.freeze()
    yield
    gc.unfreeze()
