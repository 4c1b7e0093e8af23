"""The short suite, which holds on every system and in every Python. It starts from an empty cache."""

import ctypes
import os
import subprocess
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qcc
from qcc.cli import main
from qcc.jit import native, toolchain
from qcc.jit.library import Library, foreign
from qcc.jit.system import SYSTEM
from tests.platforms.layer import AT, LINUX_DIGEST, OPS, W, X, digest

SCALE = "op scale(x: f32[N], by: f32) -> (y: f32[N]) { y[n] = x[n] * by }"


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QCC_CACHE_DIR", str(tmp_path_factory.mktemp("cache") / "é 'x"))
        yield


@pytest.fixture(scope="module")
def layer():
    return qcc.load(OPS, threads=2).layer


@pytest.fixture(scope="module")
def scale():
    return qcc.compile(SCALE).scale


def without_compiler(script, **variables):
    """Runs a new process. It gives what that printed, then whether it ran a pass."""
    whole = f"import sys, numpy as np, qcc\n{script}\nprint('qcc.passes' in sys.modules)"
    environment = os.environ | {"CC": "no-such-cc", "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    done = subprocess.run([sys.executable, "-c", whole], env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_a_kernel_gives_the_bits_that_it_gives_on_linux(layer):
    assert digest(layer.bind(w=W)(X, AT)) == digest(layer.interpret(X, W, AT)) == LINUX_DIGEST
    with pytest.raises(qcc.BoundsError):
        layer.bind(w=W)(X, AT + 1)


def test_the_cpus_vectors_are_used():
    assert qcc.targets()[-2] == {"x86_64": "avx2", "aarch64": "neon"}[SYSTEM.architecture]
    threads, l1_bytes, l2_bytes = native.Context().pointer[0:3]
    assert 1 <= threads <= native.usable_cpus() <= os.cpu_count()
    assert 8 << 10 <= l1_bytes < l2_bytes


def test_the_machines_memory_is_known():
    free, total = SYSTEM.physical_memory()
    assert 0 < free <= total and 1 << 28 < total < 1 << 48


def test_two_tasks_run_at_the_same_time():
    barrier, workers = threading.Barrier(2, timeout=60), []
    task = foreign().callback("void(void *, int64_t, int64_t)", lambda *_: workers.append(barrier.wait()))
    run = native.runtime().function("qcc_parallel_for", "void(*)(void *, void *, void *, int64_t, int64_t)")
    run(foreign().NULL, task, foreign().NULL, 2, 2)
    assert sorted(workers) == [0, 1]


def test_a_warm_call_runs_no_python(scale, monkeypatch):
    scale(np.float32([1]), 2.0)
    monkeypatch.setattr(scale, "_call_generally", None)
    assert scale(np.float32([1, 2]), 3.0).tolist() == [3, 6]
    assert (scale(np.ones(1 << 20, np.float32), 0.5) == 0.5).all()


def test_threads_call_bind_and_interpret_at_once(layer, scale):
    def work(number):
        x = np.arange(number + 1, dtype=np.float32)
        is_right = all((scale(x, float(by)) == x * by).all() for by in range(200))
        return is_right and (scale.interpret(x, 3) == 3 * x).all(), digest(layer.bind(w=W)(X, AT))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(12))) == {(True, LINUX_DIGEST)}
    assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled())


def test_the_hosts_rounding_changes_no_result_and_is_kept(scale):
    source = (
        "#include <fenv.h>\n"
        "#ifdef _WIN32\n__declspec(dllexport)\n#endif\n"
        "void round_down(int does) { fesetround(does ? FE_DOWNWARD : FE_TONEAREST); }"
    )
    library = Library(toolchain.find_compiler().build_library(source, ["-O1"]))
    round_down = ctypes.CFUNCTYPE(None, ctypes.c_int)(library.address("round_down"))
    x, one, tiny = np.float32([0.1, 0.7, 1e-40]), 1.0, 2.0**-80
    expected = (x * np.float32(0.1)).tobytes()
    round_down(True)
    try:
        results = [way(x, 0.1).tobytes() for way in (scale, scale.interpret)]
        is_kept = one - tiny < one
    finally:
        round_down(False)
    assert (results, is_kept) == ([expected] * 2, True)


def test_another_process_finds_the_kernel_in_the_cache(scale):
    scale(np.float32([1]), 2.0)
    for part in (native._detection, native._runtime):  # this process may have them from elsewhere
        part._read_or_build()
    assert without_compiler(f"print(qcc.compile({SCALE!r}).scale(np.float32([2]), 3))") == "[6.]\nFalse\n"


def test_a_folder_opens_with_no_compiler_and_no_cache(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/scale.q").write_text(SCALE)
    (tmp_path / "ops.q").write_text('use "parts/scale.q"\nexport times = scale')
    assert main(["compile", str(tmp_path / "ops.q"), "-o", str(tmp_path / "ops"), "--target=generic"]) == 0
    (tmp_path / "parts/scale.q").unlink()
    script = f"print(qcc.load({str(tmp_path / 'ops')!a}).times(np.float32([2]), 3))"
    assert without_compiler(script, QCC_CACHE_DIR=str(tmp_path / "cache")) == "[6.]\nFalse\n"


def test_qcc_check(tmp_path, capsys):
    (tmp_path / "ops.q").write_text(SCALE)
    assert main(["check", str(tmp_path / "ops.q"), "--target=generic", "--count=5"]) == 0
    assert "1 of 1 gave the interpreter's bits" in capsys.readouterr().out


def test_a_compiler_that_hangs_is_stopped_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(toolchain, "TIMEOUT_SECONDS", 0.2)
    compiler = toolchain.named_compiler(f'"{sys.executable}" -S -c "import time; time.sleep(100)"')
    with pytest.raises(qcc.ToolchainError, match="did not finish"):
        compiler.build_library("")
    assert list(tmp_path.iterdir()) == []
