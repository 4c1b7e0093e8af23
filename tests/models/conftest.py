import runpy
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import command as command
from tests.models import tiny

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def children_find_qcc(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.write_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture
def source(model_folder, tmp_path):
    """A copy of the model, to change."""
    return shutil.copytree(model_folder, tmp_path / "source")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs an example in `tmp_path` and gives its output. This process has the slow imports already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run
