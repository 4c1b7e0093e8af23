"""The benchmark's `.q` files, and the rows that measure memory with them."""

from dataclasses import replace

import pytest

import qcc
from benchmarks.data import PROGRAMS
from benchmarks.rows import Setting
from benchmarks.workloads.natural import sizes


@pytest.mark.parametrize("path", sorted(PROGRAMS.rglob("*.q")), ids=lambda path: path.stem)
def test_each_program_loads(path):
    assert list(qcc.load(path))


def test_bytes_count_only_with_the_right_result():
    case = sizes.one_bit()
    outcome = sizes.bound_bytes(lambda: case, Setting())
    assert not outcome.ours.error and outcome.ours.value >= 2048 * 2048 // 8
    flipped = replace(case, stored=case.stored | {"code": ~case.stored["code"]})
    assert sizes.bound_bytes(lambda: flipped, Setting()).ours.error
