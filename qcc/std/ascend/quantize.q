# The library's quantizers along other axes, in groups of rows, with other layouts of scales, and after a norm.

use "../blocks.q"
use "../experts.q"
use "../mx.q"
use "../norm.q"
use "../quantize.q"
use "packed.q"

# For SCALE: the scale is the size of one step.
fn divide_by(v, scale) = v / scale

# For SCALE: the scale is the number of steps in one unit.
fn multiply_by(v, scale) = v * scale

# `quantize`, with a scale and a zero point for each row of each matrix.
op quantize_rows<X, S, Z = f32, Q = i8, SCALE = divide_by>(x: X[*T, C, D], scale: S[C], zero_point: Z[C] = -0.0)
    -> (y: Q[*T, C, D]) {
    y[t, c, d] = round_even(Q, SCALE(x[t, c, d], scale[c]) + zero_point[c])
}

# x * scale + offset as an i8, with each scale and offset in a packed scale.
op quantize_by_packed<X>(x: X[*T, C], packed: i64[C]) -> (y: i8[*T, C]) {
    scale, offset = unpack_scales(packed)
    y = quantize<SCALE = multiply_by>(x, scale, offset)
}

# `quantize_by_packed`, with scales and offsets that are packed first.
op quantize_as_packed<X>(x: X[*T, C], scale: f32[C], offset: f32[C] = 0) -> (y: i8[*T, C]) {
    packed = pack_scales(scale, offset)
    y = quantize_by_packed(x, packed)
}

# `dynamic_quantize`, with smoothing factors for each group of rows.
op grouped_dynamic_quantize<X, S = f32, Q = i8, ROUND = round_even>(
    x: X[*T, K], ends: i64[G], smooth: S[G, K] = 1, limit: f32 = Q.max
) -> (y: Q[*T, K], scale: f32[*T]) {
    group[t in 0..T] = group_of(ends, t)
    scale[t] = max(max[k](abs(x[t, k] * smooth[group[t], k])), 0.0) / limit
    y[t, k] = ROUND(Q, x[t, k] * smooth[group[t], k] / scale[t])
}

# `dynamic_quantize`, with a scale for each column of each matrix, and a smoothing factor for each row.
op dynamic_quantize_columns<X, S = f32, Q = i8>(x: X[*T, M, K], smooth: S[M] = 1, limit: f32 = Q.max)
    -> (y: Q[*T, M, K], scale: f32[*T, K]) {
    scale[t, k] = max(max[m](abs(x[t, m, k] * smooth[m])), 0.0) / limit
    y[t, m, k] = round_even(Q, x[t, m, k] * smooth[m] / scale[t, k])
}

# `dynamic_quantize`, with one scale for the whole tensor.
op dynamic_quantize_tensor<X, S = f32, Q = i8>(x: X[*T, K], smooth: S[K] = 1, limit: f32 = Q.max)
    -> (y: Q[*T, K], scale: f32[1]) {
    peak[t] = max[k](abs(x[t, k] * smooth[k]))
    scale[i] = max(max[t](peak[t]), 0.0) / limit
    y[t, k] = round_even(Q, x[t, k] * smooth[k] / scale[0])
}

# The scales of `block_quantize` as `grouped_tile_quantize` with R = 1 lays them out: zeros follow each group.
op spread_scales(dense: f32[*T, M, J], ends: i64[G]) -> (scale: f32[*T, M + G, J]) {
    owner[r in 0..M + G] = sum[g](ends[g] + g < r)
    scale[t, r, j] = where(r - owner[r] < ends[owner[r]], dense[t, r - owner[r], j], 0.0)
}

# For SCALE: `mx_scale_floor`, which has no use for the bounds.
fn scale_by_exponent(Q, peak, least, limit) = mx_scale_floor(Q, peak)

# For SCALE: the least scale that takes the peak within `limit`. A peak between 0 and `least` counts as `least`.
fn scale_within_limit(Q, peak, least, limit) = e8m0(
    where(peak > 0, max(peak, least), peak) / limit, round = ceil, saturate = false)

# As `mx_quantize`, with the scales' codes in pairs, as `paired_mx_matmul` takes them for x. Padding is 0.
op paired_mx_quantize<X, Q = e4m3, B = 32, SCALE = scale_by_exponent, ROUND = round_even>(
    x: X[*T, K], least_peak: f32 = 0, limit: f32 = Q.max
) -> (y: Q[*T, K], scale: u8[*T, cdiv(K, 2 * B), 2]) {
    flat[t, j] = SCALE(Q, max[k in block(j, B)](abs(x[t, k])), least_peak, limit)
    y[t, k] = ROUND(Q, x[t, k] / flat[t, k // B])
    scale[t, p, i] = where(2 * p + i < cdiv(K, B), bitcast(u8, flat[t, 2 * p + i]), u8(0))
}

# The same with blocks down each column, as `paired_mx_matmul` takes them for w.
op paired_mx_quantize_columns<X, Q = e4m3, B = 32, SCALE = scale_by_exponent, ROUND = round_even>(
    x: X[*T, K, N], least_peak: f32 = 0, limit: f32 = Q.max
) -> (y: Q[*T, K, N], scale: u8[*T, cdiv(K, 2 * B), N, 2]) {
    flat[t, j, n] = SCALE(Q, max[k in block(j, B)](abs(x[t, k, n])), least_peak, limit)
    y[t, k, n] = ROUND(Q, x[t, k, n] / flat[t, k // B, n])
    scale[t, p, n, i] = where(2 * p + i < cdiv(K, B), bitcast(u8, flat[t, 2 * p + i, n]), u8(0))
}

fn _magnitude(v) = where(isnan(v), -1.0, abs(v))

fn _nvfp4_scale(peak, least) = where(peak < 0, nan, where(peak == 0, 0.0, max(peak, least) * (1.0 / 6)))

# NVFP4: e2m1 with an e4m3 scale for each 16 values, in pairs. Peaks leave out NaNs, and a NaN becomes 6.
op paired_nvfp4_quantize<X, ROUND = round_even>(x: X[*T, K], least_peak: f32 = 0)
    -> (y: e2m1[*T, K], scale: u8[*T, cdiv(K, 32), 2]) {
    peak[t, j] = max[k in block(j, 16)](_magnitude(x[t, k]))
    flat[t, j] = e4m3(_nvfp4_scale(peak[t, j], least_peak))
    inverse[t, j] = where(peak[t, j] > 0, 1 / flat[t, j], 0.0)
    v[t, k] = x[t, k] * inverse[t, k // 16]
    y[t, k] = ROUND(e2m1, where(isnan(v[t, k]), 6.0, v[t, k]))
    scale[t, p, i] = where(2 * p + i < cdiv(K, 16), bitcast(u8, flat[t, 2 * p + i]), u8(0))
}

# `add_rms_norm`, then `quantize` by each set of scales.
op add_rms_norm_quantize<X, W, S1, Z1 = f32, S2 = f32, Z2 = f32, Q = i8, SCALE = divide_by>(
    x: X[*T, H], residual: X[*T, H], gamma: W[H], scale1: S1[H], zero_point1: Z1[H] = -0.0,
    scale2: S2[H] = 1, zero_point2: Z2[H] = -0.0, beta: W[H] = -0.0, eps: f32 = 1e-5
) -> (y1: Q[*T, H], y2: Q[*T, H], total: X[*T, H]) {
    v, total = add_rms_norm(x, residual, gamma, beta, eps)
    y1 = quantize<Q = Q, SCALE = SCALE>(v, scale1, zero_point1)
    y2 = quantize<Q = Q, SCALE = SCALE>(v, scale2, zero_point2)
}

# `add_rms_norm`, then `dynamic_quantize`.
op add_rms_norm_dynamic_quantize<X, W, S = f32, Q = i8>(
    x: X[*T, H], residual: X[*T, H], gamma: W[H], smooth: S[H] = 1, beta: W[H] = -0.0, eps: f32 = 1e-5
) -> (y: Q[*T, H], scale: f32[*T], total: X[*T, H]) {
    v, total = add_rms_norm(x, residual, gamma, beta, eps)
    y, scale = dynamic_quantize<Q = Q>(v, smooth)
}

# Takes each column's least and largest value to the ends of Q's range, or to -limit and limit if that is not 0.
# Each row is smoothed first. (y - offset) * scale restores it.
op asymmetric_quantize_columns<X, S = f32, Q = i8>(x: X[*T, M, K], smooth: S[M] = 1, limit: f32 = 0)
    -> (y: Q[*T, M, K], scale: f32[*T, K], offset: f32[*T, K]) {
    v[t, m, k] = f32(x[t, m, k]) * smooth[m]
    peak[t, k] = max[m](v[t, m, k])
    scale[t, k] = (peak[t, k] - min[m](v[t, m, k])) / _span(Q, limit)
    offset[t, k] = _top(Q, limit) - peak[t, k] / scale[t, k]
    y[t, m, k] = round_even(Q, v[t, m, k] / scale[t, k] + offset[t, k])
}

# The same for each row, without smoothing.
op asymmetric_quantize<X, Q = i8>(x: X[*T, K], limit: f32 = 0) -> (y: Q[*T, K], scale: f32[*T], offset: f32[*T]) {
    peak[t] = f32(max[k](x[t, k]))
    scale[t] = (peak[t] - min[k](x[t, k])) / _span(Q, limit)
    offset[t] = _top(Q, limit) - peak[t] / scale[t]
    y[t, k] = round_even(Q, x[t, k] / scale[t] + offset[t])
}

fn _top(Q, limit) = where(limit != 0, limit, f32(Q.max))

fn _span(Q, limit) = where(limit != 0, 2 * limit, f32(Q.max) - Q.min)

# `dynamic_quantize`, with the reciprocal of the scale, by which it multiplies. A row of zeros gets 0.
op reciprocal_quantize<Q = i8>(x: f32[*T, K]) -> (y: Q[*T, K], factor: f32[*T]) {
    peak[t] = max[k](abs(x[t, k]))
    factor[t] = where(peak[t] == 0, 0.0, Q.max / peak[t])
    y[t, k] = round_even(Q, x[t, k] * factor[t])
}

# `paired_mx_quantize` with one scale for each 32 x 32 tile, which is laid out for its rows and for its columns.
op paired_mx_quantize_tiles<X, Q = e4m3, SCALE = scale_by_exponent, ROUND = round_even>(
    x: X[*T, M, N], least_peak: f32 = 0, limit: f32 = Q.max
) -> (y: Q[*T, M, N], by_row: u8[*T, M, cdiv(N, 64), 2], by_column: u8[*T, cdiv(M, 64), N, 2]) {
    peak[t, m, j] = max[n in block(j, 32)](abs(x[t, m, n]))
    flat[t, i, j] = SCALE(Q, max[m in block(i, 32)](peak[t, m, j]), least_peak, limit)
    y[t, m, n] = ROUND(Q, x[t, m, n] / flat[t, m // 32, n // 32])
    by_row[t, m, p, i] = where(2 * p + i < cdiv(N, 32), bitcast(u8, flat[t, m // 32, 2 * p + i]), u8(0))
    by_column[t, p, n, i] = where(2 * p + i < cdiv(M, 32), bitcast(u8, flat[t, 2 * p + i, n // 32]), u8(0))
}

# `block_quantize` to e2m1's range in blocks of 512, though the values stay an X; then `paired_mx_quantize`.
op dual_level_quantize<X, ROUND = round_even>(x: X[*T, K])
    -> (y: e2m1[*T, K], outer: f32[*T, cdiv(K, 512)], scale: u8[*T, cdiv(K, 64), 2]) {
    v, outer = block_quantize<Q = X, C = 512>(x, limit = e2m1.max)
    y, scale = paired_mx_quantize<Q = e2m1, ROUND = ROUND>(v)
}

# Undoes `paired_mx_quantize`.
op paired_mx_dequantize<Q, Y = f32>(q: Q[*T, K], scale: e8m0[*T, cdiv(K, 64), 2]) -> (y: Y[*T, K]) {
    y[t, k] = Y(q[t, k] * scale[t, k // 64, k // 32 % 2])
}

# Undoes `paired_mx_quantize_columns`.
op paired_mx_dequantize_columns<Q, Y = f32>(q: Q[*T, K, N], scale: e8m0[*T, cdiv(K, 64), N, 2]) -> (y: Y[*T, K, N]) {
    y[t, k, n] = Y(q[t, k, n] * scale[t, k // 64, n, k // 32 % 2])
}

# The codes of values that Q holds exactly.
op exact_codes<X, Q>(x: X[*T, K]) -> (y: Q[*T, K]) {
    require sum[t, k](Q(x[t, k]) != x[t, k]) == 0, "a value is not one of the 16 that 4 bits hold"
    y[t, k] = Q(x[t, k])
}
