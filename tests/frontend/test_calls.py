"""Ops that call ops."""

import numpy as np
import pytest

import qcc
from qcc.ir.printer import format_op
from tests.frontend.running import instance, lists

ROW = np.float32([1, 2, 3])
HELPERS = """
op scale<X, Y = f32>(x: X[*T, K], by: f32 = 2, bias: f32[K] = 0.5) -> (y: Y[*T, K], top: f32[*T]) {
    v[t, k] = x[t, k] * by + bias[k]
    y[t, k] = Y(v[t, k])
    top[t] = max[k](v[t, k])
}
op mirror(x: f32[N]) -> (y: f32[N]) { y[i] = x[N - 1 - i] }
op add_twice(inout y: f32[*T], x: f32[*T], gain: f32 = 1) {
    y[t] = y[t] + x[t] * gain
    y[t] = y[t] + x[t] * gain
}
op ramp(n: i64) -> (y: f32[n]) {
    require n < 5, "the ramp is too long"
    y[i] = f32(i)
}
op bump(inout n: i32) { n = n + 1 }
op apply<F>(x: f32[N]) -> (y: f32[N]) { y = F(x) }
op each<F, TIMES = 1>(x: f32[N]) -> (y: f32[N]) { y[i] = F(x[i]) * TIMES }
fn square(v) = v * v
"""


def call(signature, body, *arguments):
    return lists(f"{HELPERS}op f{signature} {{\n{body.replace('; ', chr(10))}\n}}", *arguments)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = mirror(x)", [3, 2, 1]),
        ("y = mirror(x); y = mirror(y)", [1, 2, 3]),
        ("v = mirror(x); v[0] = 7; y = mirror(v)", [1, 2, 7]),
        ("y, top = scale(x)", [2.5, 4.5, 6.5]),
        ("y, top = scale(x, bias = x)", [3, 6, 9]),
        ("y, top = scale(by = sum[k](x[k]), x = x)", [6.5, 12.5, 18.5]),
        ("y, top = scale<Y = i8>(x)", [2, 4, 6]),
        ("y, top = scale<f32, i8>(x, 100)", [100, 127, 127]),
        ("v, top = scale(x); y[i] = v[i] - top", [-4, -2, 0]),
        ("y = mirror(x); add_twice(y, x)", [5, 6, 7]),
        ("y = mirror(x); add_twice(y, y)", [9, 6, 3]),
        ("y = mirror(x); add_twice(y, x, y[0])", [9, 14, 19]),
        ("s = 1.0; add_twice(s, s); y[i] = s", [3, 3, 3]),
        ("n = 1; bump(n); bump(n); y[i] = f32(n)", [3, 3, 3]),
        ("y = ramp(N)", [0, 1, 2]),
        ("y = apply<F = mirror>(x)", [3, 2, 1]),
        ("y = each<square, 1 + 1>(x)", [2, 8, 18]),
        ("y = each<F = e2m1, TIMES = -1>(x)", [-1, -2, -3]),
        ("y = each<F = rsqrt, TIMES = 0>(x)", [0, 0, 0]),
    ],
)
def test_calls(body, expected):
    assert call("(x: f32[N]) -> (y: f32[N])", body, ROW) == expected


def test_a_scalar_argument_can_be_passed_on_as_leading_axes():
    text = f"{HELPERS}op g(inout y: f32, s: f32) {{ add_twice(y, s) }}\nop f(inout y: f32) {{ g(y, 3) }}"
    assert lists(text, np.array(1, np.float32)) == 7


def test_leading_axes_are_merged_and_given_back():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    y, top = call("(x: f32[A, B, C, K]) -> (y: f32[A, B, C, K], top: f32[A, B, C])", "y, top = scale(x)", x)
    assert (y, top) == ((2 * x + 0.5).tolist(), (2 * x + 0.5).max(-1).tolist())
    assert call("(inout y: f32[A, B, C, K])", "add_twice(y, y)", x) == (3 * x).tolist()


def test_a_declared_target_gives_a_type():
    assert call("(x: f32[N]) -> (y: i8[N])", "y, top = scale(x)", ROW) == [2, 4, 6]


def test_the_callee_writes_its_callers_targets_and_keeps_its_origins():
    op = instance(f"{HELPERS}op f(x: f16[*M, N]) -> (v: f32[*M, N], s: f32[*M]) {{ v, s = scale(x) }}")
    assert [stage.target.name for stage in op.stages] == ["bias", "v_2", "v", "s"]
    assert [stage.origin.line for stage in op.stages[1:]] == [3, 4, 5]


def test_the_callees_requires_join_the_callers():
    text = f"{HELPERS}op f(x: f32[N]) -> (y: f32[N + 2]) {{ y = ramp(N + 2) }}"
    assert "require N + 2 < 5" in format_op(instance(text))
    with pytest.raises(qcc.ArgumentError, match="the ramp is too long"):
        lists(text, ROW)


def test_a_size_that_the_caller_works_out():
    text = f"""{HELPERS}op f(n: i32[1]) -> (y: f32) {{
        r = ramp(n[0])
        v = mirror(r)
        y = dot[i](r[i], v[i])
    }}"""
    instance(text)
    f = qcc.compile(text).f
    assert f.interpret(np.int32([4])) == 4
    with pytest.raises(qcc.BoundsError, match="the ramp is too long"):
        f.interpret(np.int32([5]))


def test_an_op_may_have_a_functions_name():
    text = """op abs(x: f32) -> (y: f32) { y = abs(x) }
    op f(x: f32) -> (y: f32) {
        v = abs(x)
        y = abs(v - 5) + 1
    }"""
    assert lists(text, -2) == 4
