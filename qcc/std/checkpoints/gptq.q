# GPTQ: codes of 2, 3, 4 or 8 bits in i32s, the first lowest, and (code - zero) * scale with a zero point and a scale
# for each G inputs. VERSION 2 ("gptq_v2") stores the zero points as they are. VERSION 1 takes 1 off each: off all of a
# word at once, so that a zero point of 0 borrows from the next, but at 3 bits off each alone.

use "../linear.q"
use "groups.q"

# The fewest words that hold whole codes.
fn _run(BITS) = where(BITS == 3, 3, 1)

# The codes in W words, their groups, and the words for N codes.
fn _inputs(W, BITS) = 32 * _run(BITS) // BITS * (W // _run(BITS))
fn _groups(W, G, BITS) = group_count(_inputs(W, BITS), G)
fn _words(N, BITS) = _run(BITS) * cdiv(N, 32 * _run(BITS) // BITS)

# The words that hold the first and the last bit of code i of 3 bits, and that code.
fn _first(i) = i // 32 * 3 + i % 32 * 3 // 32
fn _last(i) = i // 32 * 3 + (i % 32 * 3 + 2) // 32
fn _three_bits(first, last, i) = where(i % 32 == 10, first >> 30 & 3 | (last & 1) << 2,
    where(i % 32 == 21, first >> 31 & 1 | (last & 3) << 1, first >> i % 32 * 3 % 32 & 7))

fn _field(word, i, BITS) = word >> i % (32 // BITS) * BITS & (1 << BITS) - 1

fn _zero_points(word, VERSION, BITS) = where(VERSION == 1, word + i32(0xFFFFFFFF // ((1 << BITS) - 1)), word)

# The code of input k, which is in group g, less its zero point.
fn _code(qweight, qzeros, n, k, g, VERSION, BITS) = where(BITS == 3,
    _three_bits(qweight[_first(k), n], qweight[_last(k), n], k)
    - (_three_bits(qzeros[g, _first(n)], qzeros[g, _last(n)], n) + (VERSION == 1) & 7),
    _field(qweight[k // (32 // BITS), n], k, BITS)
    - _field(_zero_points(qzeros[g, n // (32 // BITS)], VERSION, BITS), n, BITS))

# GPTQ weights, with a row for each output.
op gptq_decode<S, G = 128, VERSION = 1, BITS = 4>(
    qweight: i32[W, N], qzeros: i32[_groups(W, G, BITS), _words(N, BITS)],
    scales: S[_groups(W, G, BITS), N]
) -> (y: f32[N, _inputs(W, BITS)]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    require BITS == 2 or BITS == 3 or BITS == 4 or BITS == 8
    require W % _run(BITS) == 0, "at 3 bits, qweight has three rows for each 32 inputs"
    y[n, k] = _code(qweight, qzeros, n, k, group_number(k, G), VERSION, BITS) * scales[group_number(k, G), n]
}

# x @ w.T + bias for GPTQ weights.
op gptq_linear<X, S, Y = f32, G = 128, VERSION = 1, BITS = 4, T = f32>(
    x: X[*M, _inputs(W, BITS)], qweight: i32[W, N],
    qzeros: i32[_groups(W, G, BITS), _words(N, BITS)], scales: S[_groups(W, G, BITS), N], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    v = gptq_decode<G = G, VERSION = VERSION, BITS = BITS>(qweight, qzeros, scales)
    wide[n] = f32(bias[n])
    y = linear(x, v, wide)
}

# `gptq_linear`, with x quantized to int8 in blocks of G.
op gptq_linear_int8<X, S, Y = f32, G = 128, VERSION = 1, BITS = 4, T = f32>(
    x: X[*M, _inputs(W, BITS)], qweight: i32[W, N],
    qzeros: i32[_groups(W, G, BITS), _words(N, BITS)], scales: S[_groups(W, G, BITS), N], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    require BITS == 2 or BITS == 3 or BITS == 4 or BITS == 8
    require W % _run(BITS) == 0, "at 3 bits, qweight has three rows for each 32 inputs"
    code[n, k in 0.._inputs(W, BITS)] = _code(qweight, qzeros, n, k, group_number(k, G), VERSION, BITS)
    d[n, b] = scales[b, n]
    wide[n] = f32(bias[n])
    y = linear_int8<G = group_length(_inputs(W, BITS), G)>(x, code, d, wide)
}

# GPTQ weights in activation order: g_idx names each input's group.
op gptq_act_order_decode<S, VERSION = 1, BITS = 4>(
    qweight: i32[W, N], qzeros: i32[B, _words(N, BITS)], scales: S[B, N],
    g_idx: i32[_inputs(W, BITS)]
) -> (y: f32[N, _inputs(W, BITS)]) {
    require VERSION == 1 or VERSION == 2
    require BITS == 2 or BITS == 3 or BITS == 4 or BITS == 8
    require W % _run(BITS) == 0, "at 3 bits, qweight has three rows for each 32 inputs"
    y[n, k] = _code(qweight, qzeros, n, k, g_idx[k], VERSION, BITS) * scales[g_idx[k], n]
}

# The inputs sorted by group. A place that no input fills gets -1, so that reading through it fails.
op _group_order<G>(g_idx: i32[K]) -> (order: i32[K]) {
    rank[k] = sum[j in 0..k](g_idx[j] == g_idx[k])
    order[i] = max[k](where(g_idx[k] == group_number(i, G) and rank[k] == i % group_length(K, G), i32(k), -1))
}

# x @ w.T + bias for GPTQ weights in activation order, added up group by group.
# Each group but the last must have G inputs: anything else is a BoundsError.
op gptq_act_order_linear<X, S, Y = f32, G = 128, VERSION = 1, BITS = 4, T = f32>(
    x: X[*M, _inputs(W, BITS)], qweight: i32[W, N],
    qzeros: i32[_groups(W, G, BITS), _words(N, BITS)], scales: S[_groups(W, G, BITS), N],
    g_idx: i32[_inputs(W, BITS)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    require BITS == 2 or BITS == 3 or BITS == 4 or BITS == 8
    require W % _run(BITS) == 0, "at 3 bits, qweight has three rows for each 32 inputs"
    order = _group_order<G = G>(g_idx)
    sorted[m, k] = x[m, order[k]]
    v[n, k] = _code(qweight, qzeros, n, order[k], group_number(k, G), VERSION, BITS) * scales[group_number(k, G), n]
    wide[n] = f32(bias[n])
    y = linear(sorted, v, wide)
}

# `gptq_act_order_linear`, with the inputs of each group quantized to int8.
op gptq_act_order_linear_int8<X, S, Y = f32, G = 128, VERSION = 1, BITS = 4, T = f32>(
    x: X[*M, _inputs(W, BITS)], qweight: i32[W, N],
    qzeros: i32[_groups(W, G, BITS), _words(N, BITS)], scales: S[_groups(W, G, BITS), N],
    g_idx: i32[_inputs(W, BITS)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require VERSION == 1 or VERSION == 2
    require BITS == 2 or BITS == 3 or BITS == 4 or BITS == 8
    require W % _run(BITS) == 0, "at 3 bits, qweight has three rows for each 32 inputs"
    order = _group_order<G = G>(g_idx)
    sorted[m, k] = x[m, order[k]]
    code[n, k] = _code(qweight, qzeros, n, order[k], group_number(k, G), VERSION, BITS)
    d[n, b] = scales[b, n]
    wide[n] = f32(bias[n])
    y = linear_int8<G = group_length(_inputs(W, BITS), G)>(sorted, code, d, wide)
}
