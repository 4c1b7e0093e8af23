# Attention over a paged cache: P pages, each with S positions of H heads, and a scale for each head's row.
# Keys and values have a cache each, of i8 or an 8-bit float.

use "../quantize.q"

# Quantizes each token's rows into its slot, page * S + offset. A negative slot is padding, and is skipped.
op paged_cache_write<X, Q, I>(inout cache: Q[P, H, S, D], inout scale: f32[P, H, S], slot: I[T], new: X[T, H, D]) {
    q, s = dynamic_quantize<Q = Q>(new)
    cache[slot[t] // S, h, slot[t] % S, d] = q[t, h, d] if slot[t] >= 0
    scale[slot[t] // S, h, slot[t] % S] = s[t, h] if slot[t] >= 0
}

# softmax(q @ k.T * q_scale) @ v. Token t sees positions 0 to position[t] of its sequence, and no more is read;
# position j lies in page pages[sequence[t], j // S]. Each A // H query heads in turn share a head of the cache.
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
