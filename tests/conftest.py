"""What all tests share: a kernel cache that is not the user's, and no defaults from the environment."""

import os
import signal
from pathlib import Path

import pytest


def pytest_configure(config: pytest.Config) -> None:
    # Entries are keyed on qcc's own code, so one run may safely reuse another's.
    os.environ["QCC_CACHE_DIR"] = str(Path(config.rootpath, ".pytest_cache", "qcc"))
    for name in ("QCC_TARGET", "QCC_NUM_THREADS"):
        os.environ.pop(name, None)
    # A shell starts background jobs with Ctrl-C ignored, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def empty_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Points this process and its children at a cache folder that does not exist yet."""
    monkeypatch.setenv("QCC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
