# The library's norms, with the reciprocal of each row's root mean square.

use "../norm.q"

fn _reciprocal_root(mean_square, eps) = sqrt(1 / (mean_square + eps))

# `rms_norm`, and the factor that it scales each row by.
op normalize<X, W, Y = X>(x: X[*T, H], gamma: W[H], beta: W[H] = -0.0, eps: f32 = 1e-5) -> (y: Y[*T, H], rstd: f32[*T]) {
    y = rms_norm<Y = Y>(x, gamma, beta, eps)
    rstd[t] = _reciprocal_root(mean[h](f32(x[t, h]) * x[t, h]), eps)
}

# `normalize` of x + residual. The norm sees the sum in f32; `total` is the sum rounded to X.
op add_normalize<X, W, Y = X>(x: X[*T, H], residual: X[*T, H], gamma: W[H], beta: W[H] = -0.0, eps: f32 = 1e-5)
    -> (y: Y[*T, H], rstd: f32[*T], total: X[*T, H]) {
    exact[t, h] = f32(x[t, h]) + residual[t, h]
    total[t, h] = X(exact[t, h])
    y, rstd = normalize<Y = Y>(exact, gamma, beta, eps)
}
