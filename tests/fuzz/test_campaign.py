"""A short seeded campaign: every target, every family of programs, both compilers, and the sanitizers."""

import os
import subprocess
import sys

import pytest

import qcc
from qcc.cli import main
from qcc.codegen.targets import TARGETS
from qcc.fuzz.builds import Build
from qcc.fuzz.campaign import Campaign, investigate, run_batch, workers
from qcc.fuzz.cases import Case
from qcc.jit.toolchain import find_compiler
from tests.tools import need, need_arm, need_sanitizers


def fuzz(*arguments):
    command = [sys.executable, "-m", "qcc", "fuzz", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(("number", "target"), list(enumerate(TARGETS)), ids=list(TARGETS))
def test_each_target_gives_the_interpreters_bits(number, target):
    build = Build(target, ("gcc", "clang")[number % 2], "-O0")
    need(build.compiler_name)
    heavy = ("rows", "products", "formats", "prefill")[number % 4]
    for count, family in ((2, "statements"), (1, ("casts", "state")[number % 2]), (1, heavy)):
        tally = run_batch(range(10 * number, 10 * number + count), build, [family])
        assert [f"{failure.case.text}{failure.finding}" for failure in tally.failures] == []
        assert tally.inputs == 20 * count


def test_arm_kernels_are_real_ones():
    need_arm()
    build = Build("neon")
    assert not build.target.is_emulated
    machine = build.compiler.build_library("int qcc_probe;\n", build.flags)[18]
    assert machine == 183  # the ELF number of AArch64


def test_a_seed_has_the_same_build_however_the_range_is_cut():
    def builds(*ranges):
        batches = [batch for seeds in ranges for batch in Campaign(seeds, ["gcc", "clang"]).batches()]
        return [(seed, build) for seeds, build in batches for seed in seeds]

    whole = builds(range(7, 4000))
    assert whole == builds(range(7, 1234), range(1234, 4000))
    assert [seed for seed, _ in whole] == list(range(7, 4000))
    assert {build.target_name for _, build in whole} > set(TARGETS)
    assert {build.compiler_name for _, build in whole} == {"gcc", "clang"}


def test_the_command_reports_what_it_reached(tmp_path):
    run = fuzz(
        "--seed", 38, "--count", 4, "--family", "statements", "--target", "generic", "-o", tmp_path / "no"
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "seeds 38 to 41: 4 programs, 80 inputs, 0 failed" in run.stdout
    reached, _, missed = " ".join(run.stdout.split()).partition("never reached")
    assert "target generic 4" in reached
    assert "schedule gemm" in missed
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--count", "0"], 2, "not a whole number"),
        (["--target", "vax"], 2, "there is no target 'vax'"),
        (["--family", "poems"], 2, "there is no family 'poems'"),
        (["--cc", "no-such-cc"], 1, "cannot find the C compiler"),
        (["--replay", __file__], 1, "is not a case"),
    ],
)
def test_bad_usage_is_named(arguments, status, message, capsys):
    assert main(["fuzz", *arguments]) == status
    assert message in capsys.readouterr().err


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(qcc.Error, match="a fuzzing process died"), workers(1) as pool:
        pool.submit(os._exit, 1).result()


def test_workers_end_with_a_command_that_is_killed():
    script = """
import os
from qcc.fuzz.campaign import workers
with workers(1) as pool:
    pool.submit(os.getpid).result()
    os._exit(7)
"""
    # A worker that lived on would hold the output's pipe open.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).returncode == 7


def test_sanitizers_pass_good_kernels_and_stop_bad_ones(tmp_path):
    need_sanitizers()
    text = "op fuzzed(x: f32[K]) -> (y: i8[K]) {\n    y[k] = i8(x[k] / sum[j](x[j]))\n}\n"
    # A compiler whose libraries write past an array on the stack.
    header = tmp_path / "stray.h"
    header.write_text(
        "static __attribute__((constructor)) void stray(void) {"
        "volatile char a[4]; volatile int i = 4; a[i] = 1; }"
    )
    good = Build("generic", "", "-O0", sanitize=True)
    bad = good._replace(compiler_name=f"{find_compiler().command[0]} -include {header}")
    with workers(1, good) as pool:
        findings = [pool.submit(investigate, Case(0, text, build), None, 0).result() for build in (good, bad)]
    assert findings[0] is None
    assert findings[1].finding.kind == "crash"
    assert "out of bounds" in findings[1].finding.detail
