"""A large kernel is compiled as several files, side by side."""

import tempfile

import numpy as np
import pytest

import qcc
from benchmarks.weights import GGUF
from qcc.codegen import units
from qcc.jit import build, native, toolchain
from qcc.passes import pipeline
from tests.faults.processes import shell_script
from tests.tools import need

# A table, tasks and outlined functions in both entries.
PROGRAM = """
const book: f32[4] = [0.5, -1.25, 3.0, 7.5]
op f(x: f32[M, K], w: u8[N, K]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k] * book[k % 4], book[w[n, k] & 3] * w[n, k])
}
"""
X = np.random.default_rng(0).normal(size=(37, 256)).astype(np.float32)
W = np.random.default_rng(1).integers(0, 256, (300, 256), np.uint8)


@pytest.fixture
def files(request, monkeypatch):
    """The text of each file that is compiled, from an empty cache."""
    native.runtime(), qcc.targets()
    request.getfixturevalue("empty_cache")
    sources, write = [], toolchain.Workshop._write
    monkeypatch.setattr(toolchain.Workshop, "_write", lambda *both: sources.append(both[1]) or write(*both))
    return sources


@pytest.mark.parametrize(("compiler", "cores"), [("gcc", 1), ("gcc", 8), ("clang", 2)])
def test_each_core_gets_a_file_and_the_result_is_the_same(compiler, cores, files, monkeypatch):
    need(compiler)
    monkeypatch.setenv("CC", f"{compiler} -Wall -Werror")
    monkeypatch.setattr(build, "_cores", lambda: cores)
    monkeypatch.setattr(units, "LEAST_LINES", 20)
    finish, early = units.Units.finish, []
    monkeypatch.setattr(units.Units, "finish", lambda *args: early.extend(files) or finish(*args))
    op = qcc.compile(PROGRAM, threads=2).f
    assert op.bind(w=W)(X).tobytes() == op.interpret(X, W).tobytes()
    kernel = [source for source in files if source.startswith("/* Generated")]
    assert min(cores, 4) <= len(kernel) <= (2 * cores if cores > 1 else 1)
    # With cores to spare, the C compiler starts before the whole kernel is vectorized.
    assert bool(set(early) & set(kernel)) == (cores > 1)


def test_a_small_kernel_is_one_file(files, monkeypatch):
    monkeypatch.setattr(build, "_cores", lambda: 8)
    assert qcc.compile("op f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = -x[m, n] }").f(X)[0, 0] == -X[0, 0]
    assert len(files) == 1


@pytest.mark.parametrize("fault", [KeyboardInterrupt, qcc.ToolchainError])
def test_when_a_build_ends_early_all_its_compilers_are_stopped(fault, tmp_path, monkeypatch):
    native.runtime(), qcc.targets()
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("CC", shell_script(tmp_path / "cc", '[ "$1" != qcc.c ] && exec sleep 100'))
    with pytest.raises(fault), toolchain.find_compiler().workshop() as workshop:
        workshop.start(["", "", ""])
        processes = [run.process for run in workshop._runs]
        if fault is KeyboardInterrupt:
            raise KeyboardInterrupt
        workshop.library()
    assert [process.returncode is not None for process in processes] == [True] * 3
    assert not list((tmp_path / "scratch").iterdir())


def test_bind_plans_each_likely_kernel_once(files, monkeypatch):
    jobs, scheduler = [], pipeline.Scheduler
    monkeypatch.setattr(pipeline, "Scheduler", lambda *job: jobs.append(job) or scheduler(*job))
    qcc.compile("use std").q8_0_linear.bind(w=GGUF["Q8_0"].random(256, 256))
    assert len(jobs) == len({(op.params, specialization) for op, _, specialization, *_ in jobs}) == 6
