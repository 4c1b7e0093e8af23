"""Ranks inside a loop give the interpreter's bits, with the input bound or not."""

import numpy as np
import pytest

import qcc

STATEMENTS = {
    "of what is carried": "y[t, r] = argmax[n](y[t, n] * i % 7, rank = r)",
    "that is the round": "y[t, i] = argmax[n](x[t, n], rank = i)",
    "in a growing range": "y[t, i] = argmax[n in 0..i + 1](x[t, n], rank = 1)",
    "in a loaded range": "y[t, i] = argmax[n in 0..clamp(i32(x[t, i] * 20), 0, N)](x[t, n], rank = 2)",
    "in a carried range": "y[t, r] = argmin[n in 0..clamp(y[t, 1] + 5, 0, N)](x[t, n], rank = r)",
}


@pytest.mark.parametrize("statement", STATEMENTS.values(), ids=list(STATEMENTS))
def test_a_rank(statement):
    text = f"""op f(x: f32[T, N]) -> (z: i64[T, N]) {{
        y[t in 0..T, n in 0..N] = n
        for i in 0..N {{
            {statement}
        }}
        z[t, n] = y[t, n]
    }}"""
    f, x = qcc.compile(text, threads=3).f, np.random.default_rng(0).standard_normal((37, 70), np.float32)
    expected = f.interpret(x)
    assert (f(x) == expected).all() and (f.bind(x=x)() == expected).all()
