"""Whole calls under faults of the cache, the toolchain and the host process."""

import ctypes
import errno
import os
import platform
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qcc
from qcc.jit import cache, native, toolchain

PROGRAM = "op f(x: f32[M, N], by: f32 = 2) -> (y: f32[M, N]) { y[m, n] = x[m, n] * by }"
X = np.float32([[1, 2]])
PRELUDE = f"""
import os, sys, numpy as np, qcc
f = qcc.compile({PROGRAM!r}, threads=2).f
x = np.ones((1000, 1000), np.float32)
"""
CALL = "print(int(f(x).sum()))"


def start(script, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "QCC_TARGET": "generic", **environment}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output(process):
    try:
        printed = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0, printed
    return printed


def fresh(text=PROGRAM, target="generic"):
    return qcc.compile(text, target=target).f


@pytest.fixture
def builds(monkeypatch):
    """The source of each library that is built, the runtime apart."""
    native.images()
    sources, original = [], toolchain.Compiler.build_library

    def counted(self, source, flags=()):
        sources.append(source)
        return original(self, source, flags)

    monkeypatch.setattr(toolchain.Compiler, "build_library", counted)
    return sources


def test_with_no_compiler_a_cold_start_names_the_fix_and_a_warm_one_runs_no_pass(empty_cache):
    script = """
        sys.modules["ziglang"] = None
        try:
            print(int(f.interpret(x).sum()), int(f(x).sum()), "qcc.passes.pipeline" in sys.modules)
        except qcc.ToolchainError as error:
            print(error)
    """
    bare = {"PATH": "", "CC": "", "QCC_TARGET": ""}
    assert output(start(script, **bare)).startswith("no C compiler was found; install gcc")
    assert output(start(script, QCC_TARGET="")) == "2000000 2000000 True\n"
    assert output(start(script, **bare)) == "2000000 2000000 False\n"


def test_processes_race_on_an_empty_cache(empty_cache):
    assert [output(process) for process in [start(CALL) for _ in range(8)]] == ["2000000\n"] * 8
    assert {path.suffix for path in empty_cache.iterdir()} == {".qcc"}


def test_a_killed_build_leaves_no_lock(empty_cache, tmp_path):
    killer = tmp_path / "cc"
    killer.write_text("#!/bin/sh\nkill -KILL $PPID\n")
    killer.chmod(0o700)
    builder = start(CALL, CC=str(killer), TMPDIR=str(tmp_path))
    builder.communicate()
    assert builder.returncode == -signal.SIGKILL
    assert output(start(CALL)) == "2000000\n"


def test_a_cache_that_is_cut_short_or_deleted_in_mid_run(builds, empty_cache):
    loaded = fresh()
    assert loaded(X).tolist() == fresh()(X).tolist() == [[2, 4]]
    assert len(builds) == 1
    for path in empty_cache.iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert loaded(X).tolist() == fresh()(X).tolist() == [[2, 4]]
    shutil.rmtree(empty_cache)
    assert loaded(X).tolist() == fresh()(X).tolist() == fresh()(X).tolist() == [[2, 4]]
    assert len(builds) == 3


@pytest.mark.parametrize("problem", ["full", "read-only"])
def test_a_cache_that_cannot_be_written(builds, empty_cache, monkeypatch, problem):
    def refuse(*_):
        raise OSError(errno.ENOSPC if problem == "full" else errno.EROFS, problem)

    fresh()(X)
    before = set(empty_cache.iterdir())
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)
    monkeypatch.setattr(cache.os, "utime", refuse)
    assert fresh()(X).tolist() == fresh(PROGRAM + "\n")(X).tolist() == [[2, 4]]
    assert (len(builds), set(empty_cache.iterdir())) == (2, before)


def test_the_key_covers_used_files_the_target_and_qcc_itself(builds, empty_cache, tmp_path, monkeypatch):
    folder = tmp_path / "a b'\"$(c) */ é\\"
    folder.mkdir()
    (folder / "main.q").write_text('use "g.q"\nop f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = g(x[m, n]) }')
    for factor in (2, 3, 2):
        (folder / "g.q").write_text(f"fn g(v) = {factor} * v")
        assert qcc.load(folder / "main.q", target="generic").f(X)[0, 0] == factor
    assert len(builds) == 2
    qcc.load(folder / "main.q", target="avx2:emulated").f(X)
    monkeypatch.setattr(cache, "compiler_fingerprint", lambda: "edited")
    qcc.load(folder / "main.q", target="generic").f(X)
    assert len(builds) == 4


def test_a_cache_moved_to_a_lesser_cpu_is_a_miss(builds, empty_cache, monkeypatch):
    is_generic = qcc.targets() == ["generic"]
    fresh(target=None)(X)
    monkeypatch.setattr(native, "cpu_has", lambda feature: False)
    assert fresh(target=None)(X).tolist() == [[2, 4]]
    assert len(builds) == (1 if is_generic else 2)


def test_a_failed_build_can_be_tried_again(builds, empty_cache, monkeypatch):
    op = fresh()
    with monkeypatch.context() as patch, pytest.raises(qcc.ToolchainError, match="failed with status 1"):
        patch.setenv("CC", "false")
        op(X)
    assert op(X).tolist() == [[2, 4]]


def test_threads_call_and_compile_at_once(builds, empty_cache):
    program = "op f<K>(x: f32[M, N], w: f32[N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] * K + w[n] }"
    op = qcc.compile(program, target="generic", threads=2).f

    def work(number):
        factor, w = number % 2, np.full(500, number, np.float32)
        for rows in (1, 200, 3, 400) * 3:
            x = np.full((rows, 500), rows, np.float32)
            for y in (op(x, w, K=factor), op.bind(w=w, K=factor)(x), op.interpret(x[:1], w, K=factor)):
                assert (y == rows * factor + number).all()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert len(builds) == 4


def test_fork_at_any_moment_and_exit_with_workers_alive():
    script = f"""
        import threading, warnings
        warnings.simplefilter("ignore")
        def churn():
            while True:
                f(x), qcc.compile({PROGRAM!r}).f(x), f.interpret(x[:1])
        threading.Thread(target=churn, daemon=True).start()
        for _ in range(10):
            if not os.fork():
                os._exit(int(f(x).sum() + qcc.compile({PROGRAM!r}).f(x).sum() != 4e6))
            print(os.wait()[1], int(f(x).sum()))
    """
    assert output(start(script)) == "0 2000000\n" * 10


def test_failed_allocations_leave_the_process_alive():
    script = """
        import resource
        g = qcc.compile('''op g(x: f32[N], at: i32[1]) -> (y: f32[1]) {
            t[n] = x[n]
            t[at[i]] = 5
            y[i] = t[at[i]] + t[N - 1]
        }''').g
        at, huge = np.int32([0]), np.broadcast_to(np.float32(1), (1 << 34,))
        g(huge[:2], at), f(x)
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        for attempt in (lambda: g(huge, at), lambda: f(np.broadcast_to(x[0], (1 << 24, 1000)))):
            try:
                attempt()
            except MemoryError:
                print("MemoryError")
        print(g(huge[:2], at).item())
    """
    assert output(start(script)) == "MemoryError\nMemoryError\n6.0\n"


def test_a_million_calls_and_a_thousand_binds_do_not_grow():
    script = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        def work(calls, binds):
            batches = [x[:rows, :2] for rows in range(10)]
            for call in range(calls):
                f(batches[call % 10], call + 0.5)
            for _ in range(binds):
                f.bind(x=x[:50])()
        work(1000, 50)
        before = resident()
        work(1_000_000, 1000)
        print(resident() - before)
    """
    assert int(output(start(script))) < 2 << 20


def test_offsets_past_two_to_the_31st(tmp_path):
    op = fresh("op f(inout c: u8[L, D], at: i64, v: u8[D]) { c[at, d] = v[d] }")
    sparse = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(1 << 30, 5))
    for row in (len(sparse) - 1, len(sparse) - 2):
        op(sparse, row, np.uint8([1, 2, 3, 4, 5]))
    assert sparse[-3:].tolist() == [[0] * 5, [1, 2, 3, 4, 5], [1, 2, 3, 4, 5]]


def test_a_host_that_changed_the_floating_point_mode():
    import torch

    libm, toward_zero = ctypes.CDLL(None), 0xC00 if platform.machine() == "x86_64" else 0xC00000
    x = np.tile(np.float32([1e-40, 1 / 3, 0.7]), (100_000, 1))
    factors = [0.1, 0.1, 1e-40, np.float32(1e-40), np.float32(1e-40), 16777219]
    expected = [(x * np.float32(by)).tobytes() for by in factors]
    op = qcc.compile(PROGRAM, target="generic", threads=4).f
    try:
        libm.fesetround(toward_zero)
        torch.set_flush_denormal(True)
        results = [way(x, by).tobytes() for way in (op, op.interpret) for by in factors]
        assert libm.fegetround() == toward_zero
    finally:
        libm.fesetround(0)
        torch.set_flush_denormal(False)
    assert [result == right for result, right in zip(results, expected * 2, strict=True)] == [True] * 12


def test_with_no_compiler_a_plain_kernel_serves_other_layouts_and_defaults(builds, empty_cache, monkeypatch):
    op = fresh("op f(x: f32[M, N], b: f32[N] = 5) -> (y: f32[M, N]) { y[m, n] = x[m, n] + b[n] }")
    x = np.float32([[1, 2], [3, 4]])
    op(x, x[0])
    monkeypatch.setenv("CC", "/no/such/cc")
    for _ in range(2):
        assert op(x.T, x[0]).tolist() == [[2, 5], [3, 6]]
        assert op(x).tolist() == [[6, 7], [8, 9]]
