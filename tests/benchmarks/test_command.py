import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import runner
from benchmarks.__main__ import main
from benchmarks.results import Entry, Outcome
from benchmarks.rows import Row, Setting, select
from benchmarks.workloads import CHARTED, MEANS, ROWS, memory

# Rows run in other processes, which must be able to import them.
PROBES = """
import os
from benchmarks.results import Entry, Outcome

def die(setting):
    os._exit(3)

def refuse(setting):
    raise ValueError("no")

def threads(setting):
    names = "QCC_NUM_THREADS", "OMP_NUM_THREADS", "ROW"
    return Outcome(Entry("".join(os.getenv(name, "") for name in names)))
"""


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["w8a8/M=1"], ["w8a8/M=1"]),
        (["scatter", "w8a8"], ["w8a8/M=1", "w8a8/M=16", "w8a8/M=512", "scatter"]),
        (["quant_matmul/*/M=16"], ["quant_matmul/KN/M=16", "quant_matmul/NK/M=16"]),
    ],
)
def test_patterns_select_whole_parts_of_names(patterns, names):
    assert [row.name for row in select(ROWS, patterns)] == names


def test_skipped_rows_are_left_out():
    assert [row.name for row in select(ROWS, ["w8a8"], ["*/M=16"])] == ["w8a8/M=1", "w8a8/M=512"]


def test_each_mean_and_each_line_of_the_chart_has_its_rows():
    assert [len(select(ROWS, [mean.family])) for mean in MEANS] == [mean.rows for mean in MEANS]
    assert all(select(ROWS, patterns) for patterns in CHARTED.values())


def test_rows_can_be_sent_to_another_process():
    assert [row.name for row in pickle.loads(pickle.dumps(ROWS))] == [row.name for row in ROWS]


def test_names_are_distinct():
    assert len({row.name for row in ROWS}) == len(ROWS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["w8a9"], "no row matches 'w8a9'"),
        (["-t", "0"], "whole number above 0"),
        (["-s", "nan"], "number above 0"),
        (["--results", "README.md"], "must end in .json"),
        (["--reprint", "--results", "absent.json"], "absent.json"),
    ],
)
def test_bad_usage_is_explained_and_writes_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2 and message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("error", "status"), [("", 0), ("it broke", 1)])
def test_a_run_writes_the_table_that_a_reprint_gives(error, status, capsys, tmp_path, monkeypatch):
    def measure_all(rows, setting):
        return [(row, Outcome(Entry("qcc", setting.threads, error=error))) for row in rows]

    monkeypatch.setattr(runner, "measure_all", measure_all)
    file = ["--results", str(tmp_path / "results.json")]
    assert main(["scatter", "tiny_call", "scaling/w8a8", *file]) == status
    printed = capsys.readouterr().out
    assert [printed.count(f"| `{name}`") for name in ("scatter", "tiny_call", "scaling/w8a8")] == [2, 1, 1]
    assert main(["--reprint", *file]) == 0
    reprinted = capsys.readouterr().out
    assert reprinted == (tmp_path / "results.md").read_text()
    assert reprinted.partition("###")[2] == printed.partition("###")[2]
    assert f"{len(ROWS) - 3} of {len(ROWS)} rows are not measured" in reprinted


def test_resuming_measures_what_is_missing_or_failed(tmp_path, monkeypatch):
    measured = []

    def measure_all(rows, setting):
        measured.extend(row.name for row in rows)
        return [(row, Outcome(Entry("qcc", 1, error="no" * row.name.endswith("=16")))) for row in rows]

    monkeypatch.setattr(runner, "measure_all", measure_all)
    options = ["-t", "1", "--resume", "--results", str(tmp_path / "results.json")]
    main(["w8a8/M=1*", *options])
    main(["w8a8", *options])
    assert measured == ["w8a8/M=1", "w8a8/M=16", "w8a8/M=16", "w8a8/M=512"]


def test_a_crash_an_error_or_an_environment_touches_one_row(tmp_path, monkeypatch):
    (tmp_path / "benchmark_probes.py").write_text(PROBES)
    monkeypatch.syspath_prepend(tmp_path)
    import benchmark_probes as probes

    rows = [Row("", "", measure) for measure in (probes.die, probes.refuse, probes.threads)]
    rows.insert(1, Row("", "", probes.threads, environment=(("ROW", "own"),)))
    died, own, refused, last = (outcome.ours for _, outcome in runner.measure_all(rows, Setting(threads=3)))
    assert (died.error, refused.error) == ("the row's process died", "ValueError: no")
    assert (own.name, last.name) == ("33own", "33")


def test_listing_the_rows_imports_no_peer():
    script = "import sys, benchmarks.__main__; print({'torch', 'onnxruntime', 'openvino'} & set(sys.modules))"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "set()\n"


def test_a_temporary_counts_as_memory_even_if_it_is_freed():
    growth, length = memory.peak_growth(lambda: len(b"x" * (24 << 20)))
    assert growth == pytest.approx(length, abs=4 << 20)
    assert memory.peak_growth(lambda: None)[0] < 4 << 20
