"""What the fuzzer once found. `qcc fuzz --replay` runs any of these files."""

from collections import defaultdict
from pathlib import Path

import pytest

from qcc.cli import main
from qcc.fuzz.batch import examine, subject_of
from qcc.fuzz.cases import read_case
from qcc.fuzz.shrink import REPLAY_SAMPLES

SAVED = sorted(Path(__file__).with_name("cases").glob("*.q"))
SANITIZED = [path for path in SAVED if read_case(path).build.sanitize]
PATHS = [path for path in SAVED if path not in SANITIZED]


@pytest.fixture(scope="module")
def subjects():
    found, batches = {}, defaultdict(list)
    for path in PATHS:
        case = read_case(path)
        found[path] = subject_of(case, REPLAY_SAMPLES)
        batches[case.build].append(found[path])
    for build, batch in batches.items():
        examine(batch, build)
    return found


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_it_passes(subjects, path):
    assert subjects[path].finding is None
    assert any(sample.outputs is not None for sample in subjects[path].samples)


@pytest.mark.parametrize("path", SANITIZED, ids=lambda path: path.stem)
def test_it_passes_under_the_sanitizers(path):
    assert main(["fuzz", "--replay", str(path)]) == 0
