# Quantization with an f32 scale for each block: scale = max(abs(x)) / limit, and y = x / scale.
# Blocks at an edge may be short. If `min_inverse` is positive, no finite scale exceeds 1 / min_inverse.

use "groups.q"
use "rounding.q"

fn _capped(scale, min_inverse) = where(min_inverse > 0 and scale < inf, min(scale, 1 / min_inverse), scale)

# Blocks of C elements along the last axis.
op block_quantize<X, Q = e4m3, C = 128, ROUND = round_even>(
    x: X[*T, N], limit: f32 = Q.max, min_inverse: f32 = 0
) -> (y: Q[*T, N], scale: f32[*T, cdiv(N, C)]) {
    scale[t, j] = _capped(max[n in block(j, C)](abs(x[t, n])) / limit, min_inverse)
    y[t, n] = ROUND(Q, x[t, n] / scale[t, n // C])
}

# Blocks of R rows by C columns.
op tile_quantize<X, Q = e4m3, R = 128, C = 128, ROUND = round_even>(
    x: X[*T, M, N], limit: f32 = Q.max, min_inverse: f32 = 0
) -> (y: Q[*T, M, N], scale: f32[*T, cdiv(M, R), cdiv(N, C)]) {
    peak[t, m, j] = max[n in block(j, C)](abs(x[t, m, n]))
    scale[t, i, j] = _capped(max[m in block(i, R)](peak[t, m, j]) / limit, min_inverse)
    y[t, m, n] = ROUND(Q, x[t, m, n] / scale[t, m // R, n // C])
}

# `block_quantize`, with a row of zeros in `scale` after each group of rows.
op grouped_block_quantize<X, Q = e4m3, C = 128, ROUND = round_even>(
    x: X[*T, M, N], ends: i64[G], limit: f32 = Q.max, min_inverse: f32 = 0
) -> (y: Q[*T, M, N], scale: f32[*T, M + G, cdiv(N, C)]) {
    owner[r in 0..M + G] = sum[g](ends[g] + g < r)
    dense[t, m, j] = _capped(max[n in block(j, C)](abs(x[t, m, n])) / limit, min_inverse)
    y[t, m, n] = ROUND(Q, x[t, m, n] / dense[t, m, n // C])
    scale[t, r, j] = where(r - owner[r] < ends[owner[r]], dense[t, r - owner[r], j], 0.0)
}

# The row of scales at which group g begins: each group before it has a spare row for a partial block.
fn _first_scale_row(ends, g, R) = group_start(ends, g) // R + g

# `tile_quantize`, with row blocks that restart in each group. Block i of group g has the scales in row
# group_start(ends, g) // R + g + i, and the other rows are zero.
op grouped_tile_quantize<X, Q = e4m3, R = 128, C = 128, ROUND = round_even>(
    x: X[*T, M, N], ends: i64[G], limit: f32 = Q.max, min_inverse: f32 = 0
) -> (y: Q[*T, M, N], scale: f32[*T, M // R + G, cdiv(N, C)]) {
    owner[r in 0..M // R + G] = sum[g](ends[g] // R + g < r)
    first[r] = group_start(ends, owner[r]) + (r - _first_scale_row(ends, owner[r], R)) * R
    stop[r] = min(first[r] + R, ends[owner[r]])
    group[m in 0..M] = group_of(ends, m)
    row[m] = _first_scale_row(ends, group[m], R) + (m - group_start(ends, group[m])) // R

    peak[t, m, j] = max[n in block(j, C)](abs(x[t, m, n]))
    scale[t, r, j] = _capped(max(max[m in first[r]..stop[r]](peak[t, m, j]), 0.0) / limit, min_inverse)
    y[t, m, n] = ROUND(Q, x[t, m, n] / scale[t, row[m], n // C])
}
