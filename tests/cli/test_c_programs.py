"""Programs made from ops.c: with each compiler, as C and C++, and on older and other CPUs."""

import platform
import subprocess
from pathlib import Path

import cffi
import numpy as np
import pytest

import qcc
from qcc.cli import main
from tests.tools import need, need_sanitizers

PROGRAM = Path(__file__).with_name("program.c")
STRICT = ("-Wall", "-Wextra", "-Werror")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulators are set up for an x86 host")


def run(*words):
    need(str(words[0]))
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    (folder / "ops.q").write_text("op halve(x: i32) -> (y: i32) {\n require x % 2 == 0\n y = x // 2\n}")
    assert (
        main(["compile", str(folder / "ops.q"), "-o", str(folder), "--name=other", "--target=generic"]) == 0
    )
    return folder


@pytest.fixture(scope="module")
def expected(compiled):
    """The end of the program's line, from the interpreter."""
    state, draws = 1, []
    for _ in range((37 + 200) * 301):
        state = (state * 69069 + 1) % (1 << 32)
        draws.append(state >> 24)
    x, w = np.split(np.uint8(draws).reshape(-1, 301), [37])
    bias = np.arange(200, dtype=np.float32) / 8
    y = qcc.load(compiled).dense.interpret(x.astype(np.float32) / 2 - 64, w.view(np.int8), bias=bias)
    digest = (y.view(np.uint32).ravel() * (2 * np.arange(y.size, dtype=np.uint32) + 1)).sum(dtype=np.uint32)
    return f"generic {digest} 1 0 4\n"


@pytest.fixture
def link(compiled, other, tmp_path):
    def build(compiler, *flags, inputs=(compiled / "ops.c", other / "other.c")):
        headers = (f"-I{compiled}", f"-I{other}")
        run(
            compiler,
            *STRICT,
            *headers,
            *flags,
            PROGRAM,
            "-xnone",
            *inputs,
            "-pthread",
            "-lm",
            "-o",
            tmp_path / "a",
        )
        return tmp_path / "a"

    return build


def best():
    return next(name for name in qcc.targets() if name in ("avx512vnni", "avx2", "neon", "generic"))


@pytest.mark.parametrize(
    "words", ["gcc -O2 -std=c11", "clang -O2", "gcc -O0 -fsanitize=address,undefined -fno-sanitize-recover"]
)
def test_two_sources_build_without_warnings_and_link_into_one_program(link, expected, words):
    if "-fsanitize" in words:
        need_sanitizers()
    assert run(link(*words.split())) == f"{best()} {expected}"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_headers_work_from_cpp(link, compiled, other, expected, compiler):
    libraries = (compiled / "libops.so", other / "libother.so", f"-Wl,-rpath,{compiled}:{other}")
    assert run(link(compiler, "-std=c++11", "-pedantic", "-xc++", inputs=libraries)) == f"{best()} {expected}"


def test_a_library_exports_only_names_of_its_own(compiled):
    symbols = [
        line.split()[-1] for line in run("nm", "-D", "--defined-only", compiled / "libops.so").splitlines()
    ]
    assert "ops_dense_prepare" in symbols
    assert [name for name in symbols if not name.startswith("ops_")] == []


@on_x86
def test_the_best_target_is_picked_at_run_time(link, compiled, other, expected):
    libraries = (compiled / "libops.so", other / "libother.so", f"-Wl,-rpath,{compiled}:{other}")
    program = link("cc", "-std=c99", "-pedantic", inputs=libraries)
    assert run("qemu-x86_64", "-cpu", "max,-avx512f", program) == f"avx2 {expected}"
    assert run("qemu-x86_64", "-cpu", "Nehalem", program) == f"generic {expected}"


@on_x86
def test_the_same_source_builds_for_arm(link, expected):
    assert run("qemu-aarch64", link("aarch64-linux-gnu-gcc", "-O2", "-static")) == f"neon {expected}"


@on_x86
def test_a_cpu_that_runs_no_target_gets_a_status(other, tmp_path):
    assert main(["compile", str(other / "ops.q"), "-o", str(tmp_path), "--target=neon"]) == 0
    ffi = cffi.FFI()
    ffi.cdef("int ops_halve(int, int *, void *); char *ops_target(void); char *ops_last_error(void);")
    library = ffi.dlopen(str(tmp_path / "libops.so"))
    assert (library.ops_halve(2, ffi.new("int *"), ffi.NULL), library.ops_target()) == (4, ffi.NULL)
    assert ffi.string(library.ops_last_error()) == b"ops_halve: this CPU runs none of the library's targets"
