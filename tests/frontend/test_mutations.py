"""Damaged source gives a `CompileError` or a valid op, and never a traceback."""

import random
import re

import pytest

import qcc
from qcc.frontend import parse
from qcc.ir.verify import verify

SEEDS = [
    """const steps: i32[2] = [1, 3]
    format book = table(-1.0, 0.5)
    fn half(low, high) = bitcast(f16, u16(low | high << 8))
    op f<Q = book, B = 32>(x: f32[*M, K], w: u8[K, 2], s: f32 = 1) -> (y: Q[*M, K], d: f32[*M, cdiv(K, B)]) {
        require K % B == 0, "whole blocks"
        d[m, b] = max[k in block(b, B)](abs(x[m, k])) / Q.max
        y[m, k] = Q(where(s > 0, x[m, k] / d[m, k // B], half(w[k, 0], steps[1])))
    }""",
    """op f(inout c: i8[T, L], pos: i32[T], x: f32[T, L], n: i64) -> (y: f32[T]) {
        e[t, j in 0..pos[t] + 1] = exp(x[t, j])
        n2 = n * 2
        y[t] = mean[j](e[t, j]) + dot[j in 0..n2](e[t, j], j)
        c[t, pos[t] + 1] = i8(y[t], round = floor) if pos[t] >= 0 and not n
    }""",
    """format tiny = float(exp = 3, man = 4, bias = 3, special = ieee)
    op g<X, F = abs>(inout a: X[*T], b: X[*T], s: f32 = 2, n: i64 = 1) -> (y: X[*T], z: f32[n]) {
        a[t] = X(F(b[t]) * s)
        y[t] = a[t]
        z[i] = s
    }
    op f(inout x: f32[M, N], k: i32[1]) -> (y: f32[M, N]) {
        y, z = g<F = tiny>(x, x, n = k[0])
        x, w = g(y, x, sum[i](z[i]), M)
    }
    op h = g<F = exp>
    export e = g<X = f16> bind(b)""",
]
TOKEN = re.compile(r'"[^"]*"|\d+\.\d+|\w+|\.\.|[<>=!]=|//|<<|->|\n|\S')
STRANGERS = [
    "0",
    "-1",
    "1e40",
    "0x7FFFFFFFFFFFFFFF",
    "nan",
    "true",
    "i4",
    "bool",
    "e8m0",
    "sum",
    "\0",
    "é",
    '"',
]


def mutated(tokens, rng):
    """Most changes swap a token for one of its kind, so that many programs get past the parser."""
    tokens = list(tokens)
    for _ in range(rng.choice([1, 1, 2])):
        position = rng.randrange(len(tokens))
        is_word = tokens[position][:1].isalnum()
        kin = [token for token in tokens + STRANGERS if token[:1].isalnum() == is_word]
        other = rng.randrange(len(tokens))
        changes = [[rng.choice(kin)]] * 8 * is_word + [[], [rng.choice(kin)], tokens[other : other + 4]]
        tokens[position : position + 1] = rng.choice(changes)
    return " ".join(tokens)


def is_valid(text):
    try:
        program = parse(text)
        program.check()
        for name, op in program.ops.items():
            given = {s.name: "f32" if s.is_type else 2 for s in op.statics if s.default is None}
            verify(program.instantiate(name, given))
    except qcc.CompileError as error:
        assert re.match(r"<string>:\d+:\d+: error: .+\n.*\n *\^+\nhint: .+", str(error))
        return False
    return True


@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_mutations(seed):
    assert is_valid(SEEDS[seed])
    rng, tokens = random.Random(seed), TOKEN.findall(SEEDS[seed])
    outcomes = [is_valid(mutated(tokens, rng)) for _ in range(300)]
    assert 10 < sum(outcomes) < 290
