import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAULTS = runpy.run_path(str(ROOT / "scripts/planted_faults.py"))["FAULTS"]


def test_there_are_twenty_faults():
    assert len({fault.name for fault in FAULTS}) >= 20


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_the_fault_still_applies(fault):
    planted = fault.planted_in(ROOT)
    assert planted != (ROOT / fault.path).read_text()
    compile(planted, fault.path, "exec")
