"""From a fault in the compiler to a short case that names it and fails again."""

import re

import pytest

from qcc.cli import main
from qcc.cli.fuzz import _save
from qcc.fuzz.builds import Build
from qcc.fuzz.campaign import Failure, investigate
from qcc.fuzz.cases import Case, read_case
from qcc.fuzz.findings import Finding
from qcc.fuzz.shrink import replay
from qcc.ir.errors import ArgumentError
from qcc.ir.expr import Kind, binary
from qcc.ir.machine import Specialization
from qcc.ir.traverse import rewrite
from qcc.passes import pipeline
from qcc.passes.vector import loops

BUILD = Build("generic", level="-O0")
LONG = """fn twice(v) = v + v
op fuzzed(x: i32[M, K], x_2: i32[K], x_3: i32[M]) -> (y: i32[M, K]) {
    t[m, k] = twice(x[m, k]) ^ x_3[m]
    t_2[m, k] = min(t[m, k], x_2[k])
    y[m, k] = t_2[m, k] * 3
}
"""
SHORT = "op fuzzed(x: i32[K]) -> (y: i32[K]) {\n    y[k] = min(x[k], 3)\n}\n"


def with_max_for_min(op):
    def rule(node):
        return binary(Kind.MAX, *node.args) if node.kind is Kind.MIN else node

    return op.with_body([statement.map(lambda value: rewrite(value, rule)) for statement in op.body])


def add_pass(monkeypatch, rewrite):
    monkeypatch.setattr(pipeline, "_BEFORE_TILING", (*pipeline._BEFORE_TILING, ("hoist", rewrite)))


@pytest.fixture
def wrong_pass(monkeypatch):
    add_pass(monkeypatch, with_max_for_min)


def test_a_wrong_pass_is_blamed_and_its_case_shrunk_and_saved(wrong_pass, monkeypatch, tmp_path):
    failure = investigate(Case(1, LONG, BUILD, Specialization(bound=frozenset({"x_2"}))), None, 60)
    assert "the pass `hoist`" in failure.blamed
    assert failure.case.text.count("\n") == 3
    assert "min(" in failure.case.text
    assert not failure.case.specialization.bound

    failure.case.save(tmp_path / "case.q", str(failure.finding))
    assert read_case(tmp_path / "case.q") == failure.case
    assert replay(read_case(tmp_path / "case.q")).finding == failure.finding
    monkeypatch.undo()
    assert main(["fuzz", "--replay", str(tmp_path / "case.q")]) == 0


def test_a_wrong_lowering_is_blamed_on_its_decision(monkeypatch):
    monkeypatch.setattr(loops, "cdiv", lambda extent, count: extent // count)
    assert "passes without `vectorize`" in investigate(Case(1, SHORT, BUILD), None, 0).blamed


def test_an_exception_in_a_pass_is_a_finding(monkeypatch):
    add_pass(monkeypatch, lambda op: {}[op])
    assert investigate(Case(1, SHORT, BUILD), None, 0).blamed.startswith("KeyError in test_findings.py")


def test_an_exception_in_the_front_end_is_a_finding(monkeypatch):
    monkeypatch.setattr("qcc.fuzz.cases._instance", lambda text: {}[text])
    assert investigate(Case(1, SHORT, BUILD), None, 60).blamed.startswith("KeyError in test_findings.py")


def test_a_saved_case_replaces_no_file(tmp_path):
    (tmp_path / "1.q").write_text("mine")
    failure = Failure(Case(1, SHORT, BUILD), Finding("crash", ""))
    assert [_save(failure, tmp_path).name for _ in range(2)] == ["1-2.q", "1-3.q"]
    assert (tmp_path / "1.q").read_text() == "mine"


def test_a_case_may_be_saved_again_on_windows_but_needs_its_op(tmp_path):
    case, path = Case(1, SHORT, BUILD), tmp_path / "case.q"
    case.save(path)
    text = path.read_text()
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert read_case(path) == case
    path.write_text(text.replace("op fuzzed", "op mine"))
    with pytest.raises(ArgumentError, match="has no op fuzzed"):
        read_case(path)


def test_a_case_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "case.q").write_text(f'# qcc fuzz case {{"version": 2}}\n{SHORT}')
    with pytest.raises(ArgumentError, match="needs a newer qcc"):
        read_case(tmp_path / "case.q")


@pytest.fixture
def check(tmp_path, capsys):
    def run(text, *arguments):
        (tmp_path / "ops.q").write_text(text)
        status = main(["check", str(tmp_path / "ops.q"), *arguments])
        return status, "".join(capsys.readouterr())

    return run


def test_check_meets_requires_and_index_ranges(check):
    text = "op f(x: i32[V], at: i32[T]) -> (y: i32[T]) {\nrequire V == 96 * T\ny[t] = x[at[t]] }"
    status, output = check(text, "--count", "12")
    assert status == 0
    assert re.match(r"ok +f: 1[0-2] inputs\n", output)  # up to one in six is out of range on purpose
    assert "generic" in output


def test_check_reports_a_mismatch(check, wrong_pass):
    status, output = check(SHORT, "--target", "generic")
    assert status == 1
    assert "FAILED   fuzzed" in output
    assert "the pass `hoist`" in output


def test_check_does_not_pass_what_it_could_not_run(check):
    status, output = check("op f(x: f32[K]) -> (y: f32[K]) {\nrequire K * K == 2\ny[k] = x[k] }")
    assert status == 1
    assert "not checked: found no inputs that meet its `require`s" in output
