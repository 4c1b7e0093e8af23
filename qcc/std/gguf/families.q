# The formulas that block formats share. A row of w is B blocks of BYTES bytes, and the op UNPACK names their parts.

use "../linear.q"

# Float activations as they are, for any format: DECODE is its decoder.
op decoded_linear<DECODE, BYTES, X, Y = f32, G = 32>(x: X[*M, G * B], w: u8[N, B, BYTES], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    v = DECODE(w)
    y = linear(x, v, bias)
}

# The rows that `ids` names, for any format. No other row is read.
op decoded_embedding<DECODE, BYTES, I, G = 32>(w: u8[V, B, BYTES], ids: I[*T]) -> (y: f32[*T, G * B]) {
    rows[t, b, i] = w[ids[t], b, i]
    y = DECODE(rows)
}

# Blocks of G weights, d * code.
op scaled_decode<UNPACK, BYTES, G = 32>(w: u8[*N, B, BYTES]) -> (y: f32[*N, G * B]) {
    code, d = UNPACK(w)
    y[n, k] = d[n, k // G] * code[n, k]
}

# The layer for `scaled_decode`'s weights.
op scaled_linear_int8<UNPACK, BYTES, X, Y = f32, G = 32>(x: X[*M, G * B], w: u8[N, B, BYTES], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    code, d = UNPACK(w)
    y = linear_int8<G = G>(x, code, d, bias)
}

# Blocks of G weights, d * code + low.
op affine_decode<UNPACK, BYTES, G = 32>(w: u8[*N, B, BYTES]) -> (y: f32[*N, G * B]) {
    code, d, low = UNPACK(w)
    y[n, k] = d[n, k // G] * code[n, k] + low[n, k // G]
}

# The layer for `affine_decode`'s weights. The minimum is a second dot, so that the first stays in integers.
op affine_linear_int8<UNPACK, BYTES, X, Y = f32, G = 32>(x: X[*M, G * B], w: u8[N, B, BYTES], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    code, d, low = UNPACK(w)
    q, s = quantize_groups<G = G>(x)
    total[m, b] = s[m, b] * sum[k in block(b, G)](q[m, k])
    y[m, n] = Y(
        dot[b](s[m, b] * d[n, b], dot[k in block(b, G)](q[m, k], code[n, k]))
        + dot[b](total[m, b], low[n, b]) + bias[n])
}

# Blocks of 256 weights, d * sc * code, with an integer sc for each G.
op k_scaled_decode<UNPACK, BYTES, G>(w: u8[*N, B, BYTES]) -> (y: f32[*N, 256 * B]) {
    code, sc, d = UNPACK(w)
    y[n, k] = d[n, k // 256] * sc[n, k // G] * code[n, k]
}

# The layer for `k_scaled_decode`'s weights. A whole block adds up in integers.
op k_scaled_linear_int8<UNPACK, BYTES, G, X, Y = f32>(x: X[*M, 256 * B], w: u8[N, B, BYTES], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    code, sc, d = UNPACK(w)
    q, s = quantize_groups<G = 256>(x)
    y[m, n] = Y(
        dot[b](s[m, b] * d[n, b], dot[j in block(b, 256 // G)](sc[n, j], dot[k in block(j, G)](q[m, k], code[n, k])))
        + bias[n])
}

# Blocks of 256 weights, d * sc * code - dmin * mn, with integers sc and mn for each G.
op k_affine_decode<UNPACK, BYTES, G>(w: u8[*N, B, BYTES]) -> (y: f32[*N, 256 * B]) {
    code, sc, d, mn, dmin = UNPACK(w)
    y[n, k] = d[n, k // 256] * sc[n, k // G] * code[n, k] - dmin[n, k // 256] * mn[n, k // G]
}

# The layer for `k_affine_decode`'s weights.
op k_affine_linear_int8<UNPACK, BYTES, G, X, Y = f32>(x: X[*M, 256 * B], w: u8[N, B, BYTES], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    code, sc, d, mn, dmin = UNPACK(w)
    q, s = quantize_groups<G = 256>(x)
    total[m, j] = sum[k in block(j, G)](q[m, k])
    y[m, n] = Y(
        dot[b](s[m, b] * d[n, b], dot[j in block(b, 256 // G)](sc[n, j], dot[k in block(j, G)](q[m, k], code[n, k])))
        - dot[b](s[m, b] * dmin[n, b], dot[j in block(b, 256 // G)](total[m, j], mn[n, j])) + bias[n])
}
