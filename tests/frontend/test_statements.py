"""Definitions, ranges, reductions, scatters and signatures."""

import math

import numpy as np
import pytest

import qcc
from qcc.ir.printer import format_op
from tests.frontend.running import instance, lists, run

X = np.float32([[1, 5, 2], [4, 0, 6]])
ROW = np.float32([1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("sum[k](x[m, k])", [8, 10]),
        ("mean[k in 1..K](x[m, k])", [3.5, 3]),
        ("max[k](x[m, k])", [5, 6]),
        ("min[k](x[m, k])", [1, 0]),
        ("dot[k](x[m, k], k)", [9, 12]),
        ("f32(argmax[k](x[m, k]))", [1, 2]),
        ("f32(argmin[k in 1..3](x[m, k]))", [2, 1]),
        ("f32(argmax[k in 2..2](x[m, k]))", [-1, -1]),
        ("sum[i, k](x[i, k])", [18, 18]),
        ("mean[i, k in 0..i + 1](x[i, k])", [1.5, 1.5]),
        ("sum[k in 0..m + 1](x[m, k])", [1, 4]),
        ("sum[m](x[m, 0]) + x[m, 1]", [10, 5]),
        ("max[k in 3..1](x[m, k])", [-math.inf, -math.inf]),
        ("f32(isnan(mean[k in K..0](x[m, k])))", [1, 1]),
        ("mean[k in 0..2](0x7FFFFFFF)", [2**31, 2**31]),
        ("sum[k in block(1, 2)](x[m, k])", [2, 6]),
        ("max[b](sum[k in block(b, 2)](x[m, k]))", [6, 6]),
        ("min[b, k in block(b, 2)](x[m, k] - b)", [1, 0]),
        ("x[m, argmax[k](x[m, k])]", [5, 6]),
        ("where(m > 0, x[m - 1, 0], -1.0)", [-1, 1]),
        ("where(K > 3, x[m, -1], 7.0)", [7, 7]),
        ("f32(m > 0 and x[m - 1, 0] == 1)", [0, 1]),
        ("f32(m == 1 or x[m + 1, 1] == 1)", [0, 1]),
    ],
)
def test_reductions_and_subscripts(value, expected):
    assert lists(f"op f(x: f32[M, K]) -> (y: f32[M]) {{ y[m] = {value} }}", X) == expected


def test_a_fn_gives_its_callers_index_a_range():
    text = """
        fn at(t, i) = t[i]
        fn norm(t, F) = sum[k](F(at(t, k)))
        fn scaled(v, by) = v * by
        op f(x: f32[N]) -> (y: f32) {
            v[k] = scaled(by = norm(x, abs), v = at(x, k))
            y = max[k](v[k])
        }"""
    assert lists(text, -ROW) == -15


def test_block_sizes_may_be_known_only_at_the_call():
    text = """op f(x: f32[K], size: i32) -> (y: f32[cdiv(K, size)], z: f32[K]) {
        sums[b] = sum[k in block(b, size)](x[k])
        y[b] = sums[b]
        z[k] = sums[k // size]
    }"""
    assert lists(text, ROW, 2) == [[3, 7, 5], [3, 3, 7, 7, 5]]


@pytest.mark.parametrize(
    ("first", "second", "conditions"),
    [
        ("2 * (A + 1)", "A + 2 + A", "true"),
        ("cdiv(4 * A, 2)", "6 * A // 3", "true"),
        ("n + 1", "1 + n", "true"),
        ("min(A, B)", "min(B, A)", "true"),
        ("A", "B", "B == C and A == C"),
        ("A // 2", "cdiv(A, 2)", "A % 2 == 0"),
        ("A // 2", "A // 4 * 2", "A % 2 == 0 and A % 4 == 0"),
        ("B", "cdiv(A, 32)", "A == 32 * B"),
        ("A", "A // B * B", "A % B == 0"),
        ("A * B", "2 * C * C - A * B", "A * B == C * C"),
        ("n", "A", "A == n"),
    ],
)
def test_sizes_are_equal_as_polynomials_or_by_a_later_require(first, second, conditions):
    text = f"""op f(s: u8[A, B, C], n: i32, x: f32[{first}]) -> (y: f32[{second}]) {{
        y[i] = x[i]
        require {conditions}
    }}"""
    op = instance(text)
    assert op.stages[0].axes[0].hi is op.results[0].shape[0]
    if conditions != "true":
        with pytest.raises(qcc.CompileError, match="the index i ranges over"):
            instance(text.replace(conditions, "true"))


def test_a_named_size_is_seen_through():
    text = """op f(x: f32[W]) -> (y: f32[W // 2]) {
        half = W // 2
        require half > 0, "x is too short"
        h[j in 0..half] = x[half + j]
        y[j] = h[j]
    }"""
    assert lists(text, ROW) == [3, 4]
    with pytest.raises(qcc.ArgumentError, match="x is too short"):
        run(text, ROW[:1])


def test_a_false_require_is_quoted():
    with pytest.raises(qcc.ArgumentError, match=r"it requires N % 2 == 0 \(N = 5"):
        run("op f(x: f32[N]) { require N > 0 and N % 2 == 0 }", ROW)


def test_ragged_rows():
    text = """op f(x: f32[T, L], pos: i32[T]) -> (y: f32[T], z: f32[T]) {
        a[t, j in 0..pos[t] + 1] = x[t, j]
        b[t, j in 0..1 + pos[t]] = f32(j)
        c[t, j] = a[t, j] * b[t, j]
        y[t] = mean[j](c[t, j])
        z[t] = dot[j in 0..pos[t] + 1](a[t, j], x[t, j])
    }"""
    assert lists(text, X, np.int32([2, 0])) == [[3, 0], [30, 16]]
    assert "z[t in 0..T] = dot[j in 0..a_length[t]]" in format_op(instance(text))


def test_reading_past_a_ragged_row_is_out_of_range():
    text = """op f(x: f32[T, L]) -> (y: f32[T]) {
        a[t, j in 0..t + 1] = x[t, j]
        y[t] = a[t, 1]
    }"""
    with pytest.raises(qcc.BoundsError):
        run(text, X)


def test_a_length_is_kept_when_what_gave_it_changes():
    text = """op f(x: f32[T, L], inout n: i32[T]) -> (before: f32[T], after: f32[T]) {
        a[t, j in 0..n[t]] = x[t, j]
        n[t] = n[t] - 1
        b[t, j in 0..n[t]] = x[t, j]
        before[t] = sum[j](a[t, j])
        after[t] = sum[j](b[t, j]) + sum[j in 0..n[t]](a[t, j])
    }"""
    assert lists(text, X, np.int32([3, 1])) == [[8, 4], [12, 0], [2, 0]]


def test_a_size_from_data():
    text = """op f(x: f32[N]) -> (y: f32) {
        n = sum[i](x[i] < 4)
        head[i in 0..n] = x[i]
        n = n - 1
        y = sum[i](head[i]) + n
    }"""
    assert lists(text, ROW) == 8


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("y[i] = y[N - 1 - i]", [5, 4, 3, 2, 1]),
        ("y[0] = 9", [9, 2, 3, 4, 5]),
        ("y[LAST] = 9", [1, 2, 3, 4, 9]),
        ("y[n] = 9", [1, 9, 3, 4, 5]),
        ("y[i in 0..2] = 0", [0, 0, 3, 4, 5]),
        ("y[at[t]] = f32(t)", [2, 2, 3, 1, 5]),
        ("y[at[t] - 1] = -1 if at[t] > 0", [1, 2, -1, 4, 5]),
        ("y[i] = 0 if i % 2", [1, 0, 3, 0, 5]),
        ("y[-1] = 0 if n < 0", [1, 2, 3, 4, 5]),
        ("y[argmax[k](y[k])] = 0", [1, 2, 3, 4, 0]),
        ("y[j + i] = f32(10 * i + j + 0 * at[i] * at[j])", [0, 1, 2, 12, 22]),
    ],
)
def test_scatters(statement, expected):
    text = f"const LAST = 4\nop f(inout y: f32[N], at: i32[T], n: i32) {{ {statement} }}"
    assert [stage.is_scatter for stage in instance(text).stages] == [True]
    assert lists(text, ROW, np.int32([0, 3, 0]), 1) == expected


def test_statements_take_effect_in_order():
    text = """op f(x: f32[N], inout count: i32) -> (y: f32[N, N], s: i32) {
        s = 1
        y[i, j] = x[j] * s
        s = s + count
        count = count + 1
        y[i, i] = f32(s * count)
    }"""
    assert lists(text, ROW[:2], np.array(3, np.int32)) == [[[16, 2], [1, 16]], 4, 4]


def test_defaults():
    text = """op f<Q = i8, B = 2, C = 2 * B>(
        x: f32[*T, N], bias: f16[N] = 0.1, zero: i32[N] = -0.0, top: f32 = Q.max, step: f32 = top / N,
    ) -> (y: f32[*T, N]) {
        y[t, n] = x[t, n] + (bias[n] == f16(0.1)) + zero[n] + step * C
    }"""
    assert lists(text, ROW[:2]) == [256, 257]
    assert lists(text, ROW[None, None, :2], Q="u4", B=1) == [[[17, 18]]]


def test_a_statement_goes_on_inside_brackets():
    text = """op f(x: f32[N])  # a comment
        -> (y: f32[N])
    {

        y[
            i  # an index
        ] = (x[i]
            + 1)
        # nothing more
    }"""
    assert lists(text, ROW[:2]) == [2, 3]
    origin = instance(text).stages[0].origin
    assert (origin.line, origin.text) == (5, "y[ i ] = (x[i] + 1)")
