# All the arithmetic of a Llama decoder, on the weights of a GGUF file. llama.py calls these.
#
# Each matrix comes with three compile-time parameters: its linear layer from the library, such as
# q4_0_linear_int8, and the weights (_G) and bytes (_S) of one of its blocks.

use std

# How fast each pair of a head's elements turns with the position. Long-context models slow all of them by
# `scale`, or each by a factor of its own.
op frequencies(base: f32, pairs: i64, scale: f32, factor: f32[pairs] = 1) -> (frequency: f32[pairs]) {
    frequency[i] = exp2(-i / pairs * log2(base)) / factor[i] / scale
}

# Causal attention for the tokens at `start` and after. The A query heads share H heads of the cache.
op _attend(q: f32[T, A, D], keys: f16[H, D, L], values: f16[H, L, D], start: i64) -> (y: f32[T, A * D]) {
    require H > 0 and A % H == 0, "the query heads must share the cache's heads equally"
    share = A // H
    score[t, a, j in 0..start + t + 1] = dot[d](q[t, a, d], keys[a // share, d, j]) * rsqrt(D)
    peak[t, a] = max[j](score[t, a, j])
    e[t, a, j] = exp(score[t, a, j] - peak[t, a])
    total[t, a] = sum[j](e[t, a, j])
    mixed[t, a, d] = dot[j in 0..start + t + 1](e[t, a, j], values[a // share, j, d]) / total[t, a]
    y[t, i] = mixed[t, i // D, i % D]
}

# One whole layer, for the tokens at `start` and after. It adds their keys and values to the caches.
# w_qk has the rows of the queries and then the keys, and w_up those of the gate and then the up projection.
op layer<QK, QK_G, QK_S, V, V_G, V_S, OUT, OUT_G, OUT_S, UP, UP_G, UP_S, DOWN, DOWN_G, DOWN_S, A, H, D>(
    x: f32[T, E], start: i64, inout keys: f16[H, D, L], inout values: f16[H, L, D],
    attention_norm: f32[E], w_qk: u8[(A + H) * D, B1, QK_S], w_v: u8[H * D, B2, V_S], w_out: u8[E, B3, OUT_S],
    ffn_norm: f32[E], w_up: u8[W, B4, UP_S], w_down: u8[E, B5, DOWN_S], frequency: f32[D // 2], eps: f32
) -> (y: f32[T, E]) {
    require E == QK_G * B1 and E == V_G * B2 and A * D == OUT_G * B3 and E == UP_G * B4 and W == 2 * DOWN_G * B5
    require 0 <= start and start <= L - T, "the cache is too short for these tokens"

    normed = rms_norm(x, attention_norm, eps = eps)
    qk = QK(normed, w_qk)
    v = V(normed, w_v)
    heads[t, a in 0..A + H, d in 0..D] = qk[t, a * D + d]
    position[t in 0..T] = start + t
    turned = rope_interleaved(heads, position, frequency)
    keys[h, d, start + t] = f16(turned[t, A + h, d])
    values[h, start + t, d] = f16(v[t, h * D + d])
    q[t, a in 0..A, d] = turned[t, a, d]
    mixed = _attend(q, keys, values, start)
    attended = OUT(mixed, w_out)
    middle[t, e] = x[t, e] + attended[t, e]

    renormed = rms_norm(middle, ffn_norm, eps = eps)
    up = UP(renormed, w_up)
    gated[t, f in 0..DOWN_G * B5] = silu(up[t, f]) * up[t, DOWN_G * B5 + f]
    down = DOWN(gated, w_down)
    y[t, e] = middle[t, e] + down[t, e]
}

# The score of each word of the vocabulary as the next token.
op head<HEAD, HEAD_G, HEAD_S>(x: f32[T, E], norm: f32[E], w_head: u8[N, B, HEAD_S], eps: f32) -> (logits: f32[T, N]) {
    require E == HEAD_G * B
    normed = rms_norm(x, norm, eps = eps)
    logits = HEAD(normed, w_head)
}

op likeliest(logits: f32[N]) -> (token: i64) {
    token = argmax[n](logits[n])
}
