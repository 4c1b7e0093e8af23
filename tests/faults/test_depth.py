"""Programs of any depth compile and run under Python's own recursion limit, which qcc leaves alone."""

import sys

import numpy as np
import pytest

import qcc

X = np.arange(12, dtype=np.float32).reshape(2, 6)
N = X.astype(np.int32)
TERMS, LEVELS = 600, 190


def op(*statements, y="f32[T, H]"):
    return f"op f(x: f32[T, H], n: i32[T, H]) -> (y: {y}) {{\n" + "\n".join(statements) + "\n}\n"


def chain(first, step, length):
    return "\n".join([first, *(step.format(this=n + 1, last=n) for n in range(length))]) + "\n"


def nested(before, inner, after, levels=LEVELS):
    return "".join(before.format(n) for n in range(levels)) + inner + after * levels


PROGRAMS = {
    "float sum": (op(f"y[t, h] = x[t, h]{' + x[t, h]' * TERMS}"), X * (TERMS + 1)),
    "integer sum": (op(f"y[t, h] = f32(i64(n[t, h]){' + n[t, h]' * TERMS})"), X * (TERMS + 1)),
    "narrowed": (op(f"y[t, h] = f32(i8(i64(n[t, h]){' * 3 // 3' * (TERMS // 2)}))"), X),
    "condition": (op(f"y[t, h] = where({'x[t, h] >= 0 and ' * TERMS}true, x[t, h], 0)"), X),
    "subscript": (op(f"y[t, h in 0..H] = x[t, h{' + 1 - 1' * TERMS}]"), X),
    "size": (op("y[t, h in 0..H] = x[t, h]", y=f"f32[T, H{' + T - T' * TERMS}]"), X),
    "calls": (op(f"y[t, h] = {nested('abs(0 + 1 * ', 'x[t, h]', ')')}"), X),
    "gathers": (op(f"y[t, h] = x[t, {nested('n[0, ', 'h', ']', 12)}]"), X),
    "choices": (
        op(f"y[t, h] = bitcast(f32, {nested('where(n[t, h] == {}, x[t, h] * 1.5, ', '0.0', ')')})"),
        X * 1.5,
    ),
    "reductions": (op(f"y[t, h] = {nested('max[k{} in 0..T - 1](', 'x[t, h]', ')', 100)}"), X),
    "fns": (chain("fn g0(v) = v", "fn g{this}(v) = g{last}(v)", LEVELS) + op("y[t, h] = g190(x[t, h])"), X),
    "ops": (
        chain(
            "op g0(x: f32[T, H]) -> (y: f32[T, H]) { y[t, h] = x[t, h] }",
            "op g{this}(x: f32[T, H]) -> (y: f32[T, H]) {{ y = g{last}(x) }}",
            LEVELS,
        )
        + op("y = g190(x)"),
        X,
    ),
    "constants": (
        chain("const c0 = 2", "const c{this} = c{last}", LEVELS) + op("y[t, h] = x[t, h] * c190"),
        X * 2,
    ),
    "copies": (
        op(chain("v0[t, h] = x[t, h]", "v{this}[t, h] = v{last}[t, h]", TERMS), "y[t, h] = v600[t, h]"),
        X,
    ),
    "factor": (
        op(f"y[t, u] = f32(dot[h](n[t, h], n[u, h]{' + n[u, 0] - n[u, 0]' * (TERMS // 2)}))", y="f32[T, T]"),
        X @ X.T,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_deep_program_runs(name, monkeypatch):
    monkeypatch.delattr(sys, "setrecursionlimit")
    text, wanted = PROGRAMS[name]
    f = qcc.compile(text).f
    for y in (f.interpret(X, N), f(X, N), f(X, N), f.bind(n=N)(X)):
        assert np.array_equal(y, wanted)
