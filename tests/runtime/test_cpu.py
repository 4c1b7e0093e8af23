"""The CPU's features, and the state that the system has to grant."""

import ctypes
import re
from pathlib import Path

import pytest

from qcc.codegen.targets import TARGETS
from qcc.ir.resources import runtime_folder
from qcc.jit import native
from qcc.jit.library import Library
from qcc.jit.system import SYSTEM
from qcc.jit.toolchain import find_compiler
from tests.runtime.programs import FAKE_CPU

DETECTED = set(re.findall(r'\{"(\w+)", ', (runtime_folder() / "platform/features.h").read_text()))
TILE, INT8, TILE_STATE = 1 << 24, 1 << 25, 0x60000


def test_features_agree_with_the_kernel():
    listed = set(
        re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1].split()
    )
    assert {feature for feature in DETECTED if native.cpu_has(feature)} == listed & DETECTED
    assert not native.cpu_has("no such feature")


def test_every_feature_that_a_target_needs_is_detected():
    assert {feature for target in TARGETS.values() for feature in target.features} <= DETECTED


@pytest.mark.skipif(SYSTEM.architecture != "x86_64", reason="it stands in for instructions of x86")
def test_tiles_need_the_cpu_then_the_systems_consent_then_a_right_product():
    real = (runtime_folder() / "amx.h").read_text()
    fake = (
        "unsigned is_right, products; static int tiles_multiply_right(void) { return products++, is_right; }"
    )
    source = native.amalgamate(["cpu.c"]).replace(real, fake)
    library = Library(find_compiler().build_library(FAKE_CPU + source))
    usual = {"leaf7_edx": TILE | INT8, "xcr0": TILE_STATE, "refuses": 0, "is_right": 1, "products": 0}
    request = (ctypes.c_long * 3).from_address(library.address("request"))
    words = {name: ctypes.c_uint32.from_address(library.address(name)) for name in usual}

    def answers(**facts):
        request[:] = 0, 0, 0
        for name, value in (usual | facts).items():
            words[name].value = value
        has = library.function("qcc_cpu_has", "int(*)(char *)")(b"amx_int8")
        return has, list(request), words["products"].value

    assert answers() == (1, [158, 0x1023, 18], 1)
    assert answers(is_right=0) == (0, [158, 0x1023, 18], 1)
    assert answers(refuses=1) == (0, [158, 0x1023, 18], 0)
    for lack in ({"leaf7_edx": TILE}, {"leaf7_edx": INT8}, {"xcr0": 0x200E7}, {"xcr0": 0xE7}):
        assert answers(**lack) == (0, [0, 0, 0], 0)
