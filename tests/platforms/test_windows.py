"""Windows, under wine: the C of `qcc compile`, the runtime, and the installed package."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

import qcc
from qcc.codegen.target import BASE_FLAGS
from qcc.jit.system import SYSTEM
from qcc.jit.system.base import PE
from tests.platforms.cross import STRICT, compile_folder
from tests.platforms.layer import LINUX_DIGEST
from tests.runtime.programs import PORTABLE, scenario_program, scenarios
from tests.tools import ZIG, need, need_windows_python

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PREFIX = ROOT / "build/wine"
MINGW = "x86_64-w64-mingw32-gcc"
ZIG_FOR_WINDOWS = f"{ZIG} -target x86_64-windows-gnu"
# Wine's own C library lacks functions that NumPy calls. The others would download, or wait for a click.
OVERRIDES = "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe="

pytestmark = pytest.mark.skipif(SYSTEM.architecture != "x86_64", reason="wine runs x86 programs only on x86")


@pytest.fixture(scope="module")
def wine():
    need("wine")
    usual = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYTEST", "CC"))
    }
    usual |= {"WINEPREFIX": str(PREFIX), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": OVERRIDES}

    def run(*words, cwd=None, **variables):
        options = {"input": "", "capture_output": True, "errors": "replace", "timeout": 900}
        done = subprocess.run(["wine", *words], cwd=cwd, env=usual | variables, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # The first program starts wine's services, which would hold its pipes. An idle one keeps them running.
    quiet = {"env": usual, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with filelock.FileLock(f"{PREFIX}.lock"):
        subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, **quiet)
    with subprocess.Popen(["wine", "cmd"], stdin=subprocess.PIPE, **quiet):
        yield run


@pytest.fixture(scope="module")
def zig(tmp_path_factory):
    """Zig's first link builds its C library. On a busy machine that could outlast qcc's patience."""
    need(ZIG)
    folder = tmp_path_factory.mktemp("zig")
    (folder / "main.c").write_text("int unused;")
    build(ZIG_FOR_WINDOWS, "-mcpu=baseline", "-fPIC", "-shared", "main.c", cwd=folder)


def build(compiler, *words, cwd):
    subprocess.run([*shlex.split(compiler), *BASE_FLAGS, *words, "-o", "main.exe"], cwd=cwd, check=True)
    return cwd / "main.exe"


@pytest.mark.parametrize("compiler", [MINGW, pytest.param(ZIG_FOR_WINDOWS, id="zig")])
def test_a_folder_builds_without_warnings_and_gives_linuxs_bits(wine, compiler, tmp_path, request):
    need(MINGW) if compiler == MINGW else request.getfixturevalue("zig")
    best = next(name for name in qcc.targets() if name != "amx")
    assert compile_folder(tmp_path, PE, compiler, best) == {"ops.dll", "qcc-python.dll"}
    program = build(compiler, *STRICT.split(), HERE / "program.c", "-I.", "-L.", "-lops", cwd=tmp_path)
    assert wine(program).strip() == f"{best} {LINUX_DIGEST} 2 ops_bound"


def test_the_pool_the_allocator_and_the_cores(wine, tmp_path):
    need(MINGW)
    files = PORTABLE, HERE / "windows_scenarios.c"
    (tmp_path / "main.c").write_text(scenario_program(*files))
    program = build(MINGW, "main.c", cwd=tmp_path)
    for scenario in scenarios(*files):
        wine(program, scenario)


def test_the_wheel_installs_and_passes_the_short_suite_with_the_cc_extra(wine, tmp_path, request):
    python = need_windows_python()
    request.getfixturevalue("zig")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    # A copy of the tests, beside which no checkout can be imported.
    shutil.copytree(HERE, tmp_path / "tests/platforms")
    shutil.copy(HERE / "ziglang_under_wine.py", tmp_path / "ziglang.py")
    variables = {
        "PYTHONUSERBASE": f"Z:{tmp_path}/user",
        "PYTHONPATH": f"Z:{tmp_path}",
        "QCC_TESTS_ZIG": str(Path(importlib.util.find_spec("ziglang").origin).with_name("zig")),
    }

    def run(*words):
        return wine(python, *words, cwd=tmp_path, **variables)

    run("-m", "pip", "--isolated", "install", "--user", "--no-index", "--no-compile", wheel.name)
    assert "skipped" not in run("-m", "pytest", "-q", "--basetemp=work", "tests/platforms/test_anywhere.py")
    # The files of loaded libraries outlive their process, until the next one that needs a folder.
    assert list(PREFIX.glob("drive_c/users/**/Temp/qcc-*/*.dll"))
    run("-c", "from qcc.jit.scratch import Scratch; Scratch()")
    assert not list(PREFIX.glob("drive_c/users/**/Temp/qcc-*"))
