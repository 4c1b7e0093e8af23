"""What the fuzzer once found. `qcc fuzz --replay` runs any of these files."""

from functools import cache
from pathlib import Path

import pytest

from qcc.cli import main
from qcc.fuzz.batch import examine, subject_of
from qcc.fuzz.cases import read_case
from qcc.fuzz.shrink import REPLAY_SAMPLES
from tests.tools import need, need_sanitizers

SAVED = sorted(Path(__file__).with_name("cases").glob("*.q"))
SANITIZED = [path for path in SAVED if read_case(path).build.sanitize]
PATHS = [path for path in SAVED if path not in SANITIZED]


def need_compiler_of(build):
    need(*build.compiler_name.split()[:1])


@cache
def subjects_of(build):
    """The cases that share a build are compiled together."""
    need_compiler_of(build)
    cases = {path: read_case(path) for path in PATHS}
    found = {path: subject_of(case, REPLAY_SAMPLES) for path, case in cases.items() if case.build == build}
    examine(list(found.values()), build)
    return found


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_it_passes(path):
    subject = subjects_of(read_case(path).build)[path]
    assert subject.finding is None
    assert any(sample.outputs is not None for sample in subject.samples)


@pytest.mark.parametrize("path", SANITIZED, ids=lambda path: path.stem)
def test_it_passes_under_the_sanitizers(path):
    need_compiler_of(read_case(path).build)
    need_sanitizers()
    assert main(["fuzz", "--replay", str(path)]) == 0
