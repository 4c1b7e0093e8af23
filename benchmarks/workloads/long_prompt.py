"""A prompt's attention at the end of a long context, beside llama.cpp's."""

from functools import partial

import numpy as np

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import Random
from benchmarks.layers import operators
from benchmarks.rows import Setting
from benchmarks.timing import Call

QUERY_HEADS, HEADS, DEPTH = 32, 8, 64
FACTOR, TOLERANCE = 2, 3e-2  # the two round the queries differently


def contest(tokens: int = 512, length: int = 8192) -> Contest:
    random = Random()
    q, (k, v) = (
        random.normal(QUERY_HEADS, tokens, DEPTH),
        (random.int8(HEADS, length, DEPTH) for _ in range(2)),
    )
    k_scale, v_scale = (random.uniform(0.01, 0.02, HEADS, length) for _ in range(2))

    def ours(setting: Setting) -> Call:
        return partial(operators(setting.threads).causal_attention_int8, q, k, k_scale, v, v_scale)

    def theirs(cache_type: str, is_flash: bool, setting: Setting) -> Call:
        from benchmarks.peers import ggml

        cache = (np.float32(codes * scale[..., None]) for codes, scale in ((k, k_scale), (v, v_scale)))
        return ggml.attention(q, *cache, cache_type, is_flash, setting.threads)

    peers: dict[str, Contestant] = {
        f"ggml, {cache_type}{', flash attention' * is_flash}": partial(theirs, cache_type, is_flash)
        for cache_type, is_flash in (("F16", True), ("Q8_0", True), ("F16", False))
    }
    return Contest(ours, [Target(FACTOR, peers, TOLERANCE)])


DESCRIPTION = (
    "`causal_attention_int8` for the last 512 of 8192 tokens; 32 query heads share 8 of depth 64. "
    "The peer is llama.cpp's graph, on an f16 or a Q8_0 cache."
)
ROWS = [timed_row("long_prompt", DESCRIPTION, contest)]
