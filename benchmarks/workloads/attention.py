"""One new token's attention over a paged int8 cache, beside torch on a contiguous float one."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import Array, Random, to_numpy, to_torch
from benchmarks.layers import operators
from benchmarks.rows import Setting
from benchmarks.timing import Call

QUERY_HEADS, HEADS, DEPTH, PAGE = 32, 8, 128, 16
QUERIES = {"int8": ("paged_attention_int8", 1.5), "float": ("paged_attention", None)}


def contest(queries: str, length: int = 4096) -> Contest:
    op, factor = QUERIES[queries]
    random, pages = Random(), length // PAGE
    q, table = random.normal(1, QUERY_HEADS, DEPTH), np.argsort(random.normal(1, pages)).astype(np.int32)
    k, v = (random.int8(pages, HEADS, PAGE, DEPTH) for _ in range(2))
    k_scale, v_scale = (random.uniform(0.01, 0.02, pages, HEADS, PAGE) for _ in range(2))

    def ours(setting: Setting) -> Call:
        token = np.zeros(1, np.int32), np.full(1, length - 1, np.int32)
        return partial(operators(setting.threads)[op], q, k, k_scale, v, v_scale, table, *token)

    def restored(codes: Array, scale: Array) -> Array:
        return (codes * scale[..., None])[table[0]].swapaxes(0, 1).reshape(1, HEADS, length, DEPTH)

    def in_torch(dtype: str, is_folded: bool, setting: Setting) -> Call:
        """Folding passes the queries that share a head as several tokens, so that it is read once."""
        import torch

        query = q.reshape(1, HEADS if is_folded else QUERY_HEADS, -1, DEPTH)
        arrays = query, restored(k, k_scale), restored(v, v_scale)
        tensors = [to_torch(array).to(getattr(torch, dtype), copy=True).contiguous() for array in arrays]
        return partial(torch.nn.functional.scaled_dot_product_attention, *tensors, enable_gqa=not is_folded)

    def as_f32(y: Any) -> Array:
        return to_numpy(y).astype(np.float32).reshape(q.shape)

    peers: dict[str, Contestant] = {
        f"torch, {dtype}{', heads folded' * is_folded}": partial(in_torch, dtype, is_folded)
        for dtype in ("float32", "bfloat16", "float16")
        for is_folded in (False, True)
    }
    return Contest(ours, [Target(factor, peers, tolerance=3e-2)], observe=as_f32)


DESCRIPTION = (
    "one token, with its queries as int8 or floats, over 4096 cached as int8 in shuffled pages of 16; "
    "32 query heads share 8 of depth 128. The peer is `scaled_dot_product_attention`."
)
ROWS = [timed_row(f"attention/{queries}", DESCRIPTION, contest, queries) for queries in QUERIES]
