"""macOS, without a Mac: both architectures are linked, and the logic runs against stand-ins for its calls."""

import _ctypes
import ctypes
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from qcc.jit import native
from qcc.jit.system import SYSTEM, posix
from qcc.jit.system.base import MACH_O
from qcc.jit.toolchain import find_compiler
from tests.platforms.cross import compile_folder
from tests.runtime.programs import FAKE_CPU, PORTABLE, POSIX, scenario_program, scenarios
from tests.tools import ZIG, need, need_arm

STAND_INS = Path(__file__).with_name("macos")
AS_MACOS = ("-U__linux__", "-D__APPLE__", f"-I{STAND_INS}", *native.FLAGS)


def level(number, name, cores, l1, l2, per_l2, threads_per_core=1):
    facts = {"name": name, "physicalcpu": cores, "logicalcpu": cores * threads_per_core, "cpusperl2": per_l2}
    facts |= {"l1dcachesize": l1 << 10, "l2cachesize": l2 << 10}
    return {f"hw.perflevel{number}.{fact}": value for fact, value in facts.items()} | {
        "hw.nperflevels": number + 1
    }


# The sizes that have no level are those of the slowest cores.
M1 = {"hw.activecpu": 8, "hw.physicalcpu": 8, "hw.l1dcachesize": 64 << 10, "hw.l2cachesize": 4 << 20}
M1 |= level(0, "Performance", 4, 128, 12288, 4) | level(1, "Efficiency", 4, 64, 4096, 4)
NO_SLOW_CORES = (
    {"hw.activecpu": 18} | level(0, "Super", 6, 128, 12288, 6) | level(1, "Performance", 12, 64, 8192, 6)
)
INTEL = {"hw.activecpu": 16} | level(0, "Standard", 8, 32, 256, 2, threads_per_core=2)
OLD_INTEL = {"hw.activecpu": 8, "hw.physicalcpu": 4, "hw.logicalcpu": 8}
OLD_INTEL |= {"hw.l1dcachesize": 32 << 10, "hw.l2cachesize": 256 << 10}


def build(compiler, source, output, *flags):
    subprocess.run(
        [*compiler, *AS_MACOS, *flags, "-xc", "-", "-o", output], input=source, text=True, check=True
    )
    return output


def run(*words, facts):
    environment = {name: str(value) for name, value in facts.items()} | {"PATH": os.environ["PATH"]}
    return subprocess.run(
        words, env=environment, stdout=subprocess.PIPE, text=True, timeout=60, check=True
    ).stdout


def features_program(*names):
    prints = "".join(f'if (qcc_cpu_has("{name}")) puts("{name}");' for name in names)
    return native.amalgamate(["cpu.c"]) + f"int main(void) {{ SET_UP; {prints} }}"


@pytest.mark.parametrize(
    ("architecture", "targets", "cpu_type"),
    [("aarch64", ("neoni8mm", "neon"), 0x0100000C), ("x86_64", ("avx512vnni",), 0x01000007)],
)
def test_a_folder_links_without_warnings(architecture, targets, cpu_type, tmp_path):
    need(ZIG)
    libraries = compile_folder(tmp_path, MACH_O, f"{ZIG} -target {architecture}-macos", *targets)
    assert libraries == {"libops.dylib", "qcc-python.dylib"}
    image = (tmp_path / "libops.dylib").read_bytes()
    assert image[:8] == b"\xcf\xfa\xed\xfe" + cpu_type.to_bytes(4, "little")
    for text in ("@rpath/libops.dylib", "_sysctlbyname", f"_ops_bound_{targets[0]}_0_run"):
        assert f"{text}\0".encode() in image
    assert b"_sem_init" not in image


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    source = scenario_program(PORTABLE, POSIX, STAND_INS / "describe.c")
    return build(find_compiler().command, source, tmp_path_factory.mktemp("macos") / "main")


def test_the_pool_and_the_allocator(program):
    for scenario in scenarios(PORTABLE, POSIX):
        run(program, scenario, facts=M1)


def test_threads_are_performance_cores_and_caches_are_shared_out(program):
    described = [run(program, "describe", facts=mac) for mac in (M1, NO_SLOW_CORES, INTEL, OLD_INTEL)]
    assert described == ["4 128 3072", "18 128 2048", "8 32 256", "4 32 256"]


def test_a_library_stays_loaded_after_dlclose(tmp_path):
    source = native.amalgamate(native.HOST_FILES)
    path = build(find_compiler().command, source, tmp_path / "library.so", "-O0", "-shared", "-fPIC")
    _ctypes.dlclose(ctypes.CDLL(path)._handle)
    assert str(path) in Path("/proc/self/maps").read_text()


def test_arm_features(tmp_path):
    need_arm()
    source = features_program("asimd", "asimddp", "i8mm")
    program = build(["aarch64-linux-gnu-gcc"], source, tmp_path / "main", "-static", "-DSET_UP=")
    for has_i8mm in (0, 1):
        facts = {
            "hw.optional.neon": 1,
            "hw.optional.arm.FEAT_DotProd": 1,
            "hw.optional.arm.FEAT_I8MM": has_i8mm,
        }
        assert (
            run("qemu-aarch64", program, facts=facts).split() == ["asimd", "asimddp", "i8mm"][: 2 + has_i8mm]
        )


@pytest.mark.skipif(SYSTEM.architecture != "x86_64", reason="it stands in for instructions of x86")
def test_avx512_is_found_before_its_state_is_on(tmp_path):
    source = FAKE_CPU + features_program("avx2", "avx512f")
    program = build(find_compiler().command, source, tmp_path / "main", "-DSET_UP=leaf7_ebx = ~0u, xcr0 = 7")
    for release, has, found in (("22.1.0", 1, "avx2 avx512f"), ("22.1.0", 0, "avx2"), ("21.2.0", 1, "avx2")):
        assert (
            run(program, facts={"kern.osrelease": release, "hw.optional.avx512f": has}).split()
            == found.split()
        )


def test_python_knows_the_architecture_and_resets_the_float_mode(tmp_path, monkeypatch):
    source = """
        const long _FE_DFL_ENV[2] = {7, 7};
        long mode = 42;
        void fegetenv(long *saved) { *saved = mode; }
        void fesetenv(const long *chosen) { mode = *chosen; }
    """
    (tmp_path / "libc.so").write_bytes(find_compiler().build_library(source, ["-w"]))
    libc, mac = ctypes.PyDLL(tmp_path / "libc.so"), posix.MacOS()
    mode = ctypes.c_long.in_dll(libc, "mode")
    with monkeypatch.context() as patch:
        patch.setattr(posix, "_libc", libc)
        patch.setattr(os, "uname", lambda: SimpleNamespace(machine="arm64"))
        saved = mac.float_mode()
        mac.set_float_mode()
        assert (mac.architecture, mode.value) == ("aarch64", 7)
        mac.set_float_mode(saved)
        assert mode.value == 42
