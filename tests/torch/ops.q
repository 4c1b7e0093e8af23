format e3m4 = float(exp = 3, man = 4, bias = 3, special = ieee)

op gate<X, Q = i8, B = 8>(x: X[*T, W], bias: f32[W // 2] = 0, gain: f32 = 2)
    -> (y: Q[*T, W // 2], scale: f32[*T, cdiv(W // 2, B)]) {
    require W % 2 == 0
    h[t, j in 0..W // 2] = x[t, j] * x[t, W // 2 + j] * gain + bias[j]
    scale[t, b] = max[j in block(b, B)](abs(h[t, j])) / Q.max
    y[t, j] = Q(h[t, j] / scale[t, j // B])
}

op append(inout cache: f16[L, D], slot: i64[T], new: f32[T, D]) {
    cache[slot[t], d] = f16(new[t, d]) if slot[t] >= 0
}

op accumulate(inout total: f32[D], x: f32[T, D]) -> (peak: f32) {
    total[d] = total[d] + sum[t](x[t, d])
    peak = max[d](total[d])
}

op repeat(x: f32[N], lambda: f32 = 1, times: i32, cap: i64 = N * 3) -> (y: f32[min(N * times, cap)]) {
    y[i] = x[i % N] * lambda
}

op ramp(count: i64) -> (y: bf16[count]) {
    y[i] = bf16(i)
}

op halve(x: f32[N], shift: i32) -> (y: f32[N >> shift]) {
    y[i in 0..N >> shift] = x[i]
}

op project(x: f32[*M, K], w: f32[N, K], bias: f32[N] = 0) -> (y: f32[*M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k]) + bias[n]
}

# A format with no bias, whose layer takes only f32.
op rows_encode(w: f32[N, K]) -> (code: i8[N, K], scale: f32[N]) {
    scale[n] = max[k](abs(w[n, k])) / 127
    code[n, k] = i8(w[n, k] / scale[n])
}

op rows_linear(x: f32[*M, K], code: i8[N, K], scale: f32[N]) -> (y: f32[*M, N]) {
    y[m, n] = dot[k](x[m, k], code[n, k]) * scale[n]
}

op rows_first(x: f32[*M, K], code: i8[N, K], scale: f32[N]) -> (y: f32[*M, 1]) {
    y[m, n] = x[m, 0]
}

# The same format, with an encoder that shows what it is given: a weight is dropped unless its input has been seen.
op seen_encode(w: f32[N, K], hessian: f32[K, K], importance: f32[K]) -> (code: i8[N, K], scale: f32[N]) {
    kept[n, k] = where(importance[k] > 0 and hessian[k, k] == importance[k], w[n, k], 0.0)
    code, scale = rows_encode(kept)
}
op seen_linear = rows_linear
