"""A host that calls from many threads, forks, exits, or has changed the floating-point mode."""

import ctypes
import gc
import platform
import signal
import sys
import tempfile
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import qcc
from qcc.jit import locks, native, scratch
from qcc.jit.system import posix
from tests.faults.processes import PROGRAM, X, fresh, output, start, wait_until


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


def test_a_host_that_changed_the_floating_point_mode():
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


def test_a_build_sets_no_signal_handler_and_leaves_the_collector_alone(builds, monkeypatch):
    changes = []
    for module, names in {gc: ("set_threshold", "freeze", "disable"), signal: ("signal",)}.items():
        for name in names:
            monkeypatch.setattr(module, name, lambda *_, name=name: changes.append(name))
    assert fresh()(X).tolist() == [[2, 4]]
    assert (len(builds), changes) == (1, [])


def test_an_interrupt_at_any_step_of_locking_or_cleaning_up_leaves_qcc_usable(builds, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    op, places = fresh(), set()

    def interrupt_at_a_new_place(frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno, event
        is_watched = place[0] in (locks.__file__, scratch.__file__, posix.__file__) and event in (
            "call",
            "c_return",
        )
        # Python drops an exception that a finalizer raises.
        callers = (own.f_code.co_filename for own, _ in traceback.walk_stack(frame))
        if is_watched and place not in places and weakref.__file__ not in callers:
            places.add(place)
            raise KeyboardInterrupt

    def is_interrupted():
        sys.setprofile(interrupt_at_a_new_place)
        try:
            op(X)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    while is_interrupted():
        pass
    assert len(places) > 10 and op(X).tolist() == [[2, 4]]
    results = []
    other = threading.Thread(target=lambda: results.append(fresh(PROGRAM + "\n")(X).tolist()), daemon=True)
    other.start(), other.join(100)
    assert results == [[[2, 4]]]
    wait_until(lambda: not any((tmp_path / "scratch").iterdir()))


def test_torch_binding_its_threads_takes_no_cpu_from_qcc():
    script = """
        import torch
        bound = os.sched_getaffinity(0)
        ops = qcc.compile(PROGRAM)
        print(int(ops.f(x).sum()), ops.__kernels__.context().threads, end=' ')
        print(len(bound), bound == os.sched_getaffinity(0))
    """
    assert output(start(script, OMP_PROC_BIND="true")) == f"2000000 {native.Context().threads} 1 True\n"


def test_kernels_release_the_gil():
    op = fresh("op f(n: i64, v: f32) -> (y: f32) { y = dot[k in 0..n](v, f32(k)) }")
    ticks, is_done = [], threading.Event()

    def tick():
        while not is_done.is_set():
            ticks.append(None)
            time.sleep(0.0005)

    op(1, 1.0)
    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)  # so the ticker runs only when the GIL is given up
    try:
        ticker.start()
        before = len(ticks)
        for _ in range(100):
            if len(ticks) == before:
                op(1_000_000, 1.0)
        assert len(ticks) > before
    finally:
        sys.setswitchinterval(interval)
        is_done.set()


def test_fork_at_any_moment_and_exit_with_workers_alive():
    script = """
        import itertools, signal, threading, time, warnings
        warnings.simplefilter("ignore")
        def call():
            while True:
                f(x), time.sleep(0.001)
        def compile_():
            for lines in itertools.count():
                qcc.compile(PROGRAM + "\\n" * lines).f(x), f.interpret(x[:1])
        for work in (call, compile_):
            threading.Thread(target=work, daemon=True).start()
        for pause in range(8):
            time.sleep(pause / 100)
            if not (child := os.fork()):
                signal.alarm(100)
                sys.exit(int(f(x).sum() + qcc.compile(PROGRAM).f(x).sum() != 4e6))
            print(os.waitpid(child, 0)[1], int(f(x).sum()))
    """
    assert output(start(script)) == "0 2000000\n" * 8
