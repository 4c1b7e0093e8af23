"""Checks move ahead of every write to an output, and results stay the same."""

import pytest

from qcc.ir.errors import BoundsError
from qcc.ir.expr import dim, index, load
from qcc.ir.tensor import Check, Role
from qcc.ir.types import I32
from qcc.passes.tensor.order_checks import order_checks
from tests.ir.building import define, op_of, run, scatter, tensor

N = dim("N")
i = index("i", 0, 2)
x, state = tensor("x", I32, 2), tensor("state", I32, 2, role=Role.INOUT)


def outline(op):
    return [s.message if isinstance(s, Check) else s.target.name for s in op.body]


def test_a_check_goes_just_after_what_it_reads():
    t = define("t", [i], load(x, i) + 1, Role.INTERMEDIATE)
    body = define("y", [i], load(x, i)), t, Check(load(t.target, 0) > 0, "late"), Check(N > 0, "early")
    assert outline(order_checks(op_of(*body))) == ["early", "t", "late", "y"]


def test_a_check_is_repeated_only_if_what_it_reads_has_changed():
    t = define("t", [i], load(x, i), Role.INTERMEDIATE)
    check = Check(load(t.target, 0) > 0, "check")
    op = op_of(t, check, check, scatter(t.target, [], [0], load(x, 1)), check)
    assert outline(order_checks(op)) == ["t", "check", "t", "check"]


def test_a_result_that_a_check_reads_is_drafted_under_a_free_name():
    y = define("y", [i], load(tensor("y_draft", I32, 2), i) * 2)
    op = order_checks(op_of(y, Check(load(y.target, 0) > 0, "check")))
    assert outline(op) == ["y_draft_", "check", "y"]
    assert run(op, y_draft=[1, 2])["y"].tolist() == [2, 4]


def test_an_inout_is_drafted_and_earlier_readers_see_its_old_value():
    before = define("before", [i], load(state, i))
    update = scatter(state, [], [0], load(x, 0))
    op = order_checks(
        op_of(before, update, Check(load(state, 0) > 0, "check"), define("after", [i], load(state, i)))
    )
    assert outline(op).index("check") < min(outline(op).index(name) for name in ("before", "state", "after"))
    results = {name: array.tolist() for name, array in run(op, x=[5, 0], state=[-1, 2]).items()}
    assert results == {"before": [-1, 2], "state": [5, 2], "after": [5, 2]}
    with pytest.raises(BoundsError):
        run(op, x=[0, 0], state=[1, 2])


def test_an_inout_that_is_written_after_its_check_is_not_copied():
    op = op_of(Check(load(state, 0) > 0, "check"), scatter(state, [], [0], load(x, 0)))
    assert outline(order_checks(op)) == ["check", "state"]
