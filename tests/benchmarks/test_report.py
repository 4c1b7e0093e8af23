"""The means, the grids, the chart, the page, and the targets that depend on measurements."""

from xml.etree import ElementTree

import pytest

from benchmarks import chart, limits, page, table
from benchmarks.results import Comparison, Entry, Outcome, Results
from benchmarks.rows import Mean, Row
from benchmarks.workloads import gguf, row_operators

ROWS = [Row(f"sweep/shape/M={rows}", "", None, is_in_grid=True) for rows in (1, 2)]


def beside(theirs, factor=1):
    return Outcome(Entry("qcc", 1.0), [Comparison(factor, [Entry("peer", theirs, agreement="exact")])])


def cells(ratios, first):
    stored = Results(
        "a CPU", {(row.name, 1): beside(ratio) for row, ratio in zip(ROWS, ratios, strict=False)}
    )
    text = table.render(stored, ROWS, [Mean("sweep", 1.5, rows=2)], grids=True)
    line = next(line for line in text.splitlines() if line.startswith(f"| {first}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


@pytest.mark.parametrize(
    ("ratios", "line"),
    [
        ((0.5, 8), ["1", "2 of 2", "0.50", "2.00", "1.5", "yes"]),
        ((0.5, 4), ["1", "2 of 2", "0.50", "1.41", "1.5", "**no**"]),
        ((8,), ["1", "1 of 2", "8.00", "8.00", "1.5", "**unknown**"]),
    ],
)
def test_a_mean_is_geometric_and_needs_all_its_rows(ratios, line):
    assert cells(ratios, "`sweep`") == line


def test_a_grid_marks_its_misses():
    assert cells((0.5, 8), "shape") == ["1", "**0.50**", "8.00"]


def test_the_chart_puts_losses_and_wins_on_either_side_of_a_tie():
    picture = ElementTree.fromstring(chart.render("a < b", "", {"x & y": [0.5, 1, 2]}))
    loss, tie, win = picture.findall("{*}circle")
    assert float(win.get("cx")) - float(tie.get("cx")) > 0
    assert float(win.get("cx")) + float(loss.get("cx")) == pytest.approx(2 * float(tie.get("cx")), abs=0.2)
    assert loss.get("fill") != win.get("fill")


def test_publishing_replaces_only_the_table(tmp_path):
    path, original = tmp_path / "performance.md", page.PAGE.read_text("utf-8")
    path.write_text(original + "the end", "utf-8")
    for theirs in (7.77, 3.33):
        page.publish(Results("a CPU, target avx512bf16", {("gguf/Q4_0/M=1", 1): beside(theirs)}), path)
    text, rows = path.read_text("utf-8"), tmp_path / "results" / "avx512vnni.md"
    before, _, rest = original.partition(page.BEGIN.format("avx512vnni"))
    assert text.startswith(before) and text.endswith(rest.partition(page.END)[2] + "the end")
    assert "3.33" in text and "7.77" not in text and "gguf/Q4_0/M=1" not in text
    assert "gguf/Q4_0/M=1" in rows.read_text("utf-8") and "3.33x" in rows.with_suffix(".svg").read_text(
        "utf-8"
    )


def test_a_page_without_markers_is_left_alone(tmp_path):
    (path := tmp_path / "performance.md").write_text("words")
    with pytest.raises(ValueError, match="lacks the lines"):
        page.publish(Results("a CPU"), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["words"]


@pytest.mark.parametrize(("theirs", "floor", "factor"), [(0.97, 0.9, 0.95), (0.97, 0.5, 1), (2, 0.9, 1)])
def test_a_tie_with_ggml_is_enough_only_where_both_wait_for_memory(theirs, floor, factor):
    (outcome := beside(theirs)).comparisons.append(limits.limit(None, "memory", floor))
    gguf.contest("Q4_0", 1, 32, 8).review(outcome)
    assert [each.factor for each in outcome.comparisons] == [factor]


@pytest.mark.parametrize(("theirs", "floor", "factors"), [(4, 0.5, [3, None]), (2, 0.9, [None, 0.85])])
def test_a_row_operator_may_meet_either_target(theirs, floor, factors):
    (outcome := beside(theirs, factor=3)).comparisons.append(limits.limit(0.85, "memory", floor))
    row_operators.contest("swiglu", 1, 32).review(outcome)
    assert [each.factor for each in outcome.comparisons] == factors
