# Writes into a key or value cache of B sequences, H heads and L positions. Each costs only what it writes.
# A position out of range is a BoundsError.

use "rounding.q"

# Writes S new rows to each sequence, from its position on.
op cache_write<X, I>(inout cache: X[B, H, L, D], position: I[B], new: X[B, H, S, D]) {
    cache[b, h, position[b] + s, d] = new[b, h, s, d]
}

# `cache_write` of new / scale + zero_point.
op cache_write_quantized<X, W, I, Z = f32, Q = i8, ROUND = round_even>(
    inout cache: Q[B, H, L, D], position: I[B], new: X[B, H, S, D], scale: W[D], zero_point: Z[D] = -0.0
) {
    cache[b, h, position[b] + s, d] = ROUND(Q, new[b, h, s, d] / scale[d] + zero_point[d])
}
