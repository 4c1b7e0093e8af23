# Microscaling (MX) quantization: a power-of-two scale for each block. `mx_matmul` multiplies such operands.
# A block of zeros gets the smallest scale. One with an infinity or a NaN gets a NaN scale, and zeros.

use "rounding.q"

fn _exponent_field(v) = bitcast(i32, f32(v)) >> 23

# For SCALE: OCP's rule, which puts the block's peak in Q's top binade, where it may saturate.
fn mx_scale_floor(Q, peak) = bitcast(e8m0, u8(
    where(peak < inf, _exponent_field(peak) - _exponent_field(Q.max) + 127, 255)))

# For SCALE: the least scale at which nothing saturates.
fn mx_scale_ceil(Q, peak) = e8m0(peak / Q.max, round = ceil, saturate = false)

# Quantizes with a scale for each B elements of a row.
op mx_quantize<X, Q = e4m3, B = 32, SCALE = mx_scale_floor, ROUND = round_even>(x: X[*T, K])
    -> (y: Q[*T, K], scale: e8m0[*T, cdiv(K, B)]) {
    scale[t, j] = SCALE(Q, max[k in block(j, B)](abs(f32(x[t, k]))))
    y[t, k] = ROUND(Q, x[t, k] / scale[t, k // B])
}
