"""Attention on plain tensors, against torch's, and the kernels against the interpreter."""

import numpy as np
import pytest
import torch

import qcc
from tests.npu.data import assert_same, normal
from tests.std.weights import STD


def operands(queries, keys, batch=(2,), dtype=np.float32):
    rng = np.random.default_rng(0)
    q, k, v = (normal(rng, (*batch, *shape)) for shape in [(6, queries, 20), (2, keys, 20), (2, keys, 9)])
    return q, k.astype(dtype), v.astype(dtype)


def assert_attends(op, q, k, v, mask=None, **options):
    y = op(q, k, v, **options)
    assert_same(y, op.interpret(q, k, v, **options))
    tensors = [torch.from_numpy(array).double() for array in (q, k, v)]
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = attend(*tensors, mask, scale=options.get("scale"), enable_gqa=True)
    np.testing.assert_allclose(y, expected, atol=5e-6)


@pytest.mark.parametrize(("queries", "keys", "options"), [(1, 1, {}), (50, 7, {}), (3, 70, {"scale": 0.1})])
def test_each_query_sees_every_key(queries, keys, options):
    assert_attends(STD.attention, *operands(queries, keys), **options)


@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        (53, 53, {}),
        (1, 70, {}),
        (20, 70, {"scale": 0.1}),
        (53, 53, {"window": 1}),
        (53, 70, {"window": 17, "start": 5}),
        (1, 70, {"window": 33}),
        (50, 90, {"window": 8, "start": 31, "scale": 0.1}),
        (20, 20, {"window": 2**63 - 1}),
    ],
)
def test_a_query_sees_a_window_up_to_its_own_position(queries, keys, options):
    age = options.get("start", keys - queries) + torch.arange(queries)[:, None] - torch.arange(keys)
    mask = (age >= 0) & (age < options.get("window", keys))
    op = STD.sliding_window_attention if "window" in options else STD.causal_attention
    assert_attends(op, *operands(queries, keys), mask, **options)


@pytest.mark.parametrize(("queries", "keys"), [(1, 70), (53, 53), (50, 131)])
def test_an_int8_cache_attends_as_its_restored_values_do(queries, keys):
    q, k, v = operands(queries, keys)
    cache = [*STD.dynamic_quantize(k), *STD.dynamic_quantize(v)]
    y = STD.causal_attention_int8(q, *cache)
    assert_same(y, STD.causal_attention_int8.interpret(q, *cache))
    restored = (codes * scale[..., None] for codes, scale in map(STD.dynamic_quantize, (q, k, v)))
    np.testing.assert_allclose(y, STD.causal_attention(*restored), atol=5e-6)


def test_an_f16_cache_is_not_read_beyond_the_last_query():
    q, k, v = operands(20, 40, batch=(), dtype=np.float16)
    assert_attends(STD.causal_attention, q, k[:, :20], v[:, :20], torch.ones(20, 20).tril().bool())
    k[:, 20:] = v[:, 20:] = np.nan
    assert_same(STD.causal_attention(q, k, v, start=0), STD.causal_attention(q, k[:, :20], v[:, :20]))


def test_nothing_is_read_before_the_first_querys_window():
    q, k, v = operands(20, 40)
    expected = STD.sliding_window_attention(q, k, v, 5)
    k[:, :, :16] = v[:, :, :16] = np.nan
    assert_same(STD.sliding_window_attention(q, k, v, 5), expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("causal_attention", {"start": -1}, "own position"),
        ("causal_attention", {"start": 3}, "own position"),
        ("sliding_window_attention", {"window": 1, "start": 3}, "own position"),
        ("sliding_window_attention", {"window": 0}, "must be positive"),
    ],
)
def test_a_query_that_would_see_no_key_of_its_own_is_refused(name, options, message):
    with pytest.raises(qcc.ArgumentError, match=message):
        STD[name](*operands(3, 5), **options)


@pytest.mark.parametrize("name", ["attention", "causal_attention"])
def test_heads_must_be_shared_equally(name):
    q, k, v = operands(3, 5)
    with pytest.raises(qcc.ArgumentError, match="equally"):
        STD[name](q[:, :5], k, v)
