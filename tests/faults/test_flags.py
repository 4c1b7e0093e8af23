"""No flag of the C compiler's changes a result, the host's floating-point mode, or what is cached."""

import platform
import subprocess
import sys

import numpy as np
import pytest

import qcc
from qcc.cli import main
from qcc.codegen.standalone.bundle import FLAGS
from qcc.codegen.targets import TARGETS
from qcc.jit import cache
from qcc.jit.library import Library
from qcc.jit.toolchain import named_compiler
from tests.faults.processes import fresh, shell_script
from tests.tools import ZIG, need

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86")
PROGRAM = "op f(x: f32[N], z: f32[N]) -> (y: f32[N]) { y[n] = x[n] * x[n] + z[n] / 3 }"
X, Z = np.random.default_rng(0).standard_normal((2, 1000), np.float32)
ANY_COMPILERS = [
    "-ffast-math",
    "-Ofast",
    "-funsafe-math-optimizations",
    "-ffinite-math-only",
    "-freciprocal-math",
    "-fno-signed-zeros",
    "-fassociative-math -fno-signed-zeros -fno-trapping-math",
]
CLANGS = ["-fno-honor-nans", "-fno-honor-infinities", "-ffp-contract=fast", "-ffp-model=fast"]
UNSAFE = [
    *(("gcc", flags) for flags in [*ANY_COMPILERS, "-fsingle-precision-constant"]),
    pytest.param("gcc", "-mfpmath=387", marks=on_x86),
    pytest.param("gcc", "-mfpmath=both", marks=on_x86),
    *(("clang", flags) for flags in [*ANY_COMPILERS, *CLANGS]),
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    (folder / "ops.q").write_text(PROGRAM)
    assert main(["compile", str(folder / "ops.q"), "-o", str(folder), "--target=generic"]) == 0
    return folder / "ops.c"


def macros(compiler, target):
    with compiler.workshop(TARGETS[target].flags) as workshop:
        return set(workshop.ask("-E", "-dM").split())


def keeps_subnormals():
    return sys.float_info.min / 2 > 0


@pytest.mark.parametrize(("compiler", "flags"), UNSAFE)
def test_flags_that_a_wrapper_adds_last_are_refused(compiler, flags, builds, tmp_path, monkeypatch):
    need(compiler)
    monkeypatch.setenv("CC", shell_script(tmp_path / "cc", f'exec {compiler} "$@" {flags}'))
    with pytest.raises(qcc.ToolchainError, match="need IEEE 754"):
        fresh(PROGRAM)(X, Z)
    assert keeps_subnormals()
    assert not any(cache.read(path.stem).image for path, _ in cache.files())


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", "-funsafe-math-optimizations"), ("clang", "-freciprocal-math"), ("clang", "-ffp-contract=fast")],
)
def test_a_folders_source_refuses_them_too(compiler, flags, source, tmp_path):
    need(compiler)
    command = [compiler, *FLAGS, flags, "-c", source, "-o", tmp_path / "ops.o"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0 and "need IEEE 754" in done.stderr


@pytest.mark.parametrize(
    ("compiler", "body"),
    [
        ("gcc", '-Ofast -march=native -ffp-contract=fast "$@"'),
        ("gcc", '"$@" -O3 -ffp-contract=fast'),
        ("clang", '-Ofast -march=native -ffp-contract=fast "$@"'),
    ],
)
def test_other_flags_are_overridden(compiler, body, builds, tmp_path, monkeypatch):
    need(compiler)
    monkeypatch.setenv("CC", shell_script(tmp_path / "cc", f"exec {compiler} {body}"))
    assert fresh(PROGRAM, target=None)(X, Z).tobytes() == (X * X + Z / np.float32(3)).tobytes()
    assert len(builds) == 1 and keeps_subnormals()


@pytest.mark.parametrize("flag", ["-ffast-math", "-funsafe-math-optimizations", *CLANGS[:3]])
def test_zig_refuses_them_too(flag):
    """Only an object is built, since zig's first link takes many seconds."""
    need(ZIG)
    with named_compiler(ZIG).workshop(["-O1", flag]) as workshop:
        workshop.start_object("int x;")
        with pytest.raises(qcc.ToolchainError, match="need IEEE 754"):
            workshop.wait()


@pytest.fixture
def fast_math_start_file():
    return subprocess.check_output(["gcc", "-print-file-name=crtfastmath.o"], text=True).strip()


def test_a_compiler_that_links_the_start_file_of_fast_math_is_refused(fast_math_start_file, tmp_path):
    body = f'case "$*" in *-shared*) exec gcc "$@" {fast_math_start_file};; esac; exec gcc "$@"'
    with pytest.raises(qcc.ToolchainError, match=r"links crtfastmath\.o"):
        named_compiler(shell_script(tmp_path / "cc", body)).build_library("int x;")


def test_a_library_that_has_that_file_is_refused_and_changes_nothing(fast_math_start_file):
    image = named_compiler("gcc").build_library("int x;", [fast_math_start_file])
    with pytest.raises(qcc.ToolchainError, match="turns subnormal numbers off"):
        Library(image)
    assert keeps_subnormals()


@on_x86
def test_a_cpu_that_a_wrapper_names_last_is_refused(tmp_path):
    with pytest.raises(qcc.ToolchainError, match="remove -march"):
        named_compiler(shell_script(tmp_path / "cc", 'exec gcc "$@" -march=haswell')).build_library("int x;")


@on_x86
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", "-march=native -mavx2"), ("clang", "-march=native"), pytest.param(ZIG, "", id="zig")],
)
def test_a_library_has_its_targets_extensions_and_no_others(compiler, flags, tmp_path):
    need(compiler)
    wrapped = named_compiler(shell_script(tmp_path / "cc", f'exec {compiler} {flags} "$@"'))
    for name, wanted in (("generic", set()), ("avx2", {"__SSE3__", "__AVX2__"})):
        assert macros(wrapped, name) & {"__SSE3__", "__AVX2__", "__AVX512F__", "__ADX__"} == wanted


@pytest.mark.parametrize(("name", "feature"), [("neon", "DOTPROD"), ("neoni8mm", "MATMUL_INT8")])
def test_zig_builds_for_the_arm_targets(name, feature):
    need(ZIG)
    compiler = named_compiler(f"{ZIG} --target=aarch64-linux-gnu")
    assert compiler.accepts(TARGETS[name].flags)
    assert f"__ARM_FEATURE_{feature}" in macros(compiler, name) - macros(compiler, "generic")
