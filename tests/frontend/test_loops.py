"""Loops, accumulating updates, and ranges that start anywhere, in the interpreter."""

import numpy as np
import pytest

import qcc
from qcc.ir.printer import format_op
from tests.frontend.running import instance, lists

X = np.int32([3, 1, 4, 1, 5])
CALLEES = """
op bump(inout n: i32) { n = n + 1 }
op doubled(a: i32[N]) -> (b: i32[N]) {
    b[k] = 0
    for i in 0..2 { b[k] += a[k] }
}
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i in 1..N { y[i] = y[i - 1] + y[i] }", [3, 4, 8, 9, 14]),
        ("for i in 3..2 { y[i + N] = 0 }", [3, 1, 4, 1, 5]),
        ("for i in -2..1 { y[i + 2] = i32(i) }", [-2, -1, 0, 1, 5]),
        ("for i in 0..N\n{\n for j in 0..i { y[i] += 1 }\n}", [3, 2, 6, 4, 9]),
        ("for i in 0..2 { y[k] = y[N - 1 - k] + 10 * y[k] }", [403, 121, 484, 121, 565]),
        ("for i in y[1]..y[0] { y[k] = y[k] + i32(i) }", [6, 4, 7, 4, 8]),
        ("s = 0\n for i in 0..N { y[i] = s\n s = s + x[i] }", [0, 3, 4, 8, 9]),
        ("s = 0\n for i in 0..N { y[i] = s\n bump(s) }", [0, 1, 2, 3, 4]),
        ("for i in 0..2 { y = doubled(y) }", [12, 4, 16, 4, 20]),
        ("for i in 0..2 { t = 1\n y[i] = t }\n for i in 2..4 { t = 7\n y[i] = t }", [1, 1, 7, 7, 5]),
        ("for i in 0..N { t[k in 0..i] = x[k]\n y[i] = sum[k](t[k]) }", [0, 3, 4, 8, 9]),
        (
            "u[k in 0..y[0]] = 1\n for i in 1..3 { t[k in 0..y[0]] = 1\n y[0] += sum[k](t[k]) }",
            [12, 1, 4, 1, 5],
        ),
        ("for = 2\n for i in 0..for { y[i] = for }", [2, 2, 4, 1, 5]),
        ("y[k in 2..N] = y[k - 1]", [3, 1, 1, 4, 1]),
        ("y[k in block(1, 3)] = x[k] + i32(k)", [3, 1, 4, 4, 9]),
        ("y[k in i64.max..i64.min] = 0", [3, 1, 4, 1, 5]),
        ("y[x[k] % N] += y[k]", [8, 3, 4, 4, 9]),
        ("y[y[k] // 4] += 1 if y[k] > 1", [4, 3, 4, 1, 5]),
        ("y[k] += y[0]", [6, 4, 7, 4, 8]),
        ("y[0] += i32.max", [-(2**31) + 2, 1, 4, 1, 5]),
    ],
)
def test_meaning(body, expected):
    text = f"{CALLEES}op f(x: i32[N]) -> (y: i32[N]) {{\n y[n] = x[n]\n {body}\n}}"
    assert lists(text, X) == expected
    assert qcc.compile(text).f(X).tolist() == expected


def test_floats_add_in_the_order_of_the_indices():
    text = "op f(x: f32[M, N], at: i32[M, N], inout y: f32[1]) { y[at[m, n]] += x[m, n] }"
    x = np.float32([[2**24, 1], [-(2**24), 1]])
    assert lists(text, x, np.zeros((2, 2), np.int32), np.float32([0])) == [1]


def test_a_loop_prints_with_its_body():
    op = instance("op f(inout y: f32[N], at: i64[N]) {\n for i in 1..N { y[at[k]] += y[i] }\n}")
    assert format_op(op).splitlines()[1:4] == [
        "    for i in 1..N {",
        "        y[at[k]] += y[i] for k in 0..N",
        "    }",
    ]
