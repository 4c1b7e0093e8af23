"""The paged cache, and attention over it, against plain NumPy on each sequence's own keys and values."""

import numpy as np
import pytest

import qcc
from tests.npu.data import E4M3, assert_same, normal
from tests.std.products import through_int8
from tests.std.weights import STD

PAGES, HEADS, PAGE, D = 24, 2, 12, 40
LENGTHS = (1, 37, 70)
each_type = pytest.mark.parametrize("dtype", [np.int8, E4M3])


def quantized(x, dtype):
    scale = abs(x).max(axis=-1) / np.float32(127 if dtype is np.int8 else 448)
    v = x / scale[..., None]
    return (np.rint(v) if dtype is np.int8 else v).astype(dtype), scale


def empty(dtype):
    """Poisoned, so that reading beyond a sequence shows."""
    return np.ones((PAGES, HEADS, PAGE, D), dtype), np.full((PAGES, HEADS, PAGE), np.nan, np.float32)


def filled(dtype, share=3):
    """The arguments for the last three tokens of each sequence, and each sequence's keys and values."""
    rng = np.random.default_rng(0)
    free, pages = list(rng.permutation(PAGES)), np.full((len(LENGTHS), 8), -1, np.int32)
    (k, k_scale), (v, v_scale), history = empty(dtype), empty(dtype), []
    for row, length in zip(pages, LENGTHS, strict=True):
        row[: -(-length // PAGE)] = [free.pop() for _ in range(0, length, PAGE)]
        page, offset = row[np.arange(length) // PAGE], np.arange(length) % PAGE
        history.append([])
        for cache, scales in ((k, k_scale), (v, v_scale)):
            code, scale = quantized(normal(rng, (length, HEADS, D)), dtype)
            cache[page, :, offset], scales[page, :, offset] = code, scale
            history[-1].append(code.astype(np.float64) * scale[..., None])
    tokens = [(b, j) for b, length in enumerate(LENGTHS) for j in range(length)[-3:]]
    sequence, position = np.int32(tokens).T.copy()
    q = normal(rng, (len(tokens), HEADS * share, D))
    return [q, k, k_scale, v, v_scale, pages, sequence, position], history


def attend(q, history, sequence, position, scale=D**-0.5):
    y = np.empty(q.shape)
    for t, a in np.ndindex(q.shape[:2]):
        k, v = (part[: position[t] + 1, a * HEADS // q.shape[1]] for part in history[sequence[t]])
        weights = np.exp(k @ q[t, a] * scale)
        y[t, a] = weights @ v / weights.sum()
    return y


@each_type
def test_a_write_changes_its_slots_alone(dtype):
    new, slot = normal(np.random.default_rng(0), (4, HEADS, D)), np.int32([13, -1, PAGES * PAGE - 2, 0])
    expected = empty(dtype)
    for part, written in zip(expected, quantized(new, dtype), strict=True):
        part[slot[slot >= 0] // PAGE, :, slot[slot >= 0] % PAGE] = written[slot >= 0]
    for run in (STD.paged_cache_write.interpret, STD.paged_cache_write):
        cache = empty(dtype)
        run(*cache, slot, new)
        assert_same(cache, expected)
        with pytest.raises(qcc.BoundsError):
            run(*cache, np.int32([1, 2, 3, PAGES * PAGE]), new)
        assert_same(cache, expected)


@each_type
@pytest.mark.parametrize("name", ["paged_attention", "paged_attention_int8"])
def test_attention(name, dtype):
    for share in (1, 3, 4):
        arguments, history = filled(dtype, share)
        q = arguments[0]
        seen = through_int8(q.reshape(-1, D), D).reshape(q.shape) if name.endswith("int8") else q
        y = STD[name].interpret(*arguments)
        np.testing.assert_allclose(y, attend(seen, history, *arguments[-2:]), atol=3e-6, rtol=0)
        assert_same(STD[name](*arguments), y)


def test_a_token_alone_gives_the_bits_that_it_has_in_a_batch():
    (q, *cache, sequence, position), _ = filled(np.int8)
    y = STD.paged_attention(q, *cache, sequence, position)
    assert_same(STD.paged_attention(q[-1:], *cache, sequence[-1:], position[-1:]), y[-1:])


@pytest.mark.parametrize("name", ["paged_attention", "paged_attention_int8"])
def test_a_padding_token_gives_zeros(name):
    (q, *cache, sequence, position), _ = filled(np.int8)
    expected = STD[name].interpret(q, *cache, sequence, position)
    q[1], sequence[1], position[[1, 4]], expected[[1, 4]] = np.nan, -1, [-1, -(2**31)], 0
    for run in (STD[name].interpret, STD[name]):
        assert run(q, *cache, sequence, position).tobytes() == expected.tobytes()


def test_the_largest_position_does_not_wrap_to_padding():
    (q, *cache, sequence, position), _ = filled(np.int8)
    position[0] = 2**31 - 1
    for run in (STD.paged_attention.interpret, STD.paged_attention):
        with pytest.raises(qcc.BoundsError):
            run(q, *cache, sequence, position)


def test_scores_beyond_the_range_of_exp():
    arguments, history = filled(np.int8)
    y = STD.paged_attention.interpret(*arguments, np.full(arguments[0].shape[:2], 8, np.float32))
    np.testing.assert_allclose(y, attend(arguments[0], history, *arguments[-2:], 8), atol=1e-4, rtol=0)


def test_a_position_with_no_page_and_heads_that_do_not_share_equally():
    (q, *cache, sequence, position), _ = filled(np.int8)
    with pytest.raises(qcc.BoundsError):
        STD.paged_attention(q, *cache, sequence, position + PAGE)
    with pytest.raises(qcc.ArgumentError, match="equally"):
        STD.paged_attention(q[:, :3], *cache, sequence, position)
