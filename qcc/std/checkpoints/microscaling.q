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

# A scale is an e8m0, or its code as a byte.
fn _power(scale) = bitcast(e8m0, scale)

# MX weights.
op mx_decode<Q, S = e8m0>(code: Q[*N, K], scale: S[*N, cdiv(K, 32)]) -> (y: f32[*N, K]) {
    require S.max == e8m0.max or S.max == 255, "a scale is an e8m0, or its code as a u8"
    y[n, k] = code[n, k] * _power(scale[n, k // 32])
}

# Rows of floats as MX elements and scales.
op mx_encode<X, Q = e4m3, SCALE = mx_floor>(x: X[*N, K]) -> (code: Q[*N, K], scale: e8m0[*N, cdiv(K, 32)]) {
    scale[n, b] = SCALE(Q, max[k in block(b, 32)](abs(f32(x[n, k]))))
    code[n, k] = Q(x[n, k] / scale[n, k // 32])
}

# x @ w.T + bias for MX weights.
op mx_linear<X, Q, Y = f32, S = e8m0, T = f32>(
    x: X[*M, K], code: Q[N, K], scale: S[N, cdiv(K, 32)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    v = mx_decode(code, scale)
    wide[n] = f32(bias[n])
    y = linear(x, v, wide)
}

# `mx_linear`, with x quantized to int8 in blocks of 32.
op mx_linear_int8<X, Q, Y = f32, S = e8m0, T = f32>(
    x: X[*M, K], code: Q[N, K], scale: S[N, cdiv(K, 32)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require S.max == e8m0.max or S.max == 255, "a scale is an e8m0, or its code as a u8"
    d[n, b] = _power(scale[n, b])
    wide[n] = f32(bias[n])
    y = linear_int8(x, code, d, wide)
}

# Code k of a row that has four in each three bytes, and its value as an e2m3, times 8.
fn _six_bits(w, n, k) = (w[n, k * 3 // 4] | w[n, (k * 6 + 5) // 8] << 8) >> k * 6 % 8 & 63
fn _eighths(code) = (code & 7 | min(code & 24, 8)) << max((code >> 3 & 3) - 1, 0)

# MXFP6 weights as compressed-tensors packs them: four e2m3 codes in three bytes.
op mxfp6_packed_decode<S = u8>(w: u8[*N, 24 * B], scale: S[*N, B]) -> (y: f32[*N, 32 * B]) {
    require S.max == e8m0.max or S.max == 255, "a scale is an e8m0, or its code as a u8"
    code[n, k in 0..32 * B] = _six_bits(w, n, k)
    y[n, k] = _eighths(code[n, k]) * where(code[n, k] > 31, -0.125, 0.125) * _power(scale[n, k // 32])
}

# x @ w.T + bias for packed MXFP6 weights.
op mxfp6_packed_linear<X, Y = f32, S = u8, T = f32>(
    x: X[*M, 32 * B], w: u8[N, 24 * B], scale: S[N, B], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    v = mxfp6_packed_decode(w, scale)
    wide[n] = f32(bias[n])
    y = linear(x, v, wide)
}

# `mxfp6_packed_linear`, with x quantized to int8 in blocks of 32.
op mxfp6_packed_linear_int8<X, Y = f32, S = u8, T = f32>(
    x: X[*M, 32 * B], w: u8[N, 24 * B], scale: S[N, B], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require S.max == e8m0.max or S.max == 255, "a scale is an e8m0, or its code as a u8"
    bits[n, k in 0..32 * B] = _six_bits(w, n, k)
    code[n, k] = i8(_eighths(bits[n, k]) * (1 - 2 * (bits[n, k] >> 5)))
    d[n, b] = _power(scale[n, b]) * 0.125
    wide[n] = f32(bias[n])
    y = linear_int8(x, code, d, wide)
}
