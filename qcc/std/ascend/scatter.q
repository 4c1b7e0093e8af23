# The cache writes of ../cache.q, where each entry names its sequence: target[e] is (sequence, position).
# Where two writes meet, the later entry wins.

use "../rounding.q"

# `cache_write` to the targets.
op cache_write_at<X, I>(inout cache: X[B, H, L, D], target: I[E, 2], new: X[E, H, S, D]) {
    cache[target[e, 0], h, target[e, 1] + s, d] = new[e, h, s, d]
}

# `cache_write_quantized` to the targets.
op cache_write_quantized_at<X, W, I, Z = f32, Q = i8, ROUND = round_even>(
    inout cache: Q[B, H, L, D], target: I[E, 2], new: X[E, H, S, D], scale: W[D], zero_point: Z[D] = -0.0
) {
    cache[target[e, 0], h, target[e, 1] + s, d] = ROUND(Q, new[e, h, s, d] / scale[d] + zero_point[d])
}

# Writes each new row to the row of `table` that an index names. The table's rows stand for R axes of these sizes.
op write_rows<X, I>(inout table: X[P, D], index: I[E, R], size: i64[R], new: X[E, D]) {
    require sum[e, r](index[e, r] < 0 or index[e, r] >= size[r]) == 0, "indices are out of range"
    row[e in 0..E] = i64(0)
    for r in 0..R {
        row[e] = row[e] * size[r] + index[e, r]
    }
    table[row[e], d] = new[e, d]
}
