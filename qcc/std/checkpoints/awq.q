# AWQ's GEMM layout: an i32 holds the 4-bit codes of eight outputs, the even ones first.
# A weight is (code - zero) * scale, with a zero point and a scale for each G inputs.

use "../linear.q"
use "groups.q"

fn _nibble(words, row, n) = words[row, n // 8] >> n % 2 * 16 + n % 8 // 2 * 4 & 15

fn _code(qweight, qzeros, n, k, G) = _nibble(qweight, k, n) - _nibble(qzeros, group_number(k, G), n)

# AWQ weights, with a row for each output.
op awq_decode<S, G = 128>(
    qweight: i32[K, W], qzeros: i32[group_count(K, G), W], scales: S[group_count(K, G), 8 * W]
) -> (y: f32[8 * W, K]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    y[n, k] = _code(qweight, qzeros, n, k, G) * scales[group_number(k, G), n]
}

# x @ w.T + bias for AWQ weights.
op awq_linear<X, S, Y = f32, G = 128, T = f32>(
    x: X[*M, K], qweight: i32[K, W], qzeros: i32[group_count(K, G), W], scales: S[group_count(K, G), 8 * W],
    bias: T[8 * W] = -0.0
) -> (y: Y[*M, 8 * W]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    v = awq_decode<G = G>(qweight, qzeros, scales)
    wide[n] = f32(bias[n])
    y = linear(x, v, wide)
}

# `awq_linear`, with x quantized to int8 in blocks of G.
op awq_linear_int8<X, S, Y = f32, G = 128, T = f32>(
    x: X[*M, K], qweight: i32[K, W], qzeros: i32[group_count(K, G), W], scales: S[group_count(K, G), 8 * W],
    bias: T[8 * W] = -0.0
) -> (y: Y[*M, 8 * W]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    code[n in 0..8 * W, k] = _code(qweight, qzeros, n, k, G)
    d[n, b] = scales[b, n]
    wide[n] = f32(bias[n])
    y = linear_int8<G = group_length(K, G)>(x, code, d, wide)
}
