# Quantization with an f32 scale for each block: scale = max(abs(x)) / limit, and y = x / scale.
# Blocks at an edge may be short. If `min_inverse` is positive, no finite scale exceeds 1 / min_inverse.

use "experts.q"
use "rounding.q"

fn _capped(scale, min_inverse) = where(min_inverse > 0 and scale < inf, min(scale, 1 / min_inverse), scale)

# Quantizes with a scale for each C elements of a row.
op block_quantize<X, Q = e4m3, C = 128, ROUND = round_even>(
    x: X[*T, N], limit: f32 = Q.max, min_inverse: f32 = 0
) -> (y: Q[*T, N], scale: f32[*T, cdiv(N, C)]) {
    scale[t, j] = _capped(max[n in block(j, C)](abs(f32(x[t, n]))) / limit, min_inverse)
    y[t, n] = ROUND(Q, x[t, n] / scale[t, n // C])
}

# Quantizes with a scale for each R rows by C columns.
op tile_quantize<X, Q = e4m3, R = 128, C = 128, ROUND = round_even>(
    x: X[*T, M, N], limit: f32 = Q.max, min_inverse: f32 = 0
) -> (y: Q[*T, M, N], scale: f32[*T, cdiv(M, R), cdiv(N, C)]) {
    peak[t, m, j] = max[n in block(j, C)](abs(f32(x[t, m, n])))
    scale[t, i, j] = _capped(max[m in block(i, R)](peak[t, m, j]) / limit, min_inverse)
    y[t, m, n] = ROUND(Q, x[t, m, n] / scale[t, m // R, n // C])
}

fn _start(ends, g) = where(g > 0, ends[g - 1], 0)

# Each group before g has a spare row of scales, for a partial tile.
fn _first_scale_row(ends, g, R) = _start(ends, g) // R + g

# `tile_quantize`, with tiles that restart in each group of rows; `ends` is as for `group_of`. If group g starts at
# row s, its i-th tiles have their scales in row s // R + g + i. The other rows of `scale` are zero.
op grouped_tile_quantize<X, I, Q = e4m3, R = 128, C = 128, ROUND = round_even>(
    x: X[*T, M, N], ends: I[G], limit: f32 = Q.max, min_inverse: f32 = 0
) -> (y: Q[*T, M, N], scale: f32[*T, M // R + G, cdiv(N, C)]) {
    require R > 0, "R must be positive"
    owner[r in 0..M // R + G] = sum[g](ends[g] // R + g < r)
    first[r] = _start(ends, owner[r]) + (r - _first_scale_row(ends, owner[r], R)) * R
    stop[r] = min(first[r] + R, ends[owner[r]])
    group[m in 0..M] = group_of(ends, m)
    row[m] = _first_scale_row(ends, group[m], R) + (m - _start(ends, group[m])) // R

    peak[t, m, j] = max[n in block(j, C)](abs(f32(x[t, m, n])))
    scale[t, r, j] = _capped(max(max[m in first[r]..stop[r]](peak[t, m, j]), 0.0) / limit, min_inverse)
    y[t, m, n] = ROUND(Q, x[t, m, n] / scale[t, row[m], n // C])
}
