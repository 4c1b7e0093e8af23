import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from qcc.cli import main

HERE = Path(__file__).parent


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `qcc` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return Outcome(main(list(map(str, words))), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """ops.q for several targets, from a copy that is then removed. No test may change the folder."""
    root = tmp_path_factory.mktemp("compiled")
    shutil.copytree(HERE / "parts", root / "source/parts")
    source = shutil.copy(HERE / "ops.q", root / "source")
    targets = [f"--target={name}" for name in ("generic", "avx512vnni", "neon", "avx2")]
    assert main(["compile", str(source), "-o", str(root / "ops"), *targets]) == 0
    shutil.rmtree(root / "source")
    return root / "ops"
