"""Whole calls, with a C compiler that is missing, fails, hangs or is interrupted."""

import os
import shlex
import signal
import time

import numpy as np
import pytest

import qcc
from qcc.jit import native, targets, toolchain
from tests.faults.processes import CALL, X, fresh, is_running, output, shell_script, start, wait_until


def test_with_no_compiler_a_cold_start_names_the_fix_and_a_warm_one_runs_no_pass(empty_cache):
    script = """
        sys.modules["ziglang"] = None
        try:
            g = qcc.compile("op f<X>(x: X[N], w: f32[M, N]) -> (y: f32[M]) { y[m] = w[m, 0] + x[0] }").f
            sums = f.interpret(x).sum(), f(x).sum(), g.bind(w=x)(x[0].astype(np.float16)).sum()
            print(*map(int, sums), "qcc.passes" in sys.modules)
        except qcc.ToolchainError as error:
            print(error)
    """
    bare = {"PATH": "", "CC": "", "QCC_TARGET": ""}
    assert output(start(script, **bare)).startswith("no C compiler was found; install gcc")
    assert output(start(script, QCC_TARGET="")) == "2000000 2000000 2000 True\n"
    assert output(start(script, **bare)) == "2000000 2000000 2000 False\n"


def test_with_no_compiler_a_plain_kernel_serves_other_layouts_and_defaults(builds, empty_cache, monkeypatch):
    op = fresh("op f(x: f32[M, N], b: f32[N] = 5) -> (y: f32[M, N]) { y[m, n] = x[m, n] + b[n] }")
    x = np.float32([[1, 2], [3, 4]])
    op(x, x[0])
    monkeypatch.setenv("CC", "/no/such/cc")
    for _ in range(2):
        assert op(x.T, x[0]).tolist() == [[2, 5], [3, 6]]
        assert op(x).tolist() == [[6, 7], [8, 9]]


def test_a_failed_build_can_be_tried_again(builds, empty_cache, monkeypatch):
    op = fresh()
    with monkeypatch.context() as patch, pytest.raises(qcc.ToolchainError, match="failed with status 1"):
        patch.setenv("CC", "false")
        op(X)
    assert op(X).tolist() == [[2, 4]]


def test_a_library_that_cannot_be_loaded_is_not_cached(builds, empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", shell_script(tmp_path / "cc", "echo for another CPU > qcc.out"))
    with pytest.raises(qcc.ToolchainError, match="cannot load"):
        fresh()(X)
    with pytest.raises(qcc.ToolchainError, match="cannot load"):
        native._Part("cpu.c").loaded()
    assert not empty_cache.exists()


def test_a_killed_build_leaves_no_lock(empty_cache, tmp_path):
    killer = shell_script(tmp_path / "cc", "kill -KILL $PPID")
    output(start(CALL, CC=killer, TMPDIR=str(tmp_path)), status=-signal.SIGKILL)
    assert output(start(CALL)) == "2000000\n"


@pytest.mark.parametrize("target", ["generic", None])
def test_a_hanging_compiler_is_one_error(builds, tmp_path, monkeypatch, target):
    monkeypatch.setenv("CC", shell_script(tmp_path / "cc", "sleep 100"))
    monkeypatch.setattr(toolchain, "TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(targets, "_verdicts", {})
    with pytest.raises(qcc.ToolchainError, match="did not finish"):
        fresh(target=target)(X)


def test_ctrl_c_during_a_build_leaves_nothing_behind(empty_cache, tmp_path):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    pids.touch(), scratch.mkdir()
    hangs = shell_script(tmp_path / "cc", f"echo $$ >> {shlex.quote(str(pids))}; exec sleep 300")
    script = """
        try:
            f(x)
        except KeyboardInterrupt:
            print("interrupted")
    """
    builder = start(script, CC=hangs, TMPDIR=str(scratch))
    # The compiler is asked for its macros on loading, and then for the detection, the runtime and the kernel.
    while len(pids.read_text().split()) < 4 and builder.poll() is None:
        time.sleep(0.01)
    builder.send_signal(signal.SIGINT)
    assert output(builder) == "interrupted\n"
    assert not any(map(is_running, pids.read_text().split()))
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_host_that_is_killed_during_a_build_leaves_nothing_behind(empty_cache, tmp_path, stop):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    pids.touch(), scratch.mkdir()
    deaf = f"trap '' TERM; sleep 300 & echo $$ $! >> {shlex.quote(str(pids))}; wait"
    script = f"""
        import threading, time, warnings
        warnings.simplefilter("ignore")
        threading.Thread(target=f, args=[x]).start()
        while len(open({str(pids)!r}).readlines()) < 3:
            time.sleep(0.01)
        if not os.fork():  # a child that outlives the host, and that has no part in the builds
            os.closerange(1, 3)
            while os.listdir({str(scratch)!r}):
                time.sleep(0.01)
            os._exit(0)
        os.kill(os.getpid(), {int(stop)})
    """
    output(start(script, CC=shell_script(tmp_path / "cc", deaf), TMPDIR=str(scratch)), status=-stop)
    wait_until(lambda: not os.listdir(scratch) and not any(map(is_running, pids.read_text().split())))


def test_exit_during_another_threads_build_is_silent(empty_cache, tmp_path):
    started = tmp_path / "started"
    hangs = shell_script(tmp_path / "cc", f"echo >> {shlex.quote(str(started))}; exec sleep 300")
    script = f"""
        import atexit, threading, time
        builder = threading.Thread(target=f, args=[x], daemon=True)
        builder.start()
        while not os.path.exists({str(started)!r}) or os.path.getsize({str(started)!r}) < 3:
            time.sleep(0.01)
        atexit._run_exitfuncs()
        builder.join()
    """
    assert output(start(script, CC=hangs)) == ""
