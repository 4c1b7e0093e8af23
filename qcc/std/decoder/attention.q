# Attention. Each A // H query heads in turn share a head of the keys and values.
#
# A paged cache has P pages, each with S positions of H heads, and a scale for each head's row.
# Keys and values have a cache each, of i8 or an 8-bit float.

use "../quantize.q"

# Quantizes each token's rows into its slot, page * S + offset. A negative slot is padding, and is skipped.
op paged_cache_write<X, Q, I>(inout cache: Q[P, H, S, D], inout scale: f32[P, H, S], slot: I[T], new: X[T, H, D]) {
    q, s = dynamic_quantize<Q = Q>(new)
    cache[slot[t] // S, h, slot[t] % S, d] = q[t, h, d] if slot[t] >= 0
    scale[slot[t] // S, h, slot[t] % S] = s[t, h] if slot[t] >= 0
}

# softmax(q @ k.T * q_scale) @ v. Token t sees positions 0 to position[t] of its sequence, and no more is read;
# position j lies in page pages[sequence[t], j // S].
# A token with a negative position is padding, and gives zeros.
op paged_attention<X, Q, I, Y = f32>(
    q: X[T, A, D], k: Q[P, H, S, D], k_scale: f32[P, H, S], v: Q[P, H, S, E], v_scale: f32[P, H, S],
    pages: I[B, L], sequence: I[T], position: I[T], q_scale: f32[T, A] = rsqrt(D)
) -> (y: Y[T, A, E]) {
    require H > 0 and A % H == 0, "the query heads must share the cache's heads equally"
    require S > 0
    share = A // H
    # L * S is already out of range, and the bound keeps the length from wrapping.
    score[t, a, j in 0..min(position[t], L * S) + 1] = (
        dot[d](q[t, a, d], k[pages[sequence[t], j // S], a // share, j % S, d])
        * k_scale[pages[sequence[t], j // S], a // share, j % S] * q_scale[t, a])
    peak[t, a] = max[j](score[t, a, j])
    e[t, a, j] = exp(score[t, a, j] - peak[t, a])
    total[t, a] = sum[j](e[t, a, j]) + (position[t] < 0)  # padding gives 0 / 1
    y[t, a, d] = Y(dot[j](
        e[t, a, j] * v_scale[pages[sequence[t], j // S], a // share, j % S],
        v[pages[sequence[t], j // S], a // share, j % S, d]) / total[t, a])
}

# `paged_attention`, with each query quantized to int8, so that an i8 cache's scores are integer dots.
op paged_attention_int8<X, Q, I, Y = f32>(
    q: X[T, A, D], k: Q[P, H, S, D], k_scale: f32[P, H, S], v: Q[P, H, S, E], v_scale: f32[P, H, S],
    pages: I[B, L], sequence: I[T], position: I[T], q_scale: f32[T, A] = rsqrt(D)
) -> (y: Y[T, A, E]) {
    codes, s = dynamic_quantize(q)
    both[t, a] = s[t, a] * q_scale[t, a]
    y = paged_attention(codes, k, k_scale, v, v_scale, pages, sequence, position, both)
}

# softmax(q @ k.T * scale) @ v on plain tensors, where each query sees every key.
op attention<X, C, Y = f32>(q: X[*B, A, T, D], k: C[*B, H, L, D], v: C[*B, H, L, E], scale: f32 = rsqrt(D))
    -> (y: Y[*B, A, T, E]) {
    require H > 0 and A % H == 0, "the query heads must share the keys' heads equally"
    share = A // H
    score[b, a, t, j] = dot[d](f32(q[b, a, t, d]), k[b, a // share, j, d]) * scale
    peak[b, a, t] = max[j](score[b, a, t, j])
    e[b, a, t, j] = exp(score[b, a, t, j] - peak[b, a, t])
    total[b, a, t] = sum[j](e[b, a, t, j])
    y[b, a, t, d] = Y(dot[j](e[b, a, t, j], v[b, a // share, j, d]) / total[b, a, t])
}

# `attention`, where query t is at position start + t, and sees the keys up to its own. No later one is read.
op causal_attention<X, C, Y = f32>(
    q: X[*B, A, T, D], k: C[*B, H, L, D], v: C[*B, H, L, E], start: i64 = L - T, scale: f32 = rsqrt(D)
) -> (y: Y[*B, A, T, E]) {
    require H > 0 and A % H == 0, "the query heads must share the keys' heads equally"
    require 0 <= start and start <= L - T, "each query must have a key at its own position"
    share = A // H
    score[b, a, t, j in 0..start + t + 1] = dot[d](f32(q[b, a, t, d]), k[b, a // share, j, d]) * scale
    peak[b, a, t] = max[j](score[b, a, t, j])
    e[b, a, t, j] = exp(score[b, a, t, j] - peak[b, a, t])
    total[b, a, t] = sum[j](e[b, a, t, j])
    y[b, a, t, d] = Y(dot[j in 0..start + t + 1](e[b, a, t, j], v[b, a // share, j, d]) / total[b, a, t])
}

# `causal_attention` on an i8 cache with a scale for each row, as `dynamic_quantize` gives them.
# Each query is quantized too, so that the scores are integer dots.
op causal_attention_int8<X, Y = f32>(
    q: X[*B, A, T, D], k: i8[*B, H, L, D], k_scale: f32[*B, H, L], v: i8[*B, H, L, E], v_scale: f32[*B, H, L],
    start: i64 = L - T, scale: f32 = rsqrt(D)
) -> (y: Y[*B, A, T, E]) {
    require H > 0 and A % H == 0, "the query heads must share the keys' heads equally"
    require 0 <= start and start <= L - T, "each query must have a key at its own position"
    require D <= 65536, "a head's products must fit an i32"
    share = A // H
    codes, s = dynamic_quantize(q)
    score[b, a, t, j in 0..start + t + 1] = (
        dot[d](codes[b, a, t, d], k[b, a // share, j, d]) * k_scale[b, a // share, j] * (s[b, a, t] * scale))
    peak[b, a, t] = max[j](score[b, a, t, j])
    e[b, a, t, j] = exp(score[b, a, t, j] - peak[b, a, t])
    total[b, a, t] = sum[j](e[b, a, t, j])
    y[b, a, t, d] = Y(dot[j in 0..start + t + 1](
        e[b, a, t, j], v[b, a // share, j, d] * v_scale[b, a // share, j]) / total[b, a, t])
}

# `causal_attention`, where a query sees only the last `window` of those keys.
# What no query sees is not read. The other values get a weight of zero, so they must be finite.
op sliding_window_attention<X, C, Y = f32>(
    q: X[*B, A, T, D], k: C[*B, H, L, D], v: C[*B, H, L, E], window: i64, start: i64 = L - T, scale: f32 = rsqrt(D)
) -> (y: Y[*B, A, T, E]) {
    require H > 0 and A % H == 0, "the query heads must share the keys' heads equally"
    require 0 <= start and start <= L - T, "each query must have a key at its own position"
    require window > 0, "the window must be positive"
    share = A // H
    before = min(start, window - 1)  # the keys that the first query sees before its own
    first = start - before
    score[b, a, t, j in 0..before + t + 1] = where(
        j > before + t - window, dot[d](f32(q[b, a, t, d]), k[b, a // share, first + j, d]) * scale, -inf)
    peak[b, a, t] = max[j](score[b, a, t, j])
    e[b, a, t, j] = exp(score[b, a, t, j] - peak[b, a, t])
    total[b, a, t] = sum[j](e[b, a, t, j])
    y[b, a, t, d] = Y(dot[j in 0..before + t + 1](e[b, a, t, j], v[b, a // share, first + j, d]) / total[b, a, t])
}
