# Scales and shifts each row.
op affine<X>(x: X[*T, H], scale: f32, bias: f32[H] = 0, shift: i32 = 0) -> (y: f32[*T, H]) {
    y[t, h] = x[t, h] * scale + bias[h] + shift
}

op row_max(x: f32[M, K]) -> (y: f32[M]) {
    y[m] = max[k](x[m, k])
}

op mirror(x: f32[N]) -> (y: f32[N]) {
    y[n] = x[N - 1 - n]
}

op convert<X, Q = e4m3>(x: X[N]) -> (y: Q[N]) {
    y[n] = Q(x[n])
}

op cast<X, Q>(x: X[*T]) -> (y: Q[*T]) {
    y[t] = Q(x[t])
}

op halves(x: f32[*T, W]) -> (low: f32[*T, W // 2], total: f32[*T]) {
    require W % 2 == 0
    low[t, j] = x[t, 2 * j]
    total[t] = sum[j](x[t, j])
}

op pair_sum(a: f32[*T], b: f32[*T]) -> (y: f32[*T]) {
    y[t] = a[t] + b[t]
}

op put(inout cache: f32[L, D], slot: i32[T], new: f32[T, D]) {
    cache[slot[t], d] = new[t, d]
}

op ramp(rows: i64, columns: i64, start: f32 = 0) -> (y: f32[rows, columns]) {
    y[r, c] = start + c
}

op scalars(a: f32, b: i8, c: f16 = 1) -> (x: f32, y: i32, z: f32) {
    x = a
    y = b
    z = c
}

op over_length(x: f32[N], lambda: f32 = 1 / N) -> (y: f32[N]) {
    y[n] = x[n] * lambda
}

op nibble_dot(x: i8[M, K], w: i4[N, K]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k])
}

op set_nibbles(inout w: u4[K], x: u8[K]) {
    w[k] = u4(x[k])
}

op linear<X>(x: X[*M, K], w: i8[N, K], w_scale: f32[N], gain: f32 = 1, bias: f32[N] = 0) -> (y: f32[*M, N]) {
    y[m, n] = dot[k](i8(x[m, k]), w[n, k]) * w_scale[n] * gain + bias[n]
}

op look_up(x: f32[N], table: f32[L], at: i32[N]) -> (y: f32[N]) {
    y[n] = x[n] + table[at[n]]
}

op through<X>(x: X[N], w: f32[N]) -> (y: f32[N]) {
    y[n] = x[n] + X(w[n])
}

export to_i8 = convert<Q = i8>
