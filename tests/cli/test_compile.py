"""What `qcc compile` builds, and what it does to the folder."""

import errno
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import qcc
from qcc.cli.compile import _library_name
from qcc.codegen.standalone.interface import is_library_name

NEGATE = "op f(x: i32[N]) -> (y: i32[N]) { y[n] = -x[n] }"
DOUBLE = "op f(x: i32[N]) -> (y: i32[N]) { y[n] = 2 * x[n] }"
FILES = {"ops.c", "ops.h", "libops.so", "qcc-python.so", "qcc.json"}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def build(command):
    def run(text, *more):
        Path("ops.q").write_text(text)
        return command("compile", "ops.q", *more)

    return run


@pytest.fixture
def earlier(build):
    """The files of a finished build, with one of the user's among them."""
    assert build(NEGATE).status == 0
    Path("build/ops/notes.txt").write_text("mine")
    return contents("build/ops")


def test_with_no_exports_it_builds_the_usual_instances(build):
    text = """
        use std
        op plain<B = 2>(x: i32[N]) -> (y: i32[N]) { y[n] = i32(B) * x[n] }
        op bits<X>(x: X[N]) -> (y: u16[N]) { y[n] = bitcast(u16, x[n]) }
        op tiled<B>(x: i32[N, B]) -> (y: i32[N]) { y[n] = sum[b](x[n, b]) }
        op _helper(x: i32) -> (y: i32) { y = x }
    """
    status, out, err = build(text, "--name", "mine", "--target", "generic")
    lines = out.splitlines()
    assert (status, err) == (0, "")
    assert lines[:3] == [
        "built    mine_plain = plain",
        "built    mine_bits_f16 = bits<X = f16>",
        "built    mine_bits_bf16 = bits<X = bf16>",
    ]
    assert lines[3].startswith("skipped  bits_f32: ops.q:4:")
    assert lines[4:] == [
        "skipped  tiled: B has no default, so it needs an export",
        "wrote    mine.c, mine.h, libmine.so in build/mine, for generic",
    ]


def test_a_rebuild_replaces_only_its_own_files_and_is_reproducible(build, earlier):
    assert earlier.keys() == {*FILES, "notes.txt"}
    assert list(json.loads(earlier["qcc.json"])["targets"]) == qcc.targets()[:1]
    before = qcc.load("build/ops")
    assert build(DOUBLE).status == 0
    assert qcc.load("build/ops").f(np.int32([3])) == 6
    assert before.f(np.int32([3])) == -3
    assert build(NEGATE).status == 0
    assert contents("build/ops") == earlier


def test_a_failure_at_any_step_leaves_the_earlier_folder_whole(build, earlier, monkeypatch):
    def expect(message, *arguments):
        status, out, err = build(*arguments)
        assert (status, out) == (1, "")
        assert message in err
        assert contents("build/ops") == earlier

    expect("ops.q:1:", DOUBLE[:-1])
    expect("holds the library ops", DOUBLE, "--name", "other", "-o", "build/ops")
    expect("ops_status would have two meanings", f"{DOUBLE}\nexport status = f")
    expect("ops_g_prepare would have two", f"{DOUBLE}\nexport g = f bind(x)\nexport g_prepare = f")
    for compiler, message in (
        ("false", "failed with status 1"),
        ("no-such-cc", "cannot find the C compiler"),
    ):
        with monkeypatch.context() as patch:
            patch.setenv("CC", compiler)
            expect(message, DOUBLE, "--target", "generic")

    written = []

    def fill_up(descriptor):
        written.append(descriptor)
        if len(written) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fill_up)
    expect("build/ops/libops.so: No space left on device", DOUBLE)


def test_an_interrupt_waits_until_the_folder_is_whole(build, earlier, monkeypatch):
    def interrupted(source, target, replace=os.replace):
        replace(source, target)
        if Path(target).name == "ops.h":
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(os, "replace", interrupted)
    assert build(DOUBLE).status == 130
    assert contents("build/ops").keys() == earlier.keys()
    monkeypatch.setenv("CC", "no-such-cc")
    assert qcc.load("build/ops").f(np.int32([3])) == 6


@pytest.mark.parametrize("name", sorted(FILES))
def test_a_file_that_qcc_did_not_write_is_never_replaced(build, name):
    Path(name).write_text("mine")
    status, _, err = build(NEGATE, "-o", ".")
    assert status == 1
    assert name in err and "did not write" in err
    assert contents(".") == {name: b"mine", "ops.q": NEGATE.encode()}


def test_edits_and_newer_formats_are_kept(build, earlier):
    for name, content, message in (
        ("ops.h", earlier["ops.h"] + b"/* mine */", "ops.h has changed since qcc wrote it"),
        ("qcc.json", b'{"format": 2}', "has format 2"),
    ):
        Path("build/ops", name).write_bytes(content)
        assert message in build(DOUBLE).err
        assert contents("build/ops") == {**earlier, name: content}
        Path("build/ops", name).write_bytes(earlier[name])


def test_the_output_must_be_a_folder(build):
    assert build(NEGATE, "-o", "ops.q") == (1, "", "qcc: error: ops.q is not a folder\n")
    assert Path("ops.q").read_text() == NEGATE


@pytest.mark.parametrize(
    ("stem", "name"),
    [("4bit", "ops_4bit"), ("qcc", "ops_qcc"), ("é", "ops__"), ("a" * 200, "ops_" + "a" * 96)],
    ids=["digit", "reserved", "accent", "long"],
)
def test_any_file_name_gives_a_c_name(stem, name):
    assert _library_name(None, f"{stem}.q") == name
    assert is_library_name(name)


def test_a_file_may_start_with_a_digit(command):
    Path("4bit.q").write_text(NEGATE)
    assert command("compile", "4bit.q", "--target=generic").out.startswith("built    ops_4bit_f = f")
    assert qcc.load("build/ops_4bit").f(np.int32([3])) == -3


def test_awkward_paths_stay_text(command):
    source = Path('a */ $(b) "c"; é\udcff/my-ops.v2.q')
    source.parent.mkdir(parents=True)
    source.write_text("op f(x: i32[N], at: i32) -> (y: i32) { y = x[at] }")
    assert command("compile", source, "-o", source.parent).status == 0
    assert (source.parent / "libmy_ops_v2.so").exists()
    with pytest.raises(qcc.BoundsError):
        qcc.load(source.parent).f(np.int32([1]), 1)
