import runpy
from collections import Counter

import pytest

from benchmarks import against
from benchmarks.pairs import Match, ratio_of
from benchmarks.processes import TREE
from benchmarks.rows import Row, Setting

CHANGES = runpy.run_path(str(TREE / "scripts/loop_changes.py"))


def checkout(folder, body):
    """Makes a qcc whose `compile` has this body."""
    (folder / "qcc").mkdir()
    (folder / "qcc/__init__.py").write_text(
        f"""
import types
__path__.append({str(TREE / "qcc")!r})
from qcc.ir.errors import CompileError
def compile(source, threads):
    {body}
"""
    )
    return str(folder)


def test_each_side_runs_its_own_qcc_and_other_bits_are_reported(tmp_path, capsys):
    other = checkout(tmp_path, "return types.SimpleNamespace(quantize=lambda x, scale: x)")
    assert against.main([other, "tiny_call", "-m", "1"]) == 1
    assert "rows with other bits: 1\ntiny_call" in capsys.readouterr().out


def test_a_row_is_skipped_only_if_it_is_the_other_checkout_that_cannot_compile_it(tmp_path, capsys):
    old = checkout(tmp_path, "raise CompileError('no such syntax')")
    assert against.main([old, "tiny_call", "natural/bind_size/one_bit", "-m", "1"]) == 0
    out = capsys.readouterr().out
    assert "rows skipped: 2" in out and "cannot compile it: no such syntax" in out
    assert against.main([str(TREE), "tiny_call", "--tree", old]) == 1
    assert "rows not measured: 1" in capsys.readouterr().out


def test_a_folder_without_qcc_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        against.main([str(tmp_path)])
    assert "is not a checkout of qcc" in capsys.readouterr().err


def test_only_a_row_that_stays_slow_is_reported(monkeypatch):
    ratios = {"even": [1.0], "unlucky": [0.8, 0.9, 1.0], "slow": [0.8, 0.9, 0.7, 0.85]}
    rows = [Row(name, "", print) for name in ratios]
    monkeypatch.setattr(
        against, "play_all", lambda rows, *_: [(row, Match(ratio=ratios[row.name].pop(0))) for row in rows]
    )
    matches = against.compare(rows, (), Setting())
    assert [match.ratio for match in matches.values()] == [1.0, 1.0, 0.85]
    lines, is_sound = against.summary(matches)
    assert not is_sound and lines[lines.index("rows under 0.95: 1") + 1].startswith("slow")


def test_a_burst_of_noise_leaves_the_ratio():
    assert ratio_of([1, 9, 1, 1], [2, 2, 2, 2]) == 2


def test_c_is_the_same_only_up_to_its_own_names():
    def tokens(function="f", local="a", call="sqrtf", other="b"):
        text = (
            f"float {function}(float {local}, float b) {{ /* {local} */ return {call}({local}) - {other}; }}"
        )
        return CHANGES["without_names"](text)

    assert tokens() == tokens("g", "c")
    assert tokens() != tokens(call="fabsf")
    assert tokens() != tokens(other="a")


def test_loops_are_matched_by_their_opcodes():
    def loop(function, length, spills, **opcodes):
        return CHANGES["Loop"](function, length, spills, 0, Counter(opcodes))

    old = [loop("a", 20, 0, vfmadd=12), loop("b", 9, 0, vpaddd=4), loop("c", 5, 0, vdivps=1)]
    new = [loop("y", 9, 0, vpaddd=4), loop("x", 22, 2, vfmadd=12, vmovaps=2)]
    grown, gone = CHANGES["setbacks"](old, new)
    assert grown.startswith("20 -> 22 instructions, 0 -> 2 spills") and grown.endswith("was a")
    assert gone.startswith("gone, 5 instructions")
