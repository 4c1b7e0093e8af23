# Quantization with parameters for each group of rows. `ends` is as for `group_of`, and may stop before the last row.

use "../experts.q"
use "quantize.q"

# For ROUND: an ordinary cast, for values that a later step quantizes.
fn unrounded(Q, v) = Q(v)

# `quantize` with the scales and zero points of each row's group. Rows in no group are zero.
op grouped_quantize<X, S, Z = f32, Q = i8, SCALE = multiply_by, ROUND = round_even>(
    x: X[T, H], ends: i64[G], scale: S[G, H] = 1, zero_point: Z[G, H] = -0.0
) -> (y: Q[T, H]) {
    group[t in 0..T] = group_of(ends, t)
    y[t, h] = ROUND(Q, where(
        group[t] < G, SCALE(f32(x[t, h]), scale[group[t], h]) + zero_point[group[t], h], 0.0))
}

fn _start(ends, g) = where(g > 0, ends[g - 1], 0)

# The largest magnitude in each group, or `least` if that is more, over `limit`.
op group_peaks<X, Y = X>(x: X[T, H], ends: i64[G], least: f32 = 0, limit: f32 = 1) -> (peak: Y[G]) {
    row[t] = max[h](abs(x[t, h]))
    peak[g] = Y(max(max[t in _start(ends, g)..min(ends[g], T)](row[t]), least) / limit)
}

# `paired_mx_quantize_columns`, with blocks that restart in each group. If group g starts at row s, its pairs of
# scales start at s // 64 + g. The other scales are zero. The groups must cover all the rows.
op grouped_mx_quantize<X, Q = e4m3, SCALE = scale_by_exponent, ROUND = round_even>(
    x: X[M, N], ends: i64[G], least_peak: f32 = 0, limit: f32 = Q.max
) -> (y: Q[M, N], scale: u8[M // 64 + G, N, 2]) {
    owner[j in 0..2 * (M // 64 + G)] = sum[g](ends[g] // 64 + g < j // 2)
    start[j] = _start(ends, owner[j])
    first[j] = start[j] + (j - 2 * (start[j] // 64 + owner[j])) * 32
    stop[j] = min(first[j] + 32, ends[owner[j]])
    flat[j, n] = SCALE(Q, max(max[m in first[j]..stop[j]](abs(x[m, n])), 0.0), least_peak, limit)
    group[m in 0..M] = group_of(ends, m)
    own[m] = 2 * (_start(ends, group[m]) // 64 + group[m]) + (m - _start(ends, group[m])) // 32
    y[m, n] = ROUND(Q, x[m, n] / flat[own[m], n])
    scale[p, n, i] = bitcast(u8, flat[2 * p + i, n])
}
