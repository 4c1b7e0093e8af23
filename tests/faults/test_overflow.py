"""An integer sum gives its true value, or an error before any output changes."""

import numpy as np
import pytest

import qcc
from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.ir.machine import Specialization
from qcc.ir.traverse import loads
from qcc.passes.pipeline import compile_op
from qcc.passes.schedule.plan import MAY_OVERFLOW
from qcc.passes.schedule.record import Choice

SOURCE = """
op total<X, Y>(x: X[K], inout calls: i32) -> (y: Y) {
    calls = calls + 1
    y = sum[k](x[k])
}
op product<X, Y>(a: X[K], b: X[K]) -> (y: Y) { y = dot[k](a[k], b[k]) }
op squares(x: i32[K]) -> (y: i32) { y = sum[k](x[k] * x[k]) }
op table(x: u8[R, K]) -> (y: i32) { y = sum[r, k](x[r, k] << 16) }
op chosen(x: i32[R, K], wanted: bool[R]) -> (y: i32[R]) { y[r] = where(wanted[r], sum[k](x[r, k]), 0) }
op doubled(inout x: i32[K]) -> (y: i32) {
    x[k] = 2 * x[k]
    y = sum[k](x[k])
}
op layer(x: f32[M, K], w: i8[N, K]) -> (y: f32[M, N]) {
    q[m, k] = i8(x[m, k])
    y[m, n] = f32(dot[k](q[m, k], w[n, k]))
}
op shifted(x: i8[M, K], w: i8[N, K], zero: i32[N]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k] - zero[n])
}
op blocks(x: i8[K]) -> (y: i32[cdiv(K, 32)]) { y[b] = sum[k in block(b, 32)](x[k]) }
op causal(p: i8[T, L], v: i8[L, D], end: i32[T]) -> (y: i32[T, D]) {
    y[t, d] = dot[j in 0..end[t]](p[t, j], v[j, d])
}
"""
ops, std = qcc.compile(SOURCE), qcc.compile("use std")
I32, I64 = np.iinfo(np.int32), np.iinfo(np.int64)


@pytest.fixture(params=["kernel", "interpreter"])
def call(request):
    return lambda op, *args, **named: (op if request.param == "kernel" else op.interpret)(*args, **named)


def assert_true_or_error(compute, value, limits):
    if limits.min <= value <= limits.max:
        assert compute() == value
    else:
        with pytest.raises(qcc.BoundsError, match="overflows"):
            compute()


@pytest.mark.parametrize("limits", [I32, I64], ids=["i32", "i64"])
def test_a_sum_is_right_up_to_the_limits(call, limits):
    low, high = limits.min, limits.max
    cases = [[high], [high, 1], [high, 1, -1], [low, 0], [low, -1], [high] * 70 + [low] * 70, [low] * 4, []]
    for terms in [*cases, [high, high, 2], [high - 99] + [1] * 99, [high - 99] + [1] * 100]:
        x, calls = np.array(terms, limits.dtype), np.zeros((), np.int32)
        assert_true_or_error(lambda: call(ops.total, x, calls, Y=x.dtype), sum(terms), limits)  # noqa: B023
        assert calls == (limits.min <= sum(terms) <= limits.max)


@pytest.mark.parametrize(
    ("dtype", "limits", "a", "b"),
    [
        (np.int16, I32, [30000] * 3, [30000] * 3),
        (np.int16, I32, [30000] * 4, [30000, 30000, 30000, -30000]),
        (np.int32, I32, [I32.min] * 4, [I32.min] * 4),  # 2^64, which wraps to zero even in 64 bits
        (np.int32, I32, [I32.max, I32.max], [I32.max, -I32.max]),
        (np.int64, I64, [1 << 32], [1 << 32]),
        (np.int64, I64, [1 << 32], [-(1 << 31)]),
        (np.int64, I64, [1 << 32], [1 << 31]),
    ],
)
def test_a_dot_is_right_or_refused(call, dtype, limits, a, b):
    value = sum(p * q for p, q in zip(a, b, strict=True))
    arrays = np.array(a, dtype), np.array(b, dtype)
    assert_true_or_error(lambda: call(ops.product, *arrays, Y=limits.dtype), value, limits)


def test_bytes_overflow_by_their_number(call):
    calls = np.zeros((), np.int32)
    for count in (10_000_000, 25_000_000):
        x = np.broadcast_to(np.uint8(200), count)
        assert_true_or_error(lambda: call(ops.total, x, calls, Y="i64"), 200 * count, I32)  # noqa: B023
    assert calls == 1


def test_products_and_nested_sums_count(call):
    assert_true_or_error(lambda: call(ops.squares, np.array([1 << 16], np.int32)), 1 << 32, I32)
    for rows in (127, 128):
        x = np.full((rows, 2), 128, np.uint8)
        assert_true_or_error(lambda: call(ops.table, x), rows << 24, I32)  # noqa: B023


def test_only_the_chosen_side_has_to_fit(call):
    x = np.array([[1, 2], [I32.max, 1]], np.int32)
    assert call(ops.chosen, x, np.array([True, False])).tolist() == [3, 0]
    with pytest.raises(qcc.BoundsError):
        call(ops.chosen, x, np.array([False, True]))


def test_an_update_that_leads_to_an_overflow_is_not_made(call):
    x = np.full(3, 1 << 28, np.int32)
    assert call(ops.doubled, x) == 3 << 29
    with pytest.raises(qcc.BoundsError):
        call(ops.doubled, x)
    assert x.tolist() == [1 << 29] * 3


def test_bound_weights_are_checked_only_if_they_are_long():
    for length in (4096, 140_000):
        w = np.full((64, length), -128, np.int8)
        layer, x = ops.layer.bind(w=w), np.ones((1, length), np.float32)
        assert (layer.nbytes < 1.2 * w.nbytes) == (length == 4096)
        assert_true_or_error(lambda: layer(x)[0, 5], -128 * length, I32)  # noqa: B023
        assert_true_or_error(lambda: layer(-128 * x)[0, 5], 128 * 128 * length, I32)  # noqa: B023


def test_a_wide_zero_point_is_judged_by_its_values():
    x, w = np.ones((1, 4096), np.int8), np.ones((64, 4096), np.int8)
    small = ops.shifted.bind(w=w, zero=np.full(64, 3, np.int32))
    assert small(x)[0, 0] == -8192
    assert small.nbytes < 1.2 * w.nbytes
    with pytest.raises(qcc.BoundsError):
        ops.shifted.bind(w=w, zero=np.full(64, 1 << 20, np.int32))(x)


def test_checks_depend_on_sizes_or_are_left_out():
    def prechecks(name):
        op = parse(SOURCE).instantiate(name)
        phases = compile_op(op, TARGETS["avx2"].machine, Specialization()).schedule.run.phases
        return [phase for phase in phases if isinstance(phase, Choice) and phase.reason == MAY_OVERFLOW]

    assert not prechecks("blocks")
    for name in ("layer", "causal"):
        (check,) = prechecks(name)
        assert check.condition.args and not loads(check.condition)


@pytest.mark.parametrize(
    "name", ["matmul", "linear", "scaled_matmul", "block_scaled_matmul", "expert_matmul"]
)
def test_the_library_widens_16_bit_factors(call, name):
    x, one = np.full((1, 3), 30000, np.int16), np.ones((1, 1), np.float32)
    arguments = {
        "matmul": (x, x.T),
        "linear": (x, x),
        "scaled_matmul": (x, x.T, one[0]),
        "block_scaled_matmul": (x, x.T, one, one),
        "expert_matmul": (x, x.T[None], np.ones(1, np.int32), one),
    }
    assert call(std[name], *arguments[name]) == np.float32(2.7e9)


@pytest.mark.parametrize("result", ["f32", "i32"])
def test_the_library_adds_a_bias_without_wrapping(call, result):
    x, w = np.full((1, 2), 100, np.int8), np.tile(np.array([100, -100, 1], np.int8), (2, 11))
    bias = np.tile(np.array([I32.max, I32.min, -7], np.int32), 11)
    wanted = x.astype(np.int64) @ w + bias
    wanted = wanted.astype(np.float32) if result == "f32" else wanted.clip(I32.min, I32.max)
    assert np.array_equal(call(std.matmul, x, w, bias, Y=result), wanted)


def test_a_long_row_of_bytes_is_refused_by_the_library(call):
    x = np.full((1, 33_100), 255, np.uint8)
    assert call(std.matmul, x[:, :33_000], x.T[:33_000]) == np.float32(255 * 255 * 33_000)
    with pytest.raises(qcc.BoundsError, match="the dot over k overflows i32"):
        call(std.matmul, x, x.T)
