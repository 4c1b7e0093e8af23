"""The package as users get it: an sdist, a wheel built from that, and a clean environment."""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import qcc

ROOT = Path(__file__).parent.parent
FIRST_USE = """
import numpy as np, qcc
ops = qcc.compile("use std\\nexport norm = rms_norm<X = f32, W = f32>")
print(qcc.__file__, ops.norm(np.float32([[1024, 1024]]), np.float32([2, 2])).tolist())
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(kind, source, folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder / kind, cwd=source)
    (built,) = (folder / kind).iterdir()
    return built


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("tar", "-xf", build("sdist", ROOT, folder), cwd=folder)
    return build("wheel", folder / f"qcc-{qcc.__version__}", folder)


def link_requirements(distribution, site):
    """Takes them from this environment, so that the test needs no network."""
    for requirement in map(Requirement, distribution.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            needed = importlib.metadata.distribution(requirement.name)
            assert needed.version in requirement.specifier
            for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(needed.locate_file(name))
            link_requirements(needed, site)


def test_the_wheel_holds_every_file_of_the_package_and_the_runtime(wheel):
    def files(folder, prefix):
        found = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        return {f"{prefix}/{path.relative_to(folder)}" for path in found}

    shipped = set(zipfile.ZipFile(wheel).namelist())
    metadata = {name for name in shipped if ".dist-info/" in name}
    assert shipped - metadata == files(ROOT / "qcc", "qcc") | files(ROOT / "runtime", "qcc/runtime")
    assert {"qcc/py.typed", "qcc/frontend/grammar.lark"} <= shipped
    assert any(name.endswith("/LICENSE") for name in metadata)


def test_the_wheel_works_in_a_clean_environment(wheel, tmp_path):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python, site = home / "bin/python", Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    install = ["--python", python, "install", "--no-deps", "--no-index", "--no-compile", wheel]
    run(sys.executable, "-m", "pip", *install, cwd=tmp_path)
    link_requirements(importlib.metadata.Distribution.at(next(site.glob("qcc-*.dist-info"))), site)

    assert run(python, "-c", FIRST_USE, cwd=tmp_path) == f"{site / 'qcc/__init__.py'} [[2.0, 2.0]]\n"
    first_example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[0]
    run(python, "-c", first_example, cwd=tmp_path)
    (tmp_path / "ops.q").write_text("op negate(x: i32[N]) -> (y: i32[N]) { y[n] = -x[n] }")
    run(home / "bin/qcc", "compile", "ops.q", cwd=tmp_path)
    from_folder = "import numpy, qcc; print(qcc.load('build/ops').negate(numpy.int32([1, -2])))"
    assert run(python, "-c", from_folder, cwd=tmp_path) == "[-1  2]\n"
