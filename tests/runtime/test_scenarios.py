"""The thread pool and the allocator, driven from C. Each scenario also exits with its workers alive."""

import subprocess

import pytest

from qcc.jit import native
from qcc.jit.toolchain import find_compiler
from tests.runtime.programs import LINUX, PORTABLE, POSIX, scenario_program, scenarios

FILES = (PORTABLE, POSIX, LINUX)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    (folder / "main.c").write_text(scenario_program(*FILES))
    subprocess.run([*find_compiler().command, *native.FLAGS, "main.c", "-o", "main"], cwd=folder, check=True)
    return folder / "main"


@pytest.mark.parametrize("scenario", scenarios(*FILES))
def test_scenario(program, scenario):
    finished = subprocess.run([program, scenario], capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_the_runtime_compiles_without_warnings():
    source = native.source()
    assert find_compiler().build_library(source, ["-std=c11", "-Wall", "-Wextra", "-Werror"])
