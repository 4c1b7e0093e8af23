# SwiGLU between two quantized layers. x[t, 0] is the gate and x[t, 1] the value that it multiplies, so a view
# chooses between halves and interleaved columns. Each group of rows has its own parameters; see `group_of`.

use std
use "quantize.q"

# SwiGLU of (x + bias) * w_scale * x_scale. The gate is at most `bound`, and the value within it either way:
# swish(gate, alpha) * (value + shift). The defaults give silu(gate) * value.
op dequantize_swiglu<X, B = f32, Y = f32>(
    x: X[T, 2, H], ends: i64[G], w_scale: f32[G, 2, H] = 1, x_scale: f32[T] = 1, bias: B[G, 2, H] = -0.0,
    bound: f32 = inf, alpha: f32 = 1, shift: f32 = -0.0
) -> (y: Y[T, H]) {
    group[t in 0..T] = group_of(ends, t)
    both[t, i, h] = (x[t, i, h] + bias[group[t], i, h]) * w_scale[group[t], i, h] * x_scale[t]
    y[t, h] = Y(swish(min(both[t, 0, h], bound), alpha) * (clamp(both[t, 1, h], -bound, bound) + shift))
}

# `dequantize_swiglu`, then quantization by a given scale and zero point.
op swiglu_quantize<X, B = f32, S = f32, Z = f32, Q = i8, ROUND = round_even>(
    x: X[T, 2, H], ends: i64[G], w_scale: f32[G, 2, H] = 1, x_scale: f32[T] = 1, bias: B[G, 2, H] = -0.0,
    scale: S[G, H] = 1, zero_point: Z[G, H] = -0.0, bound: f32 = inf, alpha: f32 = 1, shift: f32 = -0.0
) -> (y: Q[T, H]) {
    v = dequantize_swiglu(x, ends, w_scale, x_scale, bias, bound, alpha, shift)
    group[t in 0..T] = group_of(ends, t)
    y[t, h] = ROUND(Q, v[t, h] / scale[group[t], h] + zero_point[group[t], h])
}

# `dequantize_swiglu`, then `grouped_dynamic_quantize`.
op swiglu_dynamic_quantize<X, B = f32, S = f32, Q = i8, ROUND = round_even>(
    x: X[T, 2, H], ends: i64[G], w_scale: f32[G, 2, H] = 1, x_scale: f32[T] = 1, bias: B[G, 2, H] = -0.0,
    smooth: S[G, H] = 1, bound: f32 = inf, alpha: f32 = 1, shift: f32 = -0.0
) -> (y: Q[T, H], scale: f32[T]) {
    v = dequantize_swiglu(x, ends, w_scale, x_scale, bias, bound, alpha, shift)
    y, scale = grouped_dynamic_quantize<Q = Q, ROUND = ROUND>(v, ends, smooth)
}

fn _scale_rows_first(v, w_scale, x_scale) = v * x_scale * w_scale

# x @ w * x_scale * w_scale with each row's expert; then silu of its first half times its second half;
# then `dynamic_quantize`.
op expert_swiglu_quantize<X, W, S, Q = i8>(
    x: X[M, K], w: W[E, K, N], ends: i64[E], w_scale: S[E, N], x_scale: f32[M] = 1
) -> (y: Q[M, N // 2], scale: f32[M]) {
    require N % 2 == 0
    both = expert_matmul<SCALE = _scale_rows_first>(x, w, ends, w_scale, x_scale)
    gated[m, h in 0..N // 2] = silu(both[m, h]) * both[m, N // 2 + h]
    y, scale = dynamic_quantize<Q = Q>(gated)
}
