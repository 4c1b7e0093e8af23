# Writes into a key or value cache of B sequences, H heads and L positions. Each costs only what it writes.
# Where two writes meet, the later entry wins. A position out of range is a BoundsError.

use "rounding.q"

# Writes S new rows to each sequence, from its position on.
op cache_write<X, I>(inout cache: X[B, H, L, D], position: I[B], new: X[B, H, S, D]) {
    cache[b, h, position[b] + s, d] = new[b, h, s, d]
}

# `cache_write`, where each entry names its sequence.
op cache_write_at<X, I>(inout cache: X[B, H, L, D], sequence: I[E], position: I[E], new: X[E, H, S, D]) {
    cache[sequence[e], h, position[e] + s, d] = new[e, h, s, d]
}

# `cache_write` of new / scale + zero_point.
op cache_write_quantized<X, W, I, Z = f32, Q = i8, ROUND = round_even>(
    inout cache: Q[B, H, L, D], position: I[B], new: X[B, H, S, D], scale: W[D], zero_point: Z[D] = -0.0
) {
    cache[b, h, position[b] + s, d] = ROUND(Q, new[b, h, s, d] / scale[d] + zero_point[d])
}

# `cache_write_at` of new / scale + zero_point.
op cache_write_quantized_at<X, W, I, Z = f32, Q = i8, ROUND = round_even>(
    inout cache: Q[B, H, L, D], sequence: I[E], position: I[E], new: X[E, H, S, D],
    scale: W[D], zero_point: Z[D] = -0.0
) {
    cache[sequence[e], h, position[e] + s, d] = ROUND(Q, new[e, h, s, d] / scale[d] + zero_point[d])
}
