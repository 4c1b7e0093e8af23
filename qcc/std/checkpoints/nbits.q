# onnxruntime's MatMulNBits: blocks of G codes of 2, 4 or 8 bits, lowest bits first, and (code - zero) * scale.
# The zero points are packed like the codes; left out, each is the middle code. The last block may be padded.

use "../linear.q"

fn _field(byte, i, BITS) = byte >> i % (8 // BITS) * BITS & (1 << BITS) - 1

fn _middle_codes(BITS) = 255 // ((1 << BITS) - 1) << BITS - 1

fn _code(w, zero, n, k, G, BITS) =
    _field(w[n, k // G, k % G // (8 // BITS)], k, BITS) - _field(zero[n, k // G // (8 // BITS)], k // G, BITS)

# MatMulNBits weights, with their padding.
op nbits_decode<S, G = 32, BITS = 4>(
    w: u8[N, B, G * BITS // 8], scale: S[N, B], zero: u8[N, cdiv(B, 8 // BITS)] = _middle_codes(BITS)
) -> (y: f32[N, G * B]) {
    require BITS == 2 or BITS == 4 or BITS == 8
    require G > 0 and G * BITS % 8 == 0, "a block of G codes must be one or more whole bytes"
    y[n, k] = _code(w, zero, n, k, G, BITS) * scale[n, k // G]
}

# x @ w.T + bias for MatMulNBits weights.
op nbits_linear<X, S, Y = f32, G = 32, BITS = 4, T = f32>(
    x: X[*M, K], w: u8[N, B, G * BITS // 8], scale: S[N, B],
    zero: u8[N, cdiv(B, 8 // BITS)] = _middle_codes(BITS), bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require cdiv(K, G) == B
    padded[m, k in 0..G * B] = where(k < K, x[m, k], 0)
    v = nbits_decode<G = G, BITS = BITS>(w, scale, zero)
    wide[n] = f32(bias[n])
    y = linear(padded, v, wide)
}

# `nbits_linear`, with x quantized to int8 in blocks of G.
op nbits_linear_int8<X, S, Y = f32, G = 32, BITS = 4, T = f32>(
    x: X[*M, K], w: u8[N, B, G * BITS // 8], scale: S[N, B],
    zero: u8[N, cdiv(B, 8 // BITS)] = _middle_codes(BITS), bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require BITS == 2 or BITS == 4 or BITS == 8
    require G > 0 and G * BITS % 8 == 0, "a block of G codes must be one or more whole bytes"
    require cdiv(K, G) == B
    padded[m, k in 0..G * B] = where(k < K, x[m, k], 0)
    code[n in 0..N, k in 0..G * B] = _code(w, zero, n, k, G, BITS)
    wide[n] = f32(bias[n])
    y = linear_int8<G = G>(padded, code, scale, wide)
}

# MatMulNBits weights whose scales and zero points have one axis, as older releases save them.
op nbits_flat_decode<S, G = 32, BITS = 4>(
    w: u8[N, B, G * BITS // 8], scale: S[N * B], zero: u8[N * cdiv(B, 8 // BITS)] = _middle_codes(BITS)
) -> (y: f32[N, G * B]) {
    scales[n in 0..N, b in 0..B] = scale[n * B + b]
    zeros[n in 0..N, i in 0..cdiv(B, 8 // BITS)] = zero[n * cdiv(B, 8 // BITS) + i]
    y = nbits_decode<G = G, BITS = BITS>(w, scales, zeros)
}

# `nbits_linear` for `nbits_flat_decode`'s weights.
op nbits_flat_linear<X, S, Y = f32, G = 32, BITS = 4, T = f32>(
    x: X[*M, K], w: u8[N, B, G * BITS // 8], scale: S[N * B],
    zero: u8[N * cdiv(B, 8 // BITS)] = _middle_codes(BITS), bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    scales[n in 0..N, b in 0..B] = scale[n * B + b]
    zeros[n in 0..N, i in 0..cdiv(B, 8 // BITS)] = zero[n * cdiv(B, 8 // BITS) + i]
    y = nbits_linear<G = G, BITS = BITS>(x, w, scales, zeros, bias)
}

# `nbits_linear_int8` for `nbits_flat_decode`'s weights.
op nbits_flat_linear_int8<X, S, Y = f32, G = 32, BITS = 4, T = f32>(
    x: X[*M, K], w: u8[N, B, G * BITS // 8], scale: S[N * B],
    zero: u8[N * cdiv(B, 8 // BITS)] = _middle_codes(BITS), bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    scales[n in 0..N, b in 0..B] = scale[n * B + b]
    zeros[n in 0..N, i in 0..cdiv(B, 8 // BITS)] = zero[n * cdiv(B, 8 // BITS) + i]
    y = nbits_linear_int8<G = G, BITS = BITS>(x, w, scales, zeros, bias)
}

op _hqq_codes<G, BITS>(w: u8[N, B, G * BITS // 8]) -> (code: u8[N, G * B]) {
    require BITS == 2 or BITS == 4 or BITS == 8
    require G > 0 and G * BITS % 8 == 0, "a block of G codes must be one or more whole bytes"
    code[n, k] = u8(_field(w[n, k // G, k % G // (8 // BITS)], k, BITS))
}

# MatMulNBits weights as its HQQ quantizer saves them: the zero points are floats, on one axis like the scales.
op nbits_hqq_decode<S, G = 32, BITS = 4>(w: u8[N, B, G * BITS // 8], scale: S[N * B], zero: S[N * B])
    -> (y: f32[N, G * B]) {
    code = _hqq_codes<G = G, BITS = BITS>(w)
    y[n, k] = (code[n, k] - zero[n * B + k // G]) * scale[n * B + k // G]
}

# x @ w.T + bias for `nbits_hqq_decode`'s weights.
op nbits_hqq_linear<X, S, Y = f32, G = 32, BITS = 4, T = f32>(
    x: X[*M, K], w: u8[N, B, G * BITS // 8], scale: S[N * B], zero: S[N * B], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require cdiv(K, G) == B
    padded[m, k in 0..G * B] = where(k < K, x[m, k], 0)
    v = nbits_hqq_decode<G = G, BITS = BITS>(w, scale, zero)
    wide[n] = f32(bias[n])
    y = linear(padded, v, wide)
}

# `nbits_hqq_linear`, with x quantized to int8 in blocks of G.
op nbits_hqq_linear_int8<X, S, Y = f32, G = 32, BITS = 4, T = f32>(
    x: X[*M, K], w: u8[N, B, G * BITS // 8], scale: S[N * B], zero: S[N * B], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require cdiv(K, G) == B
    padded[m, k in 0..G * B] = where(k < K, x[m, k], 0)
    code = _hqq_codes<G = G, BITS = BITS>(w)
    q, s = quantize_groups<G = G>(padded)
    total[m, b] = sum[k in block(b, G)](q[m, k])
    y[m, n] = Y(dot[b](s[m, b] * scale[n * B + b],
        dot[k in block(b, G)](q[m, k], code[n, k]) - total[m, b] * zero[n * B + b]) + bias[n])
}
