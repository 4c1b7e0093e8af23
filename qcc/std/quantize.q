# Quantization along the last axis. ROUND is a rule from rounding.q.

use "rounding.q"
use "wide.q"

fn _divide(v, scale) = v / scale

# x / scale + zero_point, as a Q. A SCALE(x, scale) of your own replaces the division.
op quantize<X, S, Z = f32, Q = i8, SCALE = _divide, ROUND = round_even>(
    x: X[*T, C], scale: S[C], zero_point: Z[C] = -0.0
) -> (y: Q[*T, C]) {
    y[t, c] = ROUND(Q, SCALE(x[t, c], scale[c]) + zero_point[c])
}

# (q + offset) * scale. The offset is added, so it is minus the zero point.
op dequantize<Q, S, Y = f32>(q: Q[*T, C], scale: S[C], offset: S[C] = -0.0) -> (y: Y[*T, C]) {
    y[t, c] = Y((widen(q[t, c]) + offset[c]) * scale[c])
}

# Quantizes x * smooth with a scale for each row, which takes the row's peak to `limit`. y * scale restores it.
op dynamic_quantize<X, S = f32, Q = i8, ROUND = round_even>(
    x: X[*T, K], smooth: S[K] = 1, limit: f32 = Q.max
) -> (y: Q[*T, K], scale: f32[*T]) {
    scale[t] = max(max[k](abs(f32(x[t, k]) * smooth[k])), 0.0) / limit
    y[t, k] = ROUND(Q, f32(x[t, k]) * smooth[k] / scale[t])
}
