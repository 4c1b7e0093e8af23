# Mixtures of experts: the rows of x come in groups that each have their own weights, or a router names each row's.

use "activation.q"
use "linear.q"
use "wide.q"

# The group that row m is in. `ends` holds the row after each group's last, in rising order.
fn group_of(ends, m) = sum[g](ends[g] <= m)

fn _in_turn(v, w_scale, x_scale) = v * w_scale * x_scale

# `scaled_matmul` with the weights of each row's group, then the activation F.
op expert_matmul<X, W, I, S, Y = f32, A = i32, B = f32, SCALE = _in_turn, F = identity>(
    x: X[M, K], w: W[E, K, N], ends: I[E], w_scale: S[E, N], x_scale: f32[M] = 1,
    inner_bias: A[E, N] = 0, bias: B[E, N] = -0.0
) -> (y: Y[M, N]) {
    expert[m in 0..M] = group_of(ends, m)
    total[m, n] = where(
        is_byte(X) and is_byte(W),
        dot[k](x[m, k], w[expert[m], k, n]),
        dot[k](widen(x[m, k]), w[expert[m], k, n])) + inner_bias[expert[m], n]
    y[m, n] = Y(F(SCALE(total[m, n], w_scale[expert[m], n], x_scale[m]) + bias[expert[m], n]))
}

# Each token goes to the S experts that `ids` names, and their products x @ w[e].T add up, weighted by `gate`.
op routed_experts<X, I, W, Y = f32>(x: X[*T, K], ids: I[*T, S], gate: f32[*T, S], w: W[E, N, K]) -> (y: Y[*T, N]) {
    h[t, s, n] = dot[k](f32(x[t, k]), w[ids[t, s], n, k])
    y[t, n] = Y(dot[s](gate[t, s], h[t, s, n]))
}

# `routed_experts`, where each expert is a `linear_int8`.
op routed_experts_int8<X, I, C, D = f32, Y = f32, G = 32>(
    x: X[*T, K], ids: I[*T, S], gate: f32[*T, S], code: C[E, N, K], d: D[E, N, cdiv(K, G)] = 1
) -> (y: Y[*T, N]) {
    q, x_scale = quantize_groups<G = G>(x)
    h[t, s, n] = dot[b](x_scale[t, b] * d[ids[t, s], n, b], where(
        is_byte(C),
        dot[k in block(b, G)](q[t, k], code[ids[t, s], n, k]),
        dot[k in block(b, G)](widen(q[t, k]), code[ids[t, s], n, k])))
    y[t, n] = Y(dot[s](gate[t, s], h[t, s, n]))
}

op _stacked(w: u8[E, N, B, BYTES]) -> (rows: u8[E * N, B, BYTES]) {
    rows[r, b, i] = w[r // N, r % N, b, i]
}

# `routed_experts` for any block format: DECODE is its decoder, as for `decoded_linear`.
op decoded_experts<DECODE, BYTES, X, I, Y = f32, G = 32>(
    x: X[*T, G * B], ids: I[*T, S], gate: f32[*T, S], w: u8[E, N, B, BYTES]
) -> (y: Y[*T, N]) {
    rows = _stacked(w)
    values = DECODE(rows)
    v[e in 0..E, n in 0..N, k] = values[e * N + n, k]
    y = routed_experts(x, ids, gate, v)
}

# `routed_experts_int8` for blocks of G weights, d * code: UNPACK is as for `scaled_linear_int8`.
op scaled_experts_int8<UNPACK, BYTES, X, I, Y = f32, G = 32>(
    x: X[*T, G * B], ids: I[*T, S], gate: f32[*T, S], w: u8[E, N, B, BYTES]
) -> (y: Y[*T, N]) {
    rows = _stacked(w)
    codes, scales = UNPACK(rows)
    code[e in 0..E, n in 0..N, k] = codes[e * N + n, k]
    d[e in 0..E, n in 0..N, b] = scales[e * N + n, b]
    y = routed_experts_int8<G = G>(x, ids, gate, code, d)
}
