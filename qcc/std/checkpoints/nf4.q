# bitsandbytes' NF4: two codes to a byte, the first in the high half, and an f32 for each G weights.
# The blocks run over the flattened matrix, so one may span two rows.

use "../linear.q"

# The 16 quantiles of a normal distribution that NF4's codes stand for.
format nf4 = table(
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0)

fn _code(w, n, k) = bitcast(nf4, u4(w[n, k // 2] >> 4 - k % 2 * 4 & 15))

# NF4 weights.
op nf4_decode<G = 64>(w: u8[N, W], absmax: f32[cdiv(N * 2 * W, G)]) -> (y: f32[N, 2 * W]) {
    require G > 0, "G must be positive"
    y[n, k] = _code(w, n, k) * absmax[(n * 2 * W + k) // G]
}

# A matrix of floats as NF4.
op nf4_encode<X, G = 64>(x: X[N, K]) -> (w: u8[N, K // 2], absmax: f32[cdiv(N * K, G)]) {
    require K % 2 == 0, "the rows must be whole bytes"
    flat[i in 0..N * K] = f32(x[i // K, i % K])
    absmax[b] = max[i in block(b, G)](abs(flat[i]))
    code[n, k] = bitcast(u4, nf4(x[n, k] * (1 / absmax[(n * K + k) // G])))
    w[n, i] = u8(code[n, 2 * i] << 4 | code[n, 2 * i + 1])
}

# The `absmax` of a checkpoint that quantizes it too, in blocks of G codes of the code book `book`.
op nf4_nested_absmax<G = 256>(code: u8[B], book: f32[256], scale: f32[cdiv(B, G)], offset: f32) -> (absmax: f32[B]) {
    require G > 0, "G must be positive"
    absmax[b] = book[code[b]] * scale[b // G] + offset
}

op _nf4_groups<G, R>(w: u8[N, W], absmax: f32[cdiv(N * 2 * W, G)]) -> (code: nf4[N, 2 * W], d: f32[N, cdiv(2 * W, R)]) {
    require G > 0, "G must be positive"
    require R > 0 and G % R == 0 and 2 * W % R == 0, "R must divide both G and the length of a row"
    code[n, k] = _code(w, n, k)
    d[n, b] = absmax[(n * 2 * W + b * R) // G]
}

# x @ w.T + bias for NF4 weights. If blocks span rows, name an R that divides both G and a row's length.
op nf4_linear<X, Y = f32, G = 64, R = G, T = f32>(
    x: X[*M, 2 * W], w: u8[N, W], absmax: f32[cdiv(N * 2 * W, G)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    code, d = _nf4_groups<G = G, R = R>(w, absmax)
    v[n, k] = code[n, k] * d[n, k // R]
    wide[n] = f32(bias[n])
    y = linear(x, v, wide)
}

# `nf4_linear`, with x quantized to int8 in blocks of R. The products are still floats, so it is no faster.
op nf4_linear_int8<X, Y = f32, G = 64, R = G, T = f32>(
    x: X[*M, 2 * W], w: u8[N, W], absmax: f32[cdiv(N * 2 * W, G)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    code, d = _nf4_groups<G = G, R = R>(w, absmax)
    wide[n] = f32(bias[n])
    y = linear_int8<G = R>(x, code, d, wide)
}

# NF4's entries times 127, each rounded to the nearest integer.
const _rounded: i8[16] = [-127, -88, -67, -50, -36, -23, -12, 0, 10, 20, 31, 43, 56, 71, 92, 127]

# `nf4_linear_int8` in integer products, with the table rounded to multiples of 1 / 127.
# That moves a weight by at most 0.0037 of its block's absmax; -1, 0 and 1 stay.
op nf4_rounded_linear_int8<X, Y = f32, G = 64, R = G, T = f32>(
    x: X[*M, 2 * W], w: u8[N, W], absmax: f32[cdiv(N * 2 * W, G)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    code, d = _nf4_groups<G = G, R = R>(w, absmax)
    whole[n, k] = _rounded[bitcast(u4, code[n, k])]
    step[n, b] = d[n, b] / 127
    wide[n] = f32(bias[n])
    y = linear_int8<G = R>(x, whole, step, wide)
}

fn _height(W, K) = W // max(K // 2, 1)

op _rows<K>(w: u8[W, 1]) -> (rows: u8[_height(W, K), K // 2]) {
    require K > 0 and 2 * W % K == 0, "w must be whole rows of K weights"
    rows[n, i] = w[n * (K // 2) + i, 0]
}

# NF4 weights as bitsandbytes saves them: one column of bytes, for rows of K weights.
op nf4_flat_decode<K, G = 64>(w: u8[W, 1], absmax: f32[cdiv(_height(W, K) * K, G)])
    -> (y: f32[_height(W, K), K]) {
    require K % 2 == 0, "the rows must be whole bytes"
    rows = _rows<K = K>(w)
    y = nf4_decode<G = G>(rows, absmax)
}

# `nf4_linear` for `nf4_flat_decode`'s weights.
op nf4_flat_linear<K, X, Y = f32, G = 64, R = G, T = f32>(
    x: X[*M, K], w: u8[W, 1], absmax: f32[cdiv(_height(W, K) * K, G)], bias: T[_height(W, K)] = -0.0
) -> (y: Y[*M, _height(W, K)]) {
    require K % 2 == 0, "the rows must be whole bytes"
    rows = _rows<K = K>(w)
    y = nf4_linear<G = G, R = R>(x, rows, absmax, bias)
}

# `nf4_linear_int8` for `nf4_flat_decode`'s weights.
op nf4_flat_linear_int8<K, X, Y = f32, G = 64, R = G, T = f32>(
    x: X[*M, K], w: u8[W, 1], absmax: f32[cdiv(_height(W, K) * K, G)], bias: T[_height(W, K)] = -0.0
) -> (y: Y[*M, _height(W, K)]) {
    require K % 2 == 0, "the rows must be whole bytes"
    rows = _rows<K = K>(w)
    y = nf4_linear_int8<G = G, R = R>(x, rows, absmax, bias)
}

# `nf4_rounded_linear_int8` for `nf4_flat_decode`'s weights.
op nf4_flat_rounded_linear_int8<K, X, Y = f32, G = 64, R = G, T = f32>(
    x: X[*M, K], w: u8[W, 1], absmax: f32[cdiv(_height(W, K) * K, G)], bias: T[_height(W, K)] = -0.0
) -> (y: Y[*M, _height(W, K)]) {
    require K % 2 == 0, "the rows must be whole bytes"
    rows = _rows<K = K>(w)
    y = nf4_rounded_linear_int8<G = G, R = R>(x, rows, absmax, bias)
}
