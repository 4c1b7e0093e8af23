# The OCP microscaling formats: elements of the type Q, and a power of two for each 32.
# MXFP8 has Q = e4m3 or e5m2, MXFP6 e3m2 or e2m3, and MXFP4 e2m1.

use "../linear.q"

fn _exponent(v) = bitcast(i32, f32(v)) >> 23

fn _significand(v) = bitcast(f32, bitcast(i32, f32(v)) & 0x7FFFFF | 0x3F800000)

fn _scale(Q, peak, up) = bitcast(e8m0, u8(where(isnan(peak), 255, _exponent(peak) + up - _exponent(Q.max) + 127)))

# For SCALE: OCP's rule. The block's peak lands in Q's top binade, where it may saturate.
fn mx_floor(Q, peak) = _scale(Q, peak, 0)

# For SCALE: `mx_floor` of the peak rounded up to a power of two.
fn mx_ceil(Q, peak) = _scale(Q, peak, _significand(peak) > 1)

# For SCALE: `mx_floor` of the peak rounded to Q's precision, ties up.
fn mx_even(Q, peak) = _scale(Q, peak, Q(_significand(peak), round = away) == 2)

# For SCALE: NVIDIA's rule, the least scale at which nothing saturates.
fn mx_rceil(Q, peak) = e8m0(peak / Q.max, round = ceil)

# MX weights.
op mx_decode<Q>(code: Q[*N, K], scale: e8m0[*N, cdiv(K, 32)]) -> (y: f32[*N, K]) {
    y[n, k] = code[n, k] * scale[n, k // 32]
}

# Rows of floats as MX elements and scales.
op mx_encode<X, Q = e4m3, SCALE = mx_floor>(x: X[*N, K]) -> (code: Q[*N, K], scale: e8m0[*N, cdiv(K, 32)]) {
    scale[n, b] = SCALE(Q, max[k in block(b, 32)](abs(f32(x[n, k]))))
    code[n, k] = Q(x[n, k] / scale[n, k // 32])
}

# x @ w.T + bias for MX weights.
op mx_linear<X, Q, Y = f32>(x: X[*M, K], code: Q[N, K], scale: e8m0[N, cdiv(K, 32)], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    v = mx_decode(code, scale)
    y = linear(x, v, bias)
}

# `mx_linear`, with x quantized to int8 in blocks of 32.
op mx_linear_int8<X, Q, Y = f32>(x: X[*M, K], code: Q[N, K], scale: e8m0[N, cdiv(K, 32)], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    y = linear_int8(x, code, scale, bias)
}
