"""A folder that release 0.1.0 compiled opens whole, and gives the bits that it gave then.

folder_0_1 holds that folder's text files, unchanged. Its two libraries are built here, from its ops.c.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qcc.cli import main

STORED = Path(__file__).with_name("folder_0_1")
FLAGS = ("-O1", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-pthread", "-shared", "-fPIC")
# All that a later release may ask of a folder's runtime. ops.c has them as private functions.
FROZEN = ("qcc_cpu_has", "qcc_usable_cpus", "qcc_context_init", "qcc_release", "qcc_allocated_bytes")
CALLS = """
import hashlib, sys, numpy as np, qcc
ops = qcc.load(sys.argv[1])
n = np.arange(100_003)
x, w, calls = (n % 1999 - 999).astype(np.float32) / 64, (n * 37).astype(np.int8), np.int64([0])
layer = ops.bound.bind(w=w)
results = layer(x), layer(x, bias=x[::-1].copy()), ops.pick_f16(np.float16(x), np.int32(n * 7 % 1999), calls)
print(*(hashlib.sha256(y.tobytes()).hexdigest()[:16] for y in results))
try:
    ops.pick_f16(np.float16([1]), np.int32([1]), calls)
except qcc.BoundsError:
    print(calls)
"""
PRINTED_THEN = "63fe350488dbae8b aaa426d9825575c5 7b4c25f96e1bfeb4\n[1]\n"


def checksum(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("old") / "ops")
    runtime = [
        *(f"#define {name} private_{name}" for name in FROZEN),
        '#include "ops.c"',
        *(f"#undef {name}" for name in FROZEN),
        *(f'__typeof(private_{name}) {name} __attribute__((alias("private_{name}")));' for name in FROZEN),
    ]
    command = ["gcc", *FLAGS, "-xc", "-", "-lm", "-o", "libops.so"]
    subprocess.run(command, input="\n".join(runtime), text=True, cwd=folder, check=True)
    shutil.copy(folder / "libops.so", folder / "qcc-python.so")

    fields = json.loads((folder / "qcc.json").read_text())
    del fields["checksum"]
    for name in ("libops.so", "qcc-python.so"):
        fields["files"][name] = checksum((folder / name).read_bytes())
    fields["checksum"] = checksum(json.dumps(fields, sort_keys=True).encode())
    (folder / "qcc.json").write_text(json.dumps(fields))
    return folder


def printed(folder, **variables):
    command, root = [sys.executable, "-c", CALLS, folder], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=os.environ | variables, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_its_kernels_run_with_no_compiler_and_no_cache(folder, empty_cache):
    assert printed(folder, CC="no-such-cc") == PRINTED_THEN


def test_its_kernels_run_on_todays_runtime(folder):
    assert printed(folder) == PRINTED_THEN


def test_without_its_libraries_it_is_built_again_from_its_source():
    assert printed(STORED) == PRINTED_THEN


def test_qcc_compile_knows_its_files_and_replaces_them(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "ops")
    (tmp_path / "ops.q").write_text("op f(x: i32) -> (y: i32) { y = x }")
    assert main(["compile", str(tmp_path / "ops.q"), "-o", str(folder), "--target=generic"]) == 0
    assert "ops_f(" in (folder / "ops.h").read_text()
