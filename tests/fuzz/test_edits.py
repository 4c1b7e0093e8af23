"""The smaller texts that a failing program is shrunk through."""

from qcc.frontend import parse
from qcc.fuzz.edits import smaller_texts, tidied

TEXT = """op fuzzed(inout y: f32[N], x: f32[N]) {
    for a in 0..N {
        for b in 0..a {
            y[a] += x[b] * 2
        }
    }
}
"""


def test_a_loop_is_dropped_or_replaced_by_one_round_and_its_statements_shrink():
    texts = list(smaller_texts(TEXT, parse(TEXT).instantiate("fuzzed")))
    head = TEXT.splitlines()[0]
    assert f"{head}\n    for a in 0..N {{\n    }}\n}}\n" in texts
    assert f"{head}\n    for b in 0..1 {{\n        y[1] += x[b] * 2\n    }}\n}}\n" in texts
    assert TEXT.replace("x[b] * 2", "x[b]") in texts
    assert tidied(TEXT) == TEXT
