"""The thread pool and the allocator, driven from C. Each scenario also exits with its workers alive."""

import re
import subprocess
from pathlib import Path

import pytest

from qcc.jit import native
from qcc.jit.toolchain import find_compiler

SCENARIOS = Path(__file__).with_name("scenarios.c").read_text()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    (folder / "main.c").write_text(native.amalgamate(native.HOST_FILES) + SCENARIOS)
    subprocess.run([*find_compiler().command, *native.FLAGS, "main.c", "-o", "main"], cwd=folder, check=True)
    return folder / "main"


@pytest.mark.parametrize("scenario", re.findall(r"^    SCENARIO\((\w+)\)", SCENARIOS, re.MULTILINE))
def test_scenario(program, scenario):
    finished = subprocess.run([program, scenario], capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_the_runtime_compiles_without_warnings():
    source = native.source()
    assert find_compiler().build_library(source, ["-std=c11", "-Wall", "-Wextra", "-Werror"])
