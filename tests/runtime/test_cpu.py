"""The CPU's features, and the state that the system has to grant."""

import ctypes
import re
from pathlib import Path

import pytest

from qcc.codegen.targets import TARGETS
from qcc.ir.resources import runtime_folder
from qcc.jit import native
from qcc.jit.system import SYSTEM
from tests.runtime.programs import FAKE_CPU, runtime_with, set_word

DETECTED = set(re.findall(r'\{"(\w+)", ', (runtime_folder() / "platform/features.h").read_text()))
TILE, INT8, TILE_STATE = 1 << 24, 1 << 25, 0x60000


def test_features_agree_with_the_kernel():
    listed = set(
        re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1].split()
    )
    assert {feature for feature in DETECTED if native.cpu_has(feature)} == listed & DETECTED
    assert not native.cpu_has("no such feature")
    assert "amx_int8" in listed or not native.request_tiles()


def test_every_feature_that_a_target_needs_is_detected():
    assert {feature for target in TARGETS.values() for feature in target.features} <= DETECTED


@pytest.mark.skipif(SYSTEM.architecture != "x86_64", reason="it stands in for instructions of x86")
def test_tiles_need_the_cpu_the_saved_state_and_the_systems_consent():
    library = runtime_with(FAKE_CPU)
    requests = (ctypes.c_long * 3).from_address(library.address("requests"))

    def answers(**facts):
        requests[:] = 0, 0, 0
        for name, value in ({"leaf7_edx": TILE | INT8, "xcr0": TILE_STATE, "refuses": 0} | facts).items():
            set_word(library, name, value)
        has = library.function("qcc_cpu_has", "int(*)(char *)")(b"amx_int8")
        assert not any(requests)
        return has, library.function("qcc_request_tiles", "int(*)(void)")(), list(requests)

    assert answers() == (1, 1, [158, 0x1023, 18])
    assert answers(refuses=1) == (1, 0, [158, 0x1023, 18])
    for lack in ({"leaf7_edx": TILE}, {"leaf7_edx": INT8}, {"xcr0": 0x200E7}, {"xcr0": 0xE7}):
        assert answers(**lack) == (0, 0, [0, 0, 0])
