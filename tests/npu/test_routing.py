import numpy as np
import pytest
import torch

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, F16, F32, assert_same, in_torch, integers, normal, positive
from tests.npu.reference import f32

T, H, E, K = 7, 72, 6, 3


def choices(rng):
    return np.int32([rng.permutation(E)[:K] for _ in range(T)])


def pairs_by_expert(experts, low=0, high=E):
    return [pair for expert in range(low, high) for pair in np.flatnonzero(experts == expert)]


def padded(rows, count=T * K):
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]), rows.dtype)])


def test_top_k_of_the_softmax(rng):
    x, finished = normal(rng, (T, E)), rng.random(T) < 0.5
    x[0] = 1
    wanted = torch.from_numpy(x).softmax(-1).sort(descending=True, stable=True)
    y, experts, places = npu.npu_moe_gating_top_k_softmax(x, finished, K)
    np.testing.assert_allclose(y, wanted.values[:, :K], 1e-6)
    assert_same(experts, np.int32(np.where(finished[:, None], E, wanted.indices[:, :K])))
    assert_same(places, np.arange(T * K, dtype=np.int32).reshape(K, T).T)


@pytest.mark.parametrize(("two", "sigmoid"), [(1, 1), (0, 0), (0, 1)])
@pytest.mark.usefixtures("compiled")
def test_top_k_in_groups(rng, two, sigmoid):
    x, bias = torch.from_numpy(normal(rng, (40, 16))), torch.from_numpy(normal(rng, 16, size=0.1))
    score = x.sigmoid() if sigmoid else x.softmax(-1)
    grouped = (score + bias).view(40, 4, 4)
    is_kept = torch.zeros(40, 4, 1, dtype=torch.bool)
    is_kept.scatter_(1, grouped.topk(1 + two).values.sum(-1).topk(2).indices[..., None], True)
    best = grouped.masked_fill(~is_kept, -np.inf).view(40, 16).topk(5).indices
    weights = score.gather(1, best)
    options = {
        "k_group": 2,
        "group_count": 4,
        "group_select_mode": two,
        "norm_type": sigmoid,
        "out_flag": True,
    }
    actual = npu.npu_moe_gating_top_k(x, 5, bias=bias, routed_scaling_factor=2.5, **options)
    wanted = 2.5 * weights / (weights.sum(-1, keepdim=True) if sigmoid else 1), best.int(), score
    torch.testing.assert_close(actual, wanted)


@pytest.mark.parametrize("bounds", [(0, E), (2, 5)])
@pytest.mark.parametrize("mode", ["copy", "copy MX", "static", "dynamic", "smooth", "e4m3", "e2m1"])
def test_routing(rng, bounds, mode):
    x, experts = normal(rng, (T, H), BF16), choices(rng)
    order = pairs_by_expert(experts, *bounds)
    tokens, owners = np.array(order) // K, experts.ravel()[order] - bounds[0]
    if mode == "copy":
        options = {"scale": normal(rng, T)}
        rows, scales = x[tokens], options["scale"][tokens]
    elif mode == "copy MX":
        x, scale = ref.mx_quant(x, "e4m3")
        options, rows, scales = {"scale": scale}, x[tokens], scale[tokens]
    elif mode == "static":
        options = {"scale": f32([30]), "offset": f32([2.5]), "quant_mode": 0}
        rows, scales = ref.cast(f32(x[tokens]) * 30 + 2.5, "int8"), f32([])
    elif mode in ("dynamic", "smooth"):
        smooth = positive(rng, (bounds[1] - bounds[0], H)) if mode == "smooth" else None
        options = {"scale": smooth, "quant_mode": 1}
        rows, scales = ref.dynamic_quant(f32(x[tokens]) * (1 if smooth is None else smooth[owners]))
    else:
        options, (rows, scales) = {"quant_mode": 3 if mode == "e4m3" else 9}, ref.mx_quant(x[tokens], mode)
        scales = scales.reshape(len(rows), -1).view("float8_e8m0fnu") if mode == "e4m3" else scales
    places = np.full(T * K, -1, np.int32)
    places[order] = range(len(order))
    options |= {"expert_num": E, "active_expert_range": bounds, "expert_tokens_num_flag": True}
    counts = np.bincount(owners, minlength=bounds[1] - bounds[0])
    assert_same(
        npu.npu_moe_init_routing_v2(x, experts, **options),
        (padded(rows), places, counts.cumsum(), padded(scales)),
    )


def test_other_counts_and_indices(rng):
    x, experts = normal(rng, (3, H), F16), np.int32([[4, 1], [1, 0], [5, 4]])
    options = {"expert_num": E, "active_expert_range": [1, 5], "expert_tokens_num_flag": True}
    rows, order, pairs, _ = npu.npu_moe_init_routing_v2(
        x, experts, active_num=3, row_idx_type=1, expert_tokens_num_type=2, **options
    )
    assert_same(rows, x[[0, 1, 0]])
    assert order[:4].tolist() == [1, 2, 0, 5]
    assert pairs.tolist() == [[1, 2], [4, 2]] + [[0, 0]] * 4


def test_a_capacity_drops_and_pads(rng):
    x, experts = normal(rng, (3, H), F16), np.int32([[2, 0], [0, 2], [2, 1]])
    options = {"expert_num": 3, "drop_pad_mode": 1, "expert_capacity": 2}
    rows, places, counts, _ = npu.npu_moe_init_routing_v2(x, experts, expert_tokens_num_flag=True, **options)
    assert_same(rows, padded(x, 4)[[[0, 1], [2, 3], [0, 1]],])
    assert (places.tolist(), counts.tolist()) == ([4, 0, 1, 5, -1, 2], [2, 1, 3])
    q, same, absent, before, scales = npu.npu_moe_init_routing_quant(
        x, experts, expert_tokens_before_capacity_flag=True, **options
    )
    wanted = ref.dynamic_quant(rows)
    assert_same((q, same, before, scales), (wanted[0], places, np.int32(counts), wanted[1].ravel()))
    assert absent is None


@pytest.mark.parametrize("count", [None, 10])
def test_permuting_and_back(rng, count):
    x, experts, gates = normal(rng, (T, H)), choices(rng), positive(rng, (T, K))
    order = pairs_by_expert(experts)
    rows, places = npu.npu_moe_token_permute(x, experts, count)
    assert_same((rows, places), (x[np.array(order[:count]) // K], np.int32(np.argsort(order))))
    places[0] = -1
    kept = gates * ((places >= 0) & (places < len(rows))).reshape(T, K)
    np.testing.assert_allclose(
        npu.npu_moe_token_unpermute(rows, places, gates), x * kept.sum(1, keepdims=True), 1e-5
    )


@pytest.mark.parametrize("mode", range(4))
def test_finalize_routing(rng, mode):
    rows, (skip1, skip2), bias = normal(rng, (T * K, H)), normal(rng, (2, T, H)), normal(rng, (E, H))
    experts, gates, places = (
        choices(rng),
        normal(rng, (T, K)),
        np.int32(rng.permutation(T * K)).reshape(T, K) - mode % 2,
    )
    terms = np.where(places[..., None] < 0, 0, rows[places]) + (0 if mode % 2 else bias[experts])
    listed = (places.T if mode < 2 else places).ravel()
    given = rows.reshape(K, T, H) if mode % 2 else rows
    actual = npu.npu_moe_finalize_routing(
        given, skip1, skip2, None if mode % 2 else bias, gates, listed, experts, mode
    )
    np.testing.assert_allclose(actual, skip1 + skip2 + np.einsum("tk,tkh->th", gates, terms), atol=1e-5)


@pytest.mark.parametrize("is_int4", [False, True])
def test_a_product_that_combines_its_rows(rng, is_int4):
    x, w, scale = integers(rng, (5, 32)), integers(rng, (2, 32, 8), bound=8), ref.fp19(positive(rng, (2, 8)))
    rows, logit, shared, tokens = (
        positive(rng, 5),
        normal(rng, 5),
        normal(rng, (2, 8), BF16),
        np.int64([2, 0, 2, 1, 99]),
    )
    wanted = np.zeros((3, 8), F32)
    wanted[1:] = 0.5 * f32(shared)
    for m, expert in enumerate([0, 1, 1, 1]):
        wanted[tokens[m]] += f32(x[m]) @ w[expert] * scale[expert] * rows[m] * logit[m]
    options = (
        {"scale": ref.packed(scale)[:, None], "bias": f32(8 * w.sum(1) * scale)}
        if is_int4
        else {"scale": scale}
    )
    options |= {"shared_input": shared, "shared_input_weight": 0.5, "shared_input_offset": 1, "output_bs": 3}
    actual = npu.npu_grouped_matmul_finalize_routing(
        x,
        ref.pack(w, np.int32) if is_int4 else w,
        np.int64([1, 3]),
        pertoken_scale=rows,
        logit=logit,
        row_index=tokens,
        **options,
    )
    np.testing.assert_allclose(actual, wanted, atol=1e-3)


@pytest.mark.usefixtures("compiled")
def test_the_shares_of_an_expert_layer_add_up_to_the_float_layer(rng):
    x, logits = normal(rng, (T, H), BF16), normal(rng, (T, E))
    logits[:, 4:] = -99  # the last share gets no rows
    up, down = integers(rng, (E, H, 64)), integers(rng, (E, 32, H))
    up_scale, down_scale = positive(rng, (E, 64), size=0.003), positive(rng, (E, H), size=0.003)
    gates, experts, _ = npu.npu_moe_gating_top_k_softmax(logits, k=K)
    both = np.einsum("th,tkhn->tkn", f32(x), (up * up_scale[:, None])[experts])
    hidden = both[..., :32] / (1 + np.exp(-both[..., :32])) * both[..., 32:]
    wanted = np.einsum("tk,tkn,tknh->th", gates, hidden, (down * down_scale[:, None])[experts])
    x, gates, experts, *weights = in_torch([x, gates, experts, up, up_scale, down, down_scale])
    total = 0
    for low in (0, 2, 4):
        up, up_scale, down, down_scale = ([each[low : low + 2]] for each in weights)
        options = {"expert_num": E, "active_expert_range": [low, low + 2], "expert_tokens_num_flag": True}
        q, places, ends, scale = npu.npu_moe_init_routing_v2(x, experts, quant_mode=1, **options)
        q, scale = npu.npu_grouped_matmul_swiglu_quant_v2(q, up, up_scale, scale, ends)
        options = {"group_list": ends, "group_type": 0, "split_item": 2, "output_dtype": torch.bfloat16}
        (rows,) = npu.npu_grouped_matmul([q], down, scale=down_scale, per_token_scale=[scale], **options)
        assert not rows[ends[-1] :].any()
        total += npu.npu_moe_token_unpermute(rows, places, gates).float().numpy()
    assert np.linalg.norm(total - wanted) < 0.03 * np.linalg.norm(wanted)
