"""A `require` that reads tensors."""

import numpy as np
import pytest

import qcc
from qcc.cli import main

SOURCE = """
op root(x: f32[N], inout calls: i32[1]) -> (y: f32[N]) {
    calls[0] += 1
    y[i] = sqrt(x[i])
    require max[i](y[i]) < inf, "x has no finite root"
}
op spend(inout left: i32[N], cost: i32[N]) {
    require N == 0 or left[0] > 0
    left[i] = left[i] - cost[i]
    require sum[i](left[i]) >= 0, "too dear"
}
op countdown(inout left: i32[N], cost: i32[N], rounds: i64) {
    for round in 0..rounds { spend(left, cost) }
}
op weigh(w: f32[N], x: f32[N], at: i64) -> (y: f32) {
    require w[at] > 0 and min[i](w[i]) >= 0, "a weight is negative"
    y = dot[i](w[i], x[i])
}
"""
OPS = qcc.compile(SOURCE)


@pytest.fixture(params=["compiled", "interpreted"])
def op(request):
    return lambda name: OPS[name] if request.param == "compiled" else OPS[name].interpret


def test_it_fails_before_the_statements_above_it_change_anything(op):
    calls, out = np.int32([0]), np.float32([7, 7])
    for bad in (-1, np.inf, np.nan):
        with pytest.raises(qcc.BoundsError, match="x has no finite root"):
            op("root")(np.float32([4, bad]), calls, out=out)
    assert (calls.tolist(), out.tolist()) == ([0], [7, 7])
    assert (op("root")(np.float32([4, 9]), calls).tolist(), calls.tolist()) == ([2, 3], [1])


def test_it_sees_the_contents_where_it_stands(op):
    left, cost = np.int32([2, 2]), np.int32([2, 1])
    op("spend")(left, cost)
    with pytest.raises(qcc.BoundsError, match=r"it requires N == 0 or left\[0\] > 0"):
        op("spend")(left, 0 * cost)
    assert left.tolist() == [0, 1]
    op("spend")(left[:0], cost[:0])


def test_a_callees_is_checked_in_each_round(op):
    left, cost = np.int32([9, 2]), np.int32([1, 2])
    with pytest.raises(qcc.BoundsError, match="too dear"):
        op("countdown")(left, cost, 4)
    op("countdown")(left, cost, 3)
    assert left.tolist() == [6, -4]


def test_its_own_subscripts_and_sums_are_checked(op):
    with pytest.raises(qcc.BoundsError, match="out of range"):
        op("weigh")(np.float32([1]), np.float32([1]), 1)
    with pytest.raises(qcc.BoundsError, match="overflows"):
        op("spend")(np.int32([2**31 - 1] * 3), np.int32([0] * 3))


def test_one_on_bound_data_fails_in_the_call():
    x = np.float32([3, 4])
    assert OPS.weigh.bind(w=np.float32([1, 2]))(x, 0) == 11
    bound = OPS.weigh.bind(w=np.float32([1, -2]))
    with pytest.raises(qcc.BoundsError, match="a weight is negative"):
        bound(x, 0)


def test_a_compiled_folder_keeps_the_message(tmp_path):
    (tmp_path / "ops.q").write_text(SOURCE.partition("op spend")[0])
    assert main(["compile", str(tmp_path / "ops.q"), "-o", str(tmp_path / "built"), "--target=generic"]) == 0
    with pytest.raises(qcc.BoundsError, match="x has no finite root"):
        qcc.load(tmp_path / "built").root(np.float32([-1]), np.int32([0]))
