"""Attention against torch's own, one sequence at a time; the caches that it reads; and rotations."""

import numpy as np
import pytest
import torch
from torch.nn.functional import rms_norm

from qcc import npu
from qcc.npu import _attend

HEADS, KV_HEADS, D, BLOCK = 4, 2, 32, 16
QUERIES, KEYS = [3, 1, 5], [20, 33, 5]
TRIANGLE = torch.zeros(1, 1, dtype=torch.bool).expand(2048, 2048)
TABLE = torch.tensor([[4, 1, -1], [0, 6, 3], [5, -1, -1]], dtype=torch.int32)
SLOTS = torch.cat(
    [TABLE[b, torch.arange(n) // BLOCK] * BLOCK + torch.arange(n) % BLOCK for b, n in enumerate(KEYS)]
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def halves(*shape):
    return torch.randn(shape).half()


def close(actual, wanted):
    torch.testing.assert_close(actual.float(), wanted.float(), atol=4e-3, rtol=2e-3)


def attend(q, k, v, hidden=None, sink=None):
    """Of (positions, heads, width) tensors. Gives the scores too."""
    k, v = (each.float().repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = 0.2 * torch.einsum("qnd,knd->qnk", q.float(), k)
    scores = scores if hidden is None else scores.masked_fill(hidden[:, None], -np.inf)
    scores = scores if sink is None else torch.cat([scores, sink.float()[:, None].expand(len(q), -1, 1)], -1)
    return torch.einsum("qnk,knd->qnd", scores.softmax(-1)[..., : len(k)], v), scores


def each_sequence(q, k, v, hide=lambda behind: None, sink=None):
    """`hide` gets how far each key is behind each query, where the last of each are level."""
    parts = [
        attend(a, b, c, hide(torch.arange(len(a))[:, None] + len(b) - len(a) - torch.arange(len(b))), sink)
        for a, b, c in zip(q.split(QUERIES), k.split(KEYS), v.split(KEYS), strict=True)
    ]
    return torch.cat([y for y, _ in parts]), torch.cat([s.logsumexp(-1, keepdim=True) for _, s in parts])


def ends(lengths):
    return np.cumsum(lengths).tolist()


def cached(k, v, mode="Norm"):
    piece = 32 // k.itemsize
    shapes = [
        (7, BLOCK, *x.shape[1:]) if mode == "Norm" else (7, x.shape[1], x.shape[2] // piece, BLOCK, piece)
        for x in (k, v)
    ]
    caches = [torch.full(shape, 99, dtype=k.dtype) for shape in shapes]
    npu.npu_scatter_pa_kv_cache(k, v, *caches, SLOTS, cache_mode=mode)
    return caches


MODES = {
    3: lambda behind: behind < 0,
    0: lambda behind: None,
    2: lambda behind: behind < behind[0, 0],
    4: lambda behind: (behind < 0) | (behind > 6),
}


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("cache", ["Norm", "PA_NZ", None])
@pytest.mark.parametrize("mode", MODES)
def test_packed_sequences(cache, mode):
    q, k, v = halves(9, HEADS, D), halves(58, KV_HEADS, D), halves(58, KV_HEADS, 16)
    wanted = each_sequence(q, k, v, MODES[mode])
    options = {"actual_seq_lengths_kv": ends(KEYS)}
    if cache:
        k, v = (each.flatten(2) if cache == "Norm" else each for each in cached(k, v, cache))
        options = {"actual_seq_lengths_kv": KEYS, "block_table": TABLE, "block_size": BLOCK}
    options |= {
        "atten_mask": TRIANGLE if mode else None,
        "sparse_mode": mode,
        "pre_tokens": 6,
        "next_tokens": 0,
    }
    options |= {"num_heads": HEADS, "num_key_value_heads": KV_HEADS, "scale": 0.2, "softmax_lse_flag": True}
    actual = npu.npu_fused_infer_attention_score(
        q, k, v, input_layout="TND", actual_seq_lengths=ends(QUERIES), **options
    )
    for pair in zip(actual, wanted, strict=True):
        close(*pair)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_latent_cache_with_rope_and_sinks(is_quantized, monkeypatch):
    monkeypatch.setattr(_attend, "_MOST_SCORES", 2 * HEADS * max(KEYS))  # two queries at a time
    q, k, q_rope, k_rope = halves(9, HEADS, D), halves(58, 1, D), halves(9, HEADS, 16), halves(58, 1, 16)
    sink, q_scale, k_scale, options = halves(HEADS), torch.ones(9, HEADS), torch.ones(1), {}
    if is_quantized:
        q, k, q_scale, k_scale = (q * 8).char(), (k * 8).char(), torch.rand(9, HEADS) / 4, k_scale / 8
        options = {
            "dequant_scale_query": q_scale,
            "query_quant_mode": 3,
            "dequant_scale_key": k_scale,
            "dequant_scale_value": k_scale,
        }
    wanted, _ = each_sequence(
        torch.cat([q, q_rope], -1) * q_scale[..., None],
        torch.cat([k, k_rope], -1) * k_scale,
        k * k_scale,
        MODES[3],
        sink,
    )
    k, k_rope = (cached(each, each)[0].view(7, 1, BLOCK, -1) for each in (k, k_rope))
    options |= {
        "query_rope": q_rope,
        "key_rope": k_rope,
        "learnable_sink": sink,
        "atten_mask": TRIANGLE,
        "sparse_mode": 3,
    }
    options |= {
        "actual_seq_qlen": ends(QUERIES),
        "actual_seq_kvlen": KEYS,
        "block_table": TABLE,
        "block_size": BLOCK,
    }
    options |= {
        "num_query_heads": HEADS,
        "num_key_value_heads": 1,
        "softmax_scale": 0.2,
        "input_layout": "TND_NTD",
    }
    out = [torch.empty(HEADS, 9, D).half(), torch.ones(1)]
    npu.npu_fused_infer_attention_score_v2.out(q, k, k, **options, workspace=None, out=out)
    close(out[0].transpose(0, 1), wanted)
    assert out[1] == 1


def test_decoding_from_an_int8_cache():
    q, (k, v), scales = (
        halves(3, HEADS, 1, D),
        (halves(2, 58, KV_HEADS, D) * 20).char(),
        torch.rand(2, KV_HEADS, D).half() / 20,
    )
    options = {
        "key_antiquant_scale": scales[0, :, None],
        "value_antiquant_scale": scales[1, :, None],
        "input_layout": "BNSD",
    }
    options |= {
        "block_table": TABLE,
        "block_size": BLOCK,
        "actual_seq_lengths_kv": KEYS,
        "num_key_value_heads": KV_HEADS,
    }
    y, lse = npu.npu_fused_infer_attention_score(
        q, *cached(k, v, "PA_NZ"), num_heads=HEADS, scale=0.2, **options
    )
    for b, (keys, values) in enumerate(zip(k.split(KEYS), v.split(KEYS), strict=True)):
        close(
            y[b].transpose(0, 1),
            attend(q[b].transpose(0, 1), keys * scales[0].float(), values * scales[1].float())[0],
        )
    assert lse.shape == (0,)


def arranged(x, layout):
    x = torch.einsum(f"BSND->{layout.replace('H', 'ND')}", x)
    return x.flatten(-2) if "H" in layout else x


@pytest.mark.parametrize("layout", ["BSH", "BNSD", "BSND", "BNSD_NBSD", "BSND_NBSD", "BNSD_BSND"])
def test_padded_sequences_with_a_mask(layout):
    q, k, v, mask = halves(2, 3, HEADS, D), *halves(2, 2, 9, KV_HEADS, D), torch.rand(2, 1, 3, 9) < 0.3
    mask[0, 0, 0], mask[1, ..., 0] = True, False
    wanted, lse = torch.zeros(2, 3, HEADS, D), torch.full((2, 3, HEADS, 1), np.inf)
    for b, rows, keys in ((0, slice(1, 3), 9), (1, slice(2), 4)):
        wanted[b, rows], scores = attend(q[b, rows], k[b, :keys], v[b, :keys], mask[b, 0, rows, :keys])
        lse[b, rows] = scores.logsumexp(-1, keepdim=True)
    options = {
        "actual_seq_lengths": [3, 2],
        "actual_seq_lengths_kv": [9, 4],
        "atten_mask": mask,
        "softmax_lse_flag": True,
    }
    actual = npu.npu_fused_infer_attention_score(
        *(arranged(x, layout.split("_")[0]) for x in (q, k, v)),
        input_layout=layout,
        num_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        scale=0.2,
        **options,
    )
    close(actual[0], arranged(wanted, layout.split("_")[-1]))
    close(actual[1], lse.transpose(1, 2))


@pytest.mark.parametrize("layout", ["TND", "SBH"])
def test_fusion_attention(layout):
    q, k, v = halves(2, 3, HEADS, D), *halves(2, 2, 5, KV_HEADS, D)
    wanted, scores = (torch.stack(each) for each in zip(*map(attend, q, k, v), strict=True))
    arrange = (lambda x: x.flatten(0, 1)) if layout == "TND" else (lambda x: arranged(x, layout))
    lengths = (
        {"actual_seq_qlen": [3, 6], "actual_seq_kvlen": torch.tensor([5, 10])} if layout == "TND" else {}
    )
    y, peak, total, _, *rest = npu.npu_fusion_attention(
        *map(arrange, (q, k, v)), HEADS, layout, scale=0.2, **lengths
    )
    close(y, arrange(wanted))
    close(
        (peak + total.log()).view(2, HEADS, 3, 8),
        scores.logsumexp(-1).transpose(1, 2)[..., None].expand(-1, -1, -1, 8),
    )
    assert rest == [0, 0, 0]
    if layout == "TND":
        by_token = npu.npu_fusion_attention(
            *map(arrange, (q, k, v)), HEADS, layout, scale=0.2, softmax_layout="TND", **lengths
        )
        close(by_token[1], scores.amax(-1).view(6, HEADS, 1).expand(-1, -1, 8))


@pytest.mark.usefixtures("compiled")
def test_the_places_in_a_cache():
    k, v = halves(2, 58, KV_HEADS, D)
    (plain, values), (tiled, _) = cached(k, v), cached(k, v, "PA_NZ")
    assert torch.equal(plain.flatten(0, 1)[SLOTS], k)
    assert (plain == 99).sum() == plain.numel() - k.numel()
    assert torch.equal(tiled.permute(0, 3, 1, 2, 4).reshape(plain.shape), plain)
    npu.npu_scatter_pa_kv_cache(v, k, plain, values, torch.full_like(SLOTS, -1), cache_mode="Norm")
    key, value = torch.ones(2, 23, KV_HEADS, D).half()
    npu.npu_gather_pa_kv_cache(
        plain,
        values,
        TABLE,
        torch.tensor([4, 17, 1]).int(),
        key,
        value,
        seq_offset=torch.tensor([16, 16, 16]).int(),
    )
    for actual, rows in ((key, k), (value, v)):
        assert torch.equal(
            actual, torch.cat([rows[16:20], rows[36:53], 0 * rows[:1], torch.ones_like(rows[:1])])
        )
    npu.npu_gather_pa_kv_cache(
        plain, values, TABLE[:2], torch.tensor([0, 20, 23]).int(), key, value, is_seq_lens_cumsum=True
    )
    assert torch.equal(key, k[:23])


def turned(x):
    first, second = x.float().chunk(2, -1)
    return torch.cat([-second, first], -1)


def interleaved_rope(x, cos, sin):
    q = torch.cat([x[..., ::2], x[..., 1::2]], -1).float()
    return q * cos + turned(q) * sin


def test_rotations():
    x, (cos, sin) = halves(2, 3, 5, 64), halves(2, 2, 1, 5, 64)
    assert torch.equal(npu.npu_rotary_mul(x, cos, sin), (x.float() * cos + turned(x) * sin).half())
    assert torch.equal(
        npu.npu_rotary_mul(x[0], cos[0], sin[0], rotate=turned(torch.eye(64))),
        npu.npu_rotary_mul(x, cos, sin)[0],
    )
    neighbours = turned(x.unflatten(-1, (32, 2))).flatten(-2)
    assert torch.equal(
        npu.npu_rotary_mul(x, cos, sin, "interleave"), (x.float() * cos + neighbours * sin).half()
    )
    assert torch.equal(npu.npu_interleave_rope(x, cos, sin), interleaved_rope(x, cos, sin).half())


@pytest.mark.parametrize(("mode", "is_int8"), [("PA", False), ("Norm", False), ("PA_NZ", True)])
def test_caching_a_norm_and_a_rotation(mode, is_int8):
    kv, gamma, (cos, sin) = halves(2, 1, 2, 576), halves(512), halves(2, 2, 1, 2, 64)
    c, k = (
        rms_norm(kv[..., :512].float(), [512], gamma.float(), 1e-5),
        interleaved_rope(kv[..., 512:], cos, sin),
    )
    shape, index = ((2, 1, 4), [[3, -1], [0, 2]]) if mode == "Norm" else ((2, 4, 1), [3, -1, 4, 6])
    caches = [torch.zeros(*shape, width, dtype=torch.int8 if is_int8 else torch.half) for width in (64, 512)]
    options = {"k_rope_scale": torch.full([64], 9.0), "c_kv_scale": torch.full([512], 9.0)} if is_int8 else {}
    results = npu.npu_kv_rmsnorm_rope_cache(
        kv, gamma, cos, sin, torch.tensor(index), *caches, cache_mode=mode, is_output_kv=True, **options
    )
    for cache, returned, output, rows in zip(caches, results[:2], results[2:], (k, c), strict=True):
        assert returned is cache
        close(output, rows * (mode != "Norm"))
        wanted = torch.zeros(8, rows.shape[-1])
        wanted[[3, 4, 6]] = rows.flatten(0, 2)[[0, 2, 3]]
        if is_int8:
            stored = cache.view(2, -1, 4, 32).transpose(1, 2).reshape(8, -1)
            assert (stored - 9 * wanted).abs().max() < 0.501
        else:
            close(cache.view(8, -1), wanted)


def test_an_index_for_each_page_stands_for_its_slots():
    kv, gamma, (cos, sin) = halves(2, 1, 3, 576), halves(512), halves(2, 2, 1, 3, 64)
    by_page, by_slot = (
        npu.npu_kv_rmsnorm_rope_cache(
            kv,
            gamma,
            cos,
            sin,
            torch.tensor(index),
            torch.zeros(4, 2, 1, 64).half(),
            torch.zeros(4, 2, 1, 512).half(),
            cache_mode=mode,
        )
        for mode, index in (("PA_BLK_NZ", [6, 0, 2, -1]), ("PA_NZ", [6, 7, 0, 2, 3, -1]))
    )
    torch.testing.assert_close(by_page, by_slot, atol=0, rtol=0)
