"""The programs that some tests need beside Python and gcc.

A test that lacks one skips, and says what to install. With QCC_TESTS_NEED_ALL_TOOLS=1 it fails instead.
"""

import functools
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ZIG = shlex.join([sys.executable, "-m", "ziglang", "cc"])
_PACKAGES = {
    "clang++": "clang and g++",
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu and libc6-dev-arm64-cross",
    "x86_64-linux-gnu-gcc": "gcc-x86-64-linux-gnu and libc6-dev-amd64-cross",
    "x86_64-w64-mingw32-gcc": "gcc-mingw-w64-x86-64-win32",
    "wine": "wine and wine64",
    "llama-debug": "llama.cpp, as from conda-forge",
    "qemu-aarch64": "qemu-user",
    "qemu-x86_64": "qemu-user",
}


def need(*programs):
    """Ends the test unless each is installed. A cross compiler must have its C library too."""
    for program in programs:
        if program == ZIG:
            if not importlib.util.find_spec("ziglang"):
                _lack("zig", "run `pip install ziglang`")
        elif not shutil.which(program) or (program.endswith(("-gcc", "++")) and not _links(program)):
            _lack(program, f"install {_PACKAGES.get(program, program)}")


def need_arm():
    """Ends the test unless it can build programs for AArch64, and run them under qemu."""
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")


def need_windows_python():
    """Ends the test unless Python for Windows is there. Gives its path."""
    python = Path(__file__).parent.parent / "build/windows/python.exe"
    if not python.exists():
        _lack("Python for Windows", "install micromamba, and run `make build/windows/.created`")
    return python


def need_sanitizers():
    if not _links("gcc", "-fsanitize=address,undefined"):
        _lack("gcc's sanitizers", "install libasan and libubsan")


@functools.cache
def _links(*command):
    with tempfile.TemporaryDirectory() as folder:
        source = b"#include <stdlib.h>\nint main(void) { return 0; }"
        done = subprocess.run([*command, "-xc", "-"], input=source, cwd=folder, capture_output=True)
    return done.returncode == 0


def _lack(what, remedy):
    end = pytest.fail if os.environ.get("QCC_TESTS_NEED_ALL_TOOLS") == "1" else pytest.skip
    end(f"this test needs {what}; {remedy}")
