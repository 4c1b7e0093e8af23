"""A dimension that is found from an axis that is a multiple of it."""

import numpy as np
import pytest

import qcc
from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.ir.machine import Specialization
from qcc.passes.pipeline import compile_op

PROGRAM = """
op sums<G = 4>(w: i8[N, G * B]) -> (y: i32[N, B]) { y[n, b] = sum[k in block(b, G)](w[n, k]) }
op nibbles(w: u4[B * 3]) -> (y: i32[B]) { y[b] = w[3 * b + 2] }
op calls(w: i8[N, K]) -> (y: i32[N, K // 4]) { y = sums(w) }
op calls_evenly(w: i8[N, 8 * C]) -> (y: i32[N, 2 * C]) { y = sums(w) }
op layer(x: i8[M, C], w: i8[N, 9 * C]) -> (y: i32[M, N]) { y[m, n] = dot[k](x[m, k // 9], w[n, k]) }
"""
OPS = qcc.compile(PROGRAM)


def numbers(*shape):
    return np.random.default_rng(0).integers(-128, 128, shape, np.int8)


@pytest.mark.parametrize("name", ["sums", "calls", "calls_evenly"])
def test_each_call_finds_it_anew(name):
    for length in (8, 24, 24, 0, 40):
        w = numbers(3, length)
        expected = w.reshape(3, length // 4, 4).sum(axis=2).tolist()
        assert OPS[name](w).tolist() == OPS[name].interpret(w).tolist() == expected
    with pytest.raises(qcc.ArgumentError, match=r"a multiple of [48]"):
        OPS[name](numbers(3, 26))


def test_a_packed_row_need_not_fill_its_bytes():
    assert OPS.nibbles(np.uint8([0x21, 0x03])).tolist() == [3]
    assert OPS.nibbles(np.uint8([0x21, 0x43, 0x65])).tolist() == [3, 6]
    with pytest.raises(qcc.ArgumentError, match="a multiple of 3 elements"):
        OPS.nibbles(np.uint8([0x21]))


def test_bind_knows_it():
    x, w = numbers(5, 7), numbers(20, 63)
    layer = OPS.layer.bind(w=w)
    assert (layer(x) == x.repeat(9, axis=1).astype(int) @ w.T).all()
    with pytest.raises(qcc.ArgumentError, match="shape"):
        layer(numbers(5, 8))
    op, bound = parse(PROGRAM).instantiate("layer", {}), Specialization(bound=frozenset({"w"}))
    assert "prepacked" in compile_op(op, TARGETS["avx2"].machine, bound).explain()


def test_torch_finds_it():
    torch = pytest.importorskip("torch")
    assert OPS.sums(torch.ones(2, 12, dtype=torch.int8)).tolist() == [[4] * 3] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op f(x: f32[0 * K]) {}", "its factor must be positive"),
        ("op f(x: f32[J * K]) {}", "no axis is a multiple of it"),
        (f"{PROGRAM}op f(w: i8[2, 6]) {{ y = sums(w) }}", "must have the shape"),
        (f"{PROGRAM}op f(w: i8[2, 8]) {{ y = sums<G = 0>(w) }}", "its factor must be positive"),
    ],
)
def test_errors(text, message):
    with pytest.raises(qcc.CompileError, match=message):
        qcc.compile(text)
