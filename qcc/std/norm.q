# RMS normalization, alone and with the quantizer that follows it.

use "dynamic.q"
use "quantize.q"

# x / sqrt(mean(x * x) + eps) * gamma + beta, for each row.
op rms_norm<X, W, Y = f32>(x: X[*T, H], gamma: W[H], beta: W[H] = -0.0, eps: f32 = 1e-5) -> (y: Y[*T, H]) {
    rms[t] = sqrt(mean[h](x[t, h] * x[t, h]) + eps)
    y[t, h] = Y(x[t, h] / rms[t] * gamma[h] + beta[h])
}

# `rms_norm`, then quantization with one scale and one zero point.
op rms_norm_quantize<X, W, Q = i8, ROUND = round_even>(
    x: X[*T, H], gamma: W[H], beta: W[H] = -0.0, scale: f32 = 1, zero_point: f32 = -0.0, eps: f32 = 1e-5
) -> (y: Q[*T, H]) {
    v = rms_norm(x, gamma, beta, eps)
    y[t, h] = ROUND(Q, v[t, h] / scale + zero_point)
}

# `rms_norm` of x + residual. The norm sees the sum in f32; `total` is the sum rounded to X.
op add_rms_norm<X, W, Y = f32>(x: X[*T, H], residual: X[*T, H], gamma: W[H], beta: W[H] = -0.0, eps: f32 = 1e-5)
    -> (y: Y[*T, H], total: X[*T, H]) {
    exact[t, h] = x[t, h] + residual[t, h]
    total[t, h] = X(exact[t, h])
    y = rms_norm<Y = Y>(exact, gamma, beta, eps)
}

# `add_rms_norm`, then `quantize`.
op add_rms_norm_quantize<X, W, S, Z = f32, Q = i8, SCALE = divide_by, ROUND = round_even>(
    x: X[*T, H], residual: X[*T, H], gamma: W[H], scale: S[H],
    zero_point: Z[H] = -0.0, beta: W[H] = -0.0, eps: f32 = 1e-5
) -> (y: Q[*T, H], total: X[*T, H]) {
    v, total = add_rms_norm(x, residual, gamma, beta, eps)
    y = quantize<Q = Q, SCALE = SCALE, ROUND = ROUND>(v, scale, zero_point)
}

# `add_rms_norm`, then `dynamic_quantize`.
op add_rms_norm_dynamic_quantize<X, W, S = f32, Q = i8, ROUND = round_even>(
    x: X[*T, H], residual: X[*T, H], gamma: W[H], smooth: S[H] = 1, beta: W[H] = -0.0, eps: f32 = 1e-5
) -> (y: Q[*T, H], scale: f32[*T], total: X[*T, H]) {
    v, total = add_rms_norm(x, residual, gamma, beta, eps)
    y, scale = dynamic_quantize<Q = Q, ROUND = ROUND>(v, smooth)
}
