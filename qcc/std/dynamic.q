# Quantization with scales taken from the data: scale = max(abs(x)) / limit, and y = x / scale.
# `smooth` multiplies x first.

use "groups.q"
use "rounding.q"

# One scale for each row.
op dynamic_quantize<X, S = f32, Q = i8, ROUND = round_even>(
    x: X[*T, K], smooth: S[K] = 1, limit: f32 = Q.max
) -> (y: Q[*T, K], scale: f32[*T]) {
    scale[t] = max(max[k](abs(x[t, k] * smooth[k])), 0.0) / limit
    y[t, k] = ROUND(Q, x[t, k] * smooth[k] / scale[t])
}

# One scale for each row, with smoothing factors for each group of rows.
op grouped_dynamic_quantize<X, S = f32, Q = i8, ROUND = round_even>(
    x: X[*T, K], ends: i64[G], smooth: S[G, K] = 1, limit: f32 = Q.max
) -> (y: Q[*T, K], scale: f32[*T]) {
    group[t in 0..T] = group_of(ends, t)
    scale[t] = max(max[k](abs(x[t, k] * smooth[group[t], k])), 0.0) / limit
    y[t, k] = ROUND(Q, x[t, k] * smooth[group[t], k] / scale[t])
}

# One scale for each column of each matrix.
op dynamic_quantize_columns<X, S = f32, Q = i8, ROUND = round_even>(
    x: X[*T, M, K], smooth: S[K] = 1, limit: f32 = Q.max
) -> (y: Q[*T, M, K], scale: f32[*T, K]) {
    scale[t, k] = max(max[m](abs(x[t, m, k] * smooth[k])), 0.0) / limit
    y[t, m, k] = ROUND(Q, x[t, m, k] * smooth[k] / scale[t, k])
}

# One scale for the whole tensor.
op dynamic_quantize_tensor<X, S = f32, Q = i8, ROUND = round_even>(
    x: X[*T, K], smooth: S[K] = 1, limit: f32 = Q.max
) -> (y: Q[*T, K], scale: f32[1]) {
    peak[t] = max[k](abs(x[t, k] * smooth[k]))
    scale[i] = max(max[t](peak[t]), 0.0) / limit
    y[t, k] = ROUND(Q, x[t, k] * smooth[k] / scale[0])
}
