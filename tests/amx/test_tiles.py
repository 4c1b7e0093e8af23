"""Integer products on tile registers give the interpreter's bits, in portable C and as machine code."""

import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qcc
from qcc.ir.resources import runtime_folder
from tests.passes.planning import compiled
from tests.targets import runnable

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PRODUCTS = HERE / "products.q"


@pytest.mark.parametrize(
    ("name", "statics", "instruction"),
    [
        ("signed_rows", {}, "tdpbsud"),
        ("unsigned_rows", {}, "tdpbusd"),
        ("in_blocks", {"G": 32}, None),
    ],
)
def test_only_long_blocks_take_the_tiles(name, statics, instruction):
    features = compiled(PRODUCTS, name, "amx", ["w"], **statics).features()
    assert features & {"tdpbsud", "tdpbusd"} == {instruction} - {None}


def test_the_target_as_this_cpu_can_run_it():
    op = qcc.load(PRODUCTS, target=runnable("amx")).signed_rows
    random = np.random.default_rng(0)
    x, w = random.integers(-128, 128, (55, 203), np.int8), random.integers(-128, 128, (203, 70), np.int8)
    np.testing.assert_array_equal(op(x, w), x.astype(np.int32) @ w)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the emulator of tile instructions needs x86-64 Linux")
    if "amx_tile" in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU runs tile instructions itself, so none reaches the emulator")
    library = tmp_path_factory.mktemp("amx") / "emulator.so"
    build = ["gcc", "-O2", "-shared", "-fPIC", f"-I{runtime_folder()}", HERE / "emulator.c", "-o", library]
    subprocess.run(build, check=True)
    command = [sys.executable, "-m", "tests.amx.machine_code", library]
    return lambda check: subprocess.run([*command, check], cwd=ROOT, capture_output=True, text=True)


def test_the_machine_code(run):
    done = run("products")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("check", "complaint"), [("unconfigured", "not configured"), ("too_many_rows", "too large")]
)
def test_the_emulator_faults_as_the_unit_does(run, check, complaint):
    done = run(check)
    assert done.returncode and complaint in done.stderr
