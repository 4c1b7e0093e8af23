# SwiGLU between two quantized layers. Each group of rows has its own parameters; see `group_of`.

use "../wide.q"
use "../experts.q"
use "matmul.q"
use "quantize.q"

# For COLUMN, which gives the column of the h-th gate (i = 0) or of the value that it multiplies (i = 1), of H.
fn first_half_gates(i, h, H) = i * H + h

# For COLUMN.
fn second_half_gates(i, h, H) = (1 - i) * H + h

# For COLUMN.
fn even_columns_gate(i, h, H) = 2 * h + i

# swish(gate, alpha) * (value + shift) * weight in the first `rows` rows, and zeros in the others. The gate is at most
# `bound`, and the value within it either way. The defaults give silu(gate) * value.
op clipped_swiglu<X, Y = X, COLUMN = first_half_gates>(
    x: X[T, N], bound: f32 = inf, alpha: f32 = 1, shift: f32 = -0.0, rows: i64 = T, weight: f32[T] = 1
) -> (y: Y[T, N // 2]) {
    gate[t, h in 0..N // 2] = min(x[t, COLUMN(0, h, N // 2)], bound)
    value[t, h in 0..N // 2] = clamp(x[t, COLUMN(1, h, N // 2)], -bound, bound)
    y[t, h] = Y(where(t < rows, swish(gate[t, h], alpha) * (value[t, h] + shift) * weight[t], 0.0))
}

# `clipped_swiglu` of (x + inner_bias) * w_scale * x_scale + bias.
op dequantize_swiglu<X, A = f32, B = f32, Y = f32, COLUMN = first_half_gates>(
    x: X[T, N], ends: i64[G], w_scale: f32[G, N] = 1, x_scale: f32[T] = 1,
    inner_bias: A[G, N] = -0.0, bias: B[G, N] = -0.0,
    bound: f32 = inf, alpha: f32 = 1, shift: f32 = -0.0
) -> (y: Y[T, N // 2]) {
    group[t in 0..T] = group_of(ends, t)
    both[t, n] = (widen(x[t, n]) + inner_bias[group[t], n]) * w_scale[group[t], n] * x_scale[t] + bias[group[t], n]
    y = clipped_swiglu<Y = Y, COLUMN = COLUMN>(both, bound, alpha, shift)
}

# `dequantize_swiglu`, then quantization by a given scale and zero point. `unused` is all zeros.
op swiglu_quantize<X, A = f32, B = f32, S = f32, Z = f32, Q = i8, COLUMN = first_half_gates, ROUND = round_even>(
    x: X[T, N], ends: i64[G], w_scale: f32[G, N] = 1, x_scale: f32[T] = 1,
    inner_bias: A[G, N] = -0.0, bias: B[G, N] = -0.0,
    scale: S[G, N // 2] = 1, zero_point: Z[G, N // 2] = -0.0, bound: f32 = inf, alpha: f32 = 1, shift: f32 = -0.0
) -> (y: Q[T, N // 2], unused: f32[T]) {
    v = dequantize_swiglu<COLUMN = COLUMN>(x, ends, w_scale, x_scale, inner_bias, bias, bound, alpha, shift)
    group[t in 0..T] = group_of(ends, t)
    y[t, h] = ROUND(Q, v[t, h] / scale[group[t], h] + zero_point[group[t], h])
    unused[t] = 0.0
}

# `dequantize_swiglu`, then `grouped_dynamic_quantize`.
op swiglu_dynamic_quantize<X, A = f32, B = f32, S = f32, Q = i8, COLUMN = first_half_gates, ROUND = round_even>(
    x: X[T, N], ends: i64[G], w_scale: f32[G, N] = 1, x_scale: f32[T] = 1,
    inner_bias: A[G, N] = -0.0, bias: B[G, N] = -0.0,
    smooth: S[G, N // 2] = 1, bound: f32 = inf, alpha: f32 = 1, shift: f32 = -0.0
) -> (y: Q[T, N // 2], scale: f32[T]) {
    v = dequantize_swiglu<COLUMN = COLUMN>(x, ends, w_scale, x_scale, inner_bias, bias, bound, alpha, shift)
    y, scale = grouped_dynamic_quantize<Q = Q, ROUND = ROUND>(v, ends, smooth)
}

# silu of each row's first half times its second half, as a Y.
op swiglu_halves<X, Y = f32>(x: X[M, N]) -> (y: Y[M, N // 2]) {
    require N % 2 == 0
    y[m, h in 0..N // 2] = Y(silu(x[m, h]) * x[m, N // 2 + h])
}

fn _scale_rows_first(v, w_scale, x_scale) = v * x_scale * w_scale

# x @ w * x_scale * w_scale with each row's expert, as a D; then `swiglu_halves` and `dynamic_quantize`.
op expert_swiglu_quantize<X, W, S, D = f32, Q = i8>(
    x: X[M, K], w: W[E, K, N], ends: i64[E], w_scale: S[E, N], x_scale: f32[M] = 1
) -> (y: Q[M, N // 2], scale: f32[M]) {
    require N % 2 == 0
    both = expert_matmul<Y = D, SCALE = _scale_rows_first>(x, w, ends, w_scale, x_scale)
    gated = swiglu_halves(both)
    y, scale = dynamic_quantize<Q = Q>(gated)
}

# `group_scaled_matmul` with packed scales; then `swiglu_halves` and `dynamic_quantize`.
op group_scaled_swiglu_quantize<X, W, GROUP = 128, X_ZERO = 0, PACK = 1, UNPACK = unpack_whole>(
    x: X[M, K], w: W[K // PACK, N], w_scale: i64[cdiv(K, GROUP), N], x_scale: f32[M],
    bias: f32[N] = -0.0, smooth: f32[N // 2] = 1
) -> (y: i8[M, N // 2], scale: f32[M]) {
    require K % PACK == 0
    require N % 2 == 0
    both = group_scaled_matmul<GROUP = GROUP, X_ZERO = X_ZERO, DECODE = packed_scale, PACK = PACK, UNPACK = UNPACK>(
        x, w, w_scale, x_scale, bias)
    gated = swiglu_halves(both)
    y, scale = dynamic_quantize(gated, smooth)
}

# `paired_mx_matmul`; then `swiglu_halves`, rounded to bf16; then `paired_mx_quantize`.
op paired_mx_swiglu_quantize<X, W, Q = e4m3, PACK = 1, UNPACK = unpack_whole>(
    x: X[M, K], w: W[K // PACK, N], x_scale: e8m0[M, cdiv(K, 64), 2], w_scale: e8m0[cdiv(K, 64), N, 2]
) -> (y: Q[M, N // 2], scale: e8m0[M, cdiv(N // 2, 64), 2]) {
    require K % PACK == 0
    require N % 2 == 0
    both = paired_mx_matmul<PACK = PACK, UNPACK = UNPACK>(x, w, x_scale, w_scale)
    gated = swiglu_halves<Y = bf16>(both)
    y, codes = paired_mx_quantize<Q = Q>(gated)
    scale[m, p, i] = bitcast(e8m0, codes[m, p, i])
}
