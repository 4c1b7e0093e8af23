# Quantization with given scales.

use "rounding.q"

# For SCALE: the scale is the size of one step.
fn divide_by(v, scale) = v / scale

# For SCALE: the scale is the number of steps in one unit.
fn multiply_by(v, scale) = v * scale

# Quantizes with a scale and a zero point for each position on the last axis.
op quantize<X, S, Z = f32, Q = i8, SCALE = divide_by, ROUND = round_even>(
    x: X[*T, C], scale: S[C], zero_point: Z[C] = -0.0
) -> (y: Q[*T, C]) {
    y[t, c] = ROUND(Q, SCALE(x[t, c], scale[c]) + zero_point[c])
}

# Quantizes with a scale and a zero point for each row of each matrix.
op quantize_rows<X, S, Z = f32, Q = i8, SCALE = divide_by, ROUND = round_even>(
    x: X[*T, C, D], scale: S[C], zero_point: Z[C] = -0.0
) -> (y: Q[*T, C, D]) {
    y[t, c, d] = ROUND(Q, SCALE(x[t, c, d], scale[c]) + zero_point[c])
}

# Restores values, with a scale and an offset for each position on the last axis. The offset is added.
op dequantize<Q, S, Y = f32>(q: Q[*T, C], scale: S[C], offset: S[C] = -0.0) -> (y: Y[*T, C]) {
    y[t, c] = Y((q[t, c] + offset[c]) * scale[c])
}
