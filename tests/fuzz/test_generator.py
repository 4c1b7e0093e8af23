import subprocess
import sys
from collections import Counter

import pytest

from qcc.fuzz.batch import subject_of
from qcc.fuzz.builds import Build
from qcc.fuzz.campaign import BATCH
from qcc.fuzz.cases import draw_case
from qcc.fuzz.coverage import language_of, on_offer, reached_by
from qcc.fuzz.generator import FAMILIES, family_of, generate_program
from qcc.ir.verify import verify
from qcc.passes.pipeline import compile_op


def test_programs_are_valid_and_cover_the_language():
    reached, texts = set(), ""
    for seed in range(700):
        case = draw_case(seed, Build("generic"))
        verify(case.job.op)
        reached.update(language_of(case.job.op))
        texts += case.text
    assert {entry for entry in on_offer([]) if not entry.startswith("schedule")} - reached == set()
    assert {f"node: {name}" for name in ("sum", "dot", "min", "argmax", "scatter", "ragged")} <= reached
    for construct in ("in block(", "[*M", "op callee", "fn formula", "const lookup", "require", " if ", "<X"):
        assert construct in texts


@pytest.mark.parametrize(
    ("family", "constructs"),
    [
        (
            "formats",
            ["bitcast(f16", "lookup[", "zero[", "c in block(b", "total[", "powers[", "order[", "| ("],
        ),
        ("attention", ["j // 16", "j % L", "i // (I // G)", "exp(", "keys: i8", "keys: e4m3"]),
        (
            "prefill",
            ["where(j <= i,", "j in 0..i + 1", "j in 0..S + i + 1", "a // ", "[b, i, a, d]", "[b, a, i, d]"],
        ),
        (
            "state",
            ["inout count", "require count", "count = ", "0..min(count, ", "lengths[m] = ", "local = "],
        ),
        ("loops", ["for round in", "    for round_2 in", " += ", "k in round + 1..K", "= callee", "carried"]),
        ("windows", ["t[at0", "where(", "const book"]),
        ("casts", ["f16(x[m, k])", "e4m3(x[m, k])", "round = "]),
        ("large", ["dot[k", "in block(b", "exp("]),
    ],
)
def test_families_are_valid_and_have_their_shapes(family, constructs):
    cases = [draw_case(seed, Build("generic"), [family]) for seed in range(80)]
    for case in cases:
        verify(case.job.op)
    assert [text for text in constructs if not any(text in case.text for case in cases)] == []


def test_families_are_spread_evenly():
    for start in range(0, 5000, 250):
        counts = Counter(map(family_of, range(start, start + 250)))
        assert all(abs(counts[name] - 2.5 * share) < 3 for name, (_, share) in FAMILIES.items())


def test_every_batch_has_casts():
    assert all("casts" in map(family_of, range(start, start + BATCH)) for start in range(0, 5000, BATCH))


def test_some_lengths_are_computed_after_an_output_is_written():
    subjects = [subject_of(draw_case(seed, Build("generic"), ["state"]), 1) for seed in range(25)]
    for subject in subjects:
        subject.compilation = compile_op(subject.job.op, Build("generic").target.machine)
    assert any(reached_by(subject)["pass: order allocations"] for subject in subjects)


def test_a_seed_gives_the_same_case_in_another_process():
    script = """
from qcc.fuzz.builds import draw_build
from qcc.fuzz.cases import draw_case, with_choices
from qcc.fuzz.inputs import draw_samples
for seed in range(6):
    case = with_choices(draw_case(seed, draw_build(seed, [], ["gcc", "clang"], False)))
    samples = draw_samples(case.job.op, 4, seed)
    print(case.text, case.conditions, [hash_(a.tobytes()) for s in samples for a in s.arguments.values()])
"""
    command = [sys.executable, "-c", f"from zlib import crc32 as hash_\n{script}"]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in "ab")
    assert first == second
    assert generate_program(5) in first
