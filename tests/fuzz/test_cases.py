"""What the fuzzer once found. `qcc fuzz --replay` runs any of these files."""

from collections import defaultdict
from pathlib import Path

import pytest

from qcc.fuzz.batch import examine, subject_of
from qcc.fuzz.cases import read_case
from qcc.fuzz.shrink import REPLAY_SAMPLES

PATHS = sorted(Path(__file__).with_name("cases").glob("*.q"))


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
