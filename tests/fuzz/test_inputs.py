import numpy as np
import pytest

import qcc
from qcc.frontend import parse
from qcc.fuzz.inputs import draw_samples
from qcc.fuzz.inputs.values import draw_codes
from qcc.ir.types import F32, I8


def samples_of(text, count=60):
    return draw_samples(parse(text).instantiate("f", {}), count)


@pytest.mark.parametrize(
    "condition",
    [
        "K == 256 * B",
        "K % 96 == 0 and B > 0 and K % B == 0",
        "K == 128",
        "K + B == 77",
        "K > 3 * B and n == K - 1",
    ],
)
def test_sizes_meet_requires(condition):
    samples = samples_of(
        f"op f(x: f32[K], w: u8[B], n: i32) -> (y: f32[K]) {{\nrequire {condition}\ny[k] = x[k] }}"
    )
    assert len(samples) == 60
    assert all(eval(condition, {**s.dims, "n": int(s.arguments["n"])}) for s in samples)
    assert len({tuple(s.dims.values()) for s in samples}) > 5


def test_float_scalars_meet_requires():
    samples = samples_of("op f(p: f32) -> (y: f32) {\nrequire p > 0 and p < 0.01\ny = p }")
    assert len(samples) == 60
    assert all(0 < sample.arguments["p"] < 0.01 for sample in samples)


def test_requires_that_cannot_hold_give_no_samples():
    assert samples_of("op f(x: f32[K]) -> (y: f32[K]) {\nrequire K * K == 2\ny[k] = x[k] }") == []


def test_sizes_lie_around_tiles():
    sizes = {
        sample.dims["K"] for sample in samples_of("op f(x: f32[K]) -> (y: f32[K]) { y[k] = x[k] }", 1000)
    }
    assert {0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129} <= sizes


@pytest.mark.parametrize(
    "text",
    [
        "op f(x: f32[V, D], at: i64[T]) -> (y: f32[T, D]) { y[t, d] = x[at[t], d] }",
        "op f(inout c: f32[B, L], at: i32[B], x: f32[B, S]) { c[b, at[b] + s] = x[b, s] }",
        "op f(x: f32[T, L], at: i32[T]) -> (y: f32[T]) {\nn[t] = at[t] + 1\n"
        "y[t] = sum[j in 0..n[t]](x[t, j]) }",
    ],
)
def test_most_indices_are_in_range_and_some_are_not(text):
    samples = samples_of(text)
    good = [sample for sample in samples if sample.outputs is not None]
    assert len(samples) == 60 and 50 <= len(good) < 60
    assert sum(sample.arguments["at"].any() for sample in good) > 20


def test_lengths_cross_pages():
    samples = samples_of(
        "op f(x: f32[P, 4], at: i32[R], n: i32) -> (y: f32) { y = sum[j in 0..n](x[at[j // 4], j % 4]) }"
    )
    assert sum(sample.arguments["n"] > 8 for sample in samples if sample.outputs is not None) > 10


def test_the_api_takes_samples_and_gives_their_outputs():
    text = (
        "op f(x: i4[*T, K], s: bf16[*T], z: i32) -> (y: e4m3[*T, K]) { y[t, k] = e4m3(x[t, k] * s[t] + z) }"
    )
    for sample in samples_of(text, 20):
        assert qcc.compile(text).f.interpret(**sample.arguments).tobytes() == sample.outputs["y"].tobytes()


def test_values_include_the_hard_ones():
    def drawn(style):
        return np.concatenate([draw_codes(np.random.default_rng(n), F32, (256,), style) for n in range(200)])

    with np.errstate(invalid="ignore"):
        assert (drawn("ties") % 1 == 0.5).mean() > 0.1
    tiny = np.abs(drawn("tiny"))
    assert ((tiny > 0) & (tiny < 2.0**-126)).mean() > 0.3
    assert {F32.max, F32.min} <= set(drawn("extreme").tolist())
    plain = drawn("plain")
    assert np.isnan(plain).any() and np.isfinite(plain).mean() > 0.95 and (plain == 0).sum() >= 32


def test_some_tensors_are_finite_but_for_their_last_rows():
    drawn = [np.isfinite(draw_codes(np.random.default_rng(n), F32, (40, 8), "plain")) for n in range(200)]
    assert sum(finite[:19].all() and not finite[-1].any() for finite in drawn) > 2


def test_some_bytes_are_like_real_weights_with_a_few_pairs_that_could_clip():
    codes = draw_codes(np.random.default_rng(1), I8, (2, 10_000), "bell").view(np.int8).astype(int)
    assert 0 < np.mean(abs(codes.sum(0)) > 128) < 1 / 50
