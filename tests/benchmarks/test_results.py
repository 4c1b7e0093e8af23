import pytest

from benchmarks import results, table
from benchmarks.results import Comparison, Entry, Outcome, Results
from benchmarks.rows import Row

ROWS = [Row("family/a", "what it is.", None), Row("family/b", "what it is.", None)]


def outcome(ours, *peers, factor=2, digest="bits"):
    comparisons = [Comparison(factor, list(peers))] if peers else []
    return Outcome(Entry("qcc", ours), comparisons, digest=digest, versions={"qcc": "1"}, date="2000-01-01")


def peer(seconds, name="peer", agreement="exact"):
    return Entry(name, seconds, agreement=agreement)


def last_line(*outcomes):
    stored = Results("a CPU")
    for each in outcomes:
        stored.merge("family/a", 1, each)
    heading, *_, line = (
        [cell.strip() for cell in line.split(" | ")]
        for line in table.render(stored, ROWS).splitlines()
        if line.startswith("|")
    )
    return {name.strip("| "): cell.strip("| ") for name, cell in zip(heading, line, strict=True)}


@pytest.mark.parametrize(("theirs", "ratio", "met"), [(2e-3, "2.00", "yes"), (1.999e-3, "1.99", "**no**")])
def test_a_line_has_both_times_the_ratio_and_the_verdict(theirs, ratio, met):
    line = last_line(outcome(1e-3, peer(theirs)))
    assert list(line.values()) == ["`family/a`", "1", "1.00 ms", "peer", "2.00 ms", ratio, "2", met, ""]


def test_an_inexact_peer_is_shown_apart():
    line = last_line(outcome(1, peer(3), peer(0.5, "clipper", "wrong")))
    assert (line["against"], line["met"], line["notes"]) == ("peer", "yes", "clipper is inexact (500 ms)")


def test_a_target_is_not_met_while_a_peer_is_missing():
    line = last_line(outcome(1, peer(3), Entry("absent", error="a | b")))
    assert (line["met"], line["notes"]) == ("**unknown**", "absent failed: a \\| b")


def test_a_verdict_that_a_disturbance_may_have_changed_is_in_doubt():
    starved = Entry("starved", 9, agreement="exact", is_disturbed=True)
    assert last_line(outcome(1, peer(3), starved))["met"] == "yes?"
    missed = outcome(2, peer(3), starved)
    assert last_line(missed)["met"] == "**no**"
    missed.ours.is_disturbed = True
    assert last_line(missed)["met"] == "**no**?"


def test_a_run_alone_keeps_the_earlier_peers_and_says_so():
    line = last_line(outcome(3, peer(3)), outcome(2), outcome(1))
    assert (line["ratio"], line["met"], line["notes"]) == ("3.00", "yes", "peers from an earlier run")


def test_a_changed_result_stays_unjudged_until_it_is_right_again():
    runs = [outcome(3, peer(3)), outcome(1, digest="other"), outcome(1, digest="other")]
    assert last_line(*runs)["met"] == "**unknown**"
    assert "result has changed" in last_line(*runs)["notes"]
    assert last_line(*runs, outcome(1))["met"] == "yes"


def test_pieces_merge_through_the_file_and_print_in_the_order_of_the_rows(tmp_path):
    path = tmp_path / "new" / "results.json"
    for name, threads, seconds in [
        ("family/b", 1, 1),
        ("family/a", 2, 9),
        ("family/a", 1, 3),
        ("family/a", 2, 2),
    ]:
        stored = results.load_to_extend(path, "a CPU")
        stored.merge(name, threads, outcome(seconds, peer(4)))
        stored.save(path)
    assert results.load(path) == stored
    text = table.render(stored, ROWS)
    assert text.index("3.00 s") < text.index("2.00 s") < text.index("1.00 s")
    assert "9.00 s" not in text
    assert text.startswith("a CPU. Measured 2000-01-01.\n\nqcc 1.") and "2 of 3 targets are met" in text


def test_results_of_two_machines_are_not_mixed(tmp_path):
    Results("one CPU").save(tmp_path / "results.json")
    with pytest.raises(ValueError, match="measured on one CPU, and this is another"):
        results.load_to_extend(tmp_path / "results.json", "another")


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "machine": "", "rows": [3]}'])
def test_a_foreign_file_is_refused(tmp_path, text):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(ValueError, match="not a file of benchmark results"):
        results.load(tmp_path / "results.json")
