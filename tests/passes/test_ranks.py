"""`argmax` and `argmin` with a rank, against NumPy's stable sort and the interpreter."""

import numpy as np
import pytest

import qcc
from qcc.codegen.source import print_source
from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.ir.machine import Specialization
from qcc.passes.pipeline import compile_op
from tests.frontend.running import lists

PROGRAM = """
op top(x: f32[T, N], k: i64) -> (y: i64[T, k]) { y[t, r] = argmax[n](x[t, n], rank = r) }
op order(x: i64[N]) -> (y: i64[N]) { y[i] = argmin[j](x[j], rank = i) }
op median(x: f32[T, N]) -> (y: f32[T]) { y[t] = x[t, argmin[n](x[t, n], rank = N // 2)] }
op chosen(x: f32[T, N], at: i32[T]) -> (y: i64[T]) { y[t] = argmin[n in 2..N](x[t, n], rank = at[t]) }
op windows(x: f32[T, N], at: i32[T]) -> (y: i64[T, 3]) {
    y[t, r] = where(at[t] <= N, argmax[n in 1..at[t]](x[t, n], rank = r), -2)
}
op columns(x: f32[T, N]) -> (y: i64[2, N]) { y[r, n] = argmax[t](x[t, n], rank = r) }
op blocks(x: f32[T, N]) -> (y: i64[T, cdiv(N, 4), 2]) {
    y[t, b, r] = argmax[n in block(b, 4)](abs(x[t, n]), rank = r)
}
op nested(x: f32[T, N]) -> (y: i64) {
    y = sum[r in 1..3](argmax[t](argmin[n in t..N](x[t, n], rank = 1), rank = r))
}
op in_place(inout x: f32[T, N]) { x[t, r] = x[t, argmin[n](x[t, n], rank = r)] }
op routed(x: f32[T, N]) -> (y: i64[T, 2]) { y[t, r] = argmax[u](dot[n](x[t, n], x[u, n]), rank = r) }
op unchosen(x: i32[T, N], k: i32) -> (y: i64) {
    y = where(k > 0, argmax[t](sum[n](x[t, n]), rank = 1), -2)
}
op permuted(x: f32[T, N], key: i8[N]) -> (y: f32[T, N]) { y[t, i] = x[t, argmin[j](key[j], rank = i)] }
"""
OPS = qcc.compile(PROGRAM, threads=3)


def scores(*shape):
    """Has ties, zeros of both signs, infinities and NaNs of both signs."""
    random = np.random.default_rng(sum(shape))
    x = random.standard_normal(shape, np.float32)
    odd = np.float32([0, -0.0, 1, 1, -1, np.inf, -np.inf, np.nan, -np.nan])
    return np.where(random.random(shape) < 0.05, random.choice(odd, shape), x)


def falling(x):
    return np.lexsort((np.signbit(x) & (x == 0), -np.where(x == x, x, 0), x == x))


def test_ties_nans_and_missing_ranks():
    text = """op f(x: f32[N]) -> (down: i64[8], up: i64[8]) {
        down[r] = argmax[n](x[n], rank = r - 1)
        up[r] = argmin[n](x[n], rank = r - 1)
    }"""
    x = np.float32([2, -0.0, np.nan, 0, 2, -np.nan])
    assert lists(text, x) == [[-1, 2, 5, 0, 4, 3, 1, -1], [-1, 2, 5, 1, 3, 0, 4, -1]]
    assert lists(text, x[:0]) == [[-1] * 8] * 2


@pytest.mark.parametrize(("length", "k"), [(0, 2), (5, 8), (32, 8), (256, 8), (256, 256), (5000, 300)])
def test_top_k(length, k):
    x = scores(200 if length == 256 else 6, length)
    x[0], x[1], x[2] = 1, np.arange(length), -np.arange(length)
    expected = np.pad(falling(x), ((0, 0), (0, k)), constant_values=-1)[:, :k]
    assert (OPS.top(x, k) == expected).all() and (OPS.top.interpret(x, k) == expected).all()


@pytest.mark.parametrize("bits", [0, 1, 9, 12, 33, 64])
@pytest.mark.parametrize("length", [1, 48, 49, 40_000])
def test_a_stable_sort(length, bits):
    x = np.random.default_rng(bits).integers(-(1 << bits >> 1), max(1 << bits >> 1, 1), length)
    expected = np.argsort(x, kind="stable")
    assert (OPS.order(x) == expected).all() and (OPS.order.interpret(x) == expected).all()


@pytest.mark.parametrize("name", ["median", "chosen", "windows", "columns", "blocks", "nested", "routed"])
def test_other_uses_give_the_interpreters_bits(name):
    for rows, length in ((7, 1), (7, 67), (0, 5)):
        x, at = scores(rows, length), np.int32([0, 1, 3, length, -1, 30, 1 << 30])[:rows]
        arguments = (x, at) if name in ("chosen", "windows") else (x,)
        assert OPS[name](*arguments).tobytes() == OPS[name].interpret(*arguments).tobytes()


def test_an_update_sorts_the_old_contents():
    x = np.random.default_rng(0).standard_normal((5, 70), np.float32)
    expected = np.sort(x)
    OPS.in_place(x)
    assert (x == expected).all()


def test_a_missing_rank_is_no_subscript():
    with pytest.raises(qcc.BoundsError):
        OPS.median(np.zeros((2, 0), np.float32))


def test_only_keys_that_are_chosen_may_overflow():
    x = np.full((3, 2), 1 << 30, np.int32)
    assert OPS.unchosen(x, 0) == -2
    with pytest.raises(qcc.BoundsError):
        OPS.unchosen(x, 1)


def test_bind_sorts_bound_keys_once():
    x, key = scores(3, 60), np.arange(60, dtype=np.int8) % 7
    assert OPS.permuted.bind(key=key)(x).tobytes() == x[:, np.argsort(key, kind="stable")].tobytes()
    op, bound = parse(PROGRAM).instantiate("permuted", {}), Specialization(bound=frozenset({"key"}))
    once, _, in_each_call = compile_op(op, TARGETS["avx2"].machine, bound).explain().partition("in each call")
    assert "sorted" in once and "sorted" not in in_each_call


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_top_k_holds_one_row_of_keys(target):
    compilation = compile_op(parse(PROGRAM).instantiate("top", {}), target.machine)
    assert "no temporaries" in compilation.explain() and "threads divide t" in compilation.explain()
    assert "qcc_sort(" in print_source({"top": compilation.kernel}, target)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("argmax[n](x[n], rank = 0.5)", "a rank is an integer"),
        ("argmax[n](x[n], rank = n)", "unknown name n"),
        ("argmax[n](x[n], rang = 1)", "argmax has no option rang"),
        ("argmax[n](x[n], rank = 1, rank = 2)", "rank is given twice"),
        ("argmin[n](x[n], 1)", "rank = r"),
        ("max[n](x[n], rank = 1)", "max takes no named arguments"),
    ],
)
def test_errors(value, message):
    with pytest.raises(qcc.CompileError, match=message):
        qcc.compile(f"op f(x: f32[N]) -> (y: i64) {{ y = {value} }}")


def test_the_library():
    std, x = qcc.compile("use std"), scores(2, 3, 40).astype(np.float16)
    down, plain = falling(x.astype(np.float32)), np.arange(120, dtype=np.int8).reshape(3, 40) * 37 % 11
    for (values, indices), count in ((std.top_k(x, K=5), 5), (std.sort(x, DESCENDING=1), 40)):
        assert (indices == down[..., :count]).all()
        assert values.tobytes() == np.take_along_axis(x, indices, -1).tobytes()
    assert (std.argsort(plain) == np.argsort(plain, kind="stable")).all()
    with pytest.raises(qcc.ArgumentError, match="fewer than K"):
        std.top_k(x, K=41)
