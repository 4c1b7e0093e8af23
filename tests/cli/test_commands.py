"""What all commands share, and `qcc cache`."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qcc
from qcc.cli import COMMANDS

ROOT = Path(__file__).parents[2]
NEGATE = "op negate(x: i32[N]) -> (y: i32[N]) { y[n] = -x[n] }"


def test_help_and_version(command):
    status, out, _ = command("--help")
    assert status == 0
    assert all(f"\n    {name} " in out for name in COMMANDS)
    assert command("--version") == (0, f"qcc {qcc.__version__}\n", "")
    for name in COMMANDS:
        assert command(name, "--help").out.startswith(f"usage: qcc {name} ")


@pytest.mark.parametrize(
    "words",
    [
        "",
        "frobnicate",
        "compile",
        "cache purge",
        "compile ops.q --targ generic",
        "compile ops.q --target pentium",
        "compile ops.q --name 2fast",
        "compile ops.q --name qcc",
        "compile ops.q --name ../up",
        "compile ops.q --output=",
        "explain ops.q --target pentium",
        "explain ops.q --show everything",
        "explain ops.q --set X",
        "explain ops.q --set X=f16",
        "explain ops.q --bind y",
        "check ops.q negative",
        "check ops.q --target generic,pentium",
        "explain ops.q --omit x",
        "explain ops.q negative",
        "bench ops.q negative",
        "bench ops.q --size N",
        "bench ops.q --size N=-1",
        "bench ops.q --size M=4",
        "bench ops.q --target pentium",
        "bench ops.q --threads 0",
        "bench ops.q --seconds nan",
        "bench ops.q --plot ops.q",
        "bench ops.q --plot nowhere/plot.png",
    ],
)
def test_bad_usage_is_status_2_and_writes_nothing(command, words):
    Path("ops.q").write_text(NEGATE)
    status, out, err = command(*words.split())
    assert (status, out, os.listdir()) == (2, "", ["ops.q"])
    assert "error: " in err


@pytest.mark.parametrize("name", ["compile", "explain", "bench"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "there is no"),
        (b"\xff\x00\x01\x02", "ops.q:1:"),
        (b"op f(x: f32[N]) -> (y: i8[N]) {\n    y[n] = x[n]\n}", "ops.q:2:12: error: y is i8"),
        (b"op f<X>(x: X[N]) -> (y: f32[N]) {\n    y[n] = z[n]\n}", "ops.q:2:12: error: "),
    ],
)
def test_a_bad_program_is_status_1_and_writes_nothing(command, name, content, message):
    if content is not None:
        Path("ops.q").write_bytes(content)
    status, out, err = command(name, "ops.q")
    assert (status, out) == (1, "")
    assert message in err
    assert not Path("build").exists()


@pytest.mark.parametrize("name", ["check", "explain", "bench"])
def test_an_unknown_op_is_answered_with_the_known_ones(command, name):
    Path("ops.q").write_text(NEGATE)
    assert command(name, "ops.q", "f").err == f"qcc {name}: error: ops.q has no op f; it has negate\n"


def test_a_bad_value_for_a_compile_time_parameter_is_bad_usage(command):
    Path("ops.q").write_text("op f<X>(x: X) {}")
    status, _, err = command("explain", "ops.q", "--set", "X=int8")
    assert (status, err.endswith("did you mean i8?\n")) == (2, True)


def test_targets_may_be_listed_and_one_that_the_library_lacks_is_named(command):
    Path("ops.q").write_text(NEGATE)
    foreign, architecture = ("avx2", "x86_64") if platform.machine() == "aarch64" else ("neon", "aarch64")
    assert command("compile", "ops.q", "--target", f"generic,{foreign}").out.splitlines()[1:] == [
        f"wrote    ops.c, ops.h, libops.so in build/ops, for {foreign}, generic",
        f"note     {foreign} is only in a library that is built for {architecture}",
    ]


def test_output_that_cannot_be_written_gives_no_traceback():
    def run(output):
        words = [sys.executable, "-m", "qcc", "cache"]
        done = subprocess.run(words, cwd=ROOT, stdout=output, stderr=subprocess.PIPE, text=True)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        assert run(closed) == (141, "")
        assert run(full) == (1, "qcc: error: No space left on device\n")


def test_the_cache_is_shown_and_cleared(command, empty_cache):
    assert command("cache").out == f"folder   {empty_cache}\nentries  0\nsize     0.0 MiB of 512.0 MiB\n"
    qcc.compile(NEGATE).negate(np.int32([1]))
    count = len(os.listdir(empty_cache))
    (empty_cache / "notes.txt").write_text("mine")
    assert count and f"entries  {count}\n" in command("cache", "show").out
    assert command("cache", "clear").out.startswith(f"removed {count} entr")
    assert os.listdir(empty_cache) == ["notes.txt"]


def test_a_cache_that_is_not_trusted_is_shown_as_unused(command, empty_cache):
    empty_cache.mkdir(exist_ok=True)
    empty_cache.chmod(0o777)
    assert command("cache").out.endswith("note     it is not used, since other users can write to it\n")
