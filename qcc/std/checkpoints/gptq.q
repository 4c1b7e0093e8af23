# GPTQ: eight 4-bit codes to an i32, and (code - zero) * scale with a zero point and a scale for each G inputs.
# VERSION 2 ("gptq_v2") stores the zero points as they are. VERSION 1 takes 0x11111111 off each word of them, so a zero
# point of 0 borrows from the next.

use "../linear.q"
use "groups.q"

fn _nibble(word, i) = word >> i % 8 * 4 & 15

fn _zero_points(word, VERSION) = where(VERSION == 1, word + 0x11111111, word)

# The code of input k, which is in group g, less its zero point.
fn _code(qweight, qzeros, n, k, g, VERSION) =
    _nibble(qweight[k // 8, n], k) - _nibble(_zero_points(qzeros[g, n // 8], VERSION), n)

# GPTQ weights, with a row for each output.
op gptq_decode<S, G = 128, VERSION = 1>(
    qweight: i32[W, N], qzeros: i32[group_count(8 * W, G), cdiv(N, 8)], scales: S[group_count(8 * W, G), N]
) -> (y: f32[N, 8 * W]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    y[n, k] = _code(qweight, qzeros, n, k, group_number(k, G), VERSION) * scales[group_number(k, G), n]
}

# x @ w.T + bias for GPTQ weights.
op gptq_linear<X, S, Y = f32, G = 128, VERSION = 1>(
    x: X[*M, 8 * W], qweight: i32[W, N], qzeros: i32[group_count(8 * W, G), cdiv(N, 8)],
    scales: S[group_count(8 * W, G), N], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    v = gptq_decode<G = G, VERSION = VERSION>(qweight, qzeros, scales)
    y = linear(x, v, bias)
}

# `gptq_linear`, with x quantized to int8 in blocks of G.
op gptq_linear_int8<X, S, Y = f32, G = 128, VERSION = 1>(
    x: X[*M, 8 * W], qweight: i32[W, N], qzeros: i32[group_count(8 * W, G), cdiv(N, 8)],
    scales: S[group_count(8 * W, G), N], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    code[n, k in 0..8 * W] = _code(qweight, qzeros, n, k, group_number(k, G), VERSION)
    d[n, b] = scales[b, n]
    y = linear_int8<G = group_length(8 * W, G)>(x, code, d, bias)
}

# GPTQ weights in activation order: g_idx names each input's group.
op gptq_act_order_decode<S, VERSION = 1>(
    qweight: i32[W, N], qzeros: i32[B, cdiv(N, 8)], scales: S[B, N], g_idx: i32[8 * W]
) -> (y: f32[N, 8 * W]) {
    require VERSION == 1 or VERSION == 2
    y[n, k] = _code(qweight, qzeros, n, k, g_idx[k], VERSION) * scales[g_idx[k], n]
}

# The inputs sorted by group. A place that no input fills gets -1, so that reading through it fails.
op _group_order<G>(g_idx: i32[K]) -> (order: i32[K]) {
    rank[k] = sum[j in 0..k](g_idx[j] == g_idx[k])
    order[i] = max[k](where(g_idx[k] == group_number(i, G) and rank[k] == i % group_length(K, G), i32(k), -1))
}

# x @ w.T + bias for GPTQ weights in activation order, added up group by group.
# Each group but the last must have G inputs: anything else is a BoundsError.
op gptq_act_order_linear<X, S, Y = f32, G = 128, VERSION = 1>(
    x: X[*M, 8 * W], qweight: i32[W, N], qzeros: i32[group_count(8 * W, G), cdiv(N, 8)],
    scales: S[group_count(8 * W, G), N], g_idx: i32[8 * W], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    order = _group_order<G = G>(g_idx)
    sorted[m, k] = x[m, order[k]]
    v[n, k] = _code(qweight, qzeros, n, order[k], group_number(k, G), VERSION) * scales[group_number(k, G), n]
    y = linear(sorted, v, bias)
}

# `gptq_act_order_linear`, with the inputs of each group quantized to int8.
op gptq_act_order_linear_int8<X, S, Y = f32, G = 128, VERSION = 1>(
    x: X[*M, 8 * W], qweight: i32[W, N], qzeros: i32[group_count(8 * W, G), cdiv(N, 8)],
    scales: S[group_count(8 * W, G), N], g_idx: i32[8 * W], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    order = _group_order<G = G>(g_idx)
    sorted[m, k] = x[m, order[k]]
    code[n, k] = _code(qweight, qzeros, n, order[k], group_number(k, G), VERSION)
    d[n, b] = scales[b, n]
    y = linear_int8<G = group_length(8 * W, G)>(sorted, code, d, bias)
}
