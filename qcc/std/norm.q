# RMS normalization, alone and with what comes before or after it.

use "rounding.q"
use "wide.q"

# x / sqrt(mean(x * x) + eps) * gamma + beta, for each row.
op rms_norm<X, W, Y = f32>(x: X[*T, H], gamma: W[H], beta: W[H] = -0.0, eps: f32 = 1e-5) -> (y: Y[*T, H]) {
    rms[t] = sqrt(mean[h](f32(x[t, h]) * x[t, h]) + eps)
    y[t, h] = Y(x[t, h] / rms[t] * gamma[h] + beta[h])
}

# `rms_norm` / scale + zero_point, as a Q.
op rms_norm_quantize<X, W, S = f32, Z = f32, Q = i8, ROUND = round_even>(
    x: X[*T, H], gamma: W[H], beta: W[H] = -0.0, scale: S = 1, zero_point: Z = -0.0, eps: f32 = 1e-5
) -> (y: Q[*T, H]) {
    v = rms_norm(x, gamma, beta, eps)
    y[t, h] = ROUND(Q, v[t, h] / scale + zero_point)
}

# `rms_norm` of x + residual. The norm sees the sum in f32; `total` is the sum rounded to X.
op add_rms_norm<X, W, Y = f32>(x: X[*T, H], residual: X[*T, H], gamma: W[H], beta: W[H] = -0.0, eps: f32 = 1e-5)
    -> (y: Y[*T, H], total: X[*T, H]) {
    exact[t, h] = widen(x[t, h]) + residual[t, h]
    total[t, h] = X(exact[t, h])
    y = rms_norm<Y = Y>(exact, gamma, beta, eps)
}
