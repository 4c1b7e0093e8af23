"""A tiny op, in this process and in fresh ones."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import qcc

PROGRAM = "op f(x: f32[M, N], by: f32 = 2) -> (y: f32[M, N]) { y[m, n] = x[m, n] * by }"
X = np.float32([[1, 2]])
CALL = "print(int(f(x).sum()))"
_PRELUDE = f"""
import os, sys, numpy as np, qcc
PROGRAM = {PROGRAM!r}
f = qcc.compile(PROGRAM, threads=2).f
x = np.ones((1000, 1000), np.float32)
"""


def fresh(text=PROGRAM, target="generic"):
    return qcc.compile(text, target=target).f


def start(script, **environment):
    """Runs `script` with the op `f` and a million ones in `x`."""
    usual = {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "", "QCC_TARGET": "generic"}
    return subprocess.Popen(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(script)],
        cwd=Path(qcc.__file__).parent.parent,
        env={**os.environ, **usual, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output(process, status=0):
    try:
        printed = process.communicate(timeout=200)[0]
    finally:
        process.kill()
    assert process.returncode == status, printed
    return printed


def shell_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return str(path)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
